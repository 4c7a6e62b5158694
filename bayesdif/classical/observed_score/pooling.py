"""Strata of neighbouring scores, for samples that one stratum per score would waste.

A stratum says nothing unless it holds both groups. But within a wide one the abler group still
scores higher, which passes for DIF (Donoghue and Allen, 1993): by the impact times a twelfth of the
squared width, both in SDs. The width is therefore held to where that is small beside the error.

Sizes are (context, score, group).
"""

import numpy as np

from bayesdif.classical.observed_score.strata import ratio

MOST_LOST = 0.2
"""The share of the information that thin strata may lose against pooled ones."""
_ENOUGH = 10
"""Persons of each group, at which a stratum is full."""
_WIDEST = 0.5
"""In SDs of the score."""
_WIDTH_BY_SIZE = 2.5
"""Over the fourth root of the persons. The bias is then about a fifth of a standard error."""


def pooled_bands(scores: np.ndarray, sizes: np.ndarray, reference: int) -> np.ndarray:
    """(context, score): each one's stratum. Scores join one until it is full, or too wide."""
    mass = sizes.sum(axis=-1)
    shares = ratio(mass, mass.sum(axis=-1, keepdims=True))
    sd = np.sqrt(np.vecdot(shares, (scores - (shares @ scores)[:, None]) ** 2))
    persons = 4 * _information(sizes.sum(axis=(0, 1))[None, None], reference, 0).max()
    width = sd * min(_WIDEST, _WIDTH_BY_SIZE / max(persons, 1) ** 0.25)
    reach = width - (np.diff(scores).min() if len(scores) > 1 else 0)
    bands, band = np.zeros(mass.shape, dtype=int), np.full(len(mass), -1)
    first, held = np.full(len(mass), -np.inf), np.zeros_like(sizes[:, 0])
    absent = sizes.sum(axis=1) == 0
    for k, score in enumerate(scores):
        full = ((held >= _ENOUGH) | absent).all(axis=-1)
        new = (mass[:, k] > 0) & (full | (score - first > reach))
        band, first = band + new, np.where(new, score, first)
        bands[:, k], held = band, held * ~new[:, None] + sizes[:, k]
    return bands.clip(min=0)


def lost_share(sizes: np.ndarray, bands: np.ndarray, reference: int, fewest: float) -> float:
    """Of the bands' information, what single scores lose in the worst comparison of two groups.

    A stratum counts if it has `fewest` persons of both.
    """
    thin, pooled = (
        _information(each, reference, fewest) for each in (sizes, merged(sizes[None], bands)[0])
    )
    return float(ratio(pooled - thin, pooled).max())


def merged(counts: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """(item, context, score, ...) summed by `bands`, which broadcast to its first three axes."""
    membership = (bands[..., None, :] == np.arange(bands.max() + 1)[:, None]).astype(float)
    summed = membership @ counts.reshape(*counts.shape[:3], -1)
    return summed.reshape(*summed.shape[:3], *counts.shape[3:])


def _information(sizes: np.ndarray, reference: int, fewest: float) -> np.ndarray:
    """(focal group,): the sum over strata that Mantel and Haenszel's precision grows with."""
    own, others = sizes[..., [reference]], np.delete(sizes, reference, axis=-1)
    usable = np.minimum(own, others) >= fewest
    return (usable * ratio(own * others, own + others)).sum(axis=(0, 1))
