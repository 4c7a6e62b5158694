"""The items' correlations within groups. Missing responses shrink them, and routing turns them."""

from typing import Any

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.data.responses import Responses

Matrix = Any
"""A NumPy array or, for sparse responses, a sparse array of SciPy."""

_RIVAL_AXIS = 0.6
"""The least share of the first eigenvalue that lets the second axis pass for the trait."""
_MOST_TO_DECOMPOSE = 300


class Correlations:
    """Of the items with one another, and with keyed sums of the rest."""

    def __init__(self, responses: Responses) -> None:
        self._centred, self._given = _normalized(responses)
        self._answered = responses.answered.sum(axis=0)
        self.between: Matrix = (self._centred @ self._centred.T).astype(float)
        """(item, item), with 0 on the diagonal."""
        own = np.flatnonzero(self.between.diagonal())
        self.between[own, own] = 0

    def axes(self) -> list[np.ndarray]:
        """(item,): the first principal axis and, if the second rivals it, their two clusters."""
        values, vectors = leading_axes(self.between, 2)
        share = len(self._answered) / self._answered.mean()
        noise = 2 * np.sqrt(share) + share  # The edge of Marchenko and Pastur's law.
        if len(self._answered) < 4 or values[1] < max(_RIVAL_AXIS * values[0], 1.5 * noise):
            return [vectors[0]]
        plane = vectors[0] + 1j * vectors[1]
        rotated = plane * np.exp(-0.25j * np.angle((plane**4).sum()))  # Quartimax.
        return [vectors[0], rotated.real, rotated.imag]

    def chained_signs(self) -> np.ndarray:
        """(item,): signs that also carry along a chain of booklets, where the first axis fades."""
        scale = (abs(self.between).sum(axis=1) + 1e-12) ** -0.5
        vector = leading_axes(self.between, 1, scale)[1][0]
        return np.where(vector < -1e-9, -1.0, 1.0)

    def with_rest(self, keying: np.ndarray) -> np.ndarray:
        """(item,): the correlation with the sum of the others, each multiplied by its `keying`."""
        centred, weights = self._centred, keying * np.sqrt(self._answered)
        total, shared = weights.astype(centred.dtype) @ centred, self.between @ weights
        # The rest's sum of squares, over the persons who answered the item.
        squares = np.vecdot(total, total) if self._given is None else self._given @ total**2
        return shared / np.sqrt(np.maximum(squares - 2 * weights * shared - weights**2, 1e-6))


def leading_axes(
    matrix: Matrix, count: int, scale: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's highest eigenvalues, falling, and their vectors (axis, row).

    `scale` multiplies its rows and its columns.
    """
    size = matrix.shape[0]
    by = np.ones(size) if scale is None else scale
    if size <= _MOST_TO_DECOMPOSE:
        values, vectors = np.linalg.eigh(_dense(matrix) * np.outer(by, by))
    else:
        # Lanczos' method, which needs only products. The identity keeps them from being 0.
        linalg: Any = scipy.sparse.linalg
        shifted = linalg.LinearOperator(matrix.shape, lambda v: by * (matrix @ (by * v)) + v)
        start = np.random.default_rng(0).uniform(0.5, 1.5, size)
        values, vectors = linalg.eigsh(shifted, count, which="LA", v0=start, tol=1e-8)
        values = values - 1
    return values[::-1][:count], vectors.T[::-1][:count]


def within_group_correlations(responses: Responses) -> np.ndarray:
    """(item, item)."""
    centred = _normalized(responses)[0]
    return _dense(centred @ centred.T).astype(float)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _normalized(responses: Responses) -> tuple[Matrix, Matrix | None]:
    """(item, person): centred within groups, 0 where missing, of length 1; and what was given.

    That is None for complete responses.
    """
    shape, groups = (len(responses.items), len(responses.group)), len(responses.groups)

    def centred(item: int) -> tuple[np.ndarray, np.ndarray]:
        persons, values = responses.column(item)
        group = responses.group[persons]
        means = np.bincount(group, values, groups) / np.maximum(responses.answered[:, item], 1)
        values = values - means.astype(values.dtype)[group]
        return persons, values / max(np.sqrt(values @ values), 1e-12)

    if responses.is_sparse:
        persons, values = map(np.concatenate, zip(*map(centred, range(shape[0])), strict=True))
        starts = np.append(0, np.cumsum(responses.answered.sum(axis=0))).astype(np.int32)
        both = values, np.ones_like(values)
        matrix, given = (scipy.sparse.csr_array((each, persons, starts), shape) for each in both)
        return matrix, given
    matrix = np.zeros(shape, responses.values.dtype)
    for item, row in enumerate(matrix):
        persons, values = centred(item)
        row[persons] = values
    complete = responses.answered.sum() == responses.possible
    return matrix, None if complete else ~np.isnan(responses.values.T)
