"""The posterior mode with every difference in the slab, by Newton steps from the data."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bayesdif.data.audit import item_rest_correlations
from bayesdif.inference.curvature import curvature
from bayesdif.inference.gaussian import Expansion, expand, factorize
from bayesdif.inference.grids import choose_grid
from bayesdif.model.build import Model
from bayesdif.model.likelihood import pattern_log_probabilities
from bayesdif.model.patterns import Patterns
from bayesdif.model.quadrature import Grid

_MOST_STEPS = 60


class Mode(NamedTuple):
    """A model and its data, with the point and the grid that sampling starts from."""

    model: Model
    patterns: Patterns
    grid: Grid
    position: np.ndarray

    @property
    def cells(self) -> np.ndarray:
        """(cell, parameter)."""
        structure = self.model.structure
        return structure.cell_parameters(*structure.split(self.position))

    def expansion(self) -> Expansion:
        at = curvature(self.model, self.patterns, self.cells, self.grid)
        return expand(self.model.structure, self.position, at)

    def log_likelihood(self) -> np.ndarray:
        """(unit,)."""
        patterns = self.patterns
        each = pattern_log_probabilities(self.model, patterns, self.cells, self.grid)
        return np.bincount(self.model.population.unit[patterns.cell], patterns.count * each)

    def log_posterior(self) -> float:
        structure = self.model.structure
        shared, coefficients = structure.split(self.position)
        penalty = (((shared - structure.shared_mean) / structure.shared_sd) ** 2).sum()
        penalty += ((coefficients / structure.slab) ** 2).sum()
        return self.log_likelihood().sum() - 0.5 * penalty

    def with_structure(self, **changes: object) -> "Mode":
        structure = dataclasses.replace(self.model.structure, **changes)
        return self._replace(model=dataclasses.replace(self.model, structure=structure))


def find_mode(model: Model, patterns: Patterns) -> tuple[Mode, Expansion]:
    """The mode, on a grid that is verified there, and the expansion around it."""
    position = _start(model)
    cells = model.structure.cell_parameters(*model.structure.split(position))
    mode = Mode(model, patterns, choose_grid(model, patterns, cells, None), position)
    while True:
        mode, expansion = climb(mode)
        grid = choose_grid(model, patterns, mode.cells, mode.grid)
        settled = len(grid.nodes) <= 1.5 * len(mode.grid.nodes)
        mode = mode._replace(grid=grid)
        if settled:
            return mode, expansion


def climb(mode: Mode) -> tuple[Mode, Expansion]:
    """Newton steps until less than one posterior SD is left to go.

    The result only shapes proposals, so stopping short costs speed and never accuracy.
    """
    structure = mode.model.structure
    heights, expansion = [mode.log_posterior()], mode.expansion()
    for _ in range(_MOST_STEPS):
        factor = factorize(expansion, structure, structure.slab)
        if (factor.whiten(mode.position) ** 2).sum() < 1:
            break
        step = factor.draw(np.zeros(structure.size)) - mode.position
        step /= max(1, np.abs(step).max() / 1.5)
        for fraction in 0.5 ** np.arange(8):
            candidate = mode._replace(position=mode.position + fraction * step)
            # A step along the curved linking ridge may dip before the next one corrects it.
            if (height := candidate.log_posterior()) > min(heights[-3:]):
                break
        else:
            break
        heights.append(height)
        mode, expansion = candidate, candidate.expansion()
    return mode, expansion


def _start(model: Model) -> np.ndarray:
    """Items from their proportions and item-rest correlations; groups alike."""
    responses, items, structure = model.responses, model.items, model.structure
    correlation = item_rest_correlations(responses)
    turned = correlation * np.sqrt(responses.answered.sum(axis=0)) < -1
    loading = np.clip(1.2 * np.abs(correlation), 0.3, 0.8) * np.where(turned, -1, 1)
    parameters = np.zeros(len(items.roles))
    for batch in items.batches:
        slope = 1.7 * loading[batch.items, None]
        if batch.family.steps == "adjacent":
            slope = slope / np.sqrt(batch.categories - 1)
        if not batch.family.continuous:
            slope = slope / np.sqrt(1 - loading[batch.items, None] ** 2)
        parameters[batch.slopes] = slope
        for item, locations, shapes in zip(batch.items, batch.locations, batch.shapes, strict=True):
            counts = (responses.values[:, item] == np.arange(batch.categories)[:, None]).sum(axis=1)
            proportions = (counts + 0.5) / (counts + 0.5).sum()
            parameters[locations], parameters[shapes] = batch.family.start(proportions)
    ties = np.bincount(structure.source)
    shared = np.bincount(structure.source, parameters / structure.multiplier) / ties
    return np.append(shared, np.zeros(structure.active.size))
