"""Item parameters whose centre and variance are learned, with those two integrated out.

A *set*, such as all the slopes on one trait, is normal given its centre and variance, whose prior
is conjugate. What remains is a multivariate t. The Laplace approximation takes a normal with one
value of the variance in its place, and the sampler corrects for the `remainder`.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.model.arrays import Array, namespace


class Hierarchy(NamedTuple):
    """Unless it says otherwise, an array is (set,). Deviations are from the prior's mean."""

    members: np.ndarray
    """(set, shared parameter): 1 or 0."""
    centre_weight: np.ndarray
    """How many values the centre's prior is worth."""
    df: np.ndarray
    squares: np.ndarray
    """What the variance's prior adds to the values' number, and to their sum of squares."""
    variance: np.ndarray
    """In the normal stand-in."""

    def precision(self) -> tuple[Array, Array]:
        """The stand-in's is a diagonal (shared,) less U'U, with U (set, shared)."""
        scaled = self.members / self.variance[:, None]
        return scaled.sum(axis=0), self.members / (self.variance * self._weight)[:, None] ** 0.5

    def remainder(self, deviations: Array) -> Array:
        """The log of the t's ratio to the stand-in, up to a constant."""
        squares = self._sum_of_squares(deviations)
        of_t = self._df * namespace(squares).log(self.squares + squares)
        return 0.5 * (squares / self.variance - of_t).sum()

    def fitted(self, deviations: np.ndarray, variances: np.ndarray) -> "Hierarchy":
        """With the stand-in that suits a posterior with these means and variances: an EM step."""
        expected = self._sum_of_squares(deviations) + self.members @ variances
        return self._replace(variance=(self.squares + expected) / self._df)

    def draw(self, deviations: np.ndarray, generator: np.random.Generator) -> tuple[Array, Array]:
        """Each set's centre, as a deviation, and its variance, given (..., shared)."""
        squares = self.squares + self._sum_of_squares(deviations)
        variance = squares / generator.chisquare(self._df, squares.shape)
        centre = deviations @ self.members.T / self._weight
        return generator.normal(centre, np.sqrt(variance / self._weight)), variance

    @property
    def _weight(self) -> np.ndarray:
        return self.centre_weight + self.members.sum(axis=1)

    @property
    def _df(self) -> np.ndarray:
        return self.df + self.members.sum(axis=1)

    def _sum_of_squares(self, deviations: Array) -> Array:
        return deviations**2 @ self.members.T - (deviations @ self.members.T) ** 2 / self._weight
