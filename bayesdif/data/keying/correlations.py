"""The items' correlations within groups. Missing responses shrink them, and routing turns them."""

import numpy as np

from bayesdif.data.responses import Responses

_RIVAL_AXIS = 0.6
"""The least share of the first eigenvalue that lets the second axis pass for the trait."""


class Correlations:
    """Of the items with one another, and with keyed sums of the rest."""

    def __init__(self, responses: Responses) -> None:
        self._centred, self._absent = _normalized(responses)
        self._answered = responses.answered.sum(axis=0)
        self.between = (self._centred @ self._centred.T).astype(float)
        """(item, item), with 0 on the diagonal."""
        np.fill_diagonal(self.between, 0)

    def axes(self) -> list[np.ndarray]:
        """(item,): the first principal axis and, if the second rivals it, their two clusters."""
        values, vectors = np.linalg.eigh(self.between)
        share = len(values) / self._answered.mean()
        noise = 2 * np.sqrt(share) + share  # The edge of Marchenko and Pastur's law.
        if len(values) < 4 or values[-2] < max(_RIVAL_AXIS * values[-1], 1.5 * noise):
            return [vectors[:, -1]]
        plane = vectors[:, -1] + 1j * vectors[:, -2]
        rotated = plane * np.exp(-0.25j * np.angle((plane**4).sum()))  # Quartimax.
        return [vectors[:, -1], rotated.real, rotated.imag]

    def chained_signs(self) -> np.ndarray:
        """(item,): signs that also carry along a chain of booklets, where the first axis fades."""
        root = np.sqrt(np.abs(self.between).sum(axis=1) + 1e-12)
        vector = np.linalg.eigh(self.between / np.outer(root, root))[1][:, -1]
        return np.where(vector < -1e-9, -1.0, 1.0)

    def with_rest(self, keying: np.ndarray) -> np.ndarray:
        """(item,): the correlation with the sum of the others, each multiplied by its `keying`."""
        centred, absent, weights = self._centred, self._absent, keying * np.sqrt(self._answered)
        total, shared = weights.astype(centred.dtype) @ centred, self.between @ weights
        # The rest's sum of squares, over the persons who answered the item.
        squares = np.vecdot(total, total) - (absent @ total**2 if absent.any() else 0)
        return shared / np.sqrt(np.maximum(squares - 2 * weights * shared - weights**2, 1e-6))


def within_group_correlations(responses: Responses) -> np.ndarray:
    """(item, item)."""
    centred = _normalized(responses)[0]
    return (centred @ centred.T).astype(float)


def _normalized(responses: Responses) -> tuple[np.ndarray, np.ndarray]:
    """(item, person): centred within groups, 0 where missing, of length 1; and what is missing.

    The persons are sorted by group, so that each group is a slice.
    """
    centred = responses.values.T.take(np.concatenate(responses.members), axis=1)
    absent, ends = np.isnan(centred), np.cumsum(responses.sizes)[:-1]
    for own, gaps, answered in zip(
        np.split(centred, ends, axis=1),
        np.split(absent, ends, axis=1),
        responses.answered,
        strict=True,
    ):
        own[gaps] = 0
        own -= (own.sum(axis=1, dtype=float) / np.maximum(answered, 1)).astype(own.dtype)[:, None]
        own[gaps] = 0
    centred /= np.maximum(np.sqrt(np.vecdot(centred, centred)), 1e-12)[:, None]
    return centred, absent
