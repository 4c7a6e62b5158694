"""Moving what all items' differences of one kind hang on: the linking, the share and the spike.

Given the differences these are nearly fixed. So they move with the differences and the indicators
integrated out of the quadratic. Each difference then takes the same quantile of its new
distribution as it had of the old. Most hardly change, so the quadratic's errors cancel, and the
exact likelihood accepts the move however many items there are. This is a partially non-centred
parametrization (Papaspiliopoulos, Roberts and Skold, 2007).
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item import mixture as mixtures
from bayesdif.inference.by_item.dice import log_between, normal, uniforms
from bayesdif.inference.by_item.mixture import Hyperparameters, Mixture, of_component
from bayesdif.inference.by_item.quadratic import diagonal_precision
from bayesdif.inference.by_item.slots import Level, Slots, described, gathered, replaced
from bayesdif.inference.by_item.target import Point, Proposal, Scene, Target
from bayesdif.model.arrays import Array, row_sums
from bayesdif.model.build import Model

_STEPS, _STEPS_WITH_BLOCKS = 24, 10
_LEAST_INFORMATION = 1e-3
_IN_SPIKE = 0.8
"""A usual share of the differences."""
_JUMPS = 0.15
_HOPS = 0.3
_WIDEST_JUMP = 1.2
_TIMID = 0.15
"""The share of the moves with short steps, which succeed where the quadratic is poor."""


class Walker(NamedTuple):
    """What the steps under the quadratic change. The handles are from the reference."""

    handles: Any
    logits: Any
    spike: Any


class Ridges(NamedTuple):
    """From the quadratic, with the items' shared parameters integrated out."""

    following: Array
    """(item, own slot, local slot) of the outer level: how the shared ones follow the others."""
    information: Array
    """(kind, row, difference)."""
    drift: Array
    """(kind, row, difference, handle): how far a difference's estimate falls as a handle rises."""
    firmness: Array
    """(kind, row, handle, handle): the information on the handles that is left then."""
    root: Array
    """The same: of about the handles' posterior covariance."""
    scales: Hyperparameters
    """About their posterior SDs."""

    logarithmic: Array
    """(slot,): the log SDs. The items are linear in the SDs themselves."""
    hops: Walker
    """(start, kind, ...): the modes that were found. A step may go as from one to another."""

    def followed(self, outer: Level, offset: jax.Array) -> jax.Array:
        """(slot,): an offset from the quadratic's centre, with that of the shared parameters."""
        local = gathered(_straightened(self.logarithmic, offset), outer.local[0])
        followers = (self.following * local[:, None]).sum(axis=-1)
        return offset.at[outer.own[0]].add(followers, mode="drop")


def _straightened(logarithmic: Array, offset: jax.Array) -> jax.Array:
    return jnp.where(logarithmic, jnp.exp(offset) - 1, offset)


def find_ridges(
    model: Model,
    slots: Slots,
    local: list[np.ndarray],
    prior_sd: np.ndarray,
    spike_sd: np.ndarray,
    scales: Hyperparameters,
    hops: Walker,
) -> Ridges:
    """`local` is each level's information. The SDs are (slot,)."""
    layout, outer, size = model.table.layout, slots.levels[0], len(prior_sd)
    count, is_shared = outer.own.shape[-1], outer.own[..., None] < layout.shared
    precision = local[0][..., :count, :count] * is_shared * is_shared.mT
    precision += diagonal_precision(prior_sd, outer.own)
    following = -np.linalg.solve(precision, local[0][..., :count, :] * is_shared)
    following *= outer.local[..., None, :] >= layout.shared
    local = [local[0] + local[0][..., :count] @ following, *local[1:]]
    kinds, rows, handles = slots.handles.shape
    # The terms share the outer level, and are taken one at a time.
    sets = [(0, [row]) for row in range(layout.terms)]
    if layout.blocks:
        sets.append((1, list(range(layout.terms, rows))))
    information, drift = np.zeros(size + 1), np.zeros((size + 1, handles))
    firmness = np.zeros((kinds, rows, handles, handles))
    for kind, (level, chosen) in itertools.product(range(kinds), sets):
        (own, common, _), matrix = slots.levels[level], local[level]
        count, common = own.shape[-1], common[..., None]
        moving = np.isin(own, slots.differences[kind, chosen]) & (own < size)
        is_handle = (common == slots.handles[kind, chosen, None]) & (common < size)
        among = matrix[..., :count, :count] * moving[..., None] * moving[..., None, :]
        across = matrix[..., :count, count:] @ is_handle[:, None] * moving[..., None]
        found = np.linalg.solve(among + _LEAST_INFORMATION * np.eye(count), across)
        information[own[moving]] = np.diagonal(among, 0, -1, -2)[moving]
        drift[own[moving]] = found[moving]
        whole = is_handle.mT @ matrix[..., count:, count:].sum(axis=1) @ is_handle
        firmness[kind, chosen] = whole - (across.mT @ found).sum(axis=1)
    information = information[slots.differences] + _LEAST_INFORMATION
    drift = drift[slots.differences]
    weight = _IN_SPIKE / (1 / information + gathered(spike_sd, slots.differences) ** 2)
    precision = firmness + (drift * weight[..., None]).mT @ drift
    precision += diagonal_precision(prior_sd, slots.handles)
    root = np.linalg.inv(np.linalg.cholesky(precision)).mT * (slots.handles < size)[..., None]
    logarithmic = described(model).role == "group_log_sd"
    return Ridges(following[0], information, drift, firmness, root, scales, logarithmic, hops)


def move_linking(
    ridges: Ridges,
    kind: Array,
    moving: Array,
    spike_share: Array,
    target: Target,
    scene: Scene,
) -> Proposal:
    """`moving` (row,) says which take part. The spike takes `spike_share` of the steps."""
    (position, hyperparameters, z), outer = scene.point, target.slots.levels[0]
    logits, spike = map(jnp.asarray, hyperparameters)
    size, concentration = len(position), jnp.asarray(target.prior.concentration)[:, kind]
    slots = jnp.where(moving[:, None], target.slots.differences[kind], size)
    handles = jnp.where(moving[:, None], target.slots.handles[kind], size)
    information, drift = ridges.information[kind], ridges.drift[kind]
    priors, of_handles, present = scene.priors.at(slots), scene.priors.at(handles), slots < size
    stiffness = (np.arange(size) < target.equations.layout.shared) / scene.priors.half_sd**2
    gradient = scene.gradient + stiffness * (scene.priors.centre - scene.reference)
    gradient = jax.vjp(partial(ridges.followed, outer), 0 * position)[1](gradient)[0]
    straightened = partial(_straightened, gathered(ridges.logarithmic, handles))
    pull, origin = gathered(gradient, slots), gathered(scene.reference, handles)
    estimate = gathered(scene.reference, slots) + pull / information
    tilt = gathered(gradient, handles) - (pull[..., None] * drift).sum(axis=1)

    def prior(at: Walker) -> Mixture:
        width = mixtures.widths(target.prior, jnp.full(len(spike), at.spike))[kind]
        return priors.given(mixtures.log_weights(concentration, at.logits)[..., None], width)

    def seen(at: Walker) -> jax.Array:
        return estimate - (drift * straightened(at.handles)[:, None]).sum(axis=-1)

    def of_handles_alone(at: Walker) -> jax.Array:
        own = straightened(at.handles)
        return (own * (tilt - 0.5 * (ridges.firmness[kind] * own[:, None]).sum(axis=-1))).sum(
            axis=-1
        )

    def height(at: Walker) -> jax.Array:
        """(row,): the log posterior under the quadratic."""
        single = jax.tree.map(lambda a: a.astype("float32"), (prior(at), seen(at), 1 / information))
        total = row_sums(single[0].log_density(*single[1:]) * present) + of_handles_alone(at)
        scores = (origin + at.handles - of_handles.centre) / of_handles.half_sd
        total -= 0.5 * (scores**2).sum(axis=-1)
        return mixtures.log_beta_priors(concentration, at.logits) + total

    def posterior(at: Walker) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each difference's components: their probabilities, means and SDs."""
        given = prior(at)
        variance = 1 / (information + 1 / given.variance)
        mean = variance * (seen(at) * information + given.mean / given.variance)
        return given.shares(seen(at), 1 / information), mean, jnp.sqrt(variance)

    def quadratic(at: Walker, values: jax.Array) -> jax.Array:
        squares = present * information * (values - seen(at)) ** 2
        return of_handles_alone(at) - 0.5 * squares.sum(axis=-1)

    rows, count = handles.shape
    steps = _STEPS_WITH_BLOCKS if target.equations.layout.blocks else _STEPS
    within, *dice = uniforms(
        scene.key, slots.shape, (steps, rows, count + 2), (steps, 3, rows, 1), (steps, 2), (5,)
    )
    start = Walker(gathered(position, handles) - origin, logits[:, kind], spike[kind])
    end = _walk(height, start, ridges, kind, moving, spike_share, *dice)
    old, component = gathered(position, slots), gathered(scene.component, slots)
    (chances, means, sds), (new_chances, new_means, new_sds) = posterior(start), posterior(end)
    below = (component > 0) * chances[0] + (component > 1) * chances[1]
    chosen = mixtures.component_at(new_chances, below + within * of_component(chances, component))
    white = (old - of_component(means, component)) / of_component(sds, component)
    new = of_component(new_means, chosen) + white * of_component(new_sds, chosen)
    offset = replaced(0 * position, slots, new - gathered(scene.reference, slots))
    moved = scene.reference + ridges.followed(outer, replaced(offset, handles, end.handles))
    of_shared = stiffness * (position - moved) * ((position + moved) / 2 - scene.priors.centre)
    by_row = quadratic(start, old) - quadratic(end, new)
    by_unit = jnp.zeros(len(target.worth)).at[row_units(target)].add(by_row)
    logits, spike = logits.at[:, kind].set(end.logits), spike.at[kind].set(end.spike)
    point = Point(moved, Hyperparameters(logits, spike), z)
    return Proposal(point, by_unit.at[0].add(of_shared.sum())[:, None])


def row_units(target: Target) -> np.ndarray:
    """(row,): with whose decision each is accepted."""
    layout = target.equations.layout
    return (np.arange(layout.rectangle[0]) - layout.terms).clip(0)


def _walk(
    height: Callable[[Walker], jax.Array],
    start: Walker,
    ridges: Ridges,
    kind: Array,
    moving: Array,
    spike_share: Array,
    white: jax.Array,
    by_row: jax.Array,
    by_step: jax.Array,
    by_move: jax.Array,
) -> Walker:
    """Random-walk Metropolis steps. Each is of the spike, or of each row by itself."""
    count, root, timid = start.handles.shape[-1], ridges.root[kind], by_move[0] < _TIMID
    white, (length, sort, uniform) = normal(white), by_row.swapaxes(0, 1)
    of_spike = (by_step[:, 0] < spike_share)[:, None, None]
    # A jump reaches for a rival linking, under which the real differences may lean the other way.
    jump = (sort < _JUMPS) & ~timid
    boldness = jnp.where(timid, log_between(0.05, 0.5, by_move[1]), 1)
    reach = jnp.maximum(_WIDEST_JUMP / (jnp.abs(root).max(axis=(1, 2))[:, None] + 1e-9), 2)
    length = boldness * jnp.where(jump, 2 * (reach / 2) ** length, log_between(0.6, 2.0, length))
    active = moving[:, None] & ~of_spike
    turned = jnp.where(active & jump & (sort < _JUMPS / 2) & (np.arange(2) == 1), -1, 1)
    steps = Walker(
        length * active * (root * white[..., None, :count]).sum(axis=-1),
        (active & ~jump) * length * ridges.scales.logits[:, kind] * white[..., count:],
        of_spike[:, 0, 0] * boldness * 2.4 * ridges.scales.spike[kind] * normal(by_step[:, 1]),
    )

    # A hop is a move's only step, so that its failure costs no others.
    ends = (by_move[3:] * len(ridges.hops.spike)).astype("u4")
    hop = Walker(*(part[ends[0], kind] - part[ends[1], kind] for part in ridges.hops))
    differs = hop.handles.any() | (hop.spike != 0)
    # With blocks, a move changes either the spike or the handles.
    hops = (
        (by_move[2] < _HOPS) & differs & (spike_share < 1) & ((hop.spike == 0) | (spike_share > 0))
    )
    hop = Walker(hop.handles * moving[:, None], hop.logits * moving[:, None], hop.spike)
    first = np.arange(len(white)) == 0
    steps = jax.tree.map(
        lambda h, step: jnp.where(hops, jnp.tensordot(first * 1.0, h, 0), step), hop, steps
    )
    turned, together = (
        jnp.where(hops, 1, turned),
        jnp.where(hops, hop.spike != 0, of_spike[:, 0, 0]),
    )

    def one(carry: tuple, given: tuple) -> tuple[tuple, None]:
        (at, last), (step, sign, together, log_uniform) = carry, given
        new = Walker(
            at.handles + step.handles, sign * at.logits + step.logits, at.spike + step.spike
        )
        found = height(new)
        in_all = (found - last).sum() + 0.5 * (at.spike**2 - new.spike**2)
        taken = jnp.where(together, log_uniform[0] < in_all, log_uniform < found - last)
        masks = Walker(taken[:, None], taken[:, None], taken[0])
        return (jax.tree.map(jnp.where, masks, new, at), jnp.where(taken, found, last)), None

    given = steps, turned, together, jnp.log(uniform[..., 0])
    return jax.lax.scan(one, (start, height(start)), given)[0][0]
