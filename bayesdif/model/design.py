"""Who differs from whom: groups and covariates as a design matrix over cells of persons.

A cell is the persons with one group and one set of covariate values. A *term* is a column
of the design. With two groups the smaller is a term. With more, each group is a *block*: a
column too, but one that the sampler can treat apart from the other blocks.

The design does not depend on `reference`, which only says how results are reported.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from bayesdif.data import limits
from bayesdif.data.covariates import Covariate, natural_spline, parse_terms, spline_knots
from bayesdif.data.labels import Label
from bayesdif.data.options import DataOptions
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, counted, listing
from bayesdif.model.arrays import Array, Either

_MOST_EXACT_VALUES = 100
_STEPS_PER_SD = 16


class Term(NamedTuple):
    """A covariate's column in the design, and what one unit of it means."""

    variable: str
    label: str
    versus: str
    unit: str
    values: np.ndarray
    """(person,): centred."""
    concerns: np.ndarray
    """(person,): who is counted in its `n`."""
    knots: tuple[float, ...] = ()
    """Of a smooth covariate. Its terms compare each of the others with the middle one."""


class CellDesign(NamedTuple):
    """The design's arrays for compiled code. A *unit* is a block, or everyone if there are none."""

    matrix: np.ndarray
    """(cell, column)."""
    membership: np.ndarray
    """(unit, cell): one-hot."""
    unit: np.ndarray
    """(cell,): the same as a number."""
    within: np.ndarray
    projection: np.ndarray
    """(cell, 1 + term): the design within a unit, and the weights of a regression on it."""

    def coordinates(self, cells: Either) -> Either:
        """Cells' parameters as each unit's regression on its design: (..., unit, coordinate).

        Without covariates these are the groups' own parameters, up to a linear change.
        """
        weights = self.membership[:, None, :] * self.projection.T
        fitted = weights.reshape(-1, weights.shape[-1]) @ cells
        return cast(Either, fitted.reshape(*cells.shape[:-2], len(self.membership), -1))

    def in_cells(self, coordinates: Array) -> Array:
        """The (..., cell, parameter) that such coordinates stand for."""
        spread = self.membership.T[:, :, None] * self.within[:, None, :]
        spread = spread.reshape(len(spread), -1)
        return spread @ coordinates.reshape(*coordinates.shape[:-2], spread.shape[1], -1)


@dataclass(frozen=True, eq=False)
class Design:
    """Its columns are the two-group term, the covariate terms, then the blocks."""

    cell: np.ndarray
    """(person,)."""
    matrix: np.ndarray
    """(cell, column)."""
    unit: np.ndarray
    """(cell,): its block, or 0 where there are none."""
    terms: int
    """How many columns are terms."""
    base: int
    """The largest group, whose trait is standard normal while sampling."""
    covariates: tuple[Term, ...]
    profiles: np.ndarray
    """(group + covariate term, column): each group at average covariates, then the
    origin with one unit of each covariate term."""
    origin: np.ndarray
    """(column,): the reference group or, without one, the average of the groups."""
    labels: tuple[Label, ...]
    """The profiles' names."""
    notes: tuple[str, ...]

    @property
    def columns(self) -> int:
        return self.matrix.shape[1]

    @property
    def blocks(self) -> int:
        return self.columns - self.terms

    @property
    def base_column(self) -> int | None:
        """The base group's, if the groups are blocks."""
        return self.terms + self.base if self.blocks else None

    @property
    def column_profiles(self) -> list[int]:
        """For each column, the position of its group or covariate term in `labels`."""
        count = len(self.labels) - len(self.covariates)
        groups, terms = list(range(count)), list(range(count, len(self.labels)))
        if self.blocks:
            return terms + groups
        return [group for group in groups if group != self.base] + terms

    def terms_of(self, name: str) -> list[int]:
        """The positions in `covariates` of a continuous covariate's own terms."""
        return [
            k
            for k, term in enumerate(self.covariates)
            if term.variable == name and (term.unit or term.knots)
        ]

    def of_cells(self, frequency: np.ndarray) -> CellDesign:
        """`frequency` has each person's weight."""
        membership = self.unit == np.arange(max(self.blocks, 1))[:, None]
        within = np.column_stack([np.ones(len(self.matrix)), self.matrix[:, : self.terms]])
        root = np.sqrt(np.bincount(self.cell, frequency))[:, None]
        projection = np.zeros_like(within)
        for own in membership:
            projection[own] = np.linalg.pinv(within[own] * root[own], rcond=1e-9).T * root[own]
        return CellDesign(
            self.matrix.astype(float), membership.astype(float), self.unit, within, projection
        )


def design_of(responses: Responses, spec: DataOptions, base: int | None = None) -> Design:
    """Build the design, refusing terms that others already determine."""
    notes: list[str] = []
    terms = covariate_terms(responses, spec, notes)
    groups, base = len(responses.groups), _largest(responses) if base is None else base
    values = np.column_stack([responses.group, *(term.values for term in terms)])
    if terms:
        cells, cell = np.unique(values, axis=0, return_inverse=True)
    else:
        cells, cell = np.arange(groups)[:, None], responses.group
    group = cells[:, 0].astype(int)
    _require_independent(np.eye(groups)[group], cells[:, 1:], terms)

    def columns(membership: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        if groups > 2:
            return np.column_stack([covariates, membership])
        return np.column_stack([np.delete(membership, base, axis=1), covariates])

    origin = (
        np.eye(groups).mean(axis=0)
        if responses.reference is None
        else np.eye(groups)[responses.reference]
    )
    membership = np.vstack([np.eye(groups), np.tile(origin, (len(terms) + 1, 1))])
    steps = np.eye(len(membership), len(terms), k=-groups)
    profiles = columns(membership, steps)
    return Design(
        cell=cell.ravel(),
        matrix=columns(np.eye(groups)[group], cells[:, 1:]),
        unit=group if groups > 2 else np.zeros_like(group),
        terms=len(terms) + (groups == 2),
        base=base,
        covariates=tuple(terms),
        profiles=profiles[:-1],
        origin=profiles[-1],
        labels=(*responses.groups, *(term.label for term in terms)),
        notes=tuple(notes),
    )


def _largest(responses: Responses) -> int:
    """Of equals, the highest scoring. The priors are relative to it, so labels must not decide."""
    equals = np.flatnonzero(responses.sizes == responses.sizes.max())
    if len(equals) == 1:
        return int(equals[0])
    totals = sum(
        np.bincount(responses.group[persons], values, len(responses.groups))
        for persons, values in responses.columns()
    )
    return int(equals[np.argmax((totals / responses.answered.sum(axis=1))[equals])])


def covariate_terms(responses: Responses, spec: DataOptions, notes: list[str]) -> list[Term]:
    """Main effects, interactions, and a term for each pattern of missing values."""
    wanted, _, smooth = parse_terms(spec.covariates)
    main = {
        each.name: (_smooth_effects if each.name in smooth else _main_effects)(
            each, responses, notes
        )
        for each in responses.covariates
    }
    if spec.group in smooth:
        raise DataError(f"'{spec.group}' holds the groups, so it cannot be smooth. Drop the s().")
    terms = [term for effects in main.values() for term in effects]
    if interactions := [names for names in wanted if len(names) > 1]:
        if spec.group is not None:
            grouping = Covariate(spec.group, responses.group.astype(float), responses.groups)
            main[spec.group] = _main_effects(grouping, responses, notes, responses.reference)
        for names in interactions:
            terms += map(_interaction, itertools.product(*(main[name] for name in names)))
    for covariate in responses.covariates:
        absent = np.isnan(covariate.values)
        if not absent.any():
            continue
        notes.append(
            f"'{covariate.name}' is missing for {counted(absent.sum(), 'person')}. They stay in "
            "the analysis, with a term of their own."
        )
        if not any(np.array_equal(absent, term.concerns) for term in terms):
            values = absent - np.average(absent, weights=responses.frequency)
            label = f"{covariate.name} missing"
            terms.append(Term(covariate.name, label, f"{covariate.name} known", "", values, absent))
    way_out = "Use fewer levels or interactions."
    limits.require_at_most(limits.COVARIATE_TERMS, len(terms), "covariate terms", way_out)
    return terms


def _main_effects(
    covariate: Covariate, responses: Responses, notes: list[str], reference: int | None = None
) -> list[Term]:
    """Columns centred on the persons with a value, and 0 for those without."""
    name, known = covariate.name, ~np.isnan(covariate.values)
    if not covariate.levels:
        values, mean, sd = _standardized(covariate, responses, notes)
        return [Term(name, name, f"{name}={mean:.4g}", f"+{sd:.4g} {name} (1 SD)", values, known)]
    if reference is None:
        reference = int(np.bincount(covariate.values[known].astype(int)).argmax())
    versus = f"{name}={covariate.levels[reference]}"
    members = {level: covariate.values == i for i, level in enumerate(covariate.levels)}
    del members[covariate.levels[reference]]
    return [
        Term(name, f"{name}={level}", versus, "", _centred(own, known, responses), own)
        for level, own in members.items()
    ]


def _smooth_effects(covariate: Covariate, responses: Responses, notes: list[str]) -> list[Term]:
    """A natural spline, by its values at the knots. So its terms read as a category's do."""
    name, known = covariate.name, ~np.isnan(covariate.values)
    values, knots, decimals = covariate.values, np.zeros(0), 0
    if not covariate.levels:
        standard, mean, sd = _standardized(covariate, responses, notes)
        values, decimals = mean + sd * standard, 2 - int(np.floor(np.log10(sd)))
        knots = np.unique(spline_knots(values[known], responses.frequency[known]).round(decimals))
    if len(knots) < 3:
        raise DataError(
            f"s({name}) needs numbers with three or more well separated values, and '{name}' has "
            "categories or too few. Drop the s()."
        )
    places = [np.format_float_positional(k + 0.0, max(decimals, 0), trim="-") for k in knots]
    middle, nearest = len(knots) // 2, np.abs(values[:, None] - knots).argmin(axis=1)
    notes.append(
        f"'{name}' acts through a natural spline with knots at {listing(places)}. Its terms "
        f"compare persons at each of the other knots with those at {places[middle]}."
    )
    return [
        Term(
            variable=name,
            label=f"{name}={places[k]}",
            versus=f"{name}={places[middle]}",
            unit="",
            values=_centred(column, known, responses),
            concerns=known & (nearest == k),
            knots=tuple(knots),
        )
        for k, column in enumerate(natural_spline(knots, values).T)
        if k != middle
    ]


def smooth_terms_at(term: Term, values: np.ndarray) -> np.ndarray:
    """(value, term): all the terms of that term's covariate, against its middle knot."""
    return np.delete(natural_spline(np.array(term.knots), values), len(term.knots) // 2, axis=1)


def _centred(values: np.ndarray, known: np.ndarray, responses: Responses) -> np.ndarray:
    mean = np.average(np.nan_to_num(values), weights=responses.frequency * known)
    return np.where(known, values - mean, 0)


def _standardized(
    covariate: Covariate, responses: Responses, notes: list[str]
) -> tuple[np.ndarray, float, float]:
    """The values in SDs from the mean and 0 where missing, the mean, and the SD."""
    name, known = covariate.name, ~np.isnan(covariate.values)
    deviations = _centred(covariate.values, known, responses)
    sd = float(np.sqrt(np.average(deviations**2, weights=responses.frequency * known)))
    values = deviations / sd
    if len(np.unique(values)) > _MOST_EXACT_VALUES:
        # Persons with equal values share one table of probabilities.
        values = np.round(values * _STEPS_PER_SD) / _STEPS_PER_SD
        notes.append(f"Rounded '{name}' to steps of {sd / _STEPS_PER_SD:.3g} (1/16 of its SD).")
    return values, float((covariate.values - deviations)[known][0]), sd


def _interaction(parts: tuple[Term, ...]) -> Term:
    return Term(
        variable=":".join(part.variable for part in parts),
        label=":".join(part.label for part in parts),
        versus="main effects",
        unit=" x ".join(part.unit for part in parts if part.unit),
        values=np.prod([part.values for part in parts], axis=0),
        concerns=np.all([part.concerns for part in parts], axis=0),
    )


def _require_independent(membership: np.ndarray, covariates: np.ndarray, terms: list[Term]) -> None:
    if not terms:
        return
    columns = np.column_stack([membership, covariates])
    residual = np.abs(np.diag(np.linalg.qr(columns, mode="r")))[membership.shape[1] :]
    for position, term in enumerate(terms):
        if position >= len(residual) or residual[position] < 1e-7:
            raise DataError(
                f"The term '{term.label}' is determined by the groups and the terms before it, so "
                "its effect cannot be told from theirs. Leave it out, or merge sparse levels."
            )
