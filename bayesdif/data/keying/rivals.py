"""The keyings of one trait's items that the data leave open.

Item-rest correlations settle it where nearly everyone answered everything. An adaptive test gives
a harder item after a right answer, which turns those correlations negative; the likelihood does
not mind what decided the next item, as long as that was observed (Rubin, 1976). So it takes over
where many responses are missing and the correlations are not all clearly positive.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayesdif.data.keying.correlations import Correlations
from bayesdif.data.keying.trait_fit import TraitFit, TraitLikelihood
from bayesdif.data.responses import Responses

CLEAR = 2.33
"""A one-sided test at 1%."""
_NEARLY_EVERYONE = 0.9
_NEARLY_ALL = 0.95
"""The share of the responses, on clearly rising items, that leaves no other keying to try."""
_WEAKEST, _STRONGEST = 0.3, 0.8
_RANDOM_STARTS = 8
_MOST_KEYINGS = 3
_DECISIVE = 50
"""A lead in the quick fit's log-posterior that the full model will not overturn."""


class Keying(NamedTuple):
    """Arrays of (item,), on a trait that rises with most items."""

    z: np.ndarray
    """The item's association with the trait, over its standard error."""
    loadings: np.ndarray
    """Standardized, to start from. They are positive unless the data speak against it."""
    takers: np.ndarray
    """The mean trait of those who answered it."""


_known: WeakKeyDictionary[Responses, list[Keying]] = WeakKeyDictionary()


def keyings(responses: Responses) -> list[Keying]:
    """The likeliest first."""
    if responses not in _known:
        _known[responses] = _keyings(responses)
    return _known[responses]


def _keyings(responses: Responses) -> list[Keying]:
    correlations, answered = Correlations(responses), responses.answered.sum(axis=0)
    # One trait can follow either of two clusters of items.
    plain, *rivals = (
        _correlated(correlations.with_rest(_signs(axis)), answered) for axis in correlations.axes()
    )
    if answered.min() >= _NEARLY_EVERYONE * len(responses.group) or plain.z.min() > CLEAR:
        return [plain, *rivals]
    return _by_likelihood(TraitLikelihood(responses), correlations, answered)


def _by_likelihood(
    likelihood: TraitLikelihood, correlations: Correlations, answered: np.ndarray
) -> list[Keying]:
    """From the items as coded, from chained signs and, if keyed both ways, from random ones."""
    fits = [likelihood.fit(np.ones(len(answered)))]
    coded = _fitted(fits[0])
    if coded.z.min() > -CLEAR and np.average(coded.z > CLEAR, weights=answered) >= _NEARLY_ALL:
        return [coded]
    if (chained := _signs(correlations.chained_signs())).min() < 0:
        fits.append(likelihood.fit(chained))
    if keyed_both_ways(_fitted(max(fits, key=_height)).z):
        random = np.random.default_rng(0).choice([-1.0, 1.0], (_RANDOM_STARTS, len(chained)))
        fits += map(likelihood.fit, random)
    fits.sort(key=_height, reverse=True)
    found: list[Keying] = []
    for fit in fits:
        keying, close = _fitted(fit), _height(fit) > _height(fits[0]) - _DECISIVE
        if close and all(_disagree(keying, other) for other in found):
            found.append(keying)
    return found[:_MOST_KEYINGS]


def _height(fit: TraitFit) -> float:
    return fit.log_posterior


def keyed_both_ways(z: np.ndarray) -> bool:
    """If so, an item in doubt goes by its estimate. Otherwise it is taken as coded."""
    return bool((z < -CLEAR).sum() > max(1, 0.1 * (z > CLEAR).sum()))


def _correlated(correlation: np.ndarray, answered: np.ndarray) -> Keying:
    z, size = correlation * np.sqrt(answered), np.clip(1.2 * abs(correlation), _WEAKEST, _STRONGEST)
    return Keying(z, np.where(z < -1, -size, size), np.zeros(len(z)))


def _fitted(fit: TraitFit) -> Keying:
    z = fit.slopes / fit.errors
    direction = _direction(z * (np.abs(z) > CLEAR))
    # A logit's own variance is about 2.9.
    size = np.clip(np.abs(fit.slopes) / np.sqrt(fit.slopes**2 + 2.9), _WEAKEST, _STRONGEST)
    # A bank has many items that few answered, of which some would be turned by chance.
    turned = direction * z < (0 if keyed_both_ways(direction * z) else -CLEAR)
    return Keying(direction * z, np.where(turned, -size, size), direction * fit.takers)


def _disagree(first: Keying, second: Keying) -> bool:
    """Whether they turn different items, other than by turning the whole trait."""
    clear = np.maximum(np.abs(first.z), np.abs(second.z)) > CLEAR
    return len(set(np.sign(first.z * second.z)[clear])) > 1


def _signs(axis: np.ndarray) -> np.ndarray:
    """Mostly 1, and 0 for the items that the axis leaves aside."""
    signs = np.sign(axis) * (np.abs(axis) > 0.2 * np.abs(axis).max())
    return _direction(signs) * signs


def _direction(values: np.ndarray) -> int:
    """The sign of most of them or, in a tie, of the first."""
    return -1 if (np.sign(values).sum(), values[np.argmax(values != 0)]) < (0, 0) else 1
