"""Moving an item's shared value among many groups, with each group's own parameters held.

Only the prior changes. A step by the gap between two groups relabels the item: where the groups
fall into clusters, another cluster becomes the one without DIF.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import log_between, normal, uniforms
from bayesdif.inference.by_item.slots import Slots, gathered, replaced
from bayesdif.inference.by_item.target import Proposal, Scene, Target
from bayesdif.model.arrays import Array
from bayesdif.model.parameters.equations import Equations

_STEPS = 6
_JUMPS = 0.3
_LEAST_RATE = 0.2
"""At which a group's difference offsets the shared value. One without the item has 0."""


class Exchanges(NamedTuple):
    shared: Array
    """(difference, item): the slot that each of a block's own is added to."""
    offsets: Array
    """(difference, difference, block, item): how the blocks' own change as that rises."""


def find_exchanges(equations: Equations, slots: Slots, jacobians: list[np.ndarray]) -> Exchanges:
    """From each level's Jacobian (cell, item, local slot, parameter)."""
    (outer, blocks), size = slots.levels, equations.layout.size
    differs = equations.differences.multiplier != 0
    source = np.full(equations.layout.width, size)
    source[equations.differences.source[differs]] = equations.shared.source[differs]
    # Any block that has all of an item's differences shows their order.
    in_row = equations.layout.locate(blocks.own)[1]
    coefficient = np.where(blocks.own < size, in_row, -1).max(axis=0)
    shared = np.where(coefficient >= 0, source[coefficient], size)
    among = (shared[..., None] == outer.own[0][:, None]) & (shared[..., None] < size)
    of_shared = among @ jacobians[0][:, :, : among.shape[-1]]
    own = jacobians[1][:, :, : shared.shape[-1]]
    weights = equations.design.membership * equations.design.projection[:, 0]
    offsets = -np.einsum("uc,cijk->jkui", weights, of_shared @ own.mT)
    return Exchanges(np.where(among.any(axis=-1), shared, size).T, offsets)


def move_shared(exchanges: Exchanges, target: Target, scene: Scene) -> Proposal:
    """Metropolis steps under the prior, with the indicators summed out."""
    position, slots = scene.point.position, jnp.moveaxis(target.slots.levels[1].own, -1, 0)
    (count, blocks, items), present = slots.shape, slots < len(position)
    mixture = jax.tree.map(lambda part: part.astype("float32"), scene.mixture.at(slots))
    prior, movable = scene.priors.at(exchanges.shared), exchanges.shared < len(position)

    def height(shared: jax.Array, own: jax.Array) -> jax.Array:
        of_blocks = (mixture.log_density(own.astype("float32")) * present).sum(axis=(0, 1))
        return of_blocks - 0.5 * (((shared - prior.centre) / prior.half_sd) ** 2).sum(axis=0)

    def one(carry: tuple, dice: tuple) -> tuple[tuple, None]:
        (shared, own, last), (which, by_item) = carry, dice
        sort, length, white, uniform = by_item[:4]
        j, pair = (which * count).astype("u4") % count, (by_item[4:] * blocks).astype("u4") % blocks
        offsets = exchanges.offsets[j]
        values, rates = (jnp.take_along_axis(each[j], pair, axis=0) for each in (own, offsets))
        # The step leaves this gap as it is, and the pair could be drawn in either order.
        first, second = values / jnp.minimum(rates, -_LEAST_RATE)
        jumps = (sort < _JUMPS) & (rates <= -_LEAST_RATE).all(axis=0)
        width = jnp.sqrt(mixture.variance[1, j, 0] / blocks) * log_between(1.0, 4.0, length)
        step = movable[j] * (width * normal(white) + jumps * (first - second))
        new = shared.at[j].add(step), own + offsets * step
        found = height(*new)
        taken = partial(jnp.where, jnp.log(uniform) < found - last)
        return jax.tree.map(taken, (*new, found), carry), None

    start = gathered(position, exchanges.shared), gathered(position, slots)
    dice = tuple(uniforms(scene.key, (_STEPS,), (_STEPS, 6, items)))
    shared, own, _ = jax.lax.scan(one, (*start, height(*start)), dice)[0]
    moved = replaced(replaced(position, exchanges.shared, shared), slots, own)
    return Proposal(scene.point._replace(position=moved), jnp.zeros((1, items)))
