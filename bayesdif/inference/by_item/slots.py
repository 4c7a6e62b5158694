"""Which of a position's slots each move changes.

An array of slots is padded with the position's size, where `gathered` reads 0 and writes are lost.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.prior import kinds
from bayesdif.model.arrays import Array, Either, namespace, take
from bayesdif.model.build import Model
from bayesdif.model.jax_arrays import stored
from bayesdif.model.parameters.rows import FREE, NONE, Rows, new_rows, where

_HANDLES = {
    "shift": ("group_mean", "feature_effect"),
    "slope": ("group_log_sd", "group_cholesky"),
    "steps": ("group_style",),
}
_NOT_OF_TRAITS = ("feature_effect", "group_style")


class Level(NamedTuple):
    """The outer parameters as one *unit*, or each block as one. Given the rest they are apart."""

    own: np.ndarray
    """(unit, item, slot): those that belong to one item. Items are in the batches' order."""
    common: np.ndarray
    """(unit, slot): those that act on several items."""
    latent: np.ndarray
    """(unit, slot): those of the latent distribution."""

    @property
    def local(self) -> Array:
        """(unit, item, slot): all that act on an item; first its own."""
        xp, common = namespace(self.own), self.common[:, None]
        common = xp.broadcast_to(common, (*self.own.shape[:2], common.shape[-1]))
        return xp.concatenate([self.own, common], axis=-1)


class Slots(NamedTuple):
    levels: tuple[Level, ...]
    """The outer one, and the blocks if there are any."""
    differences: np.ndarray
    """(kind, row, slot)."""
    handles: np.ndarray
    """(kind, row, slot): what can stand in for all those differences, as a mean does for shifts."""
    unit: np.ndarray
    item: np.ndarray
    """(slot,): with whose decision it is accepted."""
    pool: np.ndarray
    """(slot,): its place in a flat (row, kind)."""

    def has_others(self, level: Level) -> bool:
        """Whether any of its common slots is no handle."""
        return bool(np.setdiff1d(level.common, np.append(self.handles, len(self.unit))).size)


def gathered(values: Either, slots: Array) -> Either:
    """From (..., slot)."""
    if namespace(values, slots) is np:
        return take(np.concatenate([values, np.zeros_like(values[..., :1])], axis=-1), slots)  # pyright: ignore[reportReturnType]
    return jnp.take(stored(values), jnp.asarray(slots, "u4"), axis=-1, mode="fill", fill_value=0)  # pyright: ignore[reportReturnType]


def replaced(position: Array, slots: Array, values: Array) -> jax.Array:
    return jnp.asarray(position).at[slots].set(values, mode="drop")


def described(model: Model) -> Rows:
    """A row for each slot, free or fixed. One that items share has no owner."""
    size, rows = model.table.layout.size, where(model.table.rows, model.table.rows.slot != NONE)
    found, free = new_rows(size, status="", slot=np.arange(size)), where(rows, rows.status == FREE)
    found[rows.slot], found[free.slot] = rows, free
    found.owner[rows.slot[rows.owner != found.owner[rows.slot]]] = NONE
    return found


def find_slots(model: Model) -> Slots:
    layout, rows, names = model.table.layout, described(model), kinds(model.table)
    order = np.concatenate([batch.items for batch in model.items.batches])
    free, owned = rows.status == FREE, rows.owner != NONE
    item, block = np.argsort(order)[rows.owner] * owned, (rows.column - layout.terms).clip(0)
    of_density = [each.name for each in model.equations.traits.density.parameters]
    of_density = np.isin(rows.role, [*of_density, *(f"group_{name}" for name in of_density)])
    of_traits = (rows.place == NONE) & ~np.isin(rows.role, _NOT_OF_TRAITS)

    def level(inside: np.ndarray, units: int) -> Level:
        return Level(
            _table(inside & owned, block * len(order) + item, (units, len(order))),
            _table(inside & ~owned & ~of_density, block, (units,)),
            _table(inside & of_traits, block, (units,)),
        )

    outer = rows.slot < layout.outer_size
    levels = [level(free & outer, 1)]
    if layout.blocks:
        levels.append(level(free & ~outer, layout.blocks))
    kind, handled = np.full((2, layout.size), NONE)
    for k, name in enumerate(names):
        kind[rows.kind == name], handled[np.isin(rows.role, _HANDLES.get(name, ()))] = k, k
    shape = len(names), layout.rectangle[0]
    differences, handles = (
        _table(free & (k != NONE), k * shape[1] + rows.column, shape) for k in (kind, handled)
    )
    pool = (rows.column * len(names) + kind) * (kind != NONE)
    return Slots(tuple(levels), differences, handles, block, item, pool)


def _table(chosen: np.ndarray, key: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The chosen slots, sorted into (*shape, slot) by their flat `key`. None is empty."""
    slots = np.flatnonzero(chosen)[np.argsort(key[chosen], kind="stable")]
    place = np.arange(len(slots)) - np.searchsorted(key[slots], key[slots])
    table = np.full((np.prod(shape), place.max(initial=0) + 1), len(chosen))
    table[key[slots], place] = slots
    return table.reshape(*shape, -1)
