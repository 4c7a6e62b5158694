"""What an item family is: one function from trait values to category log-probabilities.

An item has a slope and a location, which give its predictor `slope * trait + location`,
and perhaps shape parameters (threshold gaps, guessing, ...). All are unconstrained reals
on a logit-like scale, so that group differences add to them and one prior suits all links.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bayesdif.model.arrays import Array, log_normal_cdf, log_sigmoids
from bayesdif.model.prior_forms import Normal, Sparse


class Link(NamedTuple):
    """A symmetric distribution function."""

    log_tails: Callable[[Array], tuple[Array, Array]]
    """log F(x) and log F(-x)."""
    scale: float
    """Internal units per unit of the link's customary metric."""


def _log_probit(x: Array) -> tuple[Array, Array]:
    x = x / LINKS["probit"].scale
    return log_normal_cdf(x), log_normal_cdf(-x)


LINKS = {"logit": Link(log_sigmoids, 1.0), "probit": Link(_log_probit, 1.702)}


def centred_steps(gaps: Array) -> Array:
    """Offsets that fall by the given gaps and average 0: (..., k) to (..., k + 1)."""
    below = -np.triu(np.ones((gaps.shape[-1], gaps.shape[-1] + 1)), k=1)
    return gaps @ (below - below.mean(axis=1, keepdims=True)).astype(gaps.dtype)


class Difference(NamedTuple):
    """A kind of group difference: its name in `differ=`, and the prior `{kind}_difference`."""

    kind: str
    prior: Sparse
    by_default: bool = True


STEPS = Difference("steps", Sparse(spike=0.03, slab=0.3, learn=True))


class Reported(NamedTuple):
    """A shape parameter as `Fit.parameters` and the draws show it."""

    name: str
    of_shapes: Callable[[np.ndarray], np.ndarray]
    """From all of the item's shapes, (..., item, shape), to (..., item) or (..., item, axis)."""
    axis: str | None = None
    letter: str | None = None
    """Its name in "abc" form, if that is another."""
    in_item_units: bool = False
    """Whether it returns to a continuous item's own units."""


class ShapeParameter(NamedTuple):
    """All that the package needs to know about one. Its `name` is its site's and its prior's."""

    name: str
    prior: Normal
    reported: Reported | None
    """None if it shows in the intercepts."""
    difference: Difference | None = None
    """None if all groups share it."""
    needs_prior: bool = False
    """Whether marginal maximum likelihood keeps the prior, without which it is rarely estimable."""


@dataclass(frozen=True)
class Family:
    """An item response function and its parameters. `k` is the number of categories."""

    title: str
    """Its name in a paper."""
    log_probabilities: Callable[[Array, Array, Link], Array]
    """Predictors (..., item, predictor, node) and shapes (..., item, shape) to
    (..., item, category, node)."""
    shapes: Callable[[int], tuple[ShapeParameter, ...]]
    """An item's shape parameters, for k categories."""
    start: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    """Rough locations and shapes from the category proportions."""
    offsets: Callable[[Array], Array]
    """Shapes to what each threshold adds to the location: (..., item, threshold)."""
    of_answers: Callable[[Array, Array, Array, Link], Array] | None = None
    """A shortcut to the given answers' log-probabilities, where each person has their own nodes:
    predictors (..., item, node, person), shapes, one-hot answers (..., item, category, person)."""
    slopes: Literal["free", "unit", "common", "per step"] = "free"
    """`unit` slopes are 1, and a `common` one is estimated for all items that have it."""
    steps: Literal["cumulative", "adjacent"] = "cumulative"
    """Whether a step's odds are of k or more against less, or of k against k - 1."""
    binary: bool = False
    logit_only: bool = False
    shared_shape: bool = False
    continuous: bool = False
    """If so, the three 'categories' are the log-density's coefficients of 1, y and y^2."""
