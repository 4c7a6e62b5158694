"""The Laplace approximation to the posterior, under a normal prior.

Blocks are independent given the *outer* parameters (the shared ones and the terms), so the
precision is block-arrow, and its factor costs time in proportion to the number of blocks.
Everything here runs on NumPy arrays and under JAX.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.finite_differences import forward_difference
from bayesdif.inference.integration.integrator import Curvature
from bayesdif.model.arrays import Array, cholesky, inner, namespace, solve_lower
from bayesdif.model.parameters.equations import Equations


class NormalPrior(NamedTuple):
    """A joint normal for the shared parameters, and independent ones for (row, coefficient)."""

    shared_mean: Array
    shared_diagonal: Array
    pooling: Array
    """(set, shared). The shared parameters' precision is the diagonal less pooling' pooling."""
    mean: Array
    sd: Array

    @property
    def shared_precision(self) -> Array:
        diagonal = namespace(self.shared_diagonal).diag(self.shared_diagonal)
        return diagonal - self.pooling.T @ self.pooling

    def log_kernel(self, shared: Array, coefficients: Array) -> float:
        """The log-density, without its constant."""
        deviations = shared - self.shared_mean
        squares = self.shared_diagonal @ deviations**2 - ((self.pooling @ deviations) ** 2).sum()
        return -0.5 * float(squares + (((coefficients - self.mean) / self.sd) ** 2).sum())

    def log_determinant(self) -> float:
        """Of the whole precision."""
        pooled = np.eye(len(self.pooling)) - (self.pooling / self.shared_diagonal) @ self.pooling.T
        of_shared = np.log(self.shared_diagonal).sum() + np.linalg.slogdet(pooled)[1]
        return float(of_shared - 2 * np.log(self.sd).sum())


class Expansion(NamedTuple):
    """The quadratic linear . b - b'Hb / 2 that stands in for the log-likelihood."""

    outer: Array
    """(outer, outer) of H."""
    cross: Array
    """(block, coefficient, outer)."""
    block: Array
    """(block, coefficient, coefficient)."""
    outer_linear: Array
    block_linear: Array

    def split(self, position: Array) -> tuple[Array, Array]:
        """The outer parameters, and (block, coefficient)."""
        size = len(self.outer)
        return position[:size], position[size:].reshape(self.block_linear.shape)

    def by_block(self, position: Array) -> Array:
        """(block,): the part of the quadratic that involves each block."""
        outer, blocks = self.split(position)
        pull = self.block_linear - self.cross @ outer - 0.5 * _times(self.block, blocks)
        return (blocks * pull).sum(axis=-1)

    def value(self, position: Array) -> Array:
        outer = self.split(position)[0]
        return (
            outer @ (self.outer_linear - 0.5 * self.outer @ outer) + self.by_block(position).sum()
        )

    def gradient(self, positions: np.ndarray) -> np.ndarray:
        """(draw, slot), from the same."""
        size, (count, width) = len(self.outer), self.block_linear.shape
        outer, blocks = positions[:, :size], positions[:, size:]
        cross = self.cross.reshape(count * width, size)
        within = blocks.reshape(len(blocks), count, width).swapaxes(0, 1) @ self.block
        of_blocks = outer @ cross.T + within.swapaxes(0, 1).reshape(blocks.shape)
        of_outer = outer @ self.outer + blocks @ cross
        return np.hstack([self.outer_linear - of_outer, self.block_linear.ravel() - of_blocks])

    def under(self, prior: NormalPrior) -> "Factor":
        return factorize(self, prior)

    def among(self, slots: np.ndarray) -> np.ndarray:
        """From (..., slot) to the part (..., slot, slot) of H."""
        size, width = len(self.outer), self.block_linear.shape[1]
        ends = slots[..., None], slots[..., None, :]
        low, high = np.minimum(*ends), np.maximum(*ends)
        (first, column), (block, row) = np.divmod(low - size, width), np.divmod(high - size, width)
        part = np.zeros(low.shape)
        own = high < size
        part[own] = self.outer[low[own], high[own]]
        own = (low < size) & (high >= size)
        part[own] = self.cross[block[own], row[own], low[own]]
        own = (low >= size) & (first == block)
        part[own] = self.block[block[own], row[own], column[own]]
        return part


class Conditional(NamedTuple):
    """Some parameters given others s: root (shift - coupling s + standard normal)."""

    lower: Array
    root: Array
    """lower'^-1. A product with it takes all blocks at once, where a solve takes each in turn."""
    coupling: Array
    shift: Array

    @classmethod
    def of(cls, precision: Array, cross: Array, linear: Array) -> "Conditional":
        inverse = _inverse(lower := cholesky(precision))
        return cls(lower, inverse.mT, inverse @ cross, _times(inverse, linear))

    def centre(self, given: Array) -> Array:
        return self.shift - self.coupling @ given

    def draw(self, given: Array, white: Array) -> Array:
        return _times(self.root, self.centre(given) + white)

    def whiten(self, given: Array, own: Array) -> Array:
        return (own[..., None, :] @ self.lower)[..., 0, :] - self.centre(given)


class Reduced(NamedTuple):
    """The shared parameters given the terms, and the quadratic that is left for the terms."""

    shared: Conditional
    precision: Array
    linear: Array


class Factor(NamedTuple):
    """With all else integrated out, terms = upper^-1 (shift + standard normal)."""

    upper: Array
    """In rows it is LAPACK's lower factor in columns, so that XLA need not copy it."""
    shift: Array
    shared: Conditional
    blocks: Conditional

    def draw(self, white: Array) -> Array:
        """The position that belongs to standard normal coordinates."""
        xp, (of_shared, of_terms, of_blocks) = namespace(white, self.shift), self._split(white)
        terms = _solve(self.upper.T, self.shift + of_terms, transposed=True)
        outer = xp.concatenate([self.shared.draw(terms, of_shared), terms])
        return xp.concatenate([outer, self.blocks.draw(outer, of_blocks).ravel()])

    def mean(self) -> np.ndarray:
        size = len(self.shared.shift) + len(self.shift) + self.blocks.shift.size
        return np.asarray(self.draw(np.zeros(size)))

    def variances(self) -> np.ndarray:
        """(slot,). The shared parameters' are given the terms, and the blocks' given both."""
        roots = self.shared.root, _inverse(self.upper.T).T, self.blocks.root
        return np.concatenate([(root**2).sum(axis=-1).ravel() for root in roots])

    def log_determinant(self) -> float:
        """Of the precision."""
        triangles = self.upper, self.shared.lower, self.blocks.lower
        return 2 * sum(np.log(np.diagonal(each, axis1=-2, axis2=-1)).sum() for each in triangles)

    def squared_distance(self, position: np.ndarray) -> float:
        """From the mean, in SDs."""
        return float((self.whiten(position) ** 2).sum())

    def whiten(self, position: Array) -> Array:
        """The inverse of `draw`."""
        xp, (shared, terms, blocks) = namespace(position, self.shift), self._split(position)
        of_blocks = self.blocks.whiten(xp.concatenate([shared, terms]), blocks).ravel()
        of_terms = self.upper @ terms - self.shift
        return xp.concatenate([self.shared.whiten(terms, shared), of_terms, of_blocks])

    def _split(self, values: Array) -> tuple[Array, Array, Array]:
        first, last = len(self.shared.shift), len(self.shared.shift) + len(self.shift)
        return values[:first], values[first:last], values[last:].reshape(self.blocks.shift.shape)


def factor_blocks(expansion: Expansion, prior: NormalPrior) -> Conditional:
    """The blocks given the outer parameters."""
    blocks = slice(len(prior.sd) - len(expansion.block), None)
    precision = prior.sd[blocks] ** -2
    return Conditional.of(
        expansion.block + precision[:, None] * np.eye(precision.shape[1]),
        expansion.cross,
        expansion.block_linear + precision * prior.mean[blocks],
    )


def reduce(expansion: Expansion, prior: NormalPrior, blocks: Conditional) -> Reduced:
    """Integrate out the blocks, and then the shared parameters. Without blocks it is constant."""
    coupling, n = blocks.coupling.reshape(-1, len(expansion.outer)), len(prior.shared_mean)
    precision = expansion.outer - inner(coupling, coupling)
    linear = expansion.outer_linear - blocks.shift.ravel() @ coupling
    of_prior = prior.shared_precision
    shared = Conditional.of(
        precision[:n, :n] + of_prior,
        precision[:n, n:],
        linear[:n] + of_prior @ prior.shared_mean,
    )
    left = precision[n:, n:] - inner(shared.coupling, shared.coupling)
    return Reduced(shared, left, linear[n:] - shared.shift @ shared.coupling)


def factorize(
    expansion: Expansion,
    prior: NormalPrior,
    blocks: Conditional | None = None,
    reduced: Reduced | None = None,
) -> Factor:
    """`blocks` and `reduced` spare their steps, where they are at hand."""
    blocks = blocks or factor_blocks(expansion, prior)
    reduced = reduced or reduce(expansion, prior, blocks)
    terms = slice(len(prior.sd) - len(expansion.block))
    precision = prior.sd[terms].ravel() ** -2
    lower = cholesky(reduced.precision + namespace(precision).diag(precision))
    linear = reduced.linear + precision * prior.mean[terms].ravel()
    return Factor(lower.T, _solve(lower, linear), reduced.shared, blocks)


def log_evidence(triangle: Array, shift: Array) -> Array:
    """What one triangular factor adds to the log of the approximation's integral."""
    xp = namespace(triangle)
    return (0.5 * shift**2 - xp.log(xp.diagonal(triangle, axis1=-2, axis2=-1))).sum(axis=-1)


def moments(root: Array, shift: Array) -> tuple[Array, Array]:
    """The mean and covariance of root (shift + standard normal)."""
    return _times(root, shift), inner(root.mT, root.mT)


def term_moments(factor: Factor) -> tuple[Array, Array]:
    """Of all the terms' coefficients."""
    return moments(_inverse(factor.upper.T).T, factor.shift)


def expand(equations: Equations, position: np.ndarray, curvature: Curvature) -> Expansion:
    """Map the curvature back to the free parameters.

    Going through each unit's own standardized parameters keeps H positive semi-definite
    along the directions that the likelihood does not identify.
    """
    layout = equations.layout
    size, blocks, width = layout.outer_size, layout.blocks, layout.width
    moves = np.append(np.arange(size), np.tile(size + np.arange(width), blocks))
    mapping = jacobian(equations, position, moves)
    hessian = mapping @ curvature.information @ mapping.transpose(0, 2, 1)
    own = position[size:].reshape(len(mapping), -1)
    local = np.column_stack([np.tile(position[:size], (len(mapping), 1)), own])
    linear = _times(mapping, curvature.gradient) + _times(hessian, local)
    return Expansion(
        outer=hessian[:, :size, :size].sum(axis=0),
        cross=hessian[:, size:, :size].reshape(blocks, width, size),
        block=hessian[:, size:, size:].reshape(blocks, width, width),
        outer_linear=linear[:, :size].sum(axis=0),
        block_linear=linear[:, size:].reshape(blocks, width),
    )


def jacobian(equations: Equations, position: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(unit, move, coordinate). `moves` (slot,) numbers the sets of slots that move at once."""
    design = equations.design

    def coordinates(positions: np.ndarray) -> np.ndarray:
        return design.coordinates(equations.cells(positions))

    count, centre = moves.max() + 1, coordinates(position)
    per_move = len(design.matrix) * len(equations.shared.source)
    chunks = np.array_split(np.arange(count), min(count, 1 + count * per_move // 1_000_000))
    parts = [forward_difference(coordinates, position, moves == c[:, None], centre) for c in chunks]
    return np.concatenate(parts).transpose(1, 0, 2)


def _inverse(lower: Array) -> Array:
    xp = namespace(lower)
    return solve_lower(lower, xp.broadcast_to(xp.eye(lower.shape[-1]), lower.shape))


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def _solve(lower: Array, vector: Array, transposed: bool = False) -> Array:
    return solve_lower(lower, vector[..., None], transposed)[..., 0]
