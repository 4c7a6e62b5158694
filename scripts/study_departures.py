"""The default fit on data that depart from the plain model.

    python scripts/study_departures.py FOLDER [--replications 4] [--designs "*-1000" "floor-*"]

A design is a departure and the persons in each group, as in "guessing-1000". An eighth of the
items, rounded up, have DIF of 0.9 logits.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from studies import runs, tables
from studies.methods import default_fit
from studies.responses import as_frame, draw_scores, item_names, true_effects

DIF = 0.9
IMPACTS = (-1.0, 0.5, 1.0, -0.5)
PERSONS = (200, 1000, 4000, 20_000)
EVERY = (1, 1, 2, 4)
"""The larger designs run only in every so many replications."""
METHODS = {runs.FIT: default_fit}


class Departure(NamedTuple):
    items: int
    categories: int = 2
    shapes: tuple[str, str] = ("normal", "normal")
    """Of the reference's trait and the focal group's."""
    floor: tuple[float, float] = (0, 0)
    """The shares of each group who give the lowest answer to every item."""
    ceiling: tuple[float, float] = (0, 0)
    random: tuple[float, float] = (0, 0)
    guessing: bool = False
    style: bool = False
    routing: str = ""
    sharing: int = 0
    """How many items have something in common that the others lack."""
    persons: tuple[int, ...] = PERSONS


DEPARTURES = {
    "clean": Departure(20),
    "clean_graded": Departure(10, 4),
    "skewed": Departure(10, shapes=("right", "left")),
    "skewed_graded": Departure(10, 4, shapes=("normal", "right")),
    "two_humps": Departure(10, shapes=("normal", "humps")),
    "floor": Departure(10, 4, floor=(0.08, 0.25)),
    "random": Departure(20, random=(0.03, 0.15)),
    "guessing": Departure(20, guessing=True),
    "style": Departure(10, 4, style=True),
    "multistage": Departure(32, routing="modules"),
    "adaptive": Departure(32, routing="items"),
    "long": Departure(80, persons=(200,)),
    "skewed+floor+style": Departure(10, 4, ("right", "right"), floor=(0.2, 0.1), style=True),
    "two_humps+random": Departure(10, 4, ("humps", "normal"), random=(0.1, 0.02)),
    "skewed+guessing": Departure(20, shapes=("normal", "left"), guessing=True),
    "second_trait": Departure(10, 4, sharing=4),
    "dependent": Departure(20, sharing=3),
    "heavy_tails+flat": Departure(10, 4, ("heavy", "flat")),
    "ceiling+style": Departure(10, 4, ceiling=(0.03, 0.15), style=True),
    "random+guessing": Departure(20, random=(0.02, 0.12), guessing=True),
}


def standard_traits(generator: np.random.Generator, shape: str, count: int) -> np.ndarray:
    """From a distribution with mean 0 and SD 1."""
    z = generator.normal(size=count)
    if shape == "right":  # Log-normal, with a skewness of 1.3.
        return (np.exp(0.4 * z - 0.08) - 1) / np.sqrt(np.expm1(0.16))
    if shape == "left":  # Beta(6, 1.5), with a skewness of -0.9.
        return (generator.beta(6, 1.5, count) - 0.8) / np.sqrt(0.16 / 8.5)
    if shape == "heavy":
        return generator.standard_t(5, count) * np.sqrt(3 / 5)
    if shape == "flat":
        return generator.uniform(-1, 1, count) * np.sqrt(3)
    if shape == "humps":  # They hold 40% and 60%, and three quarters of the variance.
        return np.sqrt(0.75 / 0.24) * ((generator.random(count) < 0.6) - 0.6) + 0.5 * z
    return z


class Test:
    """The items and populations of one data set."""

    def __init__(self, name: str, persons: int, replication: int) -> None:
        self.departure = departure = DEPARTURES[name]
        self.generator = generator = runs.generator_for("departures", name, persons, replication)
        turn, count = list(DEPARTURES).index(name) + PERSONS.index(persons), departure.items
        self.mean = IMPACTS[(turn + replication) % len(IMPACTS)]
        self.sd = float(np.exp(generator.uniform(-0.2, 0.2)))
        self.slope = np.exp(generator.normal(0.35, 0.25, count))
        reach = 2.0 if departure.routing else 1.5
        self.difficulty = np.sort(generator.uniform(-reach, reach, count))
        gaps = generator.uniform(1.0, 1.8, (count, departure.categories - 1)).cumsum(axis=1)
        self.steps = gaps.mean(axis=1, keepdims=True) - gaps
        self.guessing = generator.uniform(0.12, 0.28, (count, 1)) * departure.guessing
        self.stretch = generator.choice([0.65, 1.5]) if departure.style else 1.0
        self.sharing = np.isin(np.arange(count), generator.permutation(count)[: departure.sharing])
        self.shift = self._plant()

    def curves(self, traits: np.ndarray, shift: Any = 0.0, stretch: float = 1.0) -> np.ndarray:
        predictor = (self.slope * (traits - self.difficulty) + shift)[..., None]
        return self.guessing + (1 - self.guessing) * expit(predictor + stretch * self.steps)

    def _plant(self) -> np.ndarray:
        """Shifts whose `effect` is 0.9. All but the first have one direction."""
        generator, count = self.generator, self.departure.items
        candidates = np.flatnonzero(~self.sharing)
        if self.departure.guessing:  # A hard item's odds cannot fall so far.
            candidates = candidates[: count // 3]
        if self.departure.routing:  # Both groups must meet the item.
            candidates = np.argsort(abs(self.difficulty - self.mean / 2))[: count // 3]
        chosen = generator.choice(candidates, -(-count // 8), replace=False)
        shift = np.zeros(count)
        shift[chosen] = DIF * generator.choice([-1, 1])
        shift[chosen[0]] *= -1 if len(chosen) > 2 else 1
        traits = self._traits(1, 2000)[:, :1]
        for _ in range(20 * self.departure.guessing):  # Guessing dilutes a shift.
            effect, _ = true_effects(self.curves(traits, shift), self.curves(traits))
            shift[chosen] *= DIF / abs(effect[chosen])
        return shift

    def _traits(self, side: int, persons: int) -> np.ndarray:
        """(person, item): what each item measures."""
        z = standard_traits(self.generator, self.departure.shapes[side], persons)[:, None]
        other = self.generator.normal(size=(persons, 1))
        if self.departure.sharing > 3:  # A second trait, which correlates 0.6 with the first.
            z = np.where(self.sharing, 0.6 * z + 0.8 * other, z)
        else:  # As with questions on one passage.
            z = z + self.sharing * other
        return self.mean + self.sd * z if side else z

    def scores(self, side: int, persons: int) -> np.ndarray:
        departure, generator = self.departure, self.generator
        curves = self.curves(self._traits(side, persons), side * self.shift, self.stretch**side)
        scores, lot = draw_scores(generator, curves), generator.random(persons)
        scores[lot < departure.floor[side]] = 0
        scores[abs(lot - 0.5) < departure.ceiling[side] / 2] = departure.categories - 1
        at_random = lot > 1 - departure.random[side]
        size = at_random.sum(), departure.items
        if departure.categories == 2:  # One of three options.
            scores[at_random] = generator.random(size) < 1 / 3
        else:
            scores[at_random] = generator.integers(departure.categories, size=size)
        if departure.routing:
            route = self._by_items if departure.routing == "items" else self._by_modules
            scores[~route(scores)] = np.nan
        return scores

    def _by_modules(self, scores: np.ndarray) -> np.ndarray:
        """The score on every fourth item leads to the easy, middle or hard third of the others."""
        first = np.arange(self.departure.items) % 4 == 1
        module = np.cumsum(~first) - 1
        module = 3 * module // (~first).sum()
        level = np.digitize(scores[:, first].mean(axis=1), [0.35, 0.65])
        return first | (module == level[:, None])

    def _by_items(self, scores: np.ndarray) -> np.ndarray:
        """Twelve items, each near a level that moves up or down by ever smaller steps."""
        given, persons = np.zeros(scores.shape, bool), np.arange(len(scores))
        level = np.zeros(len(scores))
        for turn in range(12):
            aim = level + self.generator.normal(0, 0.4, len(scores))
            item = np.where(given, np.inf, abs(self.difficulty - aim[:, None])).argmin(axis=1)
            given[persons, item] = True
            level += (2 * scores[persons, item] - 1) * 1.5 / (turn + 2)
        return given


def test_of(design: str, replication: int) -> tuple[Test, int]:
    name, _, persons = design.rpartition("-")
    return Test(name, int(persons), replication), int(persons)


def make(design: str, replication: int) -> runs.Case:
    test, persons = test_of(design, replication)
    frame = as_frame({"R": test.scores(0, persons), "F": test.scores(1, persons)})
    return runs.Case(frame, "R", replication + 1)


def truth(design: str, replication: int) -> pd.DataFrame:
    """A row for each item. The mean and SD are those of the focal persons on the scale."""
    test, persons = test_of(design, replication)
    columns = {"design": design, "replication": replication, "persons": persons}
    columns |= {"departure": design.rpartition("-")[0], "true_mean": test.mean, "true_sd": test.sd}
    columns |= {"true_effect": DIF * np.sign(test.shift), "sharing": test.sharing}
    return pd.DataFrame({"item": item_names(len(test.shift))} | columns)


def advice(summary: str) -> str:
    """The summary's paragraph on what the model lacks, if it goes on to give a call."""
    found = re.search(r"Misfit:(.*?)\n\nbd\.fit\(", summary, re.DOTALL)
    return found[1] if found else ""


def figures(items: pd.DataFrame) -> dict[str, Any]:
    sets, planted = items.drop_duplicates(runs.KEY), items["true_effect"] != 0
    fair, large = items[~planted], items[planted & (items["persons"] >= 1000)]
    added = Counter(name for names in sets["additions"] for name in names)
    return {
        "Data sets": len(sets),
        "Fair items flagged": tables.share(fair["flagged"]),
        "Called moderate or large": tables.share(fair["verdict"].isin(["moderate", "large"])),
        "Mean covered": tables.share(tables.covers(sets, "mean", sets["true_mean"])),
        "SD covered": tables.share(tables.covers(sets, "sd", sets["true_sd"])),
        "DIF found, from 1,000 persons": tables.share(large["flagged"]),
        "The model added": ", ".join(f"{name} ({count})" for name, count in added.most_common()),
    }


def warnings_of(items: pd.DataFrame) -> dict[str, Any]:
    named = pd.Series([row.item in row.advice for row in items.itertuples()], items.index)
    exact = (named == items["sharing"]).groupby([items[name] for name in runs.KEY]).all()
    return {
        "The summary offers a call": tables.share(items.drop_duplicates(runs.KEY)["advice"] != ""),
        "It names the right items and no others": tables.share(exact),
    }


def in_order(items: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((name, own) for name in DEPARTURES if len(own := items[items["departure"] == name]))


def summarize(results: runs.Results) -> None:
    key = ["method", *runs.KEY]
    known = pd.concat(truth(*each) for each in results.runs[runs.KEY].drop_duplicates().values)
    focal = results.groups[results.groups["group"] == "F"].set_index(key).filter(regex="^(mean|sd)")
    about = results.runs.assign(advice=results.runs["summary"].fillna("").map(advice))
    rows = results.items.merge(known).join(focal, on=key)
    rows = rows.merge(about[[*key, "additions", "advice"]])
    for method, items in rows.groupby("method"):
        shares = items["departure"].map(lambda name: DEPARTURES[name].sharing > 0)
        one_trait = items[~shares]
        by_departure = [{"Departure": name} | figures(own) for name, own in in_order(items)]
        by_departure.append({"Departure": "All with one trait"} | figures(one_trait))
        tables.show(f"{method}, by departure", by_departure)
        tables.show(
            f"{method}, all with one trait",
            (
                {"Persons a group": f"{n:,}"} | figures(own)
                for n, own in one_trait.groupby("persons")
            ),
        )
        parts = [
            (f"{name}, 2 x {n:,}", each)
            for name, own in in_order(items[shares])
            for n, each in own.groupby("persons")
        ]
        tables.show(
            f"{method}, what the model cannot absorb",
            ({"Data": name} | warnings_of(own) for name, own in [*parts, ("One trait", one_trait)]),
        )
    tables.show_runs(results.runs)


def main() -> None:
    given = runs.parser_for(__doc__, METHODS).parse_args()
    designs = (
        (f"{name}-{persons}", replication // every)
        for replication in range(given.first, given.first + given.replications)
        for persons, every in zip(PERSONS, EVERY, strict=True)
        for name, departure in DEPARTURES.items()
        if persons in departure.persons and replication % every == 0
    )
    runs.run(given, designs, make, METHODS)
    summarize(runs.load(given.folder))


if __name__ == "__main__":
    main()
