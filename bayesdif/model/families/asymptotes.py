"""The three- and four-parameter models: P(1) = c + (u - c) F(slope * trait + d).

The shapes are logit(c) and, for the 4PL, the logit of (u - c) / (1 - c), which keeps u above c.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from bayesdif.model.arrays import Array, log_add_exp, log_sigmoids, namespace
from bayesdif.model.families.base import Difference, Family, Link, Reported, ShapeParameter
from bayesdif.model.prior_forms import Normal, Sparse

_DIFFERENCE = Difference("guessing", Sparse(spike=0.05, slab=0.5), by_default=False)
GUESSING = ShapeParameter(
    "guessing",
    Normal(mean=-1.5, sd=0.5),
    Reported("guessing", lambda shapes: expit(shapes[..., 0]), letter="c"),
    _DIFFERENCE,
    needs_prior=True,
)
CEILING = ShapeParameter(
    "ceiling",
    Normal(mean=2.75, sd=0.5),
    Reported("ceiling", lambda shapes: 1 - expit(-shapes).prod(axis=-1), letter="u"),
    _DIFFERENCE,
    needs_prior=True,
)


def log_probabilities(predictor: Array, shapes: Array, link: Link) -> Array:
    xp = namespace(predictor)
    knows, fails = link.log_tails(predictor)
    if shapes.shape[-1] == 2:
        careful, slips = log_sigmoids(shapes[..., 1:, None])
        knows, fails = knows + careful, log_add_exp(fails, knows + slips)
    guess, no_guess = log_sigmoids(shapes[..., :1, None])
    right = log_add_exp(guess, no_guess + knows)
    return xp.concatenate([no_guess + fails, right], axis=-2)


def _start(proportions: np.ndarray, shapes: list[float]) -> tuple[np.ndarray, np.ndarray]:
    knows = np.clip((proportions[1:] - 0.18) / 0.82, 0.05, 0.98)
    return 1.2 * np.log(knows / (1 - knows)), np.array(shapes)


THREE_PL = Family(
    "three-parameter",
    log_probabilities,
    lambda k: (GUESSING,),
    lambda proportions: _start(proportions, [-1.5]),
    lambda shapes: 0 * shapes[..., :1],
    binary=True,
)
FOUR_PL = replace(
    THREE_PL,
    title="four-parameter",
    shapes=lambda k: (GUESSING, CEILING),
    start=lambda proportions: _start(proportions, [-1.5, 2.75]),
)
FAMILIES = {"3pl": THREE_PL, "4pl": FOUR_PL}
