"""Rough loadings from the items' correlations: where the search for the mode starts."""

import numpy as np
import scipy.linalg

from bayesdif.data.audit import item_rest_correlations, within_group_correlations
from bayesdif.data.responses import Responses
from bayesdif.model.factors import Factors


def rough_loadings(responses: Responses, factors: Factors) -> np.ndarray:
    """(trait, item), standardized. Exploratory ones have the zeros that fix their rotation."""
    if factors.form == "exploratory" or factors.searched:
        axes = principal_axes(within_group_correlations(responses), len(factors.names))
        loadings = (
            axes * np.sign((axes**3).sum(axis=1, keepdims=True))
            if factors.searched
            else _echelon(axes)
        )
    else:
        loadings = np.zeros(factors.pattern.shape)
        for k, own in enumerate(factors.pattern):
            if k and factors.has_target:
                loadings[k, own] = 0.4 * np.sign(loadings[0, own])
                continue
            correlation = item_rest_correlations(
                responses if own.all() else responses.of_items(own)
            )
            turned = correlation * np.sqrt(responses.answered.sum(axis=0)[own]) < -1
            loadings[k, own] = np.clip(1.2 * np.abs(correlation), 0.3, 0.8) * np.where(
                turned, -1, 1
            )
    return loadings / np.maximum(np.linalg.norm(loadings, axis=0) / 0.8, 1)


def principal_axes(correlations: np.ndarray, count: int) -> np.ndarray:
    """(axis, item)."""
    reduced, axes = correlations - 0.6 * np.eye(len(correlations)), np.zeros(0)
    for _ in range(10):
        values, vectors = np.linalg.eigh(reduced)
        axes = (vectors * np.sqrt(np.maximum(values, 0.05))).T[: -count - 1 : -1]
        np.fill_diagonal(reduced, np.minimum((axes**2).sum(axis=0), 0.8))
    # Categories weaken correlations by about this much.
    return 1.2 * axes


def _echelon(axes: np.ndarray) -> np.ndarray:
    """Turned so that the most distinct items load on only the first one, two, ... traits."""
    triangle, order = scipy.linalg.qr(axes, mode="r", pivoting=True)  # pyright: ignore
    triangle = np.triu(np.where(triangle == 0, 1e-6, triangle))  # pyright: ignore
    return triangle[:, np.argsort(order)]
