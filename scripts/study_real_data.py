"""Real data as the truth: how well subsamples recover the effects of a whole large file.

    python scripts/study_real_data.py FOLDER DATA [--replications 4] [--methods fit logistic]

DATA holds the files named in `FILES` and `KNOWN`. A design is a comparison and the persons drawn
from it, as in "narcissism-300" or "narcissism-all".
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from studies import runs, tables
from studies.methods import classical, default_fit
from studies.responses import BOUND

PERSONS = (300, 800, 2000)
METHODS = {runs.FIT: default_fit, "logistic": partial(classical, "logistic")}


class Comparison(NamedTuple):
    file: str
    items: str
    """A regular expression."""
    column: str
    reference: Any
    focal: Any
    questionnaire: bool = False
    """Then 0 and -1 mean no answer, and some items are reverse-keyed."""


FILES = {
    "narcissism": Comparison("narcissism", "Q", "gender", "male", "female", True),
    "future_consequences": Comparison("future_consequences", "Q", "gender", "female", "male", True),
    "pisa_CAN_ITA": Comparison("pisa2006_reading", r"^R\d", "cnt", "CAN", "ITA"),
    "pisa_ESP_CHE": Comparison("pisa2006_reading", r"^R\d", "cnt", "ESP", "CHE"),
    "pisa_AUS_GBR": Comparison("pisa2006_reading", r"^R\d", "cnt", "AUS", "GBR"),
}
KNOWN = {
    "promis_anxiety": Comparison("promis_anxiety", r"^R\d", "age", 0, 1),
    "gmat": Comparison("gmat", "Item", "group", 1, 0),
    "msatb": Comparison("msatb", "Item", "gender", 0, 1),
}
PUBLISHED = {
    "promis_anxiety": "R9, R11, R18 and R24, by lordif",
    "gmat": "Item1 (uniform) and Item2 (nonuniform)",
    "msatb": "Item49, in favour of women",
}


def keyed_alike(scores: pd.DataFrame) -> pd.DataFrame:
    """With items turned to follow the first component, as a method that sums them needs."""
    loadings = np.linalg.eigh(scores.corr())[1][:, -1]
    turned = loadings * np.median(loadings) < 0
    scores.loc[:, turned] = (scores.min() + scores.max() - scores).loc[:, turned]
    return scores


@cache
def whole_file(data: Path, name: str) -> pd.DataFrame:
    comparison = (FILES | KNOWN)[name]
    table = pd.read_csv(data / f"{comparison.file}.csv.gz")
    group = table[comparison.column].map({comparison.reference: "R", comparison.focal: "F"})
    scores = table[group.notna()].filter(regex=comparison.items).astype(float)
    if comparison.questionnaire:
        scores = keyed_alike(scores.where(scores > 0))
    return scores.dropna(how="all").join(group.rename("group"))


def make(data: Path, design: str, replication: int) -> runs.Case:
    name, _, persons = design.partition("-")
    frame = whole_file(data, name)
    if persons != "all":
        frame = frame.sample(int(persons), random_state=runs.generator_for(design, replication))
    return runs.Case(frame, "R", replication + 1)


def with_truths(items: pd.DataFrame) -> pd.DataFrame:
    """The subsamples' rows, beside the whole file's `own` effect and the `common` one.

    The common answer is the mean of the methods' answers. `direct` counts as another method, but
    not towards that mean.
    """
    items = items[items["file"].isin(FILES)]
    is_whole = items["persons"] == "all"
    common = items[is_whole].groupby(["file", "item"])["effect"].mean().rename("common")
    if "direct" in items:
        direct = items.dropna(subset="direct").filter(regex="^(direct|method|file|item|persons)")
        direct.columns = direct.columns.str.replace("direct", "effect")
        items = pd.concat([items, direct.assign(method=direct["method"] + ", `direct`")])
    whole = items[items["persons"] == "all"].set_index(["method", "file", "item"])
    rows = items[items["persons"] != "all"].join(common, on=["file", "item"])
    rows = rows.join(whole["effect"].rename("own"), on=whole.index.names, how="inner")
    return rows.reset_index(drop=True)


def figures(rows: pd.DataFrame, truth: str) -> dict[str, Any]:
    # Logistic regression's customary word for it is Jodoin and Gierl's class A.
    past = rows[rows[truth].abs() > BOUND].reindex(columns=["verdict", "r2_class"])
    verdicts = pd.concat([past["verdict"].dropna(), past["r2_class"].dropna()])
    return {
        "Subsamples": rows.groupby(["file", "persons", "replication"], dropna=False).ngroups,
        "Covered": tables.share(tables.covers(rows, "effect", rows[truth])),
        "Median width": f"{(rows['effect_high'] - rows['effect_low']).median():.2f}",
        "RMSE": tables.rmse(rows["effect"] - rows[truth]),
        "DIF past the bound called negligible": tables.share(verdicts.isin(["negligible", "A"])),
    }


def recovery(rows: pd.DataFrame, truth: str) -> Iterator[dict[str, Any]]:
    parts = [("All", rows), *((name, rows[rows["file"] == name]) for name in FILES)]
    parts += [(f"{n:,} persons", rows[rows["persons"] == str(n)]) for n in PERSONS]
    for name, part in parts:
        for method, own in part.groupby("method"):
            yield {"Data": name, "Method": method} | figures(own, truth)


def whole_files(results: runs.Results, items: pd.DataFrame) -> Iterator[dict[str, Any]]:
    about = results.runs.set_index(["method", "design"]).reindex(columns=["additions", "summary"])
    for (name, method), own in items[items["persons"] == "all"].groupby(["file", "method"]):
        additions, summary = about.loc[(method, f"{name}-all")].astype(object).fillna("")
        found = own[own["flagged"].eq(True)]
        named = ", ".join(f"{row.item} ({row.effect:+.2f})" for row in found.itertuples())
        yield {
            "Data": name,
            "Method": method,
            "Flagged": f"{len(found)} of {len(own)}"
            + f": {named}" * (name in KNOWN and named > ""),
            "Published": PUBLISHED.get(name, ""),
            "The model added": ", ".join(additions),
            "Mentions of response style": len(re.findall(r"response\s+style", summary, re.I)),
        }


def summarize(results: runs.Results) -> None:
    items = results.items.copy()
    items[["file", "persons"]] = items["design"].str.split("-", expand=True)
    tables.show("The whole files", whole_files(results, items))
    # Only subsamples that every method has, so that the methods' figures can be compared.
    methods = items.groupby(runs.KEY)["method"].transform("nunique")
    rows = with_truths(items[methods == items["method"].nunique()])
    if len(rows):
        tables.show("Against each method's own answer in the whole file", recovery(rows, "own"))
        tables.show("Against the mean of those answers", recovery(rows, "common"))
    tables.show_runs(results.runs)


def main() -> None:
    parser = runs.parser_for(__doc__, METHODS)
    parser.add_argument("data", type=Path, help="the folder of data files")
    given = parser.parse_args()
    designs = [(f"{name}-all", 0) for name in KNOWN | FILES]
    designs += [
        (f"{name}-{persons}", replication)
        for replication in range(given.first, given.first + given.replications)
        for persons in PERSONS
        for name in FILES
    ]
    runs.run(given, designs, partial(make, given.data), METHODS)
    summarize(runs.load(given.folder))


if __name__ == "__main__":
    main()
