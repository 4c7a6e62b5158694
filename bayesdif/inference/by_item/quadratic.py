"""The quadratic that stands in for the completed data's log-likelihood. It only shapes proposals.

It is taken in each cell's own parameters, which the data determine, so that it holds under every
linking. Its curvature is fixed in warm-up, and its slope follows the counts.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdif.inference.by_item.persons.completed import Completed, by_item
from bayesdif.inference.by_item.slots import Level, gathered
from bayesdif.inference.by_item.target import Target
from bayesdif.inference.finite_differences import forward_difference, item_derivatives_and_hessians
from bayesdif.model.arrays import Array
from bayesdif.model.parameters.equations import Equations


class Curvature(NamedTuple):
    """Of one level, with the units and items on the last axis where they are many."""

    own: Array
    """(slot, slot, unit x item): of each item's own slots."""
    common: tuple[Array, Array] | None
    """(unit, slot, slot): with the prior, and the square root of its inverse. None where the
    linkings move all those slots."""


class Quadratic(NamedTuple):
    position: Array
    cells: Array
    """Its centre: (slot,) and (cell, parameter)."""
    places: Array
    """(item, parameter): among a cell's parameters, padded with their number."""
    information: Array
    """(cell, item, parameter, parameter)."""
    levels: tuple[Curvature, ...]


def fit_quadratic(
    target: Target, data: Completed, position: np.ndarray, prior_sd: np.ndarray
) -> tuple[Quadratic, list[np.ndarray], list[np.ndarray]]:
    """And for each level the information on its `local` slots, (unit, item, slot, slot), and the
    cells' Jacobian in them, (cell, item, slot, parameter)."""
    equations, _, completion, _, worth, slots = target
    cells, unit = equations.cells(position), equations.design.unit
    width = max(batch.positions.shape[1] for batch in equations.batches)
    padded = ((b.positions, width - b.positions.shape[1]) for b in equations.batches)
    places = np.vstack(
        [np.pad(a, ((0, 0), (0, n)), constant_values=cells.shape[1]) for a, n in padded]
    )
    data = Completed(*(np.asarray(part, float) for part in data))

    @partial(np.vectorize, signature="(cell,parameter)->(cell,item,row,node)")
    def heights(padded: np.ndarray) -> np.ndarray:
        found = np.zeros((len(cells), len(places)))
        np.add.at(found, completion.cell, by_item(completion, equations, padded[:, :-1], data))
        return (found * worth[unit])[..., None, None]

    at = np.pad(cells, ((0, 0), (0, 1)))
    information = -item_derivatives_and_hessians(heights, at, places, np.ones((1, 1)))[1]
    local, curvatures, jacobians = [], [], []
    for level in slots.levels:
        jacobians.append(jacobian := _jacobian(equations, level, position, cells, places))
        of_cell, weighted = unit * (len(level.own) > 1), jacobian @ information
        # Summed over a unit's cells in one product, since a matrix for each would fill the memory.
        summed = [
            _by_item(weighted[of_cell == k]) @ _by_item(jacobian[of_cell == k]).mT
            for k in range(len(level.own))
        ]
        local.append(_power(np.array(summed), 1))
        curvatures.append(_curvature(level, local[-1], prior_sd, slots.has_others(level)))
    return Quadratic(position, cells, places, information, tuple(curvatures)), local, jacobians


def _by_item(values: np.ndarray) -> np.ndarray:
    """(cell, item, slot, parameter) to (item, slot, cell x parameter)."""
    return np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1)


def _jacobian(
    equations: Equations, level: Level, position: np.ndarray, cells: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """(cell, item, local slot, parameter). All units and items move at once."""
    columns = []
    for moved in np.moveaxis(np.asarray(level.local), -1, 0):
        direction = np.isin(np.arange(len(position)), moved)
        change = forward_difference(equations.cells, position, direction, cells)
        columns.append(gathered(change, places))
    return np.stack(columns, axis=2)


def _curvature(
    level: Level, local: np.ndarray, prior_sd: np.ndarray, has_others: bool
) -> Curvature:
    count = level.own.shape[-1]
    own, common = local[..., :count, :count], local[..., count:, count:].sum(axis=1)
    precision = common + diagonal_precision(prior_sd, level.common)
    own = np.ascontiguousarray(np.moveaxis(own.reshape(-1, count, count), 0, -1))
    return Curvature(own, (precision, _power(precision, -0.5)) if has_others else None)


def diagonal_precision(sd: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """(..., slot) to (..., slot, slot), with 1 for padding."""
    return np.append(sd**-2.0, 1)[slots][..., None] * np.eye(slots.shape[-1])


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    """Away from the peak some curvature is negative; its size is still the right scale."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.abs(values)[..., None, :] ** power) @ vectors.mT
