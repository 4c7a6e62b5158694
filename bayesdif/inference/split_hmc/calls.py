"""What one compiled call does to a chain: some moves, and then a renewal of persons' own nodes.

For a CPU the random numbers come from NumPy, which spares compiling a generator. A GPU makes the
large arrays of them itself, from a key.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesdif.inference.integration import node_placement
from bayesdif.inference.split_hmc import kernel
from bayesdif.inference.split_hmc.kernel import Move
from bayesdif.inference.split_hmc.schedule import Plan
from bayesdif.inference.split_hmc.target import State, Target
from bayesdif.model.arrays import Array
from bayesdif.model.jax_arrays import DeviceGenerator, full_precision
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.runtime.engines import Step

PATH = ("of_blocks", "change", "leaps", "changed_from", "leap")
"""What chains side by side have in common, so that none waits for another's longer path."""

Chain = tuple[Grid, State]
Common = tuple[dict[str, Array], Array]
"""The fields of `PATH`, and how many of the moves are made."""


class Record(NamedTuple):
    """Where a chain was after each move: (move, ...)."""

    acceptance: Array
    position: Array
    indicator: Array
    spike: Array

    @classmethod
    def of(cls, state: State, acceptance: Array) -> "Record":
        indicator, spike, _ = state.choice
        return cls(acceptance, state.point.position, indicator.astype("int8"), spike)


class Renewal(NamedTuple):
    """Each person's proposed nodes, and what decides on them."""

    log_uniform: Array
    grid: Grid

    @classmethod
    def draw(cls, target: Target, nodes: Callable[[Any], Grid], generator: Any) -> "Renewal":
        shape = target.observed.responses.counts.shape
        return cls(-generator.exponential(size=shape), nodes(generator))


def _make_moves(
    target: Target, chain: Chain, own: tuple[Move, Renewal | None], common: Common
) -> tuple[Chain, Record]:
    (grid, state), (moves, renewal), (path, made) = chain, own, common
    target, moves = target.on_nodes(grid), moves._replace(**path)

    def one(index: Array, carry: tuple[State, Record]) -> tuple[State, Record]:
        index = index.astype(jnp.uint32)  # Unsigned indices need no check for negative ones.
        state, acceptance = kernel.move(target, carry[0], jax.tree.map(lambda a: a[index], moves))
        noted = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return state, jax.tree.map(noted, carry[1], Record.of(state, acceptance))

    first, count = Record.of(state, jnp.zeros(())), len(moves.change)
    record = jax.tree.map(lambda part: jnp.zeros((count, *part.shape), part.dtype), first)
    with full_precision():
        (choice, point), record = jax.lax.fori_loop(0, made, one, (state, record))
        if renewal:
            at = point.position
            grid = node_placement.renew(target.observed, at, renewal.grid, renewal.log_uniform)
            point = target.on_nodes(grid).point(choice.factor, point.white)
    return (grid, State(choice, point)), record


def _draw_and_make_moves(
    given: tuple[Target, Any], chain: Chain, own: tuple[Plan, Array], common: Common
) -> tuple[Chain, Record]:
    """`given` has the source of the persons' own nodes, or None."""
    (target, nodes), (plan, key) = given, own
    generator = DeviceGenerator(key)
    with full_precision():
        plan = plan._replace(**common[0]).with_noise(target.observed.equations, generator)
        moves = plan.moves(target.prior, target.linkings)
        renewal = nodes and Renewal.draw(target, nodes, generator)
    return _make_moves(target, chain, (moves, renewal), common)


WITH_NUMBERS_GIVEN, WITH_OWN_NUMBERS = (
    Step(function, Record._make(Record._fields)) for function in (_make_moves, _draw_and_make_moves)
)
