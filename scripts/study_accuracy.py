"""The default fit beside its peers, on data with known DIF.

    python scripts/study_accuracy.py FOLDER [--replications 4] [--methods fit logistic robustDIF]

A replication has 30 data sets with two groups, "two-00" to "two-29", and four with eight,
"many-00" to "many-03". Within it each factor takes its levels about equally often, independently
of the others. Alignment runs on those with many groups, and the other peers on those with two.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from studies import runs, tables
from studies.methods import classical, default_fit, mantel_haenszel
from studies.r_peers import r_peer
from studies.responses import BOUND, as_frame, draw_scores, item_names, true_effects

SETS = {"two": 30, "many": 4}
MOST_FOR_REGDIF = 16_000
"""Responses in a data set. On more, it takes minutes."""
CONTINUOUS = ["planted and small", "exponential", "Laplace"]
FACTORS = {
    "two": {
        "persons": [(250, 250), (400, 400), (300, 1200), (800, 800), (2000, 250), (2000, 2000)],
        "items": [10, 20, 30],
        "responses": ["2PL", "2PL", "graded", "graded", "skewed", "3PL"],
        "impact": [0, 0.5, -0.5, -0.75, -1],
        "DIF": ["planted"] * 3 + CONTINUOUS,
        "share": [0, 0.1, 0.2, 0.3, 0.4],
        "direction": ["one-way", "balanced"],
        "form": ["uniform", "uniform", "crossing"],
    },
    "many": {
        "persons": [(300,) * 8, (1000,) * 8],
        "items": [15],
        "responses": ["2PL"],
        "impact": [0.5, 1],
        "DIF": ["planted", *CONTINUOUS],
        "share": [0.1, 0.2, 0.2, 0.3],
        "direction": ["one-way", "balanced"],
        "form": ["uniform", "uniform", "uniform", "crossing"],
    },
}
TWO_GROUP_PEERS = {
    "mantel_haenszel": mantel_haenszel,
    **{name: partial(classical, name) for name in ("logistic", "sibtest", "likelihood_ratio")},
    **{name: partial(r_peer, name) for name in ("robustDIF", "regDIF", "regDIF_proxy")},
}
METHODS = {runs.FIT: default_fit, "alignment": partial(r_peer, "alignment"), **TWO_GROUP_PEERS}


def levels_of(design: str, replication: int) -> dict[str, Any]:
    kind, _, number = design.partition("-")
    generator = runs.generator_for("accuracy", kind, replication)
    return {
        name: levels[generator.permutation(SETS[kind])[int(number)] % len(levels)]
        for name, levels in FACTORS[kind].items()
    }


def differences(generator: np.random.Generator, levels: dict[str, Any]) -> np.ndarray:
    """One group's shifts and slope differences: (2, item)."""
    count, kind = levels["items"], levels["DIF"]
    signs = np.resize([1, -1] if levels["direction"] == "balanced" else [1], count)
    signs *= generator.choice([-1, 1]) * (np.arange(count) < round(levels["share"] * count))
    crossing = levels["form"] == "crossing"
    if kind == "Laplace":  # Every item differs, and about a fifth of them past the bound.
        amounts = generator.laplace(0, 0.25, count)
    elif kind == "exponential":
        amounts = signs * generator.exponential(0.5, count)
    else:
        amounts = signs * generator.uniform(0.4, 1.1, count)
    amounts = generator.permutation(amounts)
    # A slope may fall by 0.8 at most, so that it stays positive.
    both = np.array([amounts * (not crossing), np.clip(0.85 * amounts, -0.8, 1) * crossing])
    return both + (kind == "planted and small") * generator.normal(0, [[0.12], [0.06]], both.shape)


def simulate(design: str, replication: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The responses, and the truth. With many groups, it is against the shared parameters."""
    levels = levels_of(design, replication)
    generator, count = runs.generator_for("accuracy", design, replication), levels["items"]
    slope, location = generator.uniform(0.9, 2.0, count), generator.uniform(-1.3, 1.3, count)
    steps = np.array([1.3, 0, -1.3] if levels["responses"] == "graded" else [0.0])
    guessing = 0.2 * (levels["responses"] == "3PL")

    def standard(persons: int) -> np.ndarray:
        if levels["responses"] == "skewed":
            return (generator.gamma(4, size=(persons, 1)) - 4) / 2  # A skewness of 1.
        return generator.normal(size=(persons, 1))

    def curves(z: np.ndarray, mean: float, sd: float, differs: np.ndarray) -> np.ndarray:
        predictor = slope * (mean + sd * z) + location + differs[0] + differs[1] * z
        return guessing + (1 - guessing) * expit(predictor[..., None] + steps)

    fair, scores, truth = np.zeros((2, count)), {}, []
    two = len(levels["persons"]) == 2
    for group, persons in zip("RF" if two else "12345678", levels["persons"], strict=True):
        if group == "R":
            scores[group] = draw_scores(generator, curves(standard(persons), 0, 1, fair))
            continue
        mean = levels["impact"] * (1 if two else generator.uniform(-1, 1))
        own = partial(curves, mean=mean, sd=np.exp(generator.uniform(-0.2, 0.2)))
        differs = differences(generator, levels)
        scores[group] = draw_scores(generator, own(standard(persons), differs=differs))
        z = standard(2000)
        z = (z - z.mean()) / z.std()
        effect, size = true_effects(own(z, differs=differs), own(z, differs=fair))
        columns = {"group": group, "item": item_names(count), "true_mean": mean}
        truth.append(pd.DataFrame(columns | {"true_effect": effect, "true_size": size}))
    levels["persons"] = " + ".join(map(str, levels["persons"])) if two else f"8 x {persons}"
    return as_frame(scores), pd.concat(truth).assign(
        design=design, replication=replication, **levels
    )


def make(design: str, replication: int) -> runs.Case:
    reference = "R" if design.startswith("two") else None
    return runs.Case(simulate(design, replication)[0], reference, replication + 1)


def suits(method: str, design: str, replication: int) -> bool:
    levels = levels_of(design, replication)
    if method == "regDIF" and levels["items"] * sum(levels["persons"]) > MOST_FOR_REGDIF:
        return False
    return method == runs.FIT or (method in TWO_GROUP_PEERS) == design.startswith("two")


Rule = Callable[[pd.DataFrame], pd.Series]


def flagged(rows: pd.DataFrame) -> pd.Series:
    return rows["flagged"].eq(True)


def either_test(rows: pd.DataFrame) -> pd.Series:
    return rows[["intercept_p", "slope_p"]].min(axis=1) < 0.05 / 2


def significant(rows: pd.DataFrame) -> pd.Series:
    return rows["p"] < 0.05


def with_size(rule: Rule) -> Rule:
    return lambda rows: rule(rows) & (rows["size"] > BOUND)


# Each peer flags by its own rule, and by others that ask for a size. Methods not here are fits.
RULES: dict[str, dict[str, Rule]] = {
    "mantel_haenszel": {
        "Mantel-Haenszel or Mantel": flagged,
        "Mantel-Haenszel or Mantel, by the ETS rule": lambda r: flagged(r) & r["matters"].eq(True),
    },
    "logistic": {
        "Logistic regression": flagged,
        "Logistic regression, class B or C": lambda r: flagged(r) & r["r2_class"].isin(["B", "C"]),
        "Logistic regression, with an effect past the bound": lambda r: (
            flagged(r) & (r["effect"].abs() > BOUND)
        ),
    },
    "sibtest": {
        "SIBTEST": flagged,
        "SIBTEST, with a beta over 0.059 a step": lambda r: (
            flagged(r) & (r["effect"].abs() > 0.059 * np.where(r["responses"] == "graded", 3, 1))
        ),
    },
    "likelihood_ratio": {
        "Likelihood ratio": flagged,
        "Likelihood ratio, with a size past the bound": with_size(flagged),
    },
    "robustDIF": {
        "robustDIF": significant,
        "robustDIF, intercepts and slopes": either_test,
        "robustDIF, intercepts and slopes, with a size past the bound": with_size(either_test),
    },
    "regDIF": {"regDIF": flagged, "regDIF, with a size past the bound": with_size(flagged)},
    "regDIF_proxy": {
        "regDIF on the total score": flagged,
        "regDIF on the total score, with a size past the bound": with_size(flagged),
    },
    "alignment": {
        "Alignment, by sirt's tolerance": flagged,
        "Alignment, by a Wald test": significant,
        "Alignment, by a Wald test, with a size past the bound": with_size(significant),
    },
}


def decisions(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each `rule` and item.

    An item is wrong if flagged with a size under half the bound, or unflagged with one past the
    bound. Between those, either answer will do.
    """
    parts = [
        own.assign(rule=name, flagged=rule(own))
        for method, own in rows.groupby("method")
        for name, rule in RULES.get(method, {method: flagged}).items()
    ]
    rows = pd.concat(parts, ignore_index=True)
    rows["effect"] = rows["effect"].mask(rows["method"] == "sibtest")  # It is in points.
    rows["real"], rows["fair"] = rows["true_size"] > BOUND, rows["true_size"] < BOUND / 2
    rows["wrong"] = (rows["flagged"] != rows["real"]).where(rows["real"] | rows["fair"])
    return rows.astype({"wrong": float})


def on_common_sets(rows: pd.DataFrame) -> pd.DataFrame:
    methods = rows.groupby(runs.KEY)["method"].transform("nunique")
    return rows[methods == rows["method"].nunique()]


def ratio(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """Of the items misclassified on the data sets that both have, with a bootstrap of those."""
    counts = pd.concat([x.groupby(runs.KEY)["wrong"].sum() for x in (ours, theirs)], axis=1)
    counts = counts.dropna().to_numpy()
    if not counts[:, 1].sum():
        return ""
    again = np.random.default_rng(0).choice(counts, (2000, len(counts))).sum(axis=1)
    low, high = np.quantile(again[:, 0] / np.maximum(again[:, 1], 1), [0.025, 0.975])
    return f"{counts[:, 0].sum() / counts[:, 1].sum():.2f} ({low:.2f} to {high:.2f})"


def comparison(rows: pd.DataFrame, label: str) -> Iterator[dict[str, Any]]:
    for rule in rows.groupby("rule")["wrong"].mean().sort_values().index:
        own = rows[rows["rule"] == rule]
        yield {
            "Method": rule,
            "Data sets": own.groupby(runs.KEY).ngroups,
            "Misclassified": tables.share(own["wrong"].dropna()),
            "With no margin": f"{(own['flagged'] != own['real']).mean():.1%}",
            "Fair items flagged": f"{own.loc[own['fair'], 'flagged'].mean():.1%}",
            "DIF found": f"{own.loc[own['real'], 'flagged'].mean():.0%}",
            "RMSE of `effect`": tables.rmse(own["effect"] - own["true_effect"]),
            f"{label}'s errors over its": ratio(rows[rows["rule"] == label], own),
        }


def by_level(rows: pd.DataFrame, label: str) -> Iterator[dict[str, Any]]:
    """Beside the best rule at each level, among the peers that ran on nearly all data sets."""
    counts = rows.drop_duplicates(["method", *runs.KEY])["method"].value_counts()
    rows = on_common_sets(rows[rows["method"].map(counts) >= 0.9 * counts[label]])
    for factor in FACTORS["two"]:
        for level, own in rows.groupby(factor):
            peers = own[own["method"].isin(RULES)].groupby("rule")["wrong"].mean()
            fit = own[own["rule"] == label]
            real, sets = fit[fit["real"]], fit.drop_duplicates(runs.KEY)
            yield {
                "Level": f"{factor}: {level}",
                "Misclassified": tables.share(fit["wrong"].dropna()),
                "The best peer": f"{peers.min():.1%}, {peers.idxmin()}" if len(peers) else "",
                "Mean covered": tables.share(tables.covers(sets, "mean", sets["true_mean"])),
                "DIF covered": tables.share(tables.covers(real, "effect", real["true_effect"])),
            }


def coverage(fit: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for name, own in [("All", fit), *fit.groupby("responses")]:
        real, sets = own[own["real"]], own.drop_duplicates(runs.KEY)
        yield {
            "Responses": name,
            "The focal mean": tables.share(tables.covers(sets, "mean", sets["true_mean"])),
            "All effects": tables.share(tables.covers(own, "effect", own["true_effect"])),
            "Those past the bound": tables.share(
                tables.covers(real, "effect", real["true_effect"])
            ),
            "The same by `direct`": tables.share(
                tables.covers(real, "direct", real["true_effect"])
            ),
        }


def reliability(fit: pd.DataFrame) -> Iterator[dict[str, Any]]:
    bins = pd.cut(fit["p_dif"], [0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1], include_lowest=True)
    for span, own in fit.groupby(bins, observed=True):
        yield {
            "`p_dif`": f"to {span.right:g}",
            "Its mean": f"{own['p_dif'].mean():.0%}",
            "Items past the bound": tables.share(own["real"]),
        }


def summarize(results: runs.Results, label: str) -> None:
    truth = pd.concat(simulate(*key)[1] for key in results.runs[runs.KEY].drop_duplicates().values)
    rows = results.items.merge(truth, on=[*runs.KEY, "group", "item"])
    assert len(rows) == len(results.items), "Some results have no truth."
    if len(results.groups):
        rows = rows.merge(
            results.groups.filter(regex="^(method|design|replication|group|mean)"), "left"
        )
    rows = decisions(rows)
    two, many = (rows[rows["design"].str.startswith(kind)] for kind in SETS)
    tables.show("Two groups", comparison(two, label))
    continuous = two["DIF"].isin(CONTINUOUS)
    tables.show("Two groups, planted DIF", comparison(two[~continuous], label))
    tables.show("Two groups, continuous DIF", comparison(two[continuous], label))
    tables.show(
        "Two groups, the data sets that every method has", comparison(on_common_sets(two), label)
    )
    tables.show("Eight groups", comparison(many, label))
    if len(fit := two[two["rule"] == label]):
        tables.show(f"{label}: 95% intervals cover", coverage(fit))
        tables.show(f"{label}: reliability", reliability(fit))
        tables.show(f"{label}: by level", by_level(two, label))
    tables.show_runs(results.runs)


def main() -> None:
    given = runs.parser_for(__doc__, METHODS).parse_args()
    designs = (
        (f"{kind}-{number:02}", replication)
        for replication in range(given.first, given.first + given.replications)
        for kind, sets in SETS.items()
        for number in range(sets)
    )
    runs.run(given, designs, make, METHODS, suits)
    summarize(runs.load(given.folder), given.label)


if __name__ == "__main__":
    main()
