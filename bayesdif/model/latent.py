"""The latent distribution: traits = location + root @ z, where z has a `Density`.

The likelihood, effects, scores, replicates and plots all take their nodes, weights and draws from
here. So another shape of distribution is a subclass of `Density`, and nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from bayesdif.model.arrays import Array, Either, log_softmax, namespace, take
from bayesdif.model.likelihood.quadrature import Grid, normal_grid

AVERAGING_GRID = normal_grid(19, 4.5)
"""Enough for the mean of a smooth curve over one trait."""
_FINE_GRID = normal_grid(141, 7.0)
_SOBOL_POINTS = 256


class DensityParameter(NamedTuple):
    """The base group's values are the site `name`, and the others' differences `group_{name}`."""

    name: str
    size: int
    prior: str
    """The base group's, in `Priors`. That of the differences is `group_{prior}`."""


@dataclass(frozen=True)
class Density:
    """Of z: the standard normal. A subclass, for one trait, has parameters `tilting` it."""

    off_scale: tuple[str, ...] = ()
    """Classes of persons who have no z. Moments and quantiles are those of the other persons."""
    title: ClassVar[str] = "normally distributed"
    tilting: ClassVar[tuple[DensityParameter, ...]] = ()

    @property
    def parameters(self) -> tuple[DensityParameter, ...]:
        odds = (DensityParameter(f"{name}_log_odds", 1, "off_scale") for name in self.off_scale)
        return *self.tilting, *odds

    def log_shares(self, values: Array) -> Array:
        """(..., value) to (..., 1 + class): of the persons on the scale, then of each class."""
        log_odds = values[..., values.shape[-1] - len(self.off_scale) :]
        return log_softmax(namespace(values).concatenate([0 * values[..., :1], log_odds], -1), -1)

    def log_tilt(self, z: Array, values: Array) -> Array:
        """The log of its ratio to the standard normal, up to a constant.

        From (node,) and the parameters' values (..., value) to (..., node), in NumPy or JAX.
        """
        return 0 * z * values[..., :1]

    def log_ratio(self, z: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`log_tilt`, with the constant that makes the density's integral 1."""
        total = np.exp(self.log_tilt(_FINE_GRID.nodes, values) + _FINE_GRID.log_weights)
        return np.asarray(self.log_tilt(z, values)) - np.log(total.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Tilt:
    """A density's ratio to the normal, as a row of the likelihood's table.

    It acts as an item that everyone answered alike. So the grid keeps the normal's weights, and
    the likelihood's derivatives cover the density's parameters as they do an item's.
    """

    density: Density
    places: tuple[int, ...]
    """Of the density's values among a cell's parameters."""
    categories: ClassVar[int] = 1

    @property
    def positions(self) -> np.ndarray:
        """(1, value)."""
        return np.array([self.places])

    def rows(self, parameters: Either, trait: Array) -> Either:
        """(..., parameter) to (..., 1, 1, node). The classes off the scale follow the nodes."""
        values = take(parameters, self.positions[0])
        # The weights sum to 1 on this very grid. Else a density could gain by peaking at the nodes.
        normal = log_softmax(-0.5 * trait**2, -1)
        row = log_softmax(self.density.log_tilt(trait, values) + normal, -1) - normal
        if self.density.off_scale:
            shares = self.density.log_shares(values)
            row = namespace(row).concatenate([row + shares[..., :1], shares[..., 1:]], axis=-1)
        return cast(Either, row[..., None, None, :])


class Quadrature(NamedTuple):
    """Nodes of z, and weights for means over a latent distribution."""

    nodes: np.ndarray
    """(node,), or (trait, node) for several traits."""
    weights: np.ndarray
    """(..., node), or (node,) where all the distributions have one shape."""

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(..., node) to (...). Any axes of the weights are the first axes of the values."""
        rows = values.reshape(*values.shape[: self.weights.ndim - 1], -1, values.shape[-1])
        means = rows @ self.weights[..., None]
        return means.reshape(means.shape[:-2] + values.shape[self.weights.ndim - 1 : -1])


@dataclass(frozen=True, eq=False)
class Latent:
    """Distributions of the traits, along leading axes such as draws and groups."""

    location: np.ndarray
    """(..., trait)."""
    root: np.ndarray
    """(..., trait, trait)."""
    shape: np.ndarray
    """(..., value): of the density's parameters. The normal has none."""
    density: Density

    @classmethod
    def normal(cls, mean: np.ndarray, root: np.ndarray) -> "Latent":
        return cls(mean, root, np.zeros((*mean.shape[:-1], 0)), Density())

    @classmethod
    def standard_normal(cls, traits: int) -> "Latent":
        return cls.normal(np.zeros(traits), np.eye(traits))

    def __getitem__(self, leading: int | slice | np.ndarray | tuple) -> "Latent":
        return Latent(self.location[leading], self.root[leading], self.shape[leading], self.density)

    @property
    def traits(self) -> int:
        return self.location.shape[-1]

    @property
    def is_normal(self) -> bool:
        return not self.density.tilting

    @property
    def off_scale(self) -> np.ndarray:
        """(..., class): their shares of all persons."""
        return np.exp(self.density.log_shares(self.shape)[..., 1:])

    @cached_property
    def mean(self) -> np.ndarray:
        """(..., trait)."""
        if self.is_normal:
            return self.location
        return self.location + self.root[..., 0] * self._moment(1)[..., None]

    @cached_property
    def covariance(self) -> np.ndarray:
        """(..., trait, trait)."""
        if self.is_normal:
            return self.root @ self.root.mT
        return self.root**2 * (self._moment(2) - self._moment(1) ** 2)[..., None, None]

    @property
    def sd(self) -> np.ndarray:
        """(..., trait)."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    @property
    def skewness(self) -> np.ndarray:
        """(...,): of one trait."""
        first, second, third = map(self._moment, (1, 2, 3))
        of_z = (third - 3 * first * second + 2 * first**3) / (second - first**2) ** 1.5
        return np.sign(self.root[..., 0, 0]) * of_z

    def traits_at(self, z: np.ndarray) -> np.ndarray:
        """(..., trait, node), of z and of the traits."""
        return self.location[..., None] + self.root @ z

    def rescaled(self, origin: np.ndarray, matrix: np.ndarray) -> "Latent":
        """The distribution of matrix @ (traits - origin)."""
        location = np.matvec(matrix, self.location - origin)
        return Latent(location, matrix @ self.root, self.shape, self.density)

    def on_grid(self, grid: Grid) -> Quadrature:
        """With the weights that this distribution gives a normal grid's nodes."""
        weights = np.exp(grid.log_weights)
        if not self.is_normal:
            weights = weights * np.exp(self.density.log_tilt(grid.nodes, self.shape))
            weights /= weights.sum(axis=-1, keepdims=True)
        return Quadrature(np.asarray(grid.nodes), weights)

    def quadrature(self) -> Quadrature:
        """For the means of smooth functions, such as item curves."""
        return self.on_grid(AVERAGING_GRID) if self.traits == 1 else _sobol_points(self.traits)

    def log_pdf(self, trait: int, values: np.ndarray) -> np.ndarray:
        """(..., value): the log of one trait's density at (value,)."""
        scale = np.linalg.norm(self.root[..., trait, None, :], axis=-1)
        z = (values - self.location[..., trait, None]) / scale
        normal = -0.5 * z**2 - np.log(scale * np.sqrt(2 * np.pi))
        if self.is_normal:
            return normal
        return normal + self._for_each(self.density.log_ratio, z)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """(..., trait, share): each trait's, at (..., share)."""
        scale = np.linalg.norm(self.root, axis=-1, keepdims=True)
        return self.location[..., None] + scale * self._z_quantiles(shares)[..., None, :]

    def draw_z(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """(..., trait, count), in single precision."""
        shape = (*self.location.shape, count)
        if self.is_normal:
            return generator.standard_normal(shape, np.float32)
        shares = generator.random(shape)[..., 0, :]
        return self._z_quantiles(shares)[..., None, :].astype(np.float32)

    def draw_classes(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """(..., count): each person's class off the scale, or the number of classes if on it."""
        if not self.density.off_scale:
            return np.zeros((*self.shape.shape[:-1], count), dtype=int)
        edges = np.cumsum(self.off_scale, axis=-1)[..., None]
        return (generator.random((*self.shape.shape[:-1], 1, count)) > edges).sum(axis=-2)

    @cached_property
    def _fine_weights(self) -> np.ndarray:
        return self.on_grid(_FINE_GRID).weights

    def _moment(self, power: int) -> np.ndarray:
        return self._fine_weights @ _FINE_GRID.nodes**power

    def _z_quantiles(self, shares: np.ndarray) -> np.ndarray:
        if self.is_normal:
            return ndtri(shares)

        def of_one(shares: np.ndarray, values: np.ndarray) -> np.ndarray:
            nodes, log_weights = map(np.asarray, _FINE_GRID)
            weights = np.exp(log_weights + self.density.log_ratio(nodes, values))
            return np.interp(shares, np.cumsum(weights) - weights / 2, nodes)

        return self._for_each(of_one, shares)

    def _for_each(self, function: Callable[..., Array], points: np.ndarray) -> np.ndarray:
        """Apply a function of one distribution's points (point,) and values to all of them."""
        return np.vectorize(function, signature="(n),(k)->(n)")(points, self.shape)


@cache
def _sobol_points(traits: int) -> Quadrature:
    """Mirrored and with exactly the normal's covariance, so exact for quadratics."""
    from scipy.stats.qmc import Sobol  # Slow to import.

    half = ndtri(Sobol(traits, rng=0).random(_SOBOL_POINTS // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return Quadrature(np.hstack([half, -half]), np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS))
