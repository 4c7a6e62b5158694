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


class Covariate(NamedTuple):
    """One background variable."""

    name: str
    values: np.ndarray
    """Measurements, or positions in `levels`; NaN where missing."""
    levels: tuple[Label, ...]
    """Empty for a continuous variable."""


def parse_terms(expressions: Sequence[str]) -> tuple[list[tuple[str, ...]], set[str]]:
    """The terms, each a tuple of columns, and the columns marked `C(name)` as categorical.

    `a*b` and `a:b` both bring the main effects with them: an interaction without them
    would soak them up. The text is split, never evaluated.
    """
    terms: list[tuple[str, ...]] = []
    categorical = set()
    for expression in expressions:
        names = []
        for part in re.split("[*:]", expression):
            marked = re.fullmatch(r"\s*C\((.+)\)\s*", part)
            names.append((marked[1] if marked else part).strip())
            if marked:
                categorical.add(names[-1])
        if "" in names or len(set(names)) < len(names) or len(names) > 4:
            raise DataError(
                f"Cannot read the covariate '{expression}'. Write a column, C(column) for "
                "categories coded as numbers, or up to four different columns joined by *."
            )
        for order in range(1, len(names) + 1):
            new = itertools.combinations(names, order)
            terms += [term for term in new if set(term) not in map(set, terms)]
    return sorted(terms, key=len), categorical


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
