"""Moving an item's shared value among many groups, with each group's own parameters held.

Only the prior changes. A step by the gap between two groups relabels the item: where the groups
fall into clusters, another cluster becomes the one without DIF.
"""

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
    coefficient = np.where(blocks.own < size, equations.layout.locate(blocks.own)[1], -1).max(
        axis=0
    )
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

    def one(
        carry: tuple[jax.Array, ...], dice: tuple[jax.Array, ...]
    ) -> tuple[tuple[jax.Array, ...], None]:
        (shared, own, last), (which, (first, second, sort, length, white, uniform)) = carry, dice
        j = (which * count).astype("u4") % count
        offsets = exchanges.offsets[j]
        centring = -own[j] / jnp.minimum(offsets[j], -0.2)
        ends = (
            centring[(each * blocks).astype("u4") % blocks, np.arange(items)]
            for each in (first, second)
        )
        width = jnp.sqrt(mixture.variance[1, j, 0] / blocks) * log_between(1.0, 4.0, length)
        whole = (offsets[j] <= -0.2).all(axis=0) | True
        step = movable[j] * (
            width * normal(white) + whole * (sort < _JUMPS) * (next(ends) - next(ends))
        )
        new = shared.at[j].add(step), own + offsets * step
        found = height(*new)
        taken = jnp.log(uniform) < found - last
        return tuple(
            jnp.where(taken, *pair) for pair in zip((*new, found), carry, strict=True)
        ), None

    start = gathered(position, exchanges.shared), gathered(position, slots)
    dice = tuple(uniforms(scene.key, (_STEPS,), (_STEPS, 6, items)))
    shared, own, _ = jax.lax.scan(one, (*start, height(*start)), dice)[0]
    moved = replaced(replaced(position, exchanges.shared, shared), slots, own)
    return Proposal(scene.point._replace(position=moved), jnp.zeros((1, items)))
