"""A quick fit of one trait by marginal likelihood, good enough for the slopes' signs.

Every item's score is taken for binomial, with the logit slope * trait + intercept. Each group's
trait is normal with SD 1 and a mean of its own.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.data.responses import Responses

_NODES = np.linspace(-5, 5, 25)
_MOST_TRIALS = 4
_FIRST_SLOPE = 1.2
_SLOPE_SD, _INTERCEPT_SD, _MEAN_SD = 2.0, 4.0, 1.5
"""Of normal priors around 0, which favour neither sign."""
_UNDERSTATED = 1.25
"""By how much a slope's error exceeds the one that takes the persons' traits as known."""
_ENOUGH_RESPONSES, _ENOUGH_PER_ITEM = 300_000, 1000


class TraitFit(NamedTuple):
    """Arrays of (item,)."""

    slopes: np.ndarray
    errors: np.ndarray
    takers: np.ndarray
    """The mean trait of those who answered it."""
    log_posterior: float


class TraitLikelihood:
    """The responses given, of a fixed sample of the persons if there are very many."""

    def __init__(self, responses: Responses) -> None:
        items, persons = len(responses.items), len(responses.group)
        share = max(_ENOUGH_RESPONSES, _ENOUGH_PER_ITEM * items) / responses.answered.sum()
        kept = np.random.default_rng(0).random(persons) < share
        person, item, value = (each[kept[responses.answers.person]] for each in responses.answers)
        self._group = responses.group[kept]
        self._person, self._item = places = (np.cumsum(kept, dtype=np.int32) - 1)[person], item
        top = np.array([len(points) - 1 for points in responses.points])
        rate = value / top.clip(min=1)[self._item]
        for item in np.flatnonzero(top < 0):
            own = self._item == item
            rate[own] = scipy.stats.rankdata(rate[own]) / (own.sum() + 1)
        self._trials = np.where(top < 0, _MOST_TRIALS, top.clip(max=_MOST_TRIALS))[self._item]
        self._successes = rate * self._trials
        self._tried, self._scored = (
            scipy.sparse.csr_array((each.astype(float), places), (len(self._group), items))
            for each in (self._trials, self._successes)
        )
        self._items = items
        self._scores = self._sum(self._successes)
        self._sizes = np.bincount(self._group, minlength=len(responses.groups))
        self._prior_sd = np.repeat(
            [_SLOPE_SD, _INTERCEPT_SD, _MEAN_SD], [items, items, len(self._sizes)]
        )

    def fit(self, signs: np.ndarray) -> TraitFit:
        """The mode that these signs lead to.

        The slopes are held at first. Until the intercepts have spread out, routing would turn them.
        """
        values = np.zeros(len(self._prior_sd))
        values[: len(signs)] = _FIRST_SLOPE * signs
        values = self._maximize(values, np.arange(len(values)) >= len(signs), 15)
        values = self._maximize(values, np.ones(len(values), dtype=bool), 40)
        height, _, traits = self._evaluate(values)
        slopes, intercepts, _ = self._split(values)
        trait = (traits - traits.mean())[self._person]
        logits = slopes[self._item] * traits[self._person] + intercepts[self._item]
        chance = scipy.special.expit(logits)
        weight = self._trials * chance * (1 - chance)
        lever = trait - self._mean(trait, weight)[self._item]
        information = self._sum(weight * lever**2)
        # Ordered answers may vary more than binomial ones.
        residuals = self._successes - self._trials * chance
        dispersion = np.maximum(self._sum(residuals**2) / (self._sum(weight) + 1e-9), 1)
        errors = _UNDERSTATED * (information / dispersion + _SLOPE_SD**-2) ** -0.5
        return TraitFit(slopes, errors, self._mean(trait, np.ones(len(trait))), height)

    def _maximize(self, start: np.ndarray, free: np.ndarray, steps: int) -> np.ndarray:
        """By L-BFGS, in units of rough standard errors."""
        trials = self._sum(self._trials)
        information = np.concatenate([trials / 10, trials / 6, self._sizes / 2])
        unit = free / np.sqrt(information + self._prior_sd**-2)

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            height, gradient, _ = self._evaluate(start + unit * step)
            return -height, -unit * gradient

        options = {"maxiter": steps, "gtol": 0.1}
        found = scipy.optimize.minimize(
            objective, 0 * start, jac=True, method="L-BFGS-B", options=options
        )
        return start + unit * found.x

    def _evaluate(self, values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-posterior, its gradient, and each person's mean trait."""
        slopes, intercepts, means = self._split(values)
        logits = np.outer(slopes, _NODES) + intercepts[:, None]
        log_weights = scipy.special.log_softmax(-0.5 * (_NODES - means[:, None]) ** 2, axis=1)
        # (node, person), along which NumPy is quicker to find the peaks.
        joint = np.outer(_NODES, self._scored @ slopes) + log_weights.T.take(self._group, axis=1)
        joint -= (self._tried @ np.logaddexp(0, logits)).T
        peak = joint.max(axis=0)
        posterior = np.exp(np.maximum(joint - peak, -60))
        posterior /= (total := posterior.sum(axis=0))
        traits, scores = _NODES @ posterior, self._scores
        expected = (self._tried.T @ posterior.T) * scipy.special.expit(logits)
        gradients = (
            self._scored.T @ traits - expected @ _NODES,
            scores - expected.sum(axis=1),
            np.bincount(self._group, traits, len(means))
            - self._sizes * (np.exp(log_weights) @ _NODES),
        )
        pull = values / self._prior_sd**2
        height = (peak + np.log(total)).sum() + scores @ intercepts - 0.5 * pull @ values
        return float(height), np.concatenate(gradients) - pull, traits

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        """Slopes, intercepts and the groups' means."""
        return np.split(values, [self._items, 2 * self._items])

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """(response,) to (item,)."""
        return np.bincount(self._item, values, self._items)

    def _mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._sum(weights * values) / (self._sum(weights) + 1e-9)
