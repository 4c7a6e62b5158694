"""`fit.plot`: chooses what each figure shows, and hands the numbers to `present/`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np
import pandas as pd

from bayesdif import posterior, tables
from bayesdif.data.labels import find, select
from bayesdif.effects.contrasts import SHARED, Contrasts, compare, contrasts
from bayesdif.effects.items import item_effects
from bayesdif.effects.projection import reference_composite
from bayesdif.effects.scale import on_reported_scale
from bayesdif.errors import DataError
from bayesdif.model.structure import Standardized
from bayesdif.present import canvas, curve_figures, row_figures
from bayesdif.present.canvas import MOST_SERIES, Figure
from bayesdif.present.curve_figures import Panel
from bayesdif.present.relinking import Relinked, relink
from bayesdif.present.traces import Band, observed_points, scores_along
from bayesdif.result import Fit

if TYPE_CHECKING:
    from bayesdif.sensitivity import Sensitivity

_P = ParamSpec("_P")
_DRAWS = 300
_STEPS = 31
_OVERLAID = 3
"""More groups than these are not drawn over one another unless they are asked for."""


def _drawn(
    method: Callable[Concatenate["Plots", _P], Figure],
) -> Callable[Concatenate["Plots", _P], Figure]:
    @wraps(method)
    def draw(self: "Plots", *args: _P.args, **kwargs: _P.kwargs) -> Figure:
        with canvas.styled():
            figure = method(self, *args, **kwargs)
            if not self.fit.converged:
                canvas.stamp(figure, "NOT CONVERGED")
            for axes in figure.axes:  # Ticks are made on first use, in the style of that time.
                axes.xaxis.get_major_ticks(1), axes.yaxis.get_major_ticks(1)  # pyright: ignore
        return figure

    return draw


@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """A fit's figures. Each is a matplotlib `Figure`: keep it with `.savefig("name.pdf")`.

    Positive effects favour the focal group, and intervals and bands are 95%. `items` and `groups`
    take names and globs, and a covariate's terms count as groups. See `docs/report.md`.
    """

    fit: Fit

    @_drawn
    def effects(self, items: Any = None, groups: Any = None) -> Figure:
        """Each item's effect and interval, over the range in which DIF is negligible.

        If several groups' items would not fit on a page, it shows the 50 largest effects.
        """
        rows = self._rows(items, groups)
        one = rows["group"].nunique() == 1 and "term" not in rows
        favours = canvas.fitted(rows["group"].iloc[0], 2) if one else "the group"
        return row_figures.effects(rows, f"Effect, in {self._unit}; positive favours {favours}")

    @_drawn
    def heat_map(self, items: Any = None, groups: Any = None) -> Figure:
        """The effect of every item in every group. Blue favours the group."""
        return row_figures.heat_map(self._rows(items, groups), "Effect")

    @_drawn
    def curves(self, items: Any = None, groups: Any = None) -> Figure:
        """Each item's expected score along the trait by group, with observed means as points.

        With more than three focal groups, each item shows the one in which it differs most. With
        several traits, an item is drawn along the target or its main trait, and the others vary.
        """
        model, audit, pairs = self.fit.model, self.fit.audit, self._pairs
        chosen, rows = np.flatnonzero(self._items(items)), self._focal(groups)
        size, flagged = self._by_item("size", -1.0), self._by_item("flagged", False)
        overlaid = len(rows) <= (_OVERLAID if groups is None else MOST_SERIES - 1)
        shown = {i: rows if overlaid else [rows[size[rows, i].argmax()]] for i in chosen}
        sides = {row: self._side(pairs.focal[row]) for row in np.unique([*shown.values()])}
        # Terms are compared with the origin, which the reference or the shared items stand for.
        sides[-1] = self._side(pairs.baseline[rows[0]])
        profiles = {row: pairs.profiles[row] for row in sides} | {-1: pairs.reference}
        trait = self._main_traits()
        x = _range([*sides.values()], np.unique(trait[chosen]))
        scores = {row: scores_along(model.items, side, trait, x) for row, side in sides.items()}
        observed = dict(enumerate(observed_points(model, self._position.mean(axis=0), trait)))

        def band(row: int, i: int) -> Band:
            points = observed.get(profiles[row])
            points = None if points is None else points[i] + [[0], [audit.lowest[i]]]
            return Band.of(x, scores[row][:, i] + audit.lowest[i] + model.items.centre[i], points)

        panels = []
        for i, own in shown.items():
            bands = {k: band(row, i) for k, row in enumerate(own, 1) if pairs.given[row, i]}
            if pairs.reference is None or audit.answered[pairs.reference, i]:
                bands = {0: band(-1, i)} | bands
            remarks = [model.factors.names[trait[i]]] * bool(np.ptp(trait))
            remarks += [] if overlaid else self._names(own)
            title = "\n".join([str(audit.items[i]), *[", ".join(remarks)] * bool(remarks)])
            ends = np.add(audit.points[i], audit.lowest[i])
            if not ends.size:
                ends = np.hstack([band(row, i)[2:4] for row in (-1, *own)])
            panels.append(Panel(title, bands, flagged[own, i].any(), (ends.min(), ends.max())))
        focal = self._names(rows) if overlaid else ["the group named, which differs most"]
        return curve_figures.multiples(
            "Each item's expected score, with 95% bands; flagged items in bold",
            panels,
            [self._baseline, *focal],
            "The trait named" if np.ptp(trait) else model.factors.names[trait[0]],
            "Expected score",
        )

    @_drawn
    def total(self, items: Any = None, groups: Any = None, trait: str | None = None) -> Figure:
        """What the DIF of all items, or of a bundle, adds to the expected total along a trait.

        Its mean over the group is `signed` in `Fit.dtf`. Where there is a target trait, a second
        curve includes what the other traits add.
        """
        model, pairs, bundle = self.fit.model, self._pairs, self._items(items)
        index, rows = self._trait(trait), self._contrasts(groups)
        both = model.factors.has_target and index == 0
        sides = {row: self._side(pairs.focal[row]) for row in rows}
        x, panels = _range([*sides.values()], [index]), []
        for row, side in sides.items():
            one = _taken(pairs, [row])
            own = [side._replace(parameters=p[:, 0]) for p in compare(model, self._thinned, one)]
            own += [self._side(pairs.baseline[row])] if both else []
            focal, *others = (
                scores_along(model.items, each, np.full(len(bundle), index), x) for each in own
            )
            counted = bundle & pairs.given[row]
            bands = [Band.of(x, (focal - other)[:, counted].sum(axis=1)) for other in others]
            panels.append(Panel(self._names([row])[0], dict(enumerate(bands)), negligible=0))
        return curve_figures.multiples(
            "What DIF adds to the total score, with 95% bands; positive favours the group",
            panels,
            ["the items' own DIF", "with what the other traits add"] * both,
            model.factors.names[index],
            "Points",
        )

    @_drawn
    def latent(self, groups: Any = None) -> Figure:
        """The groups' trait distributions: densities, or for more than four, means and SDs."""
        model, count = self.fit.model, len(self.fit.audit.groups)
        labels, impact = model.population.labels, self.fit.impact()
        everyone = range(count if count > 1 else len(labels))
        chosen = everyone if groups is None else select(_listed(groups), labels, "group")
        if len(chosen) > _OVERLAID + 1:
            return row_figures.means(impact.loc[impact["group"].isin([labels[g] for g in chosen])])
        chosen = sorted(chosen, key=lambda profile: profile != self._pairs.reference)
        sides = [self._side(model.population.profiles[profile]) for profile in chosen]
        x = _range(sides, range(model.items.traits), 3.2, 4 * _STEPS)

        def density(side: Standardized, k: int) -> Band:
            mean, sd = side.mean[:, k, None], side.sd[:, k, None]
            return Band.of(x, np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi)))

        panels = [
            Panel(name * (model.items.traits > 1), {g: density(s, k) for g, s in enumerate(sides)})
            for k, name in enumerate(model.factors.names)
        ]
        title = "The groups' trait distributions, with 95% bands"
        return curve_figures.multiples(
            title, panels, [*map(self._name, chosen)], "Trait", "Density"
        )

    @_drawn
    def covariate(self, name: str | None = None, items: Any = None) -> Figure:
        """Each item's effect along a continuous covariate, against persons at its mean.

        It covers the middle 95% of the values, and holds the other terms at their averages.
        """
        model, audit, pairs = self.fit.model, self.fit.audit, self._pairs
        continuous = [each for each in audit.covariates if not each.levels]
        if not continuous:
            raise DataError("This fit has no continuous covariate. Fit it with covariates=.")
        names = [each.name for each in continuous]
        chosen = continuous[find(name or names[0], names, "continuous covariate")]
        terms = [term.label for term in model.population.covariates]
        row = len(pairs.profiles) - len(terms) + terms.index(chosen.name)
        known = ~np.isnan(chosen.values)
        values, weights = chosen.values[known], audit.frequency[known]
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        low, high = (np.quantile(values, [0.025, 0.975]) - mean) / sd
        steps = np.hstack(
            [np.linspace(min(low, -0.1), 0, 4), np.linspace(0, max(high, 0.1), 4)[1:]]
        )
        along = _taken(pairs, [row] * len(steps))
        along = along._replace(
            focal=along.baseline + steps[:, None] * (along.focal - along.baseline)
        )
        effect = posterior.in_pieces(
            lambda piece: {"": item_effects(model.items, *compare(model, piece, along)).effect},
            self._thinned,
            posterior.curve_size(model, along),
        )[""]
        flagged, bound = self._by_item("flagged", False)[row], tables.item_bounds(model)[0]
        panels = [
            Panel(
                str(audit.items[i]),
                {0: Band.of(mean + sd * steps, effect[..., i])},
                flagged[i],
                negligible=bound[i],
            )
            for i in np.flatnonzero(self._items(items))
        ]
        title = "DIF against persons at the mean, with 95% bands; flagged items in bold"
        return curve_figures.multiples(title, panels, [], chosen.name, f"Effect, in {self._unit}")

    @_drawn
    def vectors(self, traits: Sequence[str] | None = None, groups: Any = None) -> Figure:
        """The items' slopes on two traits, the groups' ellipses, and the reference composite.

        The composite is what a one-dimensional model comes close to measuring (Camilli, 1992). By
        default it shows the first two traits, and the groups that lie furthest out.
        """
        model, pairs, names = self.fit.model, self._pairs, self.fit.model.factors.names
        if len(names) == 1:
            raise DataError("This fit has one trait. Fit it with nuisance= or factors=.")
        two = [0, 1] if traits is None else select(_listed(traits), names, "factor")
        if len(two) != 2:
            raise DataError(f"traits= names {len(two)} of the traits. Name two.")
        origin, rows = self._side(model.population.origin), self._focal(groups)
        slopes = model.items.slopes(origin.on_traits(model.items.predictors)).mean(axis=0).T
        loads = model.factors.pattern[two].any(axis=0)
        slopes, plane = slopes[loads][:, two], np.ix_(two, two)
        sides = [self._side(pairs.focal[row]) for row in rows]
        distance = [np.linalg.norm(side.mean.mean(axis=0)[two]) for side in sides]
        kept = self._leading(np.array(distance), groups, MOST_SERIES - 1)
        first = "average group" if pairs.reference is None else self._baseline
        shown = [(first, origin), *((self._names([rows[k]])[0], sides[k]) for k in kept)]
        ellipses = [
            (name, side.mean.mean(axis=0)[two], side.covariance.mean(axis=0)[plane])
            for name, side in shown
        ]
        return curve_figures.vectors(
            [self.fit.audit.items[i] for i in np.flatnonzero(loads)],
            slopes,
            reference_composite(slopes, ellipses[0][2]),
            ellipses,
            [names[k] for k in two],
        )

    @_drawn
    def linking(self, sensitivity: "Sensitivity | None" = None, groups: Any = None) -> Figure:
        """How effects, flags and the total move with the linking, which the data cannot settle.

        It needs no refit. Given the result of `Fit.sensitivity`, it shows those refits instead.
        By default it shows the three groups whose flags change most.
        """
        rows = self._contrasts(groups)
        labels = [self.fit.model.population.labels[each] for each in self._pairs.profiles[rows]]
        if sensitivity is None:
            found = Relinked(*(part[rows] for part in relinked(self.fit)))
            kept = self._leading(np.ptp(found.flagged.sum(axis=2), axis=1), groups)
            return curve_figures.linking(
                self._names(rows[kept]), Relinked(*(part[kept] for part in found))
            )
        table = sensitivity.groups
        table = table.loc[table["factor"] == self.fit.model.factors.names[0]]
        if not set(labels) <= set(table["group"]):
            raise DataError("That sensitivity is of another fit. Pass fit.sensitivity().")
        spread = np.array([np.ptp(table.loc[table["group"] == each, "flagged"]) for each in labels])
        kept = [labels[k] for k in self._leading(spread, groups)]
        return row_figures.refits(table.loc[table["group"].isin(kept)])

    @_drawn
    def checks(self, table: pd.DataFrame | None = None) -> Figure:
        """The predictive checks, with the worst alarms by name. `table` is from `Fit.check`."""
        table = self.fit.check() if table is None else table
        if not table["z"].notna().to_numpy().any():
            raise DataError("The table holds no check that could be made. Pass all of fit.check().")
        return row_figures.checks(table)

    def __repr__(self) -> str:
        names = (name for name in vars(Plots) if not name.startswith("_"))
        return "Call one of: " + ", ".join(f"fit.plot.{name}()" for name in names)

    @cached_property
    def _pairs(self) -> Contrasts:
        return contrasts(self.fit.model, self.fit.audit.reference)

    @cached_property
    def _position(self) -> np.ndarray:
        return posterior.pooled(self.fit.draws, "position", "sampler")

    @cached_property
    def _thinned(self) -> np.ndarray:
        count = min(
            len(self._position), _DRAWS if self.fit.model.items.traits == 1 else _DRAWS // 2
        )
        return self._position[np.linspace(0, len(self._position) - 1, count).astype(int)]

    @property
    def _unit(self) -> str:
        continuous = self.fit.model.items.is_continuous
        return "SDs" if continuous.all() else "log-odds or SDs" if continuous.any() else "log-odds"

    @property
    def _baseline(self) -> str:
        return SHARED if self._pairs.reference is None else self._name(self._pairs.reference)

    def _name(self, profile: int) -> str:
        groups, population = self.fit.audit.groups, self.fit.model.population
        if profile < len(groups):
            return str(groups[profile]) if len(groups) > 1 else "average person"
        term = population.covariates[profile - len(groups)]
        return term.label + ", +1 SD" * bool(term.unit)

    def _names(self, rows: Any) -> list[str]:
        return [self._name(profile) for profile in self._pairs.profiles[rows]]

    def _side(self, design: np.ndarray) -> Standardized:
        at = on_reported_scale(self.fit.model, self._thinned, design[None])
        return Standardized(*(part[:, 0] for part in at))

    def _trait(self, name: str | None) -> int:
        return 0 if name is None else find(name, self.fit.model.factors.names, "factor")

    def _main_traits(self) -> np.ndarray:
        """(item,): the target, or else the trait on which the item is steepest."""
        model = self.fit.model
        if model.items.traits == 1 or model.factors.has_target:
            return np.zeros(len(model.anchors), dtype=int)
        on_traits = self._side(model.population.origin).on_traits(model.items.predictors)
        return np.abs(model.items.slopes(on_traits).mean(axis=0)).argmax(axis=0)

    def _items(self, items: Any) -> np.ndarray:
        chosen = self.fit.audit.chosen("*" if items is None else items)
        if not chosen.any():
            raise DataError("None of those items was fitted. Name at least one in items=.")
        return chosen

    def _contrasts(self, groups: Any) -> np.ndarray:
        """Positions among the contrasts. The reference may be named, as it is always there."""
        labels, profiles = self.fit.model.population.labels, self._pairs.profiles
        named = profiles if groups is None else select(_listed(groups), labels, "group")
        if not (rows := np.flatnonzero(np.isin(profiles, named))).size:
            raise DataError("groups= names no group but the reference. Name a focal group.")
        return rows

    def _focal(self, groups: Any) -> np.ndarray:
        """Likewise, but covariate terms are left out unless they are named or all there is."""
        rows = self._contrasts(groups)
        proper = rows[self._pairs.profiles[rows] < len(self.fit.audit.groups)]
        return proper if groups is None and proper.size else rows

    def _leading(self, values: np.ndarray, groups: Any, most: int | None = None) -> np.ndarray:
        """The positions of the groups that were named, or else of those with the top values."""
        if groups is not None and most is not None and len(values) > most:
            raise DataError(f"This plot shows at most {most} focal groups. Name fewer in groups=.")
        return np.sort(np.argsort(-values, kind="stable")[: _OVERLAID if groups is None else None])

    def _by_item(self, column: str, fill: Any) -> np.ndarray:
        return self.fit.dif()[column].fillna(fill).to_numpy().reshape(self._pairs.given.shape)

    def _rows(self, items: Any, groups: Any) -> pd.DataFrame:
        chosen = np.zeros_like(self._pairs.given)
        chosen[self._contrasts(groups)] = self._items(items)
        bound = np.tile(tables.item_bounds(self.fit.model)[0], len(chosen))
        return self.fit.dif().assign(bound=bound).loc[chosen.ravel()]


def relinked(fit: Fit) -> Relinked:
    """The fit's findings under other linkings, for each of its default contrasts."""
    pairs, names = contrasts(fit.model, fit.audit.reference), ("effect", "size", "signed")
    draws = {name: posterior.pooled(fit.draws, name)[:, pairs.profiles] for name in names}
    centre = posterior.pooled(fit.draws, "position", "sampler").mean(axis=0)
    return relink(fit.model, pairs, centre, draws, tables.item_bounds(fit.model)[0])


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int | float | np.generic) else list(names)


def _taken(pairs: Contrasts, rows: list[int]) -> Contrasts:
    parts = {k: v[rows] for k, v in pairs._asdict().items() if isinstance(v, np.ndarray)}
    return pairs._replace(**parts)


def _range(
    sides: Sequence[Standardized], traits: Any, reach: float = 2.5, steps: int = _STEPS
) -> np.ndarray:
    """Trait values that cover `reach` SDs of every side."""
    mean, sd = (
        np.array([(each.mean, each.sd) for each in sides]).mean(axis=2)[..., traits].swapaxes(0, 1)
    )
    return np.linspace((mean - reach * sd).min(), (mean + reach * sd).max(), steps)
