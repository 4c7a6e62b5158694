"""Background variables: how they are asked for, and how they are read."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import Label, factorize
from bayesdif.data.numbers import measurements, number, refuse_outlying_codes
from bayesdif.errors import DataError

_KNOT_SHARES = (0.05, 0.275, 0.5, 0.725, 0.95)


class Covariate(NamedTuple):
    """One background variable."""

    name: str
    values: np.ndarray
    """Measurements, or positions in `levels`; NaN where missing."""
    levels: tuple[Label, ...]
    """Empty for a continuous variable."""


class Formula(NamedTuple):
    """What `covariates=` asks for."""

    terms: list[tuple[str, ...]]
    """Each is a tuple of columns."""
    categorical: set[str]
    """The columns marked `C(name)`."""
    smooth: set[str]
    """The columns marked `s(name)`."""


def parse_terms(expressions: Sequence[str]) -> Formula:
    """Read the expressions of `covariates=`.

    `a*b` and `a:b` both bring the main effects with them: an interaction without them
    would soak them up. The text is split, never evaluated.
    """
    terms: list[tuple[str, ...]] = []
    marks: dict[str, set[str]] = {"C": set(), "s": set()}
    for expression in expressions:
        names = []
        for part in re.split("[*:]", expression):
            marked = re.fullmatch(r"\s*([Cs])\((.+)\)\s*", part)
            names.append((marked[2] if marked else part).strip())
            if marked:
                marks[marked[1]].add(names[-1])
        if "" in names or len(set(names)) < len(names) or len(names) > 4:
            raise DataError(
                f"Cannot read the covariate '{expression}'. Write a column, C(column) for "
                "categories coded as numbers, s(column) for a smooth curve, or up to four "
                "different columns joined by *."
            )
        for order in range(1, len(names) + 1):
            new = itertools.combinations(names, order)
            terms += [term for term in new if set(term) not in map(set, terms)]
    if both := sorted(marks["C"] & marks["s"]):
        raise DataError(f"The covariate '{both[0]}' is marked both C() and s(). Keep one.")
    return Formula(sorted(terms, key=len), marks["C"], marks["s"])


def with_smooth(expressions: Sequence[str], names: Collection[str]) -> list[str]:
    """The same expressions, with some columns marked as smooth."""
    return [
        "*".join(f"s({part.strip()})" if part.strip() in names else part for part in parts)
        for parts in (re.split("[*:]", expression) for expression in expressions)
    ]


def spline_knots(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Up to five of the values, at the customary quantiles of a restricted cubic spline."""
    knots = np.unique(np.quantile(values, _KNOT_SHARES, weights=weights, method="inverted_cdf"))
    if len(knots) < 3:  # Most persons have one value.
        knots = np.unique(np.quantile(np.unique(values), _KNOT_SHARES, method="inverted_cdf"))
    return knots


def natural_spline(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(value, knot): the natural cubic splines that are 1 at one knot and 0 at the others."""
    from scipy.interpolate import CubicSpline  # Slow to import.

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = values.clip(knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (values - inside)[:, None]


def read_covariate(
    column: pd.Series, missing: Collection[Label], name: str, categorical: bool
) -> tuple[Covariate, list[str]]:
    """A covariate and notes. Numbers with more than two values are continuous unless marked."""
    codes, levels, merges = factorize(column, missing)
    if len(levels) < 2:
        raise DataError(f"Covariate '{name}' does not vary. Leave it out of covariates=.")
    numeric = sum(number(level) is not None for level in levels)
    categorical = categorical or isinstance(column.dtype, pd.CategoricalDtype)
    if not categorical and numeric > max(2, len(levels) / 2):
        values = measurements(column, missing, f"Covariate '{name}'")
        refuse_outlying_codes(values, name, f"Covariate '{name}'")
        return Covariate(name, values, ()), []
    limits.require_at_most(
        limits.COVARIATE_TERMS,
        len(levels),
        f"levels of '{name}'",
        "Merge some, or use it as group=.",
    )
    covariate = Covariate(name, np.where(codes < 0, np.nan, codes), tuple(levels))
    return covariate, [f"In '{name}', read {merge}." for merge in merges]
