"""The likelihood on a common grid, under JAX. `tiles.py` packs the patterns for it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from bayesdif.model import items
from bayesdif.model.arrays import STATIC, Array, take
from bayesdif.model.likelihood.marginal import integrate
from bayesdif.model.likelihood.packed import Put
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.equations import Equations


class Stack(NamedTuple):
    """Tiles of one width, with leading axes (step, tile)."""

    features: Array
    """(step, tile, slot, pattern)."""
    cell: Array
    slots: Array | None
    """(step, tile, slot): positions in `Tiles.varying`. None if every tile has them all."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tiles:
    """All patterns: one stack, or a narrow and a wide one."""

    stacks: tuple[Stack, ...]
    counts: Array
    """The patterns' counts in the stacks' order, flat."""
    varying: Array
    """The table rows whose feature differs between patterns."""
    constant: Array
    """(table row,): whether the feature is 1 for everyone."""
    single: bool = field(metadata=STATIC)
    """Whether the likelihood is computed in single precision, which halves its cost."""

    def by_cell(self, equations: Equations, cells: Array, grid: Grid, counts: Array) -> Array:
        """(cell,): log-likelihoods at (cell, parameter)."""
        nodes = grid.nodes
        if self.single:
            cells, nodes = cells.astype("float32"), nodes.astype("float32")
        table = jnp.asarray(items.table(equations.table_parts, cells, nodes))
        offset = jnp.where(self.constant[:, None], table, 0).sum(axis=1)
        varying = take(table, self.varying, axis=1)
        return _by_cell(varying, offset + grid.log_weights_for(table), self, jnp.asarray(counts))

    def put(self, shared_out: Put, copied: Put) -> Self:
        return replace(copied(replace(self, stacks=())), stacks=shared_out(self.stacks))


def _scan(
    table: jax.Array, offset: jax.Array, tiles: Tiles, counts: jax.Array
) -> tuple[jax.Array, ...]:
    """Each cell's log-likelihood, and its derivatives, which are the expected counts."""
    inside = "promise_in_bounds"

    def step(
        sums: tuple[jax.Array, ...], tile: tuple[Any, ...]
    ) -> tuple[tuple[jax.Array, ...], None]:
        features, cell, slots, count = tile
        rows = cell if slots is None else (cell[:, None], slots)
        own = table.at[rows].get(mode=inside), offset.at[cell].get(mode=inside)
        log_probability, posterior = integrate(*own, features)
        expected = posterior * count[:, None, :].astype(table.dtype)
        by_row = jnp.einsum("trp,tqp->trq", features.astype(table.dtype), expected)
        return (
            sums[0].at[cell].add((count * log_probability).sum(axis=-1), mode=inside),
            sums[1].at[rows].add(by_row, mode=inside),
            sums[2].at[cell].add(expected.sum(axis=-1), mode=inside),
        ), None

    sums = jnp.zeros(len(table), counts.dtype), jnp.zeros_like(table), jnp.zeros_like(offset)
    start = 0
    for stack in tiles.stacks:
        own = counts[start : (start := start + stack.cell.size * stack.features.shape[-1])]
        sums = jax.lax.scan(step, sums, (*stack, own.reshape(*stack.cell.shape, -1)))[0]
    return sums


@jax.custom_jvp
def _by_cell(table: jax.Array, offset: jax.Array, tiles: Tiles, counts: jax.Array) -> jax.Array:
    return _scan(table, offset, tiles, counts)[0]


@_by_cell.defjvp
def _by_cell_derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value, by_row, by_node = _scan(*primals)
    change = ((by_row * tangents[0]).sum(axis=1) + by_node * tangents[1]).sum(axis=1)
    return value, change.astype(value.dtype)
