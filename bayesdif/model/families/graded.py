"""Samejima's graded response model, and the binary models that are its special cases.

P(Y >= k) = F(slope * trait + d_k), where F is the link and the intercepts d_k fall with k.
The location is their mean, and the shapes are the logarithms of the gaps between them.
"""

from dataclasses import replace

import numpy as np

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.families.base import Family, Link, centred_steps


def offsets(log_gaps: Array) -> Array:
    return centred_steps(namespace(log_gaps).exp(log_gaps))


def log_probabilities(predictor: Array, log_gaps: Array, link: Link) -> Array:
    xp = namespace(predictor)
    if not log_gaps.shape[-1]:
        return xp.concatenate(link.log_tails(predictor)[::-1], axis=-2)
    at_least = predictor + offsets(log_gaps)[..., None]
    above, below = link.log_tails(at_least)
    # F(u) - F(v) = F(-v) - F(-u): subtract in the tail that keeps the digits.
    upper_tail = at_least[..., :-1, :] + at_least[..., 1:, :] > 0
    larger = xp.where(upper_tail, below[..., 1:, :], above[..., :-1, :])
    smaller = xp.where(upper_tail, below[..., :-1, :], above[..., 1:, :])
    middle = larger + xp.log(xp.maximum(1 - xp.exp(smaller - larger), 1e-30))
    return xp.concatenate([below[..., :1, :], middle, above[..., -1:, :]], axis=-2)


def start(proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    below = np.cumsum(proportions)[:-1]
    # The trait's spread flattens the marginal curve by about this factor.
    intercepts = 1.2 * np.log((1 - below) / below)
    return intercepts.mean(keepdims=True), np.log(-np.diff(intercepts))


GRADED = Family(log_probabilities, lambda k: ("log_gap",) * (k - 2), start, offsets)
TWO_PL = replace(GRADED, binary=True)
ONE_PL = replace(TWO_PL, slopes="common")
RASCH = replace(TWO_PL, slopes="unit")
