"""The marginal likelihood: counts . logsumexp(features @ table + log weights).

One matrix product serves every family, and a missing response is a feature of 0.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayesdif.model import items
from bayesdif.model.arrays import Array, namespace, take
from bayesdif.model.build import Model
from bayesdif.model.patterns import Patterns, Tiles
from bayesdif.model.quadrature import Grid


def integrate(table: Array, offset: Array, features: Array) -> tuple[Array, Array]:
    """Each pattern's log-probability, and its posterior over the nodes.

    (tile, row, node), (tile, node) and (tile, row, pattern) give (tile, pattern) and
    (tile, node, pattern).
    """
    xp = namespace(table)
    joint = xp.swapaxes(table, -1, -2) @ features.astype(table.dtype) + offset[..., None]
    peak = joint.max(axis=-2, keepdims=True)
    # The floor keeps products of these out of the slow subnormal range.
    weights = xp.exp(xp.maximum(joint - peak, -60))
    total = weights.sum(axis=-2, keepdims=True)
    return (peak + xp.log(total))[..., 0, :], weights * (1 / total)


def pattern_posteriors(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`integrate` in NumPy for some tiles of patterns, at (cell, parameter)."""
    present, tile_cell = np.unique(patterns.cell[positions[:, 0]], return_inverse=True)
    table = items.table(model.items.batches, cells[present], grid.nodes)[tile_cell]
    return integrate(table, grid.log_weights, patterns.features[positions].transpose(0, 2, 1))


def pattern_log_probabilities(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid
) -> np.ndarray:
    """(pattern,), at (cell, parameter)."""
    result = np.empty(len(patterns.cell))
    for _, positions, _ in patterns.chunks(model.population.unit):
        result[positions] = pattern_posteriors(model, patterns, cells, grid, positions)[0]
    return result


def _scan(
    table: Array, offset: Array, tiles: Tiles, counts: Array, dtype: Any
) -> tuple[Array, ...]:
    """Each cell's log-likelihood, and its derivatives, which are the expected counts."""
    table, offset = table.astype(dtype), offset.astype(dtype)

    def step(sums: tuple[Array, Array], tile: tuple[Array, ...]) -> tuple[Any, Array]:
        features, count, cell, slots = tile
        rows = (cell,) if slots is None else (cell[:, None], slots)
        inside = "promise_in_bounds"
        own = table.at[rows].get(mode=inside), offset.at[cell].get(mode=inside)
        log_probability, posterior = integrate(*own, features)
        expected = posterior * count[:, None, :].astype(dtype)
        by_row = jnp.einsum("trp,tqp->trq", features.astype(dtype), expected)
        sums = (
            sums[0].at[rows].add(by_row.astype(counts.dtype), mode=inside),
            sums[1].at[cell].add(expected.sum(axis=-1).astype(counts.dtype), mode=inside),
        )
        return sums, (count * log_probability).sum(axis=-1)

    zeros = jnp.zeros(table.shape, counts.dtype), jnp.zeros(offset.shape, counts.dtype)
    sums, by_tile = jax.lax.scan(step, zeros, (tiles.features, counts, tiles.cell, tiles.slots))
    return jax.ops.segment_sum(by_tile.ravel(), tiles.cell.ravel(), tiles.cells), *sums


@partial(jax.custom_jvp, nondiff_argnums=(4,))
def _by_cell(table: Array, offset: Array, tiles: Tiles, counts: Array, dtype: Any) -> Array:
    return _scan(table, offset, tiles, counts, dtype)[0]


@_by_cell.defjvp
def _by_cell_derivative(dtype: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, by_row, by_node = _scan(*primals, dtype)
    return value, (by_row * tangents[0]).sum(axis=(1, 2)) + (by_node * tangents[1]).sum(axis=1)


class MarginalResponses(Distribution):
    """The counts of the response patterns, with the trait integrated out.

    `log_prob` is that of the persons' responses, without the multinomial coefficient.
    `table` is (cell, row, node), from `items.table`.
    """

    support = constraints.nonnegative  # pyright: ignore[reportAssignmentType]
    pytree_data_fields = ("table", "grid", "tiles")

    def __init__(self, table: Array, grid: Grid, tiles: Tiles) -> None:
        self.table, self.grid, self.tiles = table, grid, tiles
        super().__init__(event_shape=tiles.counts.shape, validate_args=False)

    def by_cell(self, counts: Array, dtype: Any = None) -> Array:
        """(cell,): log-likelihoods, with the sum over nodes done in `dtype`."""
        table, tiles = jnp.asarray(self.table), self.tiles
        offset = (table * tiles.constant[:, None]).sum(axis=1) + self.grid.log_weights
        varying = take(table, tiles.varying, axis=1)
        return _by_cell(varying, offset, tiles, jnp.asarray(counts), dtype or table.dtype)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self.by_cell(value).sum()
