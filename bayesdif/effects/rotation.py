"""Rotation of loadings to simple structure, by Jennrich's gradient projection.

A rotation T has columns of length 1. The rotated traits are T' z, their correlations T' T, and
their loadings L T'^-1. All functions take stacks of loadings (..., item, trait).
"""

from collections.abc import Callable

import numpy as np

Criterion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Loadings to a value to minimize, and its gradient."""

_STARTS = 20


def _quartimin(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    others = (loadings**2).sum(axis=-1, keepdims=True) - loadings**2
    return (loadings**2 * others).sum(axis=(-1, -2)) / 4, loadings * others


def _geomin(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    squares = loadings**2 + 0.01
    means = np.exp(np.log(squares).mean(axis=-1, keepdims=True))
    return means.sum(axis=(-1, -2)), 2 * loadings / squares * means / loadings.shape[-1]


def _varimax(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = loadings**2 - (loadings**2).mean(axis=-2, keepdims=True)
    return -(centred**2).sum(axis=(-1, -2)) / 4, -loadings * centred


_CRITERIA: dict[str, Criterion] = {"oblimin": _quartimin, "geomin": _geomin, "varimax": _varimax}


def rotated(loadings: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """The pattern matrix."""
    return loadings @ np.linalg.inv(rotation).mT


def nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def descend(loadings: np.ndarray, start: np.ndarray, method: str) -> np.ndarray:
    """The locally best rotation of each of (stack, item, trait), from (stack, trait, trait)."""

    def judged(own: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(rotation)
        value, by_loading = _CRITERIA[method](pattern := own @ inverse.mT)
        gradient = -(pattern.mT @ by_loading @ inverse).mT
        if method == "varimax":
            return value, (gradient - rotation @ gradient.mT @ rotation) / 2
        return value, gradient - rotation * (rotation * gradient).sum(axis=-2, keepdims=True)

    rotation, rate = start.copy(), np.ones((len(start), 1, 1))
    value, gradient = judged(loadings, rotation)
    for _ in range(2000):
        steepness = (gradient**2).sum(axis=(1, 2))
        if not (busy := np.flatnonzero(steepness > 1e-11)).size:
            break
        trial = rotation[busy] - rate[busy] * gradient[busy]
        if method == "varimax":
            trial = nearest_orthogonal(trial)
        trial /= np.linalg.norm(trial, axis=-2, keepdims=True)
        new_value, new_gradient = judged(loadings[busy], trial)
        better = value[busy] - new_value > 0.4 * steepness[busy] * rate[busy, 0, 0]
        rate[busy] *= np.where(better, 1.4, 0.5)[:, None, None]
        for whole, new in ((rotation, trial), (value, new_value), (gradient, new_gradient)):
            whole[busy[better]] = new[better]
    return rotation


def best_rotation(loadings: np.ndarray, method: str) -> np.ndarray:
    """For one (item, trait), from many starts. The strongest trait comes first, and each rises
    with its strongest items."""
    traits = loadings.shape[1]
    starts = nearest_orthogonal(np.random.default_rng(0).normal(size=(_STARTS, traits, traits)))
    found = descend(np.broadcast_to(loadings, (_STARTS, *loadings.shape)), starts, method)
    best = found[_CRITERIA[method](rotated(loadings, found))[0].argmin()]
    pattern = rotated(loadings, best)
    signed = best * np.where((pattern**3).sum(axis=0) < 0, -1, 1)
    return signed[:, np.argsort(-(pattern**2).sum(axis=0))]


def aligned_rotations(draws: np.ndarray, model: np.ndarray, method: str) -> np.ndarray:
    """A rotation for each of (draw, item, trait), with the order and signs of `model`'s."""
    start = nearest_orthogonal(draws.mT @ model) @ best_rotation(model, method)
    return descend(draws, start, method)
