"""`fit.plot`: chooses what each figure shows, and leaves the drawing to the other modules here."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np
import pandas as pd

from bayesdif.checks.table import check_posterior
from bayesdif.data.labels import find, select
from bayesdif.errors import DataError
from bayesdif.present.plots import canvas, curve_figures, panels, row_figures
from bayesdif.present.plots.canvas import Figure
from bayesdif.results.relinking import NEAR, Relinked, relink
from bayesdif.results.sensitivity import Sensitivity
from bayesdif.results.tables import one_trait
from bayesdif.results.tables.fit_tables import Tables

_P = ParamSpec("_P")
FEW_GROUPS = 3
"""How many focal groups share a figure, unless more are named."""
_MOST_PANELS, _MOST_ROWS, _MOST_COLUMNS = 60, 4 * row_figures.ROWS, 40
"""Unless more are named."""
_MOST_OVERLAID = canvas.MOST_SERIES - 1


def _drawn(
    method: Callable[Concatenate["Plots", _P], Figure],
) -> Callable[Concatenate["Plots", _P], Figure]:
    @wraps(method)
    def draw(self: "Plots", *args: _P.args, **kwargs: _P.kwargs) -> Figure:
        with canvas.styled():
            figure = method(self, *args, **kwargs)
            canvas.finish(figure, "" if self._posterior.convergence.converged else "NOT CONVERGED")
        return figure

    return draw


class Plots:
    """A fit's figures. Each is a matplotlib `Figure`: keep it with `.savefig("name.pdf")`.

    Positive effects favour the focal group, and intervals and bands are 95%. `items` and `groups`
    take names and globs, and a covariate's terms count as groups. Where all would be too many to
    read, a figure shows those with the largest DIF, and says so. See `docs/report.md`.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables, self._posterior, self._model = tables, tables.posterior, tables.model
        self._pairs, self._responses = tables.posterior.contrasts, tables.model.responses
        position = tables.posterior.positions
        self._source = panels.FigureData(tables.model, self._pairs, position, tables.dif())

    def __repr__(self) -> str:
        names = (name for name in vars(Plots) if not name.startswith("_"))
        return "Call one of: " + ", ".join(f"fit.plot.{name}()" for name in names)

    @_drawn
    def effects(self, items: Any = None, groups: Any = None) -> Figure:
        """Each item's effect and interval, over the range in which DIF is negligible.

        If several groups' items would not fit on a page, it shows the 50 largest effects.
        """
        rows = self._rows(groups)
        most = _MOST_ROWS if len(rows) == 1 else len(self._responses.items)
        chosen, note = self._some_items(items, rows, most)
        return row_figures.effects(self._table(chosen, rows), self._unit, note)

    @_drawn
    def heat_map(self, items: Any = None, groups: Any = None) -> Figure:
        """The effect of each item in each group. Blue favours the group."""
        rows, of_groups = self._some_rows(groups, self._items(items), _MOST_COLUMNS)
        most = np.clip(_MOST_COLUMNS // len(rows) * row_figures.ROWS, row_figures.ROWS, _MOST_ROWS)
        chosen, of_items = self._some_items(items, rows, most)
        note = f"{of_items} {of_groups}".strip()
        return row_figures.heat_map(self._table(chosen, rows), self._unit, note)

    @_drawn
    def curves(self, items: Any = None, groups: Any = None) -> Figure:
        """Each item's expected score along the trait by group, with observed means as points.

        With more than three focal groups, each item shows the one in which it differs most. With
        several traits, an item is drawn along the target or its main trait, and the others vary.
        """
        source, rows, trait = self._source, self._focal(groups), self._source.main_traits
        overlaid = len(rows) <= (FEW_GROUPS if groups is None else _MOST_OVERLAID)
        focal = source.names(rows) if overlaid else ["the group named, which differs most"]
        chosen, note = self._some_items(items, rows, _MOST_PANELS)
        return curve_figures.multiples(
            "Each item's expected score, with 95% bands; flagged items in bold",
            panels.of_items(source, np.flatnonzero(chosen), rows, overlaid),
            [source.baseline, *focal],
            "The trait named" if np.ptp(trait) else self._model.factors.names[trait[0]],
            "Expected score",
            note,
        )

    @_drawn
    def total(self, items: Any = None, groups: Any = None, trait: str | None = None) -> Figure:
        """What the DIF of all items, or of a bundle, adds to the expected total along a trait.

        Its mean over the group is `signed` in `Fit.dtf`. Along a target trait, a second curve
        includes what the other traits add.
        """
        factors = self._model.factors
        index = 0 if trait is None else find(trait, factors.names, "factor")
        both = factors.has_target and index == 0
        bundle = self._items(items)
        rows, note = self._some_rows(groups, bundle, _MOST_PANELS)
        return curve_figures.multiples(
            "What DIF adds to the total score, with 95% bands; positive favours the group",
            panels.of_totals(self._source, bundle, rows, index, both),
            ["the items' own DIF", "with what the other traits add"] if both else [],
            factors.names[index],
            "Points",
            note,
        )

    @_drawn
    def latent(self, groups: Any = None) -> Figure:
        """The groups' trait distributions: densities or, for more than four, means and SDs."""
        labels, count = self._model.design.labels, len(self._responses.groups)
        everyone = range(count if count > 1 else len(labels))
        chosen = everyone if groups is None else _positions(groups, labels, "group")
        if len(chosen) > FEW_GROUPS + 1:
            profile = np.arange(len(labels)).repeat(self._model.items.traits)
            return row_figures.means(self._tables.impact().loc[np.isin(profile, chosen)])
        chosen = sorted(chosen, key=lambda profile: profile != self._pairs.reference)
        return curve_figures.multiples(
            "The groups' trait distributions, with 95% bands",
            panels.of_densities(self._source, chosen),
            [self._source.name(profile) for profile in chosen],
            "Trait",
            "Density",
        )

    @_drawn
    def covariate(self, name: str | None = None, items: Any = None) -> Figure:
        """Each item's effect along a continuous covariate, by default the first.

        Positive favours persons at that value over those at the mean, or at a smooth term's middle
        knot. It covers the middle 95% of the values, and holds the groups and the other covariates
        at their averages.
        """
        known = {each.name: each for each in self._responses.covariates if not each.levels}
        if not (names := list(known)):
            raise DataError("This fit has no continuous covariate. Fit it with covariates=.")
        name = names[0 if name is None else find(name, names, "continuous covariate")]
        design, bound = self._model.design, one_trait.item_bounds(self._model)[0]
        terms = len(self._responses.groups) + np.array(design.terms_of(name))
        rows = np.flatnonzero(np.isin(self._pairs.profiles, terms))
        chosen, note = self._some_items(items, rows, _MOST_PANELS)
        first = design.covariates[design.terms_of(name)[0]]
        versus = first.versus if first.knots else "the mean"
        return curve_figures.multiples(
            f"DIF against persons at {versus}, with 95% bands; flagged items in bold",
            panels.of_covariate(self._source, known[name], np.flatnonzero(chosen), bound),
            [],
            name,
            f"Effect, in {self._unit}",
            note,
        )

    @_drawn
    def vectors(self, traits: Sequence[str] | None = None, groups: Any = None) -> Figure:
        """The items' slopes on two traits, the groups' ellipses, and the reference composite.

        The composite is what a one-dimensional model comes close to measuring (Camilli, 1992). By
        default it shows the first two traits, and the three groups that lie furthest out.
        """
        source, factors, rows = self._source, self._model.factors, self._focal(groups)
        if len(factors.names) == 1:
            raise DataError("This fit has one trait. Fit it with nuisance= or factors=.")
        two = [0, 1] if traits is None else _positions(traits, factors.names, "factor")
        if len(two) != 2:
            raise DataError(f"traits= names {len(two)} of the traits. Name two.")
        if groups is not None and len(rows) > _MOST_OVERLAID:
            raise DataError(f"groups= names {len(rows)} groups. Name {_MOST_OVERLAID} at most.")
        sides = [source.side(self._pairs.focal[row]).latent for row in rows]
        kept = _leading([np.linalg.norm(side.mean.mean(axis=0)[two]) for side in sides], groups)
        sides = [source.origin.latent, *(sides[k] for k in kept)]
        first = "average group" if self._pairs.reference is None else source.baseline
        loading = np.flatnonzero(factors.pattern[two].any(axis=0))
        return curve_figures.vectors(
            [self._responses.items[i] for i in loading],
            source.slopes[loading][:, two],
            [first, *source.names(rows[kept])],
            [side.mean.mean(axis=0)[two] for side in sides],
            [side.covariance.mean(axis=0)[np.ix_(two, two)] for side in sides],
            [factors.names[k] for k in two],
        )

    @_drawn
    def linking(self, sensitivity: Sensitivity | None = None, groups: Any = None) -> Figure:
        """How effects, flags and the total move with the linking, which the data cannot settle.

        It needs no refit. Given the result of `Fit.sensitivity`, it shows those refits instead.
        By default it shows the three groups whose flags change most.
        """
        rows = self._focal(groups)
        if sensitivity is None:
            found = relink(self._posterior)
            flags = found.flagged[rows, NEAR]
            rows = rows[_leading((flags.any(axis=1) & ~flags.all(axis=1)).sum(axis=1), groups)]
            shown = Relinked(*(part[rows] for part in found))
            return curve_figures.linking(self._source.names(rows), shown)
        effects, table = self._source.dif["effect"], sensitivity.groups
        if not np.array_equal(sensitivity.items["effect"][: len(effects)], effects, equal_nan=True):
            raise DataError("That sensitivity is of another fit. Pass this one's sensitivity().")
        table = table.loc[table["factor"] == self._model.factors.names[0]]
        parts = [part for _, part in table.groupby("group", sort=False)]
        rows = rows[_leading([np.ptp(parts[row]["flagged"]) for row in rows], groups)]
        return row_figures.refits([parts[row] for row in rows])

    @_drawn
    def checks(self, table: pd.DataFrame | None = None) -> Figure:
        """The predictive checks, with the worst alarms by name. `table` is from `Fit.check`."""
        table = check_posterior(self._posterior) if table is None else table
        if not np.isfinite(table["z"].to_numpy()).any():
            raise DataError("The table holds no check that could be made, so there is no plot.")
        return row_figures.checks(table)

    @property
    def _unit(self) -> str:
        continuous = self._model.items.is_continuous
        return "SDs" if continuous.all() else "log-odds or SDs" if continuous.any() else "log-odds"

    def _items(self, items: Any) -> np.ndarray:
        if items is None:
            return np.ones(len(self._model.anchors), dtype=bool)
        if not (chosen := self._responses.chosen(items)).any():
            raise DataError("None of those items was fitted. Name at least one in items=.")
        return chosen

    def _rows(self, groups: Any) -> np.ndarray:
        """Positions among the contrasts. The reference may be named, as it is always there."""
        labels, profiles = self._model.design.labels, self._pairs.profiles
        named = profiles if groups is None else _positions(groups, labels, "group")
        if not (rows := np.flatnonzero(np.isin(profiles, named))).size:
            raise DataError("groups= names only the reference. Name a focal group.")
        return rows

    def _focal(self, groups: Any) -> np.ndarray:
        """Likewise, but covariate terms are left out unless they are named or all there is."""
        rows = self._rows(groups)
        proper = rows[self._pairs.profiles[rows] < len(self._responses.groups)]
        return proper if groups is None and proper.size else rows

    def _some_items(self, items: Any, rows: np.ndarray, most: int) -> tuple[np.ndarray, str]:
        """A mask of those named, or else of the `most` with the largest DIF; and a note."""
        if items is not None:
            return self._items(items), ""
        size = self._source.by_item("size")[rows].max(axis=0)
        kept, note = largest(range(len(size)), size, most, "items")
        return np.isin(np.arange(len(size)), kept), note

    def _some_rows(self, groups: Any, items: np.ndarray, most: int) -> tuple[np.ndarray, str]:
        """Likewise `_rows`, by their DIF in a mask of items."""
        if groups is not None:
            return self._rows(groups), ""
        size = self._source.by_item("size")[:, items].max(axis=1)
        kept, note = largest(range(len(size)), size, most, "groups")
        return np.array(kept), note

    def _table(self, items: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        chosen = np.zeros_like(self._pairs.given)
        chosen[rows] = items
        row, item = np.indices(chosen.shape).reshape(2, -1)
        bound = one_trait.item_bounds(self._model)[0, item]
        return self._source.dif.assign(row=row, bound=bound).loc[chosen.ravel()]


def largest(
    names: Any, values: np.ndarray, most: int, what: str, by: str = "DIF"
) -> tuple[list[Any], str]:
    """At most `most` names in their own order, and a sentence if any were left out."""
    kept = np.sort(np.argsort(-values, kind="stable")[:most])
    said = f"Shown are the {most} of {len(names):,} {what} with the largest {by}."
    return [names[k] for k in kept], said if len(names) > most else ""


def _positions(names: Any, among: Sequence[Any], what: str) -> list[int]:
    listed: Any = [names] if np.isscalar(names) else names
    if not (found := select(listed, among, what)):
        raise DataError(f"The list of {what}s is empty. Name at least one, or leave it out.")
    return found


def _leading(values: Any, groups: Any) -> np.ndarray:
    """All positions if the `groups` were named, or else those of the few largest values."""
    order = np.argsort(np.negative(values), kind="stable")
    return np.sort(order[:FEW_GROUPS] if groups is None else order)
