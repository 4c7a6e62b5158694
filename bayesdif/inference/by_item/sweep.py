"""One sweep of the item-by-item sampler: data augmentation (Tanner and Wong, 1987).

Each person gets a trait value. Given those, the items are independent, and see the data only
through counts. The moves that follow are proposed from a quadratic and accepted with the exact
likelihood of the counts, item by item and group by group wherever that is possible. The cost is
that of the responses plus items x nodes, and every step is parallel.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import uniforms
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
    """The data of a random key."""


class Record(NamedTuple):
    """Where a chain was before a sweep, or before each of some."""

    acceptance: Array
    """(move,)."""
    position: Array
    indicator: Array
    hyperparameters: Hyperparameters


_Progress = tuple[Point, jax.Array, jax.Array, Record, jax.Array]
"""Within a sweep: the point, its log-likelihoods (unit, item), their gradient at the quadratic's
centre, the record and the next key."""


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

    record = jax.tree.map(
        lambda a: jnp.zeros((CHUNK, *a.shape), a.dtype), _blank(target, plan, state)
    )
    with full_precision():
        return jax.lax.fori_loop(0, request.draws * request.sweeps, one, (state, record))


def _blank(target: Target, plan: Move, state: State) -> Record:
    indicator = jnp.zeros(target.equations.layout.rectangle, "int8")
    return Record(
        jnp.full(len(plan.sort), np.nan, float), state.position, indicator, state.hyperparameters
    )


def _sweep(
    target: Target, tuning: Tuning, plan: Move, count: Array, state: State
) -> tuple[State, Record]:
    """`count` sweeps came before."""
    equations, quadratic, unit = target.equations, tuning.quadratic, target.tile_units()
    keys = jax.random.split(
        jax.random.wrap_key_data(jnp.asarray(state.key), impl="threefry2x32"), 3
    )
    data = target.completion.draw(equations, equations.cells(state.position), state.data, keys[0])
    priors = _slot_priors(target, state.position, keys[1])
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
        near = jnp.minimum(
            reach * jax.lax.rsqrt(jnp.abs(offset * loss).sum(axis=-1, keepdims=True) + 1e-9), 1
        )
        anchor = (
            jnp.asarray(quadratic.cells).at[:, quadratic.places].add(near * offset, mode="drop")
        )
        pull = jax.lax.cond(anew, pull_at, lambda _: at_centre, anchor)
        return backward(pull.at[:, quadratic.places].add((near - 1) * loss, mode="drop"))[0], pull

    def one(step: Array, carry: _Progress) -> _Progress:
        (point, height, at_centre, record, key), index = carry, (step >= ends).sum()
        move, (key, own, of_move) = (
            jax.tree.map(lambda a: a[index], plan),
            jax.random.split(key, 3),
        )
        of_components, of_accepting = uniforms(own, point.position.shape, height.shape)
        mixture = target.mixture(priors, point.hyperparameters)
        component = component_at(mixture.shares(point.position), of_components)
        offset = move.slots * (point.position - quadratic.position)
        followed = tuning.ridges.followed(target.slots.levels[0], offset)
        reference = point.position - jnp.where(move.sort == LINKING, followed, offset)
        exact, first = move.exact, step == 0
        gradient, pull = jax.lax.cond(
            first | move.slots.any(),
            slopes,
            lambda *_: (reference, at_centre),
            reference,
            _REACH * exact,
            exact | first,
            at_centre,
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
        return point, height, jnp.where(first, pull, at_centre), record, key

    point = Point(jnp.asarray(state.position), state.hyperparameters, jnp.asarray(data.z))
    start = (
        point,
        jnp.zeros(target.worth.shape),
        0 * quadratic.cells,
        _blank(target, plan, state),
        keys[2],
    )
    (position, hyperparameters, z), *_, record, key = jax.lax.fori_loop(0, ends[-1], one, start)
    return State(position, hyperparameters, data._replace(z=z), jax.random.key_data(key)), record


def _decisions(move: Move, log_ratio: jax.Array, uniform: jax.Array) -> jax.Array:
    """(unit, item). Those that are not independent in this move are decided together."""
    for axis, apart in enumerate(
        (move.of_blocks, jnp.isin(move.sort, np.array([ITEMS, GLIDE, SHARED])))
    ):
        log_ratio = jnp.where(apart, log_ratio, log_ratio.sum(axis, keepdims=True))
        uniform = jnp.where(apart, uniform, uniform.take(np.zeros(1, int), axis))
    # Far out, rounding errors can make the likelihood look huge.
    return (move.sort == STAY) | ((quick_log(uniform) < log_ratio) & (log_ratio < _DIVERGED))


def _slot_priors(target: Target, position: Array, key: jax.Array) -> SlotPriors:
    """With a draw of the items' learned centres and variances."""
    prior, (first, second) = target.prior, jax.random.split(key)
    members = prior.hierarchy.members
    if not len(members):
        return SlotPriors.of(prior, prior.shared_mean, prior.shared_sd)
    deviations = target.equations.layout.split(position)[0] - prior.shared_mean
    chi_square, white = (
        jax.random.chisquare(first, prior.hierarchy.total_df),
        jax.random.normal(second, (len(members),)),
    )
    centre, variance = prior.hierarchy.given(deviations, chi_square, white)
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

    levels, of_a_level = (
        range(len(target.slots.levels)),
        (draw_items, move_common, partial(glide_items, gradient_at, move.leaps)),
    )
    sorts = [
        stay,
        partial(move_latent, tuning.rescalings, move.kind, move.leaps),
        partial(move_shared, tuning.exchanges) if tuning.exchanges else stay,
        partial(move_linking, tuning.ridges, move.kind, move.rows, move.spike_share),
        *(
            partial(each, level, tuning.quadratic.levels[level])
            for level in levels
            for each in of_a_level
        ),
    ]
    branch = move.sort + len(of_a_level) * (move.of_blocks & (move.sort >= ITEMS))
    return jax.lax.switch(branch, [partial(spread, each) for each in sorts])


def _mixed(target: Target, taken: jax.Array, new: Point, old: Point) -> Point:
    """By the decisions (unit, item)."""
    by_row, by_tile = (
        taken[row_units(target), 0, None, None],
        taken[target.tile_units(), 0, None, None],
    )
    masks = Point(
        taken[target.slots.unit, target.slots.item], Hyperparameters(by_row, taken[0, 0]), by_tile
    )
    return jax.tree.map(jnp.where, masks, new, old)
