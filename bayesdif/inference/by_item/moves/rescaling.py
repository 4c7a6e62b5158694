"""Moving the latent distributions while each person's trait and each predictor stay as they are.

Given z, a long test would pin its scale down, which could then only drift. This move is parameter
expansion (Liu and Wu, 1999): the base group's mean and SD move too, and all items with them. It
also draws the traits' correlations and the density's shape.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import log_between, normal, uniforms
from bayesdif.inference.by_item.moves.flow import Flow, Reached, after
from bayesdif.inference.by_item.target import Point, Proposal, Scene, Target
from bayesdif.inference.finite_differences import forward_difference
from bayesdif.inference.prior import Prior
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.build import Model

MOST_STEPS = 8
_NUDGE = 0.02
_JUMPS, _JUMP_SD = 0.2, 0.6
"""The share of the steps that reach for a rival linking of the base group, and how far."""


class Rescalings(NamedTuple):
    """The *kinds* are the outer level, and with blocks these and then the base group's linking."""

    flow: Flow
    moved: Array
    """(kind, unit, coordinate): places in a step."""
    root: Array
    """(kind, unit, coordinate, coordinate): of their covariance."""
    jump: Array
    """(kind, unit, coordinate): what `root` makes one unit of the base group's linking."""


def find_rescalings(
    model: Model,
    target: Target,
    flow: Flow,
    position: np.ndarray,
    usual_sd: np.ndarray,
    error: np.ndarray,
) -> Rescalings:
    """From the persons' Fisher information, and priors with `usual_sd`. A difference's estimate has
    the standard `error`. Both are (slot,)."""
    size, traits, (z, mass) = len(position), model.items.traits, _expected_persons(model, position)
    zero, (under, along) = (
        np.zeros(size + 4 * traits),
        size + np.arange(4 * traits).reshape(2, 1, -1),
    )
    tables = [
        np.where(level.latent < size, level.latent, len(zero)) for level in target.slots.levels
    ]
    if model.factors.form != "testlet":  # There one slope serves several traits.
        tables[0] = np.hstack([tables[0], under])
    if model.design.blocks:
        tables.append(along)
    shape = len(tables), len(target.worth), max(table.shape[1] for table in tables)
    moved, roots = np.full(shape, len(zero)), np.tile(np.eye(shape[2]), (*shape[:2], 1, 1))
    weight = _outside_hierarchy(target.prior, size) / np.hypot(usual_sd, error)

    def effects(step: np.ndarray) -> np.ndarray:
        found = after(target, flow, np.arange(len(mass)), position, z, step)
        return np.append(
            (found.log_density + found.of_persons) * mass**0.5, weight * found.position
        )

    def of_sets(step: np.ndarray) -> float:
        return float(_log_hierarchy(target.prior, flow.of(position, step)[0]))

    centre = effects(zero)
    unit = np.append(np.repeat(model.design.unit, mass.shape[1]), target.slots.unit)
    for kind, table in enumerate(tables):
        axes = [1.0 * np.isin(np.arange(len(zero)), places) for places in table.T]
        scores = np.array([forward_difference(effects, zero, axis, centre) for axis in axes])
        bends = [2 * of_sets(zero) - of_sets(_NUDGE * a) - of_sets(-_NUDGE * a) for a in axes]
        diagonal, used = np.diag(1 + np.abs(bends) / _NUDGE**2), np.s_[: len(axes)]
        moved[kind, : len(table), used] = table
        for k in range(len(table)):
            own = scores if len(table) == 1 else scores[:, unit == k]
            roots[kind, k, used, used] = np.linalg.inv(np.linalg.cholesky(own @ own.T + diagonal)).T
    jump = np.linalg.solve(roots, (moved == along[0, 0])[..., None])[..., 0]
    return Rescalings(flow.softened(1 / (1 + (error / usual_sd) ** 2)), moved, roots, jump)


def _expected_persons(model: Model, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (1, trait, node), and how many persons the model has there: (cell, node + class)."""
    latent, sizes = (
        model.equations.standardize(position).latent,
        np.bincount(model.design.cell, model.responses.frequency),
    )
    nodes, weights = latent.quadrature()
    off_scale = latent.off_scale if latent.density.off_scale else np.zeros((len(sizes), 0))
    shares = np.hstack([weights * (1 - off_scale.sum(axis=1, keepdims=True)), off_scale])
    return np.atleast_2d(nodes)[None], sizes[:, None] * shares


def _log_hierarchy(prior: Prior, position: Array) -> Array:
    """The items' learned centres and variances are integrated out, so that they too can follow."""
    deviations = position[: len(prior.shared_mean)] - prior.shared_mean
    return prior.hierarchy._replace(variance=np.inf).remainder(deviations)


def _outside_hierarchy(prior: Prior, size: int) -> Array:
    """(slot,): 1 or 0."""
    members = prior.hierarchy.members.sum(axis=0)
    return 1 - namespace(members).pad(members, (0, size - len(members)))


def move_latent(
    rescalings: Rescalings, kind: Array, steps: Array, target: Target, scene: Scene
) -> Proposal:
    """Langevin steps (Roberts and Tweedie, 1996) under all but the likelihood."""
    (moved, root, jump), size = (part[kind] for part in rescalings[1:]), len(scene.point.position)
    of_slot, of_tile = (scene.of_blocks * each for each in (target.slots.unit, target.tile_units()))
    outside, units = _outside_hierarchy(target.prior, size), len(moved)

    def stepped(point: Point, white: jax.Array) -> Reached:
        step = jnp.zeros(size + 4 * target.equations.traits.count)
        step = step.at[moved].set((root * white[:, None]).sum(axis=-1), mode="drop")
        return after(target, rescalings.flow, target.completion.cell, point.position, point.z, step)

    def by_unit(of_slots: Array, of_persons: Array) -> jax.Array:
        total = jnp.zeros(units).at[of_tile].add((scene.data.mass * of_persons).sum(axis=1))
        return total.at[of_slot].add(of_slots)

    def height(point: Point, white: jax.Array) -> jax.Array:
        at = stepped(point, white)
        of_slots = outside * scene.mixture.log_density(at.position) + at.of_slots
        of_sets = _log_hierarchy(target.prior, at.position)
        return by_unit(of_slots, at.log_density + at.of_persons).at[0].add(of_sets)

    white, *dice = uniforms(
        scene.key, (MOST_STEPS + 1, *moved.shape), *[(MOST_STEPS + 1, units, 1)] * 4
    )
    usual_length = (moved < size + 4 * target.equations.traits.count).sum(axis=1).max() ** (-1 / 6)

    def one(index: jax.Array, carry: tuple) -> tuple:
        (point, last, force), (length, sort, leap, uniform) = carry, (each[index] for each in dice)
        # The first step has no length, and only finds the gradient.
        leaps, momentum = (sort < _JUMPS) & jump.any(axis=-1, keepdims=True), normal(white[index])
        length = (index > 0) * ~leaps * log_between(0.9, 1.7, length) * usual_length
        halfway = momentum + length * force / 2
        reached = stepped(
            point, length * halfway + (index > 0) * leaps * _JUMP_SD * normal(leap) * jump
        )
        new = point._replace(position=reached.position, z=reached.z)
        found, backward = jax.vjp(partial(height, new), 0 * force)
        (new_force,) = backward(jnp.ones(units))
        lost = (momentum.astype(float) ** 2 - (halfway + length * new_force / 2) ** 2).sum(
            axis=-1
        ) / 2
        gain = found - last + lost + by_unit(reached.of_slots, reached.of_persons)
        taken = jnp.log(uniform[:, 0]) < gain
        position = jnp.where(taken[of_slot], new.position, point.position)
        z = jnp.where(taken[of_tile, None, None], new.z, point.z)
        force = jnp.where(taken[:, None], new_force, force)
        return point._replace(position=position, z=z), jnp.where(taken, found, last), force

    start = scene.point, jnp.full(units, -np.inf), jnp.zeros(moved.shape)
    return Proposal(jax.lax.fori_loop(0, steps + 1, one, start)[0], jnp.zeros((1, 1)))
