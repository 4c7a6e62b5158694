"""The report of a fit, and the index page of a batch."""

import base64
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from trial_fits import ODD_ITEMS, odd_fit, two_trait_fit

import bayesdif as bd
from bayesdif.present.report import mh_columns, report_tables
from bayesdif.present.report.pages import write_index


class Page(HTMLParser):
    """A page as a browser would read it."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.tables, self.headings, self.text, self.inside = [], [], [], "", ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.inside = self.inside if tag == "a" else tag
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        self.inside = ""

    def handle_data(self, data):
        self.text += f" {data}"
        if self.inside in ("td", "th"):
            self.tables[-1][-1][-1] += data
        elif self.inside == "h2":
            self.headings.append(data)

    def table_with(self, column):
        header, *rows = next(table for table in self.tables if column in table[0])
        return pd.DataFrame(rows, columns=header)

    def attribute(self, name):
        return [attrs[name] for _, attrs in self.tags if name in attrs]

    def figures(self):
        """Each figure's texts, by its title."""
        sources = (base64.b64decode(each.split(",")[1]) for each in self.attribute("src"))
        texts = (
            [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]
            for svg in sources
        )
        return dict(zip(self.attribute("alt"), texts, strict=True))


def reported(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return Page(folder / "report.html")


def numbers(column):
    return column.str.split().str[0].astype(float)


@pytest.fixture(scope="module")
def page(planted_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    planted_fit.save(folder / "fit.nc")
    return reported(bd.load(folder / "fit.nc"), folder)


def test_sections_and_findings(page, planted_fit):
    starts = ["Findings", "Data", "Items", "Figures", "Group", "What", "Convergence", "Methods"]
    assert [heading.split()[0] for heading in page.headings] == starts
    dif = planted_fit.dif()
    assert f"Between G2 and G1, {dif['flagged'].sum()} of 12 items are flagged" in page.text
    assert "I01 (favours G1; large)" in page.text and "I03 (favours G2; large)" in page.text
    assert "DIF is a statistical finding" in page.text and "judgment about its content" in page.text
    assert f"bayesdif {bd.__version__} (device: {planted_fit.device}; seed 1)" in page.text
    assert "checks raised an alarm" in page.text and "NOT CONVERGED" not in page.text
    assert len(page.figures()) == 6 and not page.attribute("href")
    assert all(source.startswith("data:") for source in page.attribute("src"))


def test_mantel_haenszel_stands_beside_each_item(page, planted, planted_fit):
    table, classical = page.table_with("MH"), bd.classical.mantel_haenszel(planted, group="group")
    np.testing.assert_allclose(numbers(table["effect"]), planted_fit.dif()["effect"], atol=0.0051)
    np.testing.assert_allclose(numbers(table["MH"]), -np.log(classical["odds_ratio"]), atol=0.0051)
    np.testing.assert_allclose(numbers(table["direct"]), planted_fit.dif()["direct"], atol=0.0051)
    assert list(table["ETS class"]) == list(classical["ets_class"])


def test_the_gap_before_and_after_dif(page, planted, planted_fit):
    totals = planted.drop(columns="group").sum(axis=1).groupby(planted["group"]).mean()
    gap, table = totals["G2"] - totals["G1"], page.table_with("observed gap")
    after = gap - planted_fit.dtf()["signed"][0]
    assert numbers(table["observed gap"])[0] == pytest.approx(gap, abs=0.0051)
    assert numbers(table["gap without DIF"])[0] == pytest.approx(after, abs=0.0051)


def test_many_groups_are_each_set_against_the_rest(many_groups, many_groups_fit, tmp_path):
    page = reported(many_groups_fit, tmp_path, checks=False)
    table = page.table_with("MH").set_index(["group", "item"])
    rest = many_groups.assign(
        group=many_groups["group"].where(many_groups["group"] == "G3", "rest")
    )
    expected = bd.classical.mantel_haenszel(rest, group="group")["effect"] / 2.35
    np.testing.assert_allclose(numbers(table["MH"]["G3"]), expected, atol=0.0051)
    assert table.loc["G6", "I08"][["verdict", "MH"]].tolist() == ["not given", ""]
    assert "No predictive checks were made" in page.text
    assert any("item and group" in title for title in page.figures())


def test_a_long_item_table_keeps_its_flags(many_groups_fit, monkeypatch):
    monkeypatch.setattr(report_tables, "_WHOLE_ROWS", 10)
    monkeypatch.setattr(report_tables, "_SHORTENED_ROWS", (5, 20))
    monkeypatch.setattr(mh_columns, "_MOST_GROUPS", 1)
    table, note = report_tables.items(many_groups_fit._findings)
    assert table.rows[0][:2] == ["I01", "G3"] and "5 of 48 rows hold all the flagged" in note
    assert sum(table.marked) == many_groups_fit.dif()["flagged"].sum()
    assert [bool(row[-1]) for row in table.rows] == [row[1] == "G3" for row in table.rows]
    assert "No classical test for" in note


def test_covariates_alone_have_no_classical_test():
    model = model_of(bd.datasets.bfi(), items="N*", group=None, covariates="age")
    table, notes = mh_columns.classical_columns(model, [])
    assert table.empty and "it needs groups" in notes[0]


def test_classical_tests_of_mixed_weighted_items_with_anchors():
    frame = bd.simulate(300, 6, categories=3, missing=0.03, seed=2)
    frame = frame.assign(I01=frame["I01"].clip(upper=1), w=1 + np.arange(600) % 3)
    options = {"items": "I*", "group": "group", "weights": "w", "anchors": ["I04", "I05", "I06"]}
    table = mh_columns.classical_columns(model_of(frame, **options), [1])[0]
    ordered, binary = (
        bd.classical.mantel(frame, **options),
        bd.classical.mantel_haenszel(frame, **options),
    )
    np.testing.assert_allclose(numbers(table["SMD"][1:]), ordered["effect"][1:], atol=0.00051)
    assert float(table["MH"][0]) == pytest.approx(binary["effect"][0] / 2.35, abs=0.0051)
    assert table["SMD"][0] == "" and set(table["MH"][1:]) == {""}


def test_odd_names_stay_text_and_a_tiny_group_stays_private(tmp_path):
    fit = odd_fit()
    page = reported(fit, tmp_path, title="<i>{{ 1 + 1 }}</i>")
    assert not {"script", "b", "i"} & {tag for tag, _ in page.tags}
    assert page.text.count("<i>{{ 1 + 1 }}</i>") == 2
    table = page.table_with("SMD")
    assert list(table["item"][:5]) == ODD_ITEMS
    figures = list(page.figures().values())
    assert {*ODD_ITEMS[:4], "</p><b>"} <= set(figures[0])
    assert all("NOT CONVERGED" in figure for figure in figures)
    assert page.text.index("NOT CONVERGED") < page.text.index("Findings")
    assert "They did NOT converge" in page.text

    tested = table["SMD"].ne("").groupby(table["group"]).sum()
    assert (tested["_$b^$"], tested["</p><b>"]) == (3, 0)
    gaps = page.table_with("observed gap").set_index("group")["observed gap"]
    assert gaps["_$b^$"] and not gaps["</p><b>"]
    assert (
        f"{fit.dtf().set_index('group')['gap']['</p><b>']:+.2f}" not in page.text.split("Items")[0]
    )


def test_two_traits_without_dif_of_their_own(tmp_path):
    page = reported(two_trait_fit(), tmp_path, checks=False)
    assert "Every item is an anchor" in page.text and "flagged throughout" not in page.text
    assert numbers(page.table_with("from the other traits")["from the other traits"])[0] < -0.4
    assert any("reference composite" in figure for figure in page.figures().values())


def test_refits_are_shown_with_their_own_fit_only(planted_fit, aggression_fit, tmp_path):
    items = planted_fit.dif()
    groups = planted_fit.impact().merge(planted_fit.dtf()).assign(flagged=items["flagged"].sum())
    other = {"identification": "no DIF", "flagged": False}
    groups, items = (
        pd.concat(
            [each.assign(identification="as fitted"), each.assign(**other)], ignore_index=True
        )
        for each in (groups, items)
    )
    refits = bd.Sensitivity(groups.astype({"flagged": int}), items, pd.DataFrame(), {}, ())
    page = reported(planted_fit, tmp_path, sensitivity=refits, checks=False)
    assert f"{items['flagged'].sum()} of 12 flags change" in page.text
    assert {"as fitted", "no DIF"} <= set(list(page.figures().values())[-1])
    before = (tmp_path / "report.html").read_bytes()
    with pytest.raises(bd.DataError, match="of another fit"):
        aggression_fit.report(tmp_path / "report.html", sensitivity=refits)
    assert (tmp_path / "report.html").read_bytes() == before


def test_the_report_replaces_only_a_web_page(planted_fit, tmp_path):
    (path := tmp_path / "data.csv").write_text("kept")
    with pytest.raises(bd.DataError, match=r"must end in \.html"):
        planted_fit.report(path)
    assert path.read_text() == "kept"


def test_index_links_to_the_reports_that_exist(tmp_path):
    folders = ["jobs/a b#1", "javascript:x", "jobs/failed", None]
    for folder in [*folders[:2], "."]:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "report.html").write_text("")
    status = pd.DataFrame(
        {
            "form": ["a b#1", "<script>", "3", "4"],
            "status": ["done", "done", "failed", "failed"],
            "cause": ["", None, "No item <b>varies</b>.", "Lost."],
            "flagged": [2, 0, np.nan, np.nan],
            "folder": folders,
        }
    )
    write_index(status, tmp_path / "index.html")
    page = Page(tmp_path / "index.html")
    jobs = page.table_with("form")
    assert "4 jobs: 2 done, 2 failed." in page.text
    assert list(jobs["form"]) == list(status["form"]) and jobs["cause"][2] == status["cause"][2]
    assert list(jobs["flagged"]) == ["2", "0", "", ""]
    assert list(map(unquote, page.attribute("href"))) == [f"./{f}/report.html" for f in folders[:2]]
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
