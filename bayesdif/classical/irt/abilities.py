"""The persons' trait posteriors on one grid for all groups, at given item parameters."""

from typing import NamedTuple

import numpy as np

from bayesdif.model import items
from bayesdif.model.arrays import log_softmax
from bayesdif.model.build import Model
from bayesdif.model.latent import Latent
from bayesdif.model.likelihood.marginal import integrate
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.pieces import ROWS_PER_STEP

_NODES = 161


class Abilities(NamedTuple):
    eap: np.ndarray
    sd: np.ndarray
    """(person,)."""
    nodes: np.ndarray
    mass: np.ndarray
    """(group, node): the summed posteriors."""
    expected: np.ndarray
    """(group, table row, node): the same, times each row's feature."""
    rest: np.ndarray | None
    """(item, person): the EAP without that item, if it was asked for."""


def estimate(
    model: Model, parameters: np.ndarray, latent: Latent, with_rest: bool = False
) -> Abilities:
    """From each cell's parameters on the common trait, and its distribution."""
    patterns, responses = collapse(model), model.responses
    of_items = sum(len(batch.items) * batch.categories for batch in model.items.batches)
    mean, sd = latent.mean, latent.sd
    nodes = np.linspace((mean - 6 * sd).min(), (mean + 6 * sd).max(), _NODES)
    group = np.empty(len(mean), dtype=int)
    group[model.design.cell] = responses.group
    moments, mass = np.empty((2, len(patterns.cell))), np.zeros((len(responses.groups), _NODES))
    expected = np.zeros((len(mass), of_items, _NODES))
    rest = np.empty((len(responses.items), len(patterns.cell) if with_rest else 0))
    for cell, own in enumerate(
        np.split(np.arange(len(patterns.cell)), np.cumsum(np.bincount(patterns.cell))[:-1])
    ):
        table = items.table(model.items.batches, parameters[cell], nodes)
        prior = log_softmax(latent[cell].log_pdf(0, nodes), axis=0)
        for rows in np.array_split(own, -(-len(own) // ROWS_PER_STEP)):
            posterior = integrate(table, prior, features := patterns.features[rows, :of_items].T)[1]
            moments[:, rows] = nodes @ posterior, nodes**2 @ posterior
            mass[group[cell]] += posterior @ patterns.count[rows]
            expected[group[cell]] += (features * patterns.count[rows]) @ posterior.T
            if with_rest:
                rest[:, rows] = _without_each(model, parameters[cell], nodes, posterior, features)
    eap, square = moments[:, patterns.of_person]
    return Abilities(
        eap,
        np.sqrt(square - eap**2),
        nodes,
        mass,
        expected,
        rest[:, patterns.of_person] if with_rest else None,
    )


def _without_each(
    model: Model,
    parameters: np.ndarray,
    nodes: np.ndarray,
    posterior: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    """(item, pattern): means of the posterior divided by an item's likelihood; 0 if unanswered."""
    parts = []
    for batch, answers in items.by_batch(model.items.batches, features):
        inverse = np.exp(-np.maximum(batch.log_probabilities(parameters, nodes), -30))
        means = (inverse * nodes) @ posterior / (inverse @ posterior)
        parts.append(means[:, 0] * answers[:, 0] + ((means - means[:, :1]) * answers).sum(axis=1))
    return model.items.in_item_order(parts, axis=0)
