"""Changes of the latent distributions that leave each person's trait and each predictor alone."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.by_item.persons.off_grid import log_density, log_volume, solve_small
from bayesdif.inference.by_item.slots import described, gathered
from bayesdif.inference.by_item.target import Target
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import FREE, NONE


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
        """Set these slots' `slope`, `factor` and `distance`."""
        kept = free[slots]
        for table, values in zip((slope, factor, distance), given, strict=True):
            table[stage, trait, slots[kept]] = np.broadcast_to(values, kept.shape)[kept]

    for trait, slopes in enumerate(model.items.slopes(places)):
        sources, multipliers = shared.source[slopes], shared.multiplier[slopes]
        gains(0, trait, shared.source[locations], sources, multipliers, whole[0, trait])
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
            if not is_base:
                continue
            # Under another linking, its differences make up for the shared parameters' change.
            for own, source in zip((locations, slopes), along[:, trait], strict=True):
                on = differs[own]
                gains(0, trait, slot_of[own[on]], sources[on], -multipliers[on], source)
    added = np.where(free & (rows.place == NONE), rows.slot, none)
    based = design.unit == design.base
    return Flow(added, taken, stretch, power, slope, factor, distance, log_sd, based)


class Reached(NamedTuple):
    position: Array
    z: Array
    of_slots: Array
    of_persons: Array
    """The log Jacobians: (slot,), and (tile, node + class)."""
    log_density: Array
    """(tile, node + class)."""


def after(
    target: Target, flow: Flow, cell: Array, position: Array, z: Array, step: Array
) -> Reached:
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
    return Reached(moved, z, jacobian, on_scale * volume, heights)
