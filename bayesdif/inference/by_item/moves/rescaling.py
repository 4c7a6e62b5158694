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
from bayesdif.inference.by_item.persons.off_grid import log_density, log_volume, solve_small
from bayesdif.inference.by_item.slots import described, gathered
from bayesdif.inference.by_item.target import Point, Proposal, Scene, Target
from bayesdif.inference.finite_differences import forward_difference
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import FREE, NONE

_STEPS = 2
_JUMPS, _JUMP_SD = 0.2, 0.6
"""The share of the steps that reach for a rival linking of the base group, and how far."""


class Flow(NamedTuple):
    """What a *step* does to a position. The opposite step undoes it.

    A step has a value for each slot, and then for each trait a mean and a log SD by which the scale
    moves under the base group's persons. Last come those by which it moves with them: the base
    group's other linkings, where it has differences of its own. These arrays are places in a step
    or slots, which `gathered` reads.
    """

    added: Array
    taken: Array
    """(slot,)."""
    stretch: Array
    power: Array
    """(slot,): it is multiplied by exp(power * step[stretch])."""
    slope: Array
    factor: Array
    distance: Array
    """(2, trait, slot): it gains factor * position[slope] * step[distance]. The first of the two
    has the shared slopes, and the second the differences, which are per `log_sd` (slot,)."""
    log_sd: Array
    based: Array
    """(cell,): whether it is the base group's."""

    def of(self, position: Array, step: Array) -> tuple[Array, Array]:
        """The new position, and each slot's part in the log Jacobian."""
        xp, (own, under, along) = namespace(position, step), self.parts(step)
        step = xp.concatenate([own, (under + along).ravel(), under.ravel(), along.ravel()])
        exponent, lever = (
            self.power * gathered(step, self.stretch),
            self.factor * gathered(step, self.distance),
        )
        half, added = xp.exp(exponent / 2), gathered(step, self.added) - gathered(step, self.taken)
        added = added + (lever[0] * gathered(position * half, self.slope[0])).sum(axis=0)
        middle = position * half + added / 2
        gain = (lever[1] * gathered(middle, self.slope[1])).sum(axis=0) * xp.exp(
            -gathered(middle, self.log_sd)
        )
        return (middle + added / 2) * half + gain, exponent

    def softened(self, freedom: np.ndarray) -> "Flow":
        """With each difference making only this share (slot,) of the change that would keep the
        predictors. One that its prior holds more firmly than the data do had better stay."""
        return self._replace(power=self.power * freedom, factor=self.factor * freedom)

    def parts(self, step: Array) -> tuple[Array, Array, Array]:
        """(slot,), and twice (mean or log SD, trait)."""
        size = len(self.added)
        under, along = step[size:].reshape(2, 2, -1)
        return step[:size], under, along


class Rescalings(NamedTuple):
    flow: Flow
    moved: Array
    """(level, unit, coordinate): places in a step."""
    root: Array
    """(level, unit, coordinate, coordinate): of their covariance."""
    jump: Array
    """(level, unit, coordinate): what `root` makes one unit of the base group's linking."""


def find_flow(model: Model) -> Flow:
    rows, design, equations = described(model), model.design, model.equations
    size, traits, free = len(rows), model.items.traits, rows.status == FREE
    # Each is (mean or log SD, trait), as `Flow.of` lays them out.
    whole, under, along = size + np.arange(6 * traits).reshape(3, 2, traits)
    none, groups = size + 6 * traits, len(model.responses.groups)
    is_group = np.isin(rows.column, np.flatnonzero(np.array(design.column_profiles) < groups))
    is_slope, is_mean = (rows.role == "slope") & (rows.kind == ""), rows.role == "group_mean"
    power = free * (1.0 * is_slope - is_mean)
    stretch, taken = np.where(power != 0, whole[1, rows.trait], none), np.full(size, none)
    # The other groups are measured from the base group, and must not follow it.
    for role, source in zip(("group_mean", "group_log_sd"), whole, strict=True):
        taken = np.where(free & is_group & (rows.role == role), source[rows.trait], taken)
    for each in equations.traits.density.parameters:
        own = free & is_group & (rows.role == f"group_{each.name}")
        taken[own] = rows.slot[rows.role == each.name][rows.number[own].clip(1) - 1]
    slope, distance, factor = (np.full((2, traits, size), fill) for fill in (size, none, 0.0))
    log_sd, places = np.full(size, size), np.arange(len(equations.shared.source))
    locations, shared = places[model.items.roles == "location"], equations.shared
    differs = equations.differences.multiplier != 0

    def gains(stage: int, trait: int, slots: np.ndarray, *given: np.ndarray | int) -> None:
        kept = free[slots]
        for table, values in zip((slope, factor, distance), given, strict=True):
            table[stage, trait, slots[kept]] = np.broadcast_to(values, kept.shape)[kept]

    for trait, slopes in enumerate(model.items.slopes(places)):
        gains(
            0,
            trait,
            shared.source[locations],
            shared.source[slopes],
            shared.multiplier[slopes],
            whole[0, trait],
        )
        for column in np.unique(rows.column[is_group]):
            row, is_base = rows.slot[rows.column == column], column == design.base_column
            slot_of = row[0] + equations.differences.source
            own_mean, own_sd = (
                row[(rows.role[row] == role) & (rows.trait[row] == trait)].item()
                for role in ("group_mean", "group_log_sd")
            )
            mean, spread = under[:, trait] if is_base else (own_mean, own_sd)
            # A difference in slope is on the group's z, which moves.
            of_slopes = slot_of[slopes[differs[slopes]]]
            stretch[of_slopes], power[of_slopes] = spread, free[of_slopes]
            both = differs[slopes] & differs[locations]
            gains(1, trait, slot_of[locations[both]], slot_of[slopes[both]], 1, mean)
            log_sd[slot_of[locations[both]]] = own_sd
            for own, source in (
                zip((locations, slopes), along[:, trait], strict=True) if is_base else ()
            ):
                on = slopes[differs[own]]
                gains(
                    0,
                    trait,
                    slot_of[own[differs[own]]],
                    shared.source[on],
                    -shared.multiplier[on],
                    source,
                )
    added = np.where(free & (rows.place == NONE), rows.slot, none)
    return Flow(
        added, taken, stretch, power, slope, factor, distance, log_sd, design.unit == design.base
    )


class _Reached(NamedTuple):
    position: Array
    z: Array
    of_slots: Array
    of_persons: Array
    """The log Jacobians: (slot,), and (tile, node + class)."""
    log_density: Array
    """(tile, node + class)."""


def _after(
    target: Target, flow: Flow, cell: Array, position: Array, z: Array, step: Array
) -> _Reached:
    xp = namespace(position, step)
    moved, jacobian = flow.of(position, step)
    old, new = (target.equations.standardize(each).latent for each in (position, moved))
    _, under, along = flow.parts(step)
    mean, log_sd = (under[:, None] + along[:, None] * ~flow.based[cell, None])[..., None]
    old_root, root = old.root[cell][..., None], new.root[cell][..., None]
    traits = old.location[cell][..., None] + (old_root * z[:, None]).sum(axis=2)
    traits = traits * xp.exp(-log_sd) - mean * xp.exp(-log_sd / 2)
    z = solve_small(root, traits - new.location[cell][..., None])
    heights = log_density(target.equations, target.grid, z, new.shape[cell])
    on_scale = np.arange(heights.shape[1]) < z.shape[-1]
    volume = log_volume(old_root) - log_volume(root) - log_sd.sum(axis=1)
    return _Reached(moved, z, jacobian, on_scale * volume, heights)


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
    size, traits, units = len(position), model.items.traits, len(target.worth)
    none, levels = size + 4 * traits, target.slots.levels
    tables = [np.where(level.latent < size, level.latent, none) for level in levels]
    if model.factors.form != "testlet":  # There one slope serves several traits.
        relinks = model.design.blocks and not model.spec.anchors
        tables[0] = np.append(tables[0], size + np.arange(4 * traits if relinks else 2 * traits))[
            None
        ]
    count = max(table.shape[1] for table in tables)
    moved, roots = (
        np.full((len(tables), units, count), none),
        np.tile(np.eye(count), (len(tables), units, 1, 1)),
    )
    learned = np.pad(
        target.prior.hierarchy.members.any(axis=0), (0, size - model.table.layout.shared)
    )

    latent, cells = (
        target.equations.standardize(position).latent,
        np.arange(len(model.design.matrix)),
    )
    (nodes, weights), off_scale = (
        latent.quadrature(),
        latent.off_scale if latent.density.off_scale else np.zeros((len(cells), 0)),
    )
    mass = np.hstack([weights * (1 - off_scale.sum(axis=1, keepdims=True)), off_scale])
    mass, z = (
        mass * np.bincount(model.design.cell, model.responses.frequency)[:, None],
        np.atleast_2d(nodes)[None],
    )

    def effects(step: np.ndarray) -> np.ndarray:
        found = _after(target, flow, cells, position, z, step)
        of_persons = (found.log_density + found.of_persons) * np.sqrt(mass)
        return np.append(of_persons, ~learned * found.position / np.hypot(usual_sd, error))

    zero = np.zeros(none)
    centre, unit = (
        effects(zero),
        np.append(np.repeat(model.design.unit, mass.shape[1]), target.slots.unit),
    )
    for level, table in enumerate(tables):
        axes = (np.isin(np.arange(none), places) for places in table.T)
        scores = np.array([forward_difference(effects, zero, axis, centre) for axis in axes])
        for k, places in enumerate(table):
            own, used = scores[:, unit * level == k], np.s_[: len(places)]
            moved[level, k, used] = places
            roots[level, k, used, used] = np.linalg.inv(
                np.linalg.cholesky(own @ own.T + np.eye(len(places)))
            ).T
    jump = np.linalg.solve(roots, (moved == size + 2 * traits)[..., None])[..., 0]
    return Rescalings(flow.softened(1 / (1 + (error / usual_sd) ** 2)), moved, roots, jump)


def move_latent(rescalings: Rescalings, target: Target, scene: Scene) -> Proposal:
    """Langevin steps (Roberts and Tweedie, 1996) under all but the likelihood."""
    flow, level, prior = rescalings.flow, scene.of_blocks.astype("u4"), target.prior
    moved, root, jump = (part[level] for part in rescalings[1:])
    unit_of_slot, unit_of_tile = target.slots.unit * level, target.tile_units() * level
    size, shared, units = len(scene.point.position), target.equations.layout.shared, len(moved)
    # The items' learned centres and variances are integrated out, so that they too can follow.
    hierarchy = prior.hierarchy._replace(variance=np.inf)
    outside = 1 - jnp.pad(hierarchy.members.sum(axis=0), (0, size - shared))

    def after(point: Point, white: jax.Array) -> _Reached:
        step = jnp.zeros(size + 4 * target.equations.traits.count)
        step = step.at[moved].set((root * white[:, None]).sum(axis=-1), mode="drop")
        return _after(target, flow, target.completion.cell, point.position, point.z, step)

    def by_unit(of_slots: Array, of_persons: Array) -> jax.Array:
        total = jnp.zeros(units).at[unit_of_tile].add((scene.data.mass * of_persons).sum(axis=1))
        return total.at[unit_of_slot].add(of_slots)

    def height(point: Point, white: jax.Array) -> jax.Array:
        at = after(point, white)
        of_slots = outside * scene.mixture.log_density(at.position) + at.of_slots
        of_sets = hierarchy.remainder(at.position[:shared] - prior.shared_mean)
        return by_unit(of_slots, at.log_density + at.of_persons).at[0].add(of_sets)

    def one(carry: tuple, dice: tuple) -> tuple[tuple, None]:
        (point, last, force), (momentum, length, leap, log_uniform) = carry, dice
        halfway = momentum + length * force / 2
        reached = after(point, length * halfway + leap * jump)
        new = point._replace(position=reached.position, z=reached.z)
        found, backward = jax.vjp(partial(height, new), 0 * force)
        (new_force,) = backward(jnp.ones(units))
        lost = (momentum**2 - (halfway + length * new_force / 2) ** 2).sum(axis=-1) / 2
        taken = log_uniform < found - last + lost + by_unit(reached.of_slots, reached.of_persons)
        position = jnp.where(taken[unit_of_slot], new.position, point.position)
        point = point._replace(
            position=position, z=jnp.where(taken[unit_of_tile, None, None], new.z, point.z)
        )
        return (
            point,
            jnp.where(taken, found, last),
            jnp.where(taken[:, None], new_force, force),
        ), None

    steps = _STEPS + 1, units, 1
    white, length, sort, leap, uniform = uniforms(
        scene.key, (_STEPS + 1, *moved.shape), *[steps] * 4
    )
    # The first step has no length, and only finds the gradient.
    real = np.arange(_STEPS + 1)[:, None, None] > 0
    leaps = (sort < _JUMPS) & jump.any(axis=-1, keepdims=True)
    length = (real & ~leaps) * log_between(0.7, 1.7, length) * moved.shape[1] ** (-1 / 6)
    dice = normal(white), length, (real & leaps) * _JUMP_SD * normal(leap), jnp.log(uniform[..., 0])
    start = scene.point, jnp.full(units, -np.inf), jnp.zeros(moved.shape)
    return Proposal(jax.lax.scan(one, start, dice)[0][0], jnp.zeros((1, 1)))
