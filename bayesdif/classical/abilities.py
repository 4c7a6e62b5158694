"""The persons' trait posteriors on one grid for all groups, at given item parameters."""

from typing import NamedTuple

import numpy as np

from bayesdif.model import items
from bayesdif.model.arrays import log_softmax
from bayesdif.model.build import Model
from bayesdif.model.likelihood import integrate
from bayesdif.model.patterns import ROWS_PER_STEP, collapse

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


def estimate(model: Model, parameters: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> Abilities:
    """From each cell's parameters on the common trait, and its distribution."""
    patterns, responses = collapse(model), model.responses
    nodes = np.linspace((mean - 6 * sd).min(), (mean + 6 * sd).max(), _NODES)
    group = np.empty(len(mean), dtype=int)
    group[model.population.cell] = responses.group
    moments, mass = np.empty((2, len(patterns.cell))), np.zeros((len(responses.groups), _NODES))
    expected = np.zeros((len(mass), patterns.features.shape[1], _NODES))
    for cell, own in enumerate(
        np.split(np.arange(len(patterns.cell)), np.cumsum(np.bincount(patterns.cell))[:-1])
    ):
        table = items.table(model.items.batches, parameters[cell], nodes)
        prior = log_softmax(-0.5 * ((nodes - mean[cell]) / sd[cell]) ** 2, axis=0)
        for rows in np.array_split(own, -(-len(own) // ROWS_PER_STEP)):
            posterior = integrate(table, prior, features := patterns.features[rows].T)[1]
            moments[:, rows] = nodes @ posterior, nodes**2 @ posterior
            mass[group[cell]] += posterior @ patterns.count[rows]
            expected[group[cell]] += (features * patterns.count[rows]) @ posterior.T
    eap, square = moments[:, patterns.of_person]
    return Abilities(eap, np.sqrt(square - eap**2), nodes, mass, expected)
