"""The rows of the parameter table, as a NumPy record array."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FREE, FIXED, TIED = "free", "fixed", "tied"
NONE = -1
"""In a column of whole numbers, where it does not apply."""

_DEFAULTS = {
    # Its site in the NumPyro program, which is also the name of its prior.
    "name": "",
    # What it is in the equations, such as "slope", also where it is a difference in that.
    "role": "",
    # Differences of one kind share their hyperparameters.
    "kind": "",
    # What it belongs to. The `owner` is an item, and `number` counts from 1 if that has several.
    "owner": NONE,
    "number": NONE,
    "trait": NONE,
    "other_trait": NONE,
    "feature": NONE,
    "column": NONE,
    "status": FREE,
    # A row stands for value + multiplier * position[slot]. Tied rows have one slot.
    "value": 0.0,
    "multiplier": 1.0,
    "slot": NONE,
    # The entry of the items' parameter vector that it sets, or adds to.
    "place": NONE,
    "prior": None,
}
_ROW = np.dtype(
    [(name, type(v) if isinstance(v, int | float) else object) for name, v in _DEFAULTS.items()]
)
Rows = np.recarray


class SpikeAndSlab(NamedTuple):
    """The prior of a difference that is probably trivial."""

    spike: float | None
    """Its SD, or None where that is learned."""
    slab: float
    lean: float

    def __str__(self) -> str:
        spike = "learned" if self.spike is None else f"{self.spike:g}"
        return f"Sparse(spike={spike}, slab={self.slab:g}, lean={self.lean:g})"


class LogitNormal(NamedTuple):
    """The prior of a learned spike's SD, between 0 and `upper`."""

    median: float
    upper: float
    logit_sd: float

    def __str__(self) -> str:
        return f"LogitNormal({', '.join(f'{k}={v:g}' for k, v in self._asdict().items())})"


class ScaledInverseChiSquare(NamedTuple):
    """The prior of a learned variance: as if `df` values had shown the SD `scale`."""

    df: float
    scale: float

    def __str__(self) -> str:
        return f"ScaledInverseChiSquare(df={self.df:g}, scale={self.scale:g})"


class Centre(NamedTuple):
    """The prior of a learned centre, whose SD is `ratio` times the learned one."""

    mean: float
    ratio: float

    def __str__(self) -> str:
        return f"Normal(mean={self.mean:g}, sd={self.ratio:g} x learned SD)"


def new_rows(count: int, prior: object = None, **columns: ArrayLike) -> Rows:
    """A column is one value or one for each row. They all have the same `prior`."""
    rows = np.empty(count, _ROW).view(Rows)
    for name, values in (_DEFAULTS | columns).items():
        rows[name] = values
    rows.prior.fill(prior)
    return rows


def joined(parts: Iterable[Rows]) -> Rows:
    return np.concatenate([new_rows(0), *parts]).view(Rows)


def where(rows: Rows, mask: np.ndarray) -> Rows:
    """A copy of some rows."""
    return rows[mask].view(Rows)


def by_owner(owner: np.ndarray, values: np.ndarray, items: int) -> np.ndarray:
    """Values that are sorted by their owners as (item, value), padded with NONE."""
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    padded = np.full((items, place.max(initial=-1) + 1), NONE)
    padded[owner, place] = values
    return padded


def fix(rows: Rows, mask: np.ndarray) -> None:
    """Hold some rows at their `value`."""
    rows.status[mask], rows.multiplier[mask], rows.prior[mask] = FIXED, 0, None


def set_prior(rows: Rows, mask: np.ndarray, prior: object) -> None:
    # A prior is iterable, which a plain assignment would take for one value for each row.
    rows.prior[mask] = np.fromiter([prior], object)
