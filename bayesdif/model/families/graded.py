"""Samejima's graded response model, and the binary models that are its special cases.

P(Y >= k) = F(slope * trait + d_k), where F is the link and the intercepts d_k fall with k.
The location is their mean, and the shapes are the logarithms of the gaps between them.
"""

from dataclasses import replace

import numpy as np

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.families.base import LINKS, Family, Link, centred_steps


def offsets(log_gaps: Array) -> Array:
    return centred_steps(namespace(log_gaps).exp(log_gaps))


def log_probabilities(predictor: Array, log_gaps: Array, link: Link) -> Array:
    xp = namespace(predictor)
    if not log_gaps.shape[-1]:
        return xp.concatenate(link.log_tails(predictor)[::-1], axis=-2)
    above, below = link.log_tails(predictor + offsets(log_gaps)[..., None])
    if link is LINKS["logit"]:
        # F(u) - F(v) = F(u) F(-v) (1 - exp(v - u)), and the last factor is free of the trait.
        width = xp.log(-xp.expm1(-xp.exp(log_gaps)))[..., None]
        middle = above[..., :-1, :] + below[..., 1:, :] + width
    else:
        # F(u) - F(v) = F(-v) - F(-u): subtract in the tail that keeps the digits.
        upper_tail = above[..., :-1, :] > below[..., 1:, :]
        larger = xp.where(upper_tail, below[..., 1:, :], above[..., :-1, :])
        smaller = xp.where(upper_tail, below[..., :-1, :], above[..., 1:, :])
        middle = larger + xp.log(xp.maximum(-xp.expm1(smaller - larger), 1e-30))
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
