from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdif as bd
from bayesdif.data import limits

CLEAN = bd.simulate({"Female": 60, "Male": 40}, 4, categories=5, missing=0.05, seed=1)
ITEMS = ["I01", "I02", "I03", "I04"]
WORDS = ["never", "seldom", "sometimes", "often", "always"]


def read(data, **options):
    return bd.audit(data, **{"group": "group", **options})


def assert_same(found, expected=None):
    expected = expected or read(CLEAN)
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.group, expected.group)
    assert (found.items, found.points, found.groups) == (
        expected.items,
        expected.points,
        expected.groups,
    )


def recoded(change):
    return CLEAN.assign(**{item: change(CLEAN[item]) for item in ITEMS})


def as_words(column):
    return column.map(dict(enumerate(WORDS)))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda x: x + 1, {}),
        (lambda x: x.astype("Int8"), {}),
        (lambda x: x.astype("category"), {}),
        (lambda x: x.astype("string"), {}),
        (lambda x: pd.Categorical(as_words(x), WORDS, ordered=True), {}),
        (lambda x: pd.Categorical(10 * x, ordered=True), {}),
        (lambda x: as_words(x).str.upper() + " ", {"categories": WORDS}),
        (lambda x: x - 2, {"categories": range(-2, 3)}),
        (lambda x: x.fillna(-9), {"missing": -9}),
        (lambda x: x.fillna(99), {"missing": {"I*": ["99"]}}),
        (lambda x: x.replace(0, 9), {"wrong": 9, "categories": range(5)}),
    ],
)
def test_other_codings_give_the_same_responses(change, options):
    assert_same(read(recoded(change), **options))


def test_booleans_are_zeros_and_ones():
    assert_same(read(recoded(lambda x: x > 1)), read(recoded(lambda x: (x > 1) * 1)))


def test_wrong_codes_score_zero():
    binary = recoded(lambda x: (x > 1) * 1)
    for omitted in (binary.index % 2 == 0, True):
        coded = binary.assign(I01=binary["I01"].mask((binary["I01"] == 0) & omitted, 9))
        assert_same(read(coded, wrong=9), read(binary))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.fillna(-9), r"-9 means no answer, pass missing=\[-9\]"),
        (lambda x: x.fillna(-1), r"missing=\[-1\]"),
        (lambda x: x.fillna(9), r"missing=\[9\]"),
        (lambda x: x.fillna(99), r"missing=\[99\]"),
        (lambda x: pd.Categorical(x.fillna(99), ordered=True), r"missing=\[99\]"),
        (lambda x: x.replace(2, 1), "categories="),
        (lambda x: x / 2, "fractions"),
        (lambda x: x.fillna(np.inf), "inf"),
        (as_words, "categories="),
        (lambda x: np.arange(100), "looks like an ID"),
        (lambda x: np.arange(100) % 9 + 1, "holds the code 9"),
    ],
)
def test_suspect_codes_are_refused_by_name(change, message):
    with pytest.raises(bd.DataError, match=f"'I03'.*{message}"):
        read(CLEAN.assign(I03=change(CLEAN["I03"])))


def test_a_declared_gap_keeps_its_scores():
    found = read(CLEAN.assign(I03=CLEAN["I03"].replace(2, 1)), categories=range(5))
    assert found.points[2] == (0, 1, 3, 4) and "middle category of I03" in repr(found)


def test_codes_are_refused_in_measurements_too():
    frame = bd.simulate(50, 3, family="continuous", seed=1)
    frame.loc[3, "I02"] = -99
    with pytest.raises(bd.DataError, match=r"'I02' holds -99"):
        read(frame, family="continuous")
    assert np.isnan(read(frame, family="continuous", missing=-99).values[3, 1])


def test_spellings_of_a_group_are_one_group_and_noted():
    found = read(
        CLEAN.assign(group=CLEAN["group"].mask(CLEAN.index < 5, "female ")), reference="MALE"
    )
    assert_same(found)
    assert found.reference == 1 and "'female ', 'Female' as 'Female'" in repr(found)


def test_missing_labels_and_empty_rows_are_left_out_and_counted():
    extra = pd.DataFrame(
        {"group": [None, " ", "Male", None, "Other"], "I01": [1, 2, None, None, None]}
    )
    found = read(pd.concat([extra, CLEAN]))
    assert_same(found)
    assert found.rows[0] == 5
    assert "3 rows with no responses" in repr(found) and "2 rows with a missing 'group'" in repr(
        found
    )
    assert "group Other" in repr(found)


def test_missing_codes_reach_the_group_column_only_by_name():
    frame = CLEAN.assign(group=np.arange(100) % 3 + 7.0)
    assert read(frame, missing=9).groups == (7, 8, 9)
    assert read(frame, missing={"group": 9}).groups == (7, 8)


def test_the_larger_of_two_groups_is_the_reference():
    assert read(CLEAN).reference == 0 and read(CLEAN[30:]).reference == 1
    assert read(CLEAN.assign(group=np.arange(100) % 3)).reference is None


def test_groups_that_share_no_item_are_refused():
    frame, male = CLEAN.copy(), CLEAN["group"] == "Male"
    frame.loc[male, ITEMS[:2]] = np.nan
    with pytest.raises(bd.DataError, match="'Male' shares no anchor item with 'Female'"):
        bd.fit(frame, group="group", anchors=ITEMS[:2])
    frame.loc[~male, ITEMS[2:]] = np.nan
    with pytest.raises(bd.DataError, match="'Male' shares no item with 'Female'"):
        read(frame)


LONG = CLEAN.reset_index(names="id").melt(["id", "group"], var_name="question", value_name="score")
LAYOUT = {"person": "id", "item": "question", "response": "score"}


def test_a_long_table_reads_like_a_wide_one():
    assert_same(read(LONG, **LAYOUT))
    assert read(LONG, items="I0[12]", **LAYOUT).items == ("I01", "I02")
    shuffled = LONG.dropna().sample(frac=1, random_state=0)
    found = read(shuffled, items=ITEMS, **LAYOUT)
    assert found.index.tolist() == shuffled["id"].unique().tolist()
    np.testing.assert_array_equal(found.values, read(CLEAN).values[found.index])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([LONG, LONG[3:4]]), "Person '3' has several rows for item 'I01'"),
        (
            LONG.assign(group=LONG["group"].mask(LONG.index == 2, "Male")),
            "'2' has different values of 'group'",
        ),
        (LONG.assign(id=LONG["id"].mask(LONG.index == 2)), "first in row 3"),
    ],
)
def test_an_inconsistent_long_table_is_refused(frame, message):
    with pytest.raises(bd.DataError, match=message):
        read(frame, **LAYOUT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "gruop"}, "Did you mean group"),
        ({"group": None}, "group="),
        ({"items": "Q*"}, r"No column matches 'Q\*'"),
        ({"items": "I01"}, "Fewer than two items"),
        ({"items": ["I01", "group"]}, "another role"),
        ({"reference": "Men"}, "choices are: Female, Male"),
        ({"family": "2PLL"}, "Choose from 1pl, 2pl"),
        ({"anchors": "I9"}, "No item matches 'I9'"),
        ({"priors": {"slop": (1, 1)}}, "Try: slope"),
        ({"priors": {"slope": (1, -1)}}, "priors.slope.sd"),
        ({"item": "I01"}, "person=, item= and response="),
        ({"chains": 1}, "chains"),
        ({"family": "gpcm", "link": "probit"}, "no probit form"),
    ],
)
def test_mistaken_options_name_the_way_out(options, message):
    with pytest.raises(bd.DataError, match=message):
        bd.fit(CLEAN, **{"group": "group", **options})


def test_one_group_and_repeated_columns_are_refused():
    with pytest.raises(bd.DataError, match="one group only"):
        read(CLEAN[:50])
    with pytest.raises(bd.DataError, match="'I01' occurs more than once"):
        read(CLEAN.rename(columns={"I02": "I01"}))


def test_input_past_a_limit_is_refused(monkeypatch):
    with pytest.raises(bd.DataError, match="2,001 items; the limit is 2,000"):
        read(pd.DataFrame(np.eye(2001, dtype=np.int8)).assign(group=1))
    with pytest.raises(bd.DataError, match="600 groups in 'group'; the limit is 500"):
        read(pd.concat([CLEAN] * 6).assign(group=range(600)))
    monkeypatch.setattr(limits, "usable_memory", lambda: 10**6)
    monkeypatch.setattr(limits, "_TRIFLE", 0)
    with pytest.raises(bd.DataError, match="GB of memory"):
        bd.fit(CLEAN, group="group")


@given(
    st.lists(
        st.sampled_from([0, 1, 2, 3, 9, -9, 99, None, "x", 1.5, True, " 1 "]),
        min_size=100,
        max_size=100,
    )
)
def test_any_column_is_scored_faithfully_or_refused(cells):
    try:
        found = read(CLEAN.assign(I04=pd.Series(cells, dtype=object)))
    except bd.DataError as error:
        assert "'I04'" in str(error)
        return
    numbers = np.array(cells, dtype=float)[found.rows]
    if "I04" in found.set_aside:
        assert len(set(numbers[~np.isnan(numbers)])) < 2
    else:
        assert np.nanmin(numbers) >= 0 and np.nanmax(numbers) <= 3
        np.testing.assert_array_equal(found.values[:, 3], numbers - np.nanmin(numbers))


@given(st.randoms(use_true_random=False), st.integers(0, 3))
def test_row_order_and_the_lowest_code_do_not_matter(random, lowest):
    order = random.sample(range(100), 100)
    found = read(recoded(lambda x: x + lowest).iloc[order])
    np.testing.assert_array_equal(found.values, read(CLEAN).values[order])
    assert found.groups == ("Female", "Male") and found.lowest == (lowest,) * 4


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/", {"memory.max": 10**10}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 10**10, "slurm/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 10**10, "memory.max": 1}),
    ],
)
def test_a_job_is_held_to_the_limit_of_its_control_group(line, files, tmp_path, monkeypatch):
    for name, content in (files | {"own": f"2:cpu:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**12))
    limits.require_memory(10**9, "This", "")
    with pytest.raises(bd.DataError, match=r"10\.0 GB of memory, and [0-9]\.[0-9] GB is free"):
        limits.require_memory(10**10, "This", "")
