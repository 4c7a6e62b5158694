"""What DIF does to the total score."""

from typing import NamedTuple, cast

import numpy as np
import scipy  # It imports its parts on first use.
from scipy.special import ndtr

from bayesdif.effects.items import category_points
from bayesdif.model.families import continuous
from bayesdif.model.items import Items
from bayesdif.model.latent import AVERAGING_GRID, Latent
from bayesdif.model.likelihood.quadrature import normal_grid

_FINE = normal_grid(91, 4.5)
_MOST_TO_RECURSE = 40


def _interpolation() -> np.ndarray:
    """(node, fine node): local cubics. An absolute value has a kink that needs the finer grid."""
    nodes = AVERAGING_GRID.nodes
    first = np.clip(np.searchsorted(nodes, _FINE.nodes) - 2, 0, len(nodes) - 4)
    matrix = np.zeros((len(nodes), len(_FINE.nodes)))
    for column, (start, point) in enumerate(zip(first, _FINE.nodes, strict=True)):
        powers = np.vander(nodes[start : start + 4] - point, increasing=True)
        matrix[start : start + 4, column] = np.linalg.inv(powers)[0]
    return matrix


_TO_FINE = _interpolation()


def total_effects(curve: np.ndarray, latent: Latent) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the mean absolute difference in a bundle's expected sum, in points.

    `curve` (..., node) is the sum of its items' `score_curve`.
    """
    over = latent.quadrature()
    if latent.traits > 1:
        return over.mean(curve), over.mean(np.abs(curve))
    return over.mean(curve), latent.on_grid(_FINE).mean(np.abs(curve @ _TO_FINE))


class AtCut(NamedTuple):
    """What a bundle's DIF does to a pass-or-fail decision on the whole test."""

    at_cut: np.ndarray
    """Points, at the trait where the total expected without the bundle's DIF equals the cut.
    With several traits, the mean over those whose passing is in doubt."""
    pass_change: np.ndarray
    """The focal pass rate, minus what it would be without the bundle's DIF."""
    reclassified: np.ndarray
    """The share who change sides, in either direction."""


def cut_effects(
    items: Items, focal: np.ndarray, fair: np.ndarray, latent: Latent, cut: float
) -> AtCut:
    """`fair` has the bundle's baseline parameters; `cut` is the lowest passing sum of points."""
    over = latent.on_grid(_FINE) if items.traits == 1 else latent.quadrature()
    (passes, expected), (would_pass, would_expect) = (
        _totals(items, side, over.nodes, cut) for side in (focal, fair)
    )
    if items.traits == 1:
        at_cut = _at_crossing(would_expect - cut, expected - would_expect)
    else:
        in_doubt = np.maximum(would_pass * (1 - would_pass), 1e-300)
        at_cut = np.average(expected - would_expect, weights=in_doubt, axis=-1)
    change = passes - would_pass
    return AtCut(at_cut, over.mean(change), over.mean(np.abs(change)))


def _at_crossing(distance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear interpolation where `distance` first crosses 0; beyond the grid, at its nearer end."""
    crossed = distance[..., :-1] * distance[..., 1:] <= 0
    nearest = np.abs(distance).argmin(axis=-1).clip(max=distance.shape[-1] - 2)
    pair = np.where(crossed.any(axis=-1), crossed.argmax(axis=-1), nearest)[..., None] + np.arange(
        2
    )
    (below, above), (first, second) = (
        np.moveaxis(np.take_along_axis(a, pair, axis=-1), -1, 0) for a in (distance, values)
    )
    part = np.clip(below / np.where(below == above, 1, below - above), 0, 1)
    return first + part * (second - first)


def _totals(
    items: Items, parameters: np.ndarray, nodes: np.ndarray, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """The chance of reaching the cut, and the expected total: (..., node) each."""
    shape = (*parameters.shape[:-1], nodes.shape[-1])
    chances, mean, variance = [], np.zeros(shape), np.zeros(shape)
    for batch in items.batches:
        table = batch.log_probabilities(parameters, nodes)
        if batch.family.continuous:
            spread, moments = items.spread[batch.items, None], continuous.moments(table)
            mean += (items.centre[batch.items, None] + spread * moments[0]).sum(axis=-2)
            variance += (spread**2 * moments[1]).sum(axis=-2)
            continue
        for i, points in enumerate(category_points(items, batch).astype(int)):
            chances.append((points, np.exp(table[..., i, :, :])))
    sums = _sum_distribution(chances, shape)
    totals = np.arange(len(sums)).reshape(-1, *[1] * len(shape)) + mean
    reaches = ndtr((totals - cut) / np.sqrt(variance)) if variance.any() else totals >= cut
    return (sums * reaches).sum(axis=0), (sums * totals).sum(axis=0)


def _sum_distribution(
    chances: list[tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...]
) -> np.ndarray:
    """(sum, ..., node), from each item's points and their chances (..., category, node).

    Lord and Wingersky's recursion grows with the square of the items, so a long test is halved.
    """
    if (half := len(chances) // 2) > _MOST_TO_RECURSE // 2:
        first, second = (
            _sum_distribution(each, shape) for each in (chances[:half], chances[half:])
        )
        length = len(first) + len(second) - 1
        size = cast(int, scipy.fft.next_fast_len(length, real=True))
        product = np.fft.rfft(first, size, axis=0) * np.fft.rfft(second, size, axis=0)
        return np.fft.irfft(product, size, axis=0)[:length].clip(0)
    sums = np.ones((1, *shape))
    for points, own in chances:
        longer = np.zeros((len(sums) + points[-1], *shape))
        for category, score in enumerate(points):
            longer[score : score + len(sums)] += sums * own[..., category, :]
        sums = longer
    return sums
