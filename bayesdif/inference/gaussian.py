"""The normal approximation to the posterior, given which differences are in the slab.

Blocks are independent given the *outer* parameters (the shared ones and the terms), so the
precision is block-arrow, and its factor costs time in proportion to the number of blocks.
Everything here runs on NumPy arrays and under JAX.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.curvature import Curvature
from bayesdif.model.arrays import Array, cholesky, inner, namespace, solve_lower
from bayesdif.model.structure import Structure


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


class BlockFactor(NamedTuple):
    """Given outer parameters s, block = root (shift - coupling s + standard normal)."""

    lower: Array
    root: Array
    """lower'^-1. A product with it takes all blocks at once, where a solve takes each in turn."""
    coupling: Array
    shift: Array

    def centre(self, outer: Array) -> Array:
        return self.shift - self.coupling @ outer

    def draw(self, outer: Array, white: Array) -> Array:
        return _times(self.root, self.centre(outer) + white)

    def whiten(self, outer: Array, blocks: Array) -> Array:
        return (blocks[..., None, :] @ self.lower)[..., 0, :] - self.centre(outer)


class Factor(NamedTuple):
    """With the blocks integrated out, outer = lower'^-1 (shift + standard normal)."""

    lower: Array
    shift: Array
    blocks: BlockFactor

    def draw(self, white: Array) -> Array:
        """The position that belongs to standard normal coordinates."""
        size = len(self.shift)
        outer = _solve(self.lower, self.shift + white[:size], transposed=True)
        blocks = self.blocks.draw(outer, white[size:].reshape(self.blocks.shift.shape))
        return namespace(outer).concatenate([outer, blocks.ravel()])

    def whiten(self, position: Array) -> Array:
        """The inverse of `draw`."""
        outer, blocks = position[: len(self.shift)], position[len(self.shift) :]
        white = self.blocks.whiten(outer, blocks.reshape(self.blocks.shift.shape))
        return namespace(outer).concatenate([outer @ self.lower - self.shift, white.ravel()])


def factor_blocks(
    expansion: Expansion, structure: Structure, sd: Array, mean: Array
) -> BlockFactor:
    """`sd` and `mean` are the coefficients' prior, (column, coefficient)."""
    precision = sd[structure.terms :] ** -2
    lower = cholesky(expansion.block + precision[:, None] * np.eye(sd.shape[1]))
    linear = expansion.block_linear + precision * mean[structure.terms :]
    inverse = _inverse(lower)
    return BlockFactor(lower, inverse.mT, inverse @ expansion.cross, _times(inverse, linear))


def factor_outer(
    expansion: Expansion, structure: Structure, sd: Array, mean: Array, blocks: BlockFactor
) -> Factor:
    xp = namespace(sd, blocks.lower)
    precision = xp.concatenate([structure.shared_sd, sd[: structure.terms].ravel()]) ** -2
    prior_mean = xp.concatenate([structure.shared_mean, mean[: structure.terms].ravel()])
    coupling = blocks.coupling.reshape(-1, len(precision))
    lower = cholesky(expansion.outer + xp.diag(precision) - inner(coupling, coupling))
    linear = expansion.outer_linear + precision * prior_mean - blocks.shift.ravel() @ coupling
    return Factor(lower, _solve(lower, linear), blocks)


def factorize(expansion: Expansion, structure: Structure, sd: Array, mean: Array = None) -> Factor:
    """By default the prior is centred on 0."""
    prior = expansion, structure, sd, 0 * sd if mean is None else mean
    return factor_outer(*prior, factor_blocks(*prior))


def log_evidence(lower: Array, shift: Array) -> Array:
    """What one triangular factor adds to the log of the approximation's integral."""
    xp = namespace(lower)
    return (0.5 * shift**2 - xp.log(xp.diagonal(lower, axis1=-2, axis2=-1))).sum(axis=-1)


def moments(root: Array, shift: Array) -> tuple[Array, Array]:
    """The mean and covariance of root (shift + standard normal)."""
    return _times(root, shift), inner(root.mT, root.mT)


def term_moments(factor: Factor, structure: Structure) -> tuple[Array, Array]:
    """Of all the terms' coefficients, which come last among the outer parameters."""
    start = len(structure.shared_mean)
    return moments(_inverse(factor.lower[start:, start:]).mT, factor.shift[start:])


def expand(structure: Structure, position: np.ndarray, curvature: Curvature) -> Expansion:
    """Map the curvature back to the free parameters.

    Going through each unit's own standardized parameters keeps H positive semi-definite
    along the directions that the likelihood does not identify.
    """
    size, blocks = structure.outer_size, structure.blocks
    jacobian = _jacobian(structure, position)
    hessian = jacobian @ curvature.information @ jacobian.transpose(0, 2, 1)
    own = position[size:].reshape(len(jacobian), -1)
    local = np.column_stack([np.tile(position[:size], (len(jacobian), 1)), own])
    linear = _times(jacobian, curvature.gradient) + _times(hessian, local)
    width = structure.active.shape[1]
    return Expansion(
        outer=hessian[:, :size, :size].sum(axis=0),
        cross=hessian[:, size:, :size].reshape(blocks, width, size),
        block=hessian[:, size:, size:].reshape(blocks, width, width),
        outer_linear=linear[:, :size].sum(axis=0),
        block_linear=linear[:, size:].reshape(blocks, width),
    )


def _jacobian(structure: Structure, position: np.ndarray, step: float = 1e-7) -> np.ndarray:
    """(unit, outer + own coefficient, coordinate). All blocks move at once."""
    size, width = structure.outer_size, structure.active.shape[1]
    moves = np.append(np.arange(size), np.tile(size + np.arange(width), structure.blocks))

    def coordinates(positions: np.ndarray) -> np.ndarray:
        return structure.coordinates(structure.cell_parameters(*structure.split(positions)))

    count = moves.max() + 1
    pieces = min(count, 1 + count * len(structure.design) * len(structure.source) // 1_000_000)
    chunks = np.array_split(np.arange(count), pieces)
    moved = np.concatenate([coordinates(position + step * (moves == c[:, None])) for c in chunks])
    return ((moved - coordinates(position)) / step).transpose(1, 0, 2)


def _inverse(lower: Array) -> Array:
    xp = namespace(lower)
    return solve_lower(lower, xp.broadcast_to(xp.eye(lower.shape[-1]), lower.shape))


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def _solve(lower: Array, vector: Array, transposed: bool = False) -> Array:
    return solve_lower(lower, vector[..., None], transposed)[..., 0]
