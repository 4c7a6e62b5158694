"""Persons' trait scores, with the uncertainty of the item parameters in them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdif.effects.contrasts import on_reported_scale
from bayesdif.inference.grids import choose_grid
from bayesdif.model.build import Model
from bayesdif.model.likelihood import pattern_posteriors
from bayesdif.model.patterns import collapse
from bayesdif.model.quadrature import Grid, normal_grid

_DRAWS = 100


class Scores(NamedTuple):
    """(person,), and (person, value)."""

    eap: np.ndarray
    sd: np.ndarray
    plausible: np.ndarray


def person_scores(
    model: Model, position: np.ndarray, values: int, generator: np.random.Generator
) -> Scores:
    """Average over evenly spaced draws. Each plausible value has a draw of its own."""
    patterns, design = collapse(model), model.population.design
    cells = on_reported_scale(model, position.mean(axis=0, keepdims=True), design).parameters[0]
    grid = choose_grid(model, patterns, cells, None)

    def posteriors(draw: np.ndarray, grid: Grid) -> Iterator[tuple[np.ndarray, ...]]:
        """Each chunk's patterns, their posteriors (pattern, node), and their trait mean and SD."""
        at = on_reported_scale(model, draw[None], design)
        for _, positions, counts in patterns.chunks(model.population.unit):
            posterior = pattern_posteriors(model, patterns, at.parameters[0], grid, positions)[1]
            own = positions[counts > 0]
            cell = patterns.cell[own]
            yield own, posterior.transpose(0, 2, 1)[counts > 0], at.mean[0, cell], at.sd[0, cell]

    moments = np.zeros((2, len(patterns.cell)))
    chosen = position[np.linspace(0, len(position) - 1, _DRAWS).astype(int)]
    for draw in chosen:
        for own, posterior, mean, sd in posteriors(draw, grid):
            first, second = posterior @ grid.nodes, posterior @ grid.nodes**2
            moments[:, own] += (
                mean + sd * first,
                (mean + sd * first) ** 2 + sd**2 * (second - first**2),
            )
    eap, square = moments[:, patterns.of_person] / _DRAWS

    # A value is spread evenly around its node, so the grid has to be finer than for integrals.
    fine = normal_grid(6 * len(grid.nodes), grid.nodes[-1])
    plausible = np.empty((len(eap), values))
    order = np.argsort(patterns.of_person, kind="stable")
    starts = np.searchsorted(patterns.of_person[order], np.arange(len(patterns.cell) + 1))
    for column, draw in enumerate(
        generator.choice(position, values, replace=values > len(position))
    ):
        for own, posterior, mean, sd in posteriors(draw, fine):
            persons = order[starts[own[0]] : starts[own[-1] + 1]]
            row = patterns.of_person[persons] - own[0]
            # One search serves all rows, since row r's distribution runs from r to r + 1.
            node = np.searchsorted(np.cumsum(posterior), row + generator.random(len(row)))
            node = (node - row * len(fine.nodes)).clip(0, len(fine.nodes) - 1)
            jitter = (generator.random(len(row)) - 0.5) * (fine.nodes[1] - fine.nodes[0])
            plausible[persons, column] = mean[row] + sd[row] * (fine.nodes[node] + jitter)
    return Scores(eap, np.sqrt(square - eap**2), plausible)
