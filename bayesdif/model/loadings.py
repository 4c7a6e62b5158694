"""Rough loadings from the items' correlations: where the search for the mode starts."""

import dataclasses

import numpy as np
import scipy.linalg

from bayesdif.data.audit import item_rest_correlations, within_group_correlations
from bayesdif.data.responses import Responses
from bayesdif.model.factors import Factors


def rough_loadings(responses: Responses, factors: Factors) -> np.ndarray:
    """(trait, item), standardized. Exploratory ones have the zeros that fix their rotation."""
    if factors.form == "exploratory" or factors.searched:
        axes = _principal_axes(within_group_correlations(responses), len(factors.names))
        loadings = _sparsest(axes) if factors.searched else _echelon(axes)
    else:
        loadings = np.zeros(factors.pattern.shape)
        for k, own in enumerate(factors.pattern):
            if k and factors.has_target:
                loadings[k, own] = 0.4 * np.sign(loadings[0, own])
                continue
            part = dataclasses.replace(responses, values=responses.values[:, own])
            correlation = item_rest_correlations(responses if own.all() else part)
            turned = correlation * np.sqrt(responses.answered.sum(axis=0)[own]) < -1
            loadings[k, own] = np.clip(1.2 * np.abs(correlation), 0.3, 0.8) * np.where(
                turned, -1, 1
            )
    return loadings / np.maximum(np.linalg.norm(loadings, axis=0) / 0.8, 1)


def _principal_axes(correlations: np.ndarray, count: int) -> np.ndarray:
    reduced = correlations - 0.6 * np.eye(len(correlations))
    for _ in range(10):
        values, vectors = np.linalg.eigh(reduced)
        axes = (vectors * np.sqrt(np.maximum(values, 0.05))).T[: -count - 1 : -1]
        np.fill_diagonal(reduced, np.minimum((axes**2).sum(axis=0), 0.8))
    # Categories weaken correlations by about this much.
    return 1.2 * axes  # pyright: ignore[reportPossiblyUnboundVariable]


def _echelon(axes: np.ndarray) -> np.ndarray:
    """Turned so that the most distinct items load on only the first one, two, ... traits."""
    triangle, order = scipy.linalg.qr(axes, mode="r", pivoting=True)  # pyright: ignore
    triangle = np.triu(np.where(triangle == 0, 1e-6, triangle))  # pyright: ignore
    return triangle[:, np.argsort(order)]


def _sparsest(axes: np.ndarray) -> np.ndarray:
    """Two axes, turned so that as many items as possible lie along the first."""
    cos, sin = (f(np.linspace(0, np.pi, 180, endpoint=False)) for f in (np.cos, np.sin))
    turned = np.moveaxis(np.array([[cos, sin], [-sin, cos]]), -1, 0) @ axes
    best = turned[np.log(0.03**2 + turned[:, 1] ** 2).sum(axis=1).argmin()]
    return best * np.where((best**3).sum(axis=1, keepdims=True) < 0, -1, 1)
