"""From a position to each cell's item parameters and trait distribution.

In a cell with one trait, theta = mean + sd * z, an item's predictor is

    eta = slope * theta + location + shift + slope_difference * z

so the shift is the difference at the cell's own mean, and the slope difference is per SD of its
own trait. The likelihood needs only the *standardized* parameters, those on z. Several traits
each add such terms.
"""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np

from bayesdif.model.arrays import STATIC, Array, Either, namespace, take
from bayesdif.model.design import CellDesign
from bayesdif.model.items import ItemBatch, Items, rescale, unpack
from bayesdif.model.latent import Latent, Tilt
from bayesdif.model.parameters.layout import Layout
from bayesdif.model.parameters.rows import FREE, NONE, Rows, where
from bayesdif.model.parameters.table import ParameterTable
from bayesdif.model.traits import Traits

CLUSTER_ERROR = "cluster_error"
_FEW_BLOCKS = 16
"""With more, a product with the cells' whole design would grow with their square."""


@dataclass(frozen=True, eq=False)
class Standardized:
    """Item parameters on z, and the distribution of the traits that z stands for."""

    parameters: np.ndarray
    """(..., parameter)."""
    latent: Latent

    def __getitem__(self, leading: int | slice | np.ndarray | tuple) -> "Standardized":
        return Standardized(self.parameters[leading], self.latent[leading])

    @property
    def cells(self) -> np.ndarray:
        """All that the likelihood depends on: the items' parameters, then the density's."""
        if not self.latent.density.parameters:
            return self.parameters
        return namespace(self.parameters).concatenate([self.parameters, self.latent.shape], axis=-1)

    def on_traits(self, predictors: int) -> np.ndarray:
        """The item parameters on the traits themselves."""
        inverse = np.linalg.inv(self.latent.root)
        return rescale(
            self.parameters, predictors, -np.matvec(inverse, self.latent.location), inverse
        )


class Lookup(NamedTuple):
    """Each item parameter as fixed + multiplier * values[source]."""

    source: np.ndarray
    multiplier: np.ndarray
    fixed: np.ndarray

    @classmethod
    def of(cls, rows: Rows, source: np.ndarray, size: int) -> "Lookup":
        """Item parameters without a row are 0."""
        made = cls(np.zeros(size, dtype=int), np.zeros(size), np.zeros(size))
        made.source[rows.place] = np.maximum(source, 0)
        made.multiplier[rows.place], made.fixed[rows.place] = rows.multiplier, rows.value
        return made

    def read(self, values: Either) -> Either:
        return cast(Either, self.fixed + self.multiplier * take(values, self.source))


class Adjustment(NamedTuple):
    """A linear change of each unit's parameters that gives the likelihood sandwich curvature."""

    centre: np.ndarray
    """(unit, coordinate): what stays in place."""
    matrix: np.ndarray
    """(unit, coordinate, coordinate)."""
    loadings: np.ndarray
    """(unit, coordinate, error): how the errors that units share through clusters move them."""


@dataclass(frozen=True, eq=False)
class Equations:
    """The parameter table as arrays that compiled code can take, without labels or priors."""

    batches: tuple[ItemBatch, ...]
    shared: Lookup
    """Into the shared parameters."""
    differences: Lookup
    loadings: Lookup | None
    """Into a row of coefficients."""
    features: np.ndarray | None
    """(feature, parameter): what a unit of each feature's effect adds to the items."""
    gaps: np.ndarray
    """(parameter,): 1 for those that a response style is added to."""
    free: np.ndarray
    """(row, coefficient): 1, or 0 for those that are held at 0."""
    design: CellDesign
    adjustment: Adjustment | None
    layout: Layout = field(metadata=STATIC)
    traits: Traits = field(metadata=STATIC)
    predictors: int = field(metadata=STATIC)

    @property
    def table_parts(self) -> tuple[ItemBatch | Tilt, ...]:
        """What has rows in the likelihood's table: the items, and a density that is not normal."""
        first = len(self.shared.source)
        size = sum(each.size for each in self.traits.density.parameters)
        if not size:
            return self.batches
        return *self.batches, Tilt(self.traits.density, tuple(range(first, first + size)))

    def common(self, position: Either) -> Either:
        """(..., parameter): the items before any difference, on the base group's traits."""
        shared, coefficients = self.layout.split(position)
        common = self.shared.read(shared)
        if self.loadings is not None:
            common = common + self.loadings.read(coefficients[..., 0, :])
        return cast(Either, common)

    def summed(self, position: Either, design: Array | None) -> Either:
        """(..., row, coefficient): what the coefficients add up to in some rows of a design."""
        coefficients = self.layout.of_columns(self.layout.split(position)[1] * self.free)
        if design is not None or self.layout.blocks <= _FEW_BLOCKS:
            return cast(Either, (self.design.matrix if design is None else design) @ coefficients)
        terms = self.design.within.shape[1] - 1
        of_blocks = take(coefficients[..., terms:, :], self.design.unit, axis=-2)
        return cast(Either, self.design.within[:, 1:] @ coefficients[..., :terms, :] + of_blocks)

    def style(self, position: np.ndarray, design: np.ndarray) -> np.ndarray:
        """(..., row, 1): the response style in some rows of a design, for a model that has one."""
        return self.layout.part(self.summed(position, design), "group_style")

    def standardize(self, position: Array, design: Array | None = None) -> Standardized:
        """For some rows of a design, by default the cells: (..., row, ...)."""
        layout, sizes = self.layout, (self.predictors, self.traits.count)
        own = self.summed(position, design)
        latent = self.traits.distribution(
            partial(layout.part, layout.split(position)[0]), partial(layout.part, own)
        )
        differences = self.differences.read(own)
        if self.features is not None:
            differences = differences + layout.part(own, "feature_effect") @ self.features
        if self.traits.has_style:
            differences = differences + layout.part(own, "group_style") * self.gaps
        slope, location, shape = unpack(self.common(position)[..., None, :], *sizes)
        slope_difference, shift, shape_difference = unpack(differences, *sizes)
        if self.loadings is not None:
            latent = _on_principal_axes(latent, slope)
        mean, root = latent.location, latent.root
        own_slope = slope + slope_difference * (root**2).sum(axis=-1, keepdims=True) ** -0.5
        on_z = [
            (own_slope[..., None, :] * root[..., None]).sum(axis=-3).reshape(*shift.shape[:-1], -1),
            location + shift + (slope * mean[..., None]).sum(axis=-2),
            shape + shape_difference,
        ]
        return Standardized(namespace(own).concatenate(on_z, axis=-1), latent)

    def cells(self, position: Either) -> Either:
        """What the likelihood is evaluated at: (..., cell, parameter)."""
        cells = self.standardize(position).cells
        if self.adjustment is not None:
            offset = self.design.coordinates(cells) - self.adjustment.centre
            change = (self.adjustment.matrix @ offset[..., None])[..., 0] - offset
            if self.adjustment.loadings.shape[-1]:
                errors = self.layout.part(position, CLUSTER_ERROR)[..., None, :, None]
                change = change + (self.adjustment.loadings @ errors)[..., 0]
            cells = cells + self.design.in_cells(change)
        return cast(Either, cells)

    def movable(self) -> np.ndarray:
        """(parameter,): false for the cells' parameters that no position changes."""
        anywhere = np.outer([1, 2], np.linspace(0.1, 0.2, self.layout.size))
        first, second = self.standardize(anywhere).cells
        return (first != second).any(axis=0)


def _on_principal_axes(latent: Latent, slope: Array) -> Latent:
    """Where loadings are searched for, z keeps to their principal axes.

    Taking another set of items to define the target then adds a multiple of the first loadings to
    the second: a straight ridge.
    """
    target, nuisance = slope[..., 0, :], slope[..., 1, :]
    lean = (target * nuisance).sum(axis=-1) / (target**2).sum(axis=-1)
    shear = np.eye(2) - lean[..., None, None] * np.eye(2, k=1)
    location = (shear @ latent.location[..., None])[..., 0]
    return replace(latent, location=location, root=shear @ latent.root)


def equations_of(
    table: ParameterTable,
    items: Items,
    traits: Traits,
    design: CellDesign,
    features: np.ndarray | None,
) -> Equations:
    layout, size = table.layout, len(items.roles)
    of_items = where(table.rows, table.rows.place != NONE)
    shared = where(of_items, of_items.kind == "")
    loadings = where(of_items, of_items.kind == "loading")
    # Every column has the same differences, and `free` says which of them it estimates.
    differences = where(of_items, of_items.column == 0)
    differences.multiplier = 1
    in_row = [
        Lookup.of(each, layout.locate(each.slot)[1], size) for each in (differences, loadings)
    ]
    free = np.zeros(layout.size)
    free[table.rows.slot[(table.rows.status == FREE) & (table.rows.slot != NONE)]] = 1
    return Equations(
        batches=items.batches,
        shared=Lookup.of(shared, shared.slot, size),
        differences=in_row[0],
        loadings=in_row[1] if len(loadings) else None,
        features=features,
        gaps=items.gaps.astype(float),
        free=np.asarray(layout.split(free)[1]),
        design=design,
        adjustment=None,
        layout=layout,
        traits=traits,
        predictors=items.predictors,
    )


@cache
def register_with_jax() -> None:
    """Let compiled functions take `Equations`. The classical methods use them without JAX."""
    import jax

    for each in (ItemBatch, Equations):
        jax.tree_util.register_dataclass(each)
