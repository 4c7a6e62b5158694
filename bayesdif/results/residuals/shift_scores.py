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
    """Of some persons. Both arrays are 0 where a response is missing."""

    persons: np.ndarray
    scores: np.ndarray
    """(node, person, item): at a few equally likely nodes of the person's posterior."""
    information: np.ndarray
    """(person, item): the scores' variance under the model."""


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
    for own, nodes, weights in integrator.posteriors(cells, generator):
        places = np.arange(int(starts[own[0]]), int(starts[own[-1] + 1]))
        persons = order[places]
        row = of_person[persons] - own[0]
        node = _systematic_sample(weights, row, places * _GOLDEN % 1)
        present, table = np.unique(model.design.cell[persons], return_inverse=True)
        if nodes.ndim == 3:  # With nodes of their own, persons have tables of their own.
            nodes = nodes[row, :, node].transpose(1, 2, 0)
            present, table = present[table], np.arange(len(persons))
            node = np.arange(len(node))[:, None]
        at = nodes[0] if items.traits == 1 else nodes
        answers = (model.responses.values[persons] - items.centre) / items.spread
        answers[off_scale[persons]] = np.nan
        parts = [
            _of_batch(batch, cells[present], at, answers[:, batch.items], table, node)
            for batch in items.batches
        ]
        yield ShiftScores(
            persons, *(items.in_item_order(each) for each in zip(*parts, strict=True))
        )


def _systematic_sample(weights: np.ndarray, row: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """(draw, person): nodes at evenly spaced quantiles of each person's row of `weights`."""
    shares = (np.arange(_NODES_PER_PERSON)[:, None] + offset) / _NODES_PER_PERSON
    return nodes_at_shares(weights, row, shares.clip(1e-9, 1 - 1e-9))


def _of_batch(
    batch: ItemBatch,
    cells: np.ndarray,
    nodes: np.ndarray,
    answers: np.ndarray,
    table: np.ndarray,
    node: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`table` is each person's row of `cells`, and `node` (draw, person) their nodes."""
    shifted = cells.copy()
    shifted[:, batch.locations] += _STEP
    log_p = batch.log_probabilities(cells, nodes)
    change = (batch.log_probabilities(shifted, nodes) - log_p) / _STEP
    given, answers = ~np.isnan(answers), np.nan_to_num(answers)
    # (cell, node, item, category), so that a person's items lie side by side.
    by_node = np.ascontiguousarray(change.transpose(0, 3, 1, 2), np.float32)
    if batch.family.continuous:
        scores = np.vecdot(by_node[table, node], answers[..., None] ** np.arange(3))
        information = change[..., 1, :] ** 2 * continuous.moments(log_p)[1]
    else:
        width = by_node[0, 0].size
        column = np.arange(0, width, batch.categories) + answers.astype(int)
        scores = by_node.take(((table * by_node.shape[1] + node) * width)[..., None] + column)
        information = (np.exp(log_p) * change**2).sum(axis=-2)
    information = np.ascontiguousarray(information.mT, np.float32)[table, node].mean(axis=0)
    return scores * given, information * given
