import gzip

import numpy as np
import pytest

import bayesdif as bd

FRAME = bd.simulate({"Français": 30, "Schüler": 20}, 4, categories=3, missing=0.1, seed=1)
TEXT = FRAME.to_csv(index=False, lineterminator="\n")

VARIANTS = {
    "clean": TEXT.encode(),
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": TEXT.replace(",", "\t").encode("utf-16"),
    "byte-order mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": TEXT.encode("cp1252"),
    "title": ("Scores by group, spring\n\n" + TEXT).encode(),
    "padded title": ("Scores,,,,\n,,,,\n" + TEXT).encode(),
    "empty rows": (TEXT.replace("\n", "\n\n,,,,\n", 3) + "\n\n").encode(),
    "stray spaces": TEXT.replace(",", " , ").encode(),
    "a full stop": "Schüler.".join(TEXT.rsplit("Schüler", 1)).encode(),
    "header case": TEXT.replace("group", "GROUP").encode(),
    "trailing separators": TEXT.replace("\n", ",,\n").encode(),
    "NA as R writes it": FRAME.to_csv(index=False, na_rep="NA", quoting=2).encode(),
}


def read(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content)
    return bd.audit(tmp_path / name, group="group", **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_frame(variant, tmp_path):
    found, expected = read(tmp_path, VARIANTS[variant]), bd.audit(FRAME, group="group")
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.group, expected.group)
    assert (found.items, found.groups) == (expected.items, expected.groups)


def test_gzip(tmp_path):
    assert len(read(tmp_path, gzip.compress(TEXT.encode()), "data.csv.gz").group) == 50


def test_na_is_namibia_only_among_country_codes(tmp_path):
    countries = TEXT.replace("Français", "NA").replace("Schüler", "ZA")
    assert read(tmp_path, countries.encode()).groups == ("NA", "ZA")
    found = read(tmp_path, TEXT.replace("Français", "NA", 2).encode())
    assert found.groups == ("Français", "Schüler") and "2 rows with a missing 'group'" in repr(
        found
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"group,I01,I02\n", "no rows"),
        (TEXT.encode() + b"Source: a survey\n", "Line 52 .* 1 field"),
        (TEXT.encode() + b"x,1,1,1,1,1\n", "Line 52 .* 6 fields"),
        (TEXT.encode() + b'x,1,1,1,"1\nx,1,1,1,1\n', "Check its quotes"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00\x00", "not a text table"),
        (FRAME.to_csv().encode(), "looks like an ID"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(content, message, tmp_path):
    with pytest.raises(bd.DataError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("large", "small"), [("1,234", "987"), ("1.234", "987,5")])
def test_an_ambiguous_comma_is_refused(large, small, tmp_path):
    content = FRAME.assign(w=[large] + [small] * 49).to_csv(index=False).encode()
    with pytest.raises(bd.DataError, match="decimals or thousands"):
        read(tmp_path, content, weights="w")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(bd.DataError, match=r"nothing\.csv"):
        bd.audit(tmp_path / "nothing.csv", group="group")
