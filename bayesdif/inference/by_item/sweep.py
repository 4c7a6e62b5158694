"""One sweep of the item-by-item sampler: data augmentation (Tanner and Wong, 1987).

Each person gets a trait value. Given those, the items are independent, and see the data only
through counts. The moves that follow are proposed from a quadratic and accepted with the exact
likelihood of the counts, item by item and group by group wherever that is possible. The cost is
that of the responses plus items x nodes, and every step is parallel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import chi_square, normal, substream, uniforms
from bayesdif.inference.by_item.mixture import Hyperparameters, SlotPriors, component_at
from bayesdif.inference.by_item.moves.items import draw_items, glide_items, move_common
from bayesdif.inference.by_item.moves.linking import move_linking, row_units
from bayesdif.inference.by_item.moves.relabelling import move_shared
from bayesdif.inference.by_item.moves.rescaling import move_latent
from bayesdif.inference.by_item.persons.completed import Completed, by_item
from bayesdif.inference.by_item.plan import GLIDE, ITEMS, LINKING, SHARED, STAY, Move
from bayesdif.inference.by_item.slots import gathered
from bayesdif.inference.by_item.target import Point, Proposal, Scene, Target
from bayesdif.inference.by_item.tuning import Tuning
from bayesdif.inference.chains import CHUNK
from bayesdif.model.arrays import Array
from bayesdif.model.jax_arrays import full_precision, quick_log

_REACH = 6.0
"""Standard errors from the centre, past which a slope is not taken from the exact likelihood."""
_DIVERGED = 1e6
_TRIES = 6


class Request(NamedTuple):
    """Up to a chunk of draws, with so many sweeps for each."""

    rate: Array
    exact: Array
    """(move,): in place of the plan's."""
    draws: Array
    sweeps: Array


class State(NamedTuple):
    position: Array
    hyperparameters: Hyperparameters
    data: Completed
    key: Array
    """As in `dice.py`."""


class Record(NamedTuple):
    """Where a chain was before a sweep, or before each of some."""

    acceptance: Array
    """(move,)."""
    position: Array
    indicator: Array
    hyperparameters: Hyperparameters


_Progress = tuple[Point, jax.Array, jax.Array, Record]
"""Within a sweep: the point, its log-likelihoods (unit, item), their gradient at the quadratic's
centre, and the record."""


def make_draws(
    given: tuple[Target, Tuning, Move], state: State, _: tuple, request: Request
) -> tuple[State, Record]:
    """A `Step`'s function."""
    target, tuning, plan = given
    plan = plan._replace(rate=request.rate, exact=request.exact)

    def one(index: Array, carry: tuple[State, Record]) -> tuple[State, Record]:
        state, record = _sweep(target, tuning, plan, index, carry[0])
        noted = partial(jax.lax.dynamic_update_index_in_dim, index=index // request.sweeps, axis=0)
        return state, jax.tree.map(noted, carry[1], record)

    blank = _blank(target, plan, state)
    record = jax.tree.map(lambda part: jnp.zeros((CHUNK, *part.shape), part.dtype), blank)
    with full_precision():
        return jax.lax.fori_loop(0, request.draws * request.sweeps, one, (state, record))


def _blank(target: Target, plan: Move, state: State) -> Record:
    indicator = jnp.zeros(target.equations.layout.rectangle, "int8")
    acceptance = jnp.full(len(plan.sort), np.nan, float)
    return Record(acceptance, state.position, indicator, state.hyperparameters)


def _sweep(
    target: Target, tuning: Tuning, plan: Move, count: Array, state: State
) -> tuple[State, Record]:
    """`count` sweeps came before."""
    equations, quadratic, unit = target.equations, tuning.quadratic, target.tile_units()
    # The persons and the items' priors have a substream each, and every move has two.
    data = target.completion.draw(
        equations, equations.cells(state.position), state.data, jnp.asarray(state.key)
    )
    priors = _slot_priors(target, state.position, substream(state.key, 1))
    # Without random numbers, so that chains side by side make the same moves.
    ends = jnp.cumsum(jnp.ceil((count + 1) * plan.rate) > jnp.ceil(count * plan.rate))

    def log_likelihood(cells: Array, z: Array) -> jax.Array:
        found = by_item(target.completion, equations, cells, data._replace(z=z))
        return jnp.zeros(target.worth.shape).at[unit].add(found) * target.worth

    pull_at = jax.grad(lambda cells: log_likelihood(cells, data.z).sum())

    def exact_gradient(position: jax.Array) -> jax.Array:
        cells, backward = jax.vjp(equations.cells, position)
        return backward(pull_at(cells))[0]

    def slopes(
        reference: jax.Array, reach: Array, anew: Array, at_centre: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The quadratic's gradient in the slots, and the exact one that it rests on."""
        cells, backward = jax.vjp(equations.cells, reference)
        offset = gathered(cells - quadratic.cells, quadratic.places)
        loss = (quadratic.information * offset[..., None, :]).sum(axis=-1)
        squares = jnp.abs(offset * loss).sum(axis=-1, keepdims=True)
        near = jnp.minimum(reach * jax.lax.rsqrt(squares + 1e-9), 1)
        centre = jnp.asarray(quadratic.cells)
        anchor = centre.at[:, quadratic.places].add(near * offset, mode="drop")
        pull = jax.lax.cond(anew, pull_at, lambda _: at_centre, anchor)
        return backward(pull.at[:, quadratic.places].add((near - 1) * loss, mode="drop"))[0], pull

    def one(step: Array, carry: _Progress) -> _Progress:
        (point, height, at_centre, record), index = carry, (step >= ends).sum()
        move = jax.tree.map(lambda part: part[index], plan)
        own, of_move = (substream(state.key, 2 * step + k) for k in (2, 3))
        of_components, of_accepting = uniforms(own, point.position.shape, height.shape)
        mixture = target.mixture(priors, point.hyperparameters)
        component = component_at(mixture.shares(point.position), of_components)
        offset = move.slots * (point.position - quadratic.position)
        followed = tuning.ridges.followed(target.slots.levels[0], offset)
        reference = point.position - jnp.where(move.sort == LINKING, followed, offset)
        first = step == 0
        needed = partial(slopes, reference, _REACH * move.exact, move.exact | first, at_centre)
        gradient, pull = jax.lax.cond(
            first | move.slots.any(), needed, lambda: (reference, at_centre)
        )
        given = priors, mixture, component, reference, gradient, move.of_blocks, of_move
        new, log_ratio = _propose(target, tuning, move, Scene(point, data, *given), exact_gradient)
        found = log_likelihood(equations.cells(new.position), new.z)
        taken = _decisions(move, found - height + log_ratio, of_accepting)
        record = record._replace(
            acceptance=jnp.asarray(record.acceptance).at[index].set(taken.mean(dtype=float)),
            indicator=jnp.where(first, equations.layout.split(component)[1] - 1, record.indicator),
        )
        point, height = _mixed(target, taken, new, point), jnp.where(taken, found, height)
        return point, height, jnp.where(first, pull, at_centre), record

    point = Point(jnp.asarray(state.position), state.hyperparameters, jnp.asarray(data.z))
    zeros = map(jnp.zeros_like, (target.worth, quadratic.cells))
    start: Any = point, *zeros, _blank(target, plan, state)
    (position, hyperparameters, z), *_, record = jax.lax.fori_loop(0, ends[-1], one, start)
    key = substream(state.key, 2 * len(plan.sort) + 2)
    return State(position, hyperparameters, data._replace(z=z), key), record


def _decisions(move: Move, log_ratio: jax.Array, uniform: jax.Array) -> jax.Array:
    """(unit, item). Those that are not independent in this move are decided together."""
    item_by_item = jnp.isin(move.sort, np.array([ITEMS, GLIDE, SHARED]))
    for axis, apart in enumerate((move.of_blocks, item_by_item)):
        log_ratio = jnp.where(apart, log_ratio, log_ratio.sum(axis, keepdims=True))
        uniform = jnp.where(apart, uniform, uniform.take(np.zeros(1, int), axis))
    # Far out, rounding errors can make the likelihood look huge.
    return (move.sort == STAY) | ((quick_log(uniform) < log_ratio) & (log_ratio < _DIVERGED))


def _slot_priors(target: Target, position: Array, key: jax.Array) -> SlotPriors:
    """With a draw of the items' learned centres and variances."""
    prior, members = target.prior, target.prior.hierarchy.members
    if not len(members):
        return SlotPriors.of(prior, prior.shared_mean, prior.shared_sd)
    deviations = target.equations.layout.split(position)[0] - prior.shared_mean
    tries, white = uniforms(key, (2, _TRIES, len(members)), (len(members),))
    squares = chi_square(prior.hierarchy.total_df, tries)
    centre, variance = prior.hierarchy.given(deviations, squares, normal(white))
    sd = jnp.where(members.sum(axis=0) > 0, jnp.sqrt(variance) @ members, prior.shared_sd)
    return SlotPriors.of(prior, prior.shared_mean + centre @ members, sd)


def _propose(
    target: Target,
    tuning: Tuning,
    move: Move,
    scene: Scene,
    gradient_at: Callable[[jax.Array], jax.Array],
) -> Proposal:
    def stay(_: Target, scene: Scene) -> Proposal:
        return Proposal(scene.point, jnp.zeros((1, 1)))

    def spread(propose: Callable[[Target, Scene], Proposal]) -> Proposal:
        point, log_ratio = propose(target, scene)
        padding = [
            (0, whole - own) for whole, own in zip(target.worth.shape, log_ratio.shape, strict=True)
        ]
        return Proposal(point, jnp.pad(log_ratio.astype(float), padding))

    sorts = [
        stay,
        partial(move_latent, tuning.rescalings, move.kind, move.leaps),
        partial(move_shared, tuning.exchanges) if tuning.exchanges else stay,
        partial(move_linking, tuning.ridges, move.kind, move.rows, move.spike_share),
    ]
    for level, curvature in enumerate(tuning.quadratic.levels):
        sorts += [
            partial(draw_items, level, curvature),
            stay if curvature.common is None else partial(move_common, level, curvature),
            partial(glide_items, gradient_at, move.leaps, level, curvature),
        ]
    branch = move.sort + (GLIDE + 1 - ITEMS) * (move.of_blocks & (move.sort >= ITEMS))
    return jax.lax.switch(branch, [partial(spread, each) for each in sorts])


def _mixed(target: Target, taken: jax.Array, new: Point, old: Point) -> Point:
    """By the decisions (unit, item)."""
    by_unit = taken[:, 0, None, None]
    hyperparameters = Hyperparameters(by_unit[row_units(target)], taken[0, 0])
    by_slot = taken[target.slots.unit, target.slots.item]
    masks = Point(by_slot, hyperparameters, by_unit[target.tile_units()])
    return jax.tree.map(jnp.where, masks, new, old)
