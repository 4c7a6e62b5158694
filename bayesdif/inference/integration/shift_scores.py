"""Each response's residual: the derivative of its log-probability by a shift of its item.

For a binary logistic item that is the response less its probability. Traits drawn from a person's
posterior are distributed with the responses as the true ones are, whatever their density and
however the items were chosen. So at such traits the residuals have mean 0 and are independent.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.inference.integration.integrator import nodes_at_shares
from bayesdif.model.build import Model
from bayesdif.model.families import continuous
from bayesdif.model.items import ItemBatch

_DRAWS = 40
_NODES_PER_PERSON = 4
_STEP = 1e-4
_GOLDEN = (5**0.5 - 1) / 2


class ShiftScores(NamedTuple):
    """Of the responses of some persons, sorted by person and then by item."""

    persons: np.ndarray
    row: np.ndarray
    """(response,): its person, as a position in `persons`."""
    item: np.ndarray
    scores: np.ndarray
    """(node, response): at a few equally likely nodes of the person's posterior."""
    information: np.ndarray
    """(response,): the scores' variance under the model."""


class _Table(NamedTuple):
    """A batch's residuals, for each of its items in each cell in turn."""

    scores: np.ndarray
    """(row, node, category). A continuous item has the coefficients of a polynomial."""
    information: np.ndarray
    """(row, node)."""


def mean_cells(model: Model, position: np.ndarray) -> np.ndarray:
    """(cell, parameter), from (draw, slot). Unlike positions, cells stay put under relinking."""
    chosen = position[np.linspace(0, len(position) - 1, _DRAWS).astype(int)]
    items, total, first = model.items, np.zeros(()), None
    for piece in np.array_split(chosen, min(_DRAWS, 1 + len(model.design.matrix) // 50)):
        cells = model.equations.standardize(piece).cells
        if items.traits > 1:
            # Draws that differ by a reflection or a rotation of the traits would cancel.
            slopes = items.slopes(cells)
            first = slopes[0] if first is None else first
            left, _, right = np.linalg.svd(first @ slopes.mT)
            cells[..., : slopes[0, 0].size] = (left @ right @ slopes).reshape(*cells.shape[:2], -1)
        total = total + cells.sum(axis=0)
    return total / _DRAWS


def item_slopes(model: Model, cells: np.ndarray) -> np.ndarray:
    """(cell, trait, item). A nominal item has the mean of its steps' slopes."""
    owner = model.items.predictor_owner
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    return np.add.reduceat(model.items.slopes(cells), starts, axis=-1) / np.bincount(owner)


def shift_scores(model: Model, cells: np.ndarray) -> Iterator[ShiftScores]:
    """All persons, a few at a time, at (cell, parameter)."""
    items, integrator = model.items, for_likelihood(model, cells)
    of_person, generator = integrator.patterns.of_person, np.random.default_rng(0)
    # Like the trait, being on the scale is drawn from the posterior. The others have no residuals.
    off_scale = (
        generator.random(len(of_person)) < integrator.off_scale(cells).sum(axis=1)[of_person]
    )
    order, starts = integrator.patterns.persons_in_order()
    present, tables = np.zeros(0), {}
    for own, nodes, weights in integrator.posteriors(cells, generator):
        places = np.arange(int(starts[own[0]]), int(starts[own[-1] + 1]))
        persons = order[places]
        pattern, cell = of_person[persons] - own[0], model.design.cell[persons]
        node = _systematic_sample(weights, pattern, places * _GOLDEN % 1)
        row, item, value = model.responses.answers_of(persons)
        answers = (value - items.centre[item]) / items.spread[item]
        if nodes.ndim == 2 and not np.array_equal(present, present := np.unique(cell)):
            at = nodes[0] if items.traits == 1 else nodes
            tables = {batch: _table(batch, cells[present], at) for batch in items.batches}
        found = np.zeros((_NODES_PER_PERSON + 1, len(row)), np.float32)
        for batch, chosen, position in items.in_batches(item):
            who = row[chosen]
            if nodes.ndim == 2:
                table, at = tables[batch], node[:, who]
                line = np.searchsorted(present, cell)[who] * len(batch.items) + position
            else:  # With nodes of their own, responses have tables of their own.
                used, start = np.unique(cell, return_inverse=True)
                each = batch.for_each(position, start[who] * cells.shape[1])
                z = nodes[pattern, :, node].transpose(1, 2, 0)[who]
                table = _table(each, cells[used].ravel(), z[:, None] if items.traits == 1 else z)
                line, at = np.arange(len(who)), np.arange(_NODES_PER_PERSON)[:, None]
            entry = line * table.information.shape[1] + at
            found[:-1, chosen] = _looked_up(batch, table, entry, answers[chosen])
            found[-1, chosen] = table.information.take(entry).mean(axis=0)
        found *= ~off_scale[persons][row]
        yield ShiftScores(persons, row, item, found[:-1], found[-1])


def _systematic_sample(weights: np.ndarray, row: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(draw, person): nodes at evenly spaced quantiles of each person's row of `weights`."""
    shares = (np.arange(_NODES_PER_PERSON)[:, None] + offset) / _NODES_PER_PERSON
    return nodes_at_shares(weights, row, shares.clip(1e-9, 1 - 1e-9))


def _table(batch: ItemBatch, parameters: np.ndarray, nodes: np.ndarray) -> _Table:
    shifted = parameters.copy()
    shifted[..., batch.locations] += _STEP
    log_p = batch.log_probabilities(parameters, nodes)
    change = (batch.log_probabilities(shifted, nodes) - log_p) / _STEP
    if batch.family.continuous:
        information = change[..., 1, :] ** 2 * continuous.moments(log_p)[1]
    else:
        information = (np.exp(log_p) * change**2).sum(axis=-2)
    parts = change.reshape(-1, *change.shape[-2:]).mT, information.reshape(-1, change.shape[-1])
    return _Table(*(np.ascontiguousarray(part, np.float32) for part in parts))


def _looked_up(
    batch: ItemBatch, table: _Table, entry: np.ndarray, answers: np.ndarray
) -> np.ndarray:
    """(draw, response): the scores, where `entry` counts through the table's rows and nodes."""
    if batch.family.continuous:
        return np.vecdot(table.scores.reshape(-1, 3)[entry], np.vander(answers, 3, increasing=True))
    return table.scores.take(entry * batch.categories + answers.astype(int))
