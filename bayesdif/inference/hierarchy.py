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
        of_t = self.total_df * namespace(squares).log(self.squares + squares)
        return 0.5 * (squares / self.variance - of_t).sum()

    def fitted(self, deviations: np.ndarray, variances: np.ndarray) -> "Hierarchy":
        """With the stand-in that suits a posterior with these means and variances: an EM step."""
        expected = self._sum_of_squares(deviations) + self.members @ variances
        return self._replace(variance=(self.squares + expected) / self.total_df)

    def draw(self, deviations: np.ndarray, generator: np.random.Generator) -> tuple[Array, Array]:
        """Each set's centre, as a deviation, and its variance, given (..., shared)."""
        shape = *deviations.shape[:-1], len(self.members)
        return self.given(
            deviations, generator.chisquare(self.total_df, shape), generator.normal(size=shape)
        )

    def given(self, deviations: Array, chi_square: Array, white: Array) -> tuple[Array, Array]:
        """The same from random numbers: a chi-square with `total_df`, and a standard normal."""
        variance = (self.squares + self._sum_of_squares(deviations)) / chi_square
        centre = deviations @ self.members.T / self._weight
        return centre + white * (variance / self._weight) ** 0.5, variance

    @property
    def _weight(self) -> np.ndarray:
        return self.centre_weight + self.members.sum(axis=1)

    @property
    def total_df(self) -> np.ndarray:
        return self.df + self.members.sum(axis=1)

    def _sum_of_squares(self, deviations: Array) -> Array:
        return deviations**2 @ self.members.T - (deviations @ self.members.T) ** 2 / self._weight
