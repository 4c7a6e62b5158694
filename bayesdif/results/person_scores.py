"""Persons' trait scores, with the uncertainty of the item parameters in them."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.integration.choice import for_persons
from bayesdif.model.build import Model
from bayesdif.results.scale import on_reported_scale

_DRAWS = 100


class Scores(NamedTuple):
    """(person, trait), and (person, trait, value), given that the person is on the scale."""

    eap: np.ndarray
    sd: np.ndarray
    plausible: np.ndarray
    off_scale: np.ndarray
    """(person, class): the probability of being in each class off the scale."""


def person_scores(
    model: Model, position: np.ndarray, values: int, generator: np.random.Generator
) -> Scores:
    """Average over evenly spaced draws. Each plausible value has a draw of its own."""
    chosen = position[np.linspace(0, len(position) - 1, _DRAWS).astype(int)]
    for_values = generator.choice(position, values, replace=values > len(position))
    centre = model.equations.standardize(chosen.mean(axis=0)).cells
    at = on_reported_scale(model, chosen, model.design.matrix)
    integrator = for_persons(model, centre, at[0].cells)
    patterns = integrator.patterns

    means, squares = np.zeros((2, len(patterns.cell), model.items.traits))
    for draw in range(len(chosen)):
        for part in integrator.posteriors(at[draw].cells, generator):
            mean, variance = part.trait_moments(at.latent[draw, patterns.cell[part.patterns]])
            means[part.patterns] += mean
            squares[part.patterns] += variance + mean**2
    eap, square = (each[patterns.of_person] / len(chosen) for each in (means, squares))

    plausible = np.empty((*eap.shape, values))
    for column, draw in enumerate(for_values):
        own = on_reported_scale(model, draw[None], model.design.matrix)[0]
        z = integrator.draw_z(own.cells, generator)
        plausible[..., column] = own.latent[model.design.cell].traits_at(z[..., None])[..., 0]
    off_scale = np.mean([integrator.off_scale(cells) for cells in at.cells[::4]], axis=0)
    return Scores(eap, np.sqrt(square - eap**2), plausible, off_scale[patterns.of_person])
