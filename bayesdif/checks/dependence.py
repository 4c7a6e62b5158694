"""Sets of items that share more than the fitted traits: a second trait, a passage, a repeat.

Let the predictors of two items have random effects with a covariance. Its score at 0 is the sum of
the products of their residuals, which gives an estimate of it for every pair. These are then
treated as the residuals of a linear factor analysis. Average linkage proposes sets, and each has a
score test of one covariance common to its pairs, with the items' slopes free. The strongest set is
put aside, the slopes are fitted again without its pairs, and the search repeats.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.
from scipy.special import gammaln, log_ndtr

from bayesdif.inference.integration.shift_scores import item_slopes, mean_cells, shift_scores
from bayesdif.model.build import Model

FALSE_ALARMS = 0.01
"""A bound on the chance of finding any set in data from the model."""
SMALLEST_CORRELATION = 0.1
"""A trait of SD 0.6 logits: a group that is 0.7 SD lower on it shows DIF at the ETS bound."""
SMALLEST_SUM = 0.25
"""Of an item's correlations with the rest of its set. It keeps out slight pairs and triples."""
MOST_ITEMS = 500
_SPARSE = 0.04
"""The share of a matrix's entries below which its product is quicker without the zeros."""
_MOST_SETS = 20
_LOGISTIC_VARIANCE = np.pi**2 / 3


class DependentSet(NamedTuple):
    """Items that share something beyond the model."""

    items: np.ndarray
    correlation: float
    """The mean correlation of their latent responses, among persons of equal fitted traits."""
    keyed_alike: bool
    """Whether their scores rise together."""


class Pairs(NamedTuple):
    """(item, item), in units of the SDs of the latent responses at given traits."""

    fitted: np.ndarray
    """The covariance that the traits give."""
    residual: np.ndarray
    precision: np.ndarray
    """Of `residual`. It is 0 on the diagonal, and where nobody answered both."""


def dependent_sets(model: Model, position: np.ndarray) -> list[DependentSet]:
    """From (draw, slot). No item is in two sets, and the clearest set comes first."""
    kept = model.responses.most_answered(MOST_ITEMS)
    if len(kept) < 4:  # One trait fits any three correlations.
        return []
    found = search(residual_pairs(model, mean_cells(model, position), kept))
    return [each._replace(items=kept[each.items]) for each in found]


def residual_pairs(model: Model, cells: np.ndarray, kept: np.ndarray) -> Pairs:
    """Of the items at the positions `kept`, at (cell, parameter)."""
    responses, count = model.responses, len(kept)
    products, expected, observed_variance, model_variance = np.zeros((4, count, count))
    totals, masses = np.zeros((2, len(responses.groups) * count))
    position, parts = np.full(len(responses.items), -1), []
    position[kept] = np.arange(count)
    for persons, row, item, scores, information in shift_scores(model, cells):
        if count < len(responses.items):
            own = position[item] >= 0
            row, item, scores, information = (v[..., own] for v in (row, item, scores, information))
        gram = partial(_products, row, position[item], (len(persons), count))
        weight = responses.frequency[persons].astype(np.float32)[row]
        products += sum(map(gram, scores * np.sqrt(weight / len(scores))))
        expected += gram(information * np.sqrt(weight))
        observed_variance += gram((scores**2).mean(axis=0) * weight)
        model_variance += gram(information * weight)
        place = responses.group[persons][row] * count + position[item]
        totals += np.bincount(place, weight * scores.mean(axis=0), len(totals))
        masses += np.bincount(place, weight * information, len(masses))
        parts.append((len(persons), row, place.astype(np.int32), information * np.sqrt(weight)))
    # DIF that the fit holds at 0, as in anchors, would pass for a trait.
    shifts = (totals / np.maximum(masses, 1e-9)).astype(np.float32)
    for rows, row, place, information in parts:
        products -= _products(row, place % count, (rows, count), shifts[place] * information)

    sizes = np.bincount(model.design.cell, responses.frequency)
    slopes = item_slopes(model, cells)[..., kept] * np.sqrt(sizes / sizes.sum())[:, None, None]
    takers = responses.by_group(responses.frequency).sum(axis=0)[kept]
    mean_information = masses.reshape(-1, count).sum(axis=0) / takers
    sd = np.maximum(mean_information, 1 / _LOGISTIC_VARIANCE) ** -0.5
    units = np.outer(sd, sd)
    # With rare answers the products are skewed, and either variance alone fails in one tail.
    variance = np.maximum(np.maximum(observed_variance, model_variance), 1e-12)
    return Pairs(
        fitted=_gram(slopes.reshape(-1, count)) / units,
        residual=products / np.maximum(expected * units, 1e-12),
        precision=(expected * units) ** 2 / variance * (1 - np.eye(count)),
    )


def search(pairs: Pairs) -> list[DependentSet]:
    """The sets that are both beyond chance and large enough to matter."""
    length = np.sqrt(np.diag(pairs.fitted)) + 1e-9
    sign = _keying(pairs.fitted + pairs.residual * _reliability(pairs.precision), length)
    turn = np.outer(sign, sign)
    covariance, cosine = (pairs.fitted + pairs.residual) * turn, pairs.fitted * turn
    cosine = cosine / np.outer(length, length)
    precision, free, sets = pairs.precision.copy(), np.arange(len(sign)), []
    while True:
        length, tangent, inverse = _refit(covariance, cosine, precision, length)
        residual = covariance - cosine * np.outer(length, length)
        best = _strongest(residual, precision, tangent, inverse, free)
        if best is None or len(sets) == _MOST_SETS:
            break
        sets.append(best)
        precision[np.ix_(best, best)] = 0
        free = np.setdiff1d(free, best)
    # What a set had added to its items' slopes belongs to their residual variance.
    sd, found = np.sqrt(np.maximum(1 + np.diag(pairs.fitted) - length**2, 1)), []
    for own in sets:
        block = np.ix_(own, own)
        correlations = residual[block] / np.outer(sd[own], sd[own])
        shared = float(np.average(correlations, weights=pairs.precision[block]))
        found.append(DependentSet(own, min(shared, 1.0), not np.ptp(sign[own])))
    return [each for each in found if _matters(each.correlation, len(each.items))]


def _gram(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows


def _products(
    row: np.ndarray, column: np.ndarray, shape: tuple[int, int], values: np.ndarray
) -> np.ndarray:
    """`_gram` of a matrix that is given by its entries, in the order of its rows."""
    if len(values) < _SPARSE * shape[0] * shape[1]:
        entries = scipy.sparse.csr_array((values, (row, column)), shape)
        return (entries.T @ entries).toarray()
    if len(values) == shape[0] * shape[1]:
        return _gram(values.reshape(shape))
    matrix = np.zeros(shape, values.dtype)
    matrix[row, column] = values
    return _gram(matrix)


def _reliability(precision: np.ndarray) -> np.ndarray:
    """What shrinks the residuals of pairs that few answered."""
    return precision / (precision + SMALLEST_CORRELATION**-2)


def _matters(correlation: float, size: int) -> bool:
    return correlation >= max(SMALLEST_CORRELATION, SMALLEST_SUM / (size - 1))


def _keying(covariance: np.ndarray, length: np.ndarray) -> np.ndarray:
    """(item,): signs that make items agree. A slope's own sign is chance if it is near 0."""
    sign = np.zeros(len(length))
    for item in np.argsort(-length):
        sign[item] = -1 if covariance[item] ** 3 @ sign < 0 else 1
    return sign


def _refit(
    covariance: np.ndarray, cosine: np.ndarray, precision: np.ndarray, length: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lengths of the items' slopes by weighted least squares, in Gauss-Newton steps.

    Also the derivative of each pair's covariance by its row's length, and the lengths' variance.
    """
    for _ in range(30):
        tangent = cosine * length
        weighted = precision * tangent
        information = weighted * tangent.T + np.diag((weighted * tangent).sum(axis=1) + 1)
        inverse = np.linalg.inv(information)
        gradient = (weighted * (covariance - length[:, None] * tangent)).sum(axis=1)
        step = inverse @ gradient
        length = length + step / max(1, 2 * np.abs(step).max())
        if step @ gradient < 0.01:
            break
    return length, tangent, inverse  # pyright: ignore[reportPossiblyUnboundVariable]


def _strongest(
    residual: np.ndarray,
    precision: np.ndarray,
    tangent: np.ndarray,
    inverse: np.ndarray,
    free: np.ndarray,
) -> np.ndarray | None:
    """Of the sets of `free` items that matter, the one that is furthest beyond chance."""
    count, best, lowest = len(residual), None, np.log(FALSE_ALARMS)
    weighted, weighted_tangent = precision * residual, precision * tangent
    similarity = (residual * _reliability(precision))[np.ix_(free, free)]
    for cluster in _clusters(similarity):
        # The larger part of a test defines its trait, so it is the others that share a second.
        own = free[cluster] if 2 * len(cluster) <= count else np.delete(free, cluster)
        if (size := len(own)) < 2:
            continue
        block = np.ix_(own, own)
        score, whole = weighted[block].sum() / 2, precision[block].sum() / 2
        overlap = weighted_tangent[block].sum(axis=1)
        information = whole - overlap @ inverse[block] @ overlap
        if information <= 1e-3 * whole or not _matters(score / information, size):
            continue
        # Bonferroni's bound over all sets of this size, whose share is 1 / (size (size - 1)).
        rivals = gammaln(count + 1) - gammaln(size - 1) - gammaln(count - size + 1)
        if (log_p := log_ndtr(-score / np.sqrt(information)) + rivals) < lowest:
            best, lowest = np.sort(own), log_p
    return best


def _clusters(similarity: np.ndarray) -> list[list[int]]:
    """Those that average linkage forms."""
    from scipy.cluster.hierarchy import linkage  # Slow to import.

    if (count := len(similarity)) < 2:
        return []
    members = [[each] for each in range(count)]
    condensed = similarity[np.triu_indices(count, 1)]
    for first, second in linkage(condensed.max() - condensed, "average")[:, :2].astype(int):
        members.append(members[first] + members[second])
    return members[count:]
