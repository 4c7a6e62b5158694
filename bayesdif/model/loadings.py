"""Rough loadings of the items: where the search for the mode starts."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from bayesdif.data.keying.correlations import leading_axes, within_group_correlations
from bayesdif.data.keying.rivals import keyings
from bayesdif.data.responses import Responses
from bayesdif.model.factors import Factors


class RoughFit(NamedTuple):
    """Arrays of (trait, item)."""

    loadings: np.ndarray
    """Standardized. Exploratory ones have the zeros that fix their rotation."""
    takers: np.ndarray
    """The mean trait of those who answered the item."""


def rough_loadings(responses: Responses, factors: Factors) -> np.ndarray:
    """(trait, item): those of the likeliest of `rough_fits`."""
    return rough_fits(responses, factors)[0].loadings


def rough_fits(responses: Responses, factors: Factors) -> list[RoughFit]:
    """The likeliest, and then one for each rival keying of a trait."""
    if factors.form == "exploratory" or factors.searched:
        axes = principal_axes(within_group_correlations(responses), len(factors.names))
        loadings = (
            axes * np.sign((axes**3).sum(axis=1, keepdims=True))
            if factors.searched
            else _echelon(axes)
        )
        return [RoughFit(_admissible(loadings), np.zeros_like(loadings))]
    keyed = factors.pattern[:1] if factors.has_target else factors.pattern
    rivals = [keyings(responses if own.all() else responses.of_items(own)) for own in keyed]
    likeliest = [each[0] for each in rivals]
    choices = [likeliest]
    # Beside a target, clusters of items have traits of their own.
    for k, each in enumerate([] if factors.has_target else rivals):
        choices += [[*likeliest[:k], rival, *likeliest[k + 1 :]] for rival in each[1:]]
    fits = []
    for choice in choices:
        loadings, takers = np.zeros(factors.pattern.shape), np.zeros(factors.pattern.shape)
        for k, (own, keying) in enumerate(zip(keyed, choice, strict=True)):
            loadings[k, own], takers[k, own] = keying.loadings, keying.takers
        loadings[len(keyed) :] = 0.4 * np.sign(loadings[0]) * factors.pattern[len(keyed) :]
        fits.append(RoughFit(_admissible(loadings), takers))
    return fits


def _admissible(loadings: np.ndarray) -> np.ndarray:
    return loadings / np.maximum(np.linalg.norm(loadings, axis=0) / 0.8, 1)


def principal_axes(correlations: np.ndarray, count: int) -> np.ndarray:
    """(axis, item)."""
    reduced, axes = correlations - 0.6 * np.eye(len(correlations)), np.zeros(0)
    for _ in range(10):
        values, vectors = leading_axes(reduced, count)
        axes = vectors * np.sqrt(np.maximum(values, 0.05))[:, None]
        np.fill_diagonal(reduced, np.minimum((axes**2).sum(axis=0), 0.8))
    # Categories weaken correlations by about this much.
    return 1.2 * axes


def _echelon(axes: np.ndarray) -> np.ndarray:
    """Turned so that the most distinct items load on only the first one, two, ... traits."""
    triangle, order = scipy.linalg.qr(axes, mode="r", pivoting=True)  # pyright: ignore
    triangle = np.triu(np.where(triangle == 0, 1e-6, triangle))  # pyright: ignore
    return triangle[:, np.argsort(order)]
