"""The normal distribution of the traits in each cell: traits = mean + root @ z.

The root is the base group's times the cell's own, both lower triangular. A cell's coefficients
are its means, the logarithms of its own root's diagonal, and the entries below that.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import polygamma

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.priors import Normal, Priors


@dataclass(frozen=True)
class Traits:
    """What is free. Compiled code is specialised on it."""

    count: int = 1
    base: Literal["standard", "correlated", "scaled"] = "standard"
    """In the base group: standard normal, with free correlations, or with free secondary SDs."""
    mixed: int = 0
    """How many of the first traits the later ones may lean on, differently in each cell."""

    @property
    def below(self) -> np.ndarray:
        """(trait, trait): the free entries under the diagonal of a cell's own root."""
        return np.tri(self.count, k=-1, dtype=bool) & (np.arange(self.count) < self.mixed)

    @property
    def width(self) -> int:
        """How many coefficients. They come last in each row."""
        return 2 * self.count + int(self.below.sum())

    def slabs(self, priors: Priors) -> list[float]:
        """The coefficients' prior SDs. These favour no direction in the space of the traits."""
        spread, leans = priors.group_log_sd_sd, self.width - 2 * self.count
        return (
            [priors.group_mean_sd] * self.count + [spread] * self.count + [2**0.5 * spread] * leans
        )

    def shared_priors(self, priors: Priors) -> list[Normal]:
        """Of the base group's parameters, which come last among the shared ones."""
        if self.base != "correlated":
            return [priors.log_testlet_sd] * (self.count - 1) * (self.base == "scaled")
        # The variances that the LKJ distribution gives the partial correlations' Fisher z.
        shapes = (
            priors.correlation_shape + (self.count - 2 - np.tril_indices(self.count, -1)[1]) / 2
        )
        return [Normal(mean=0, sd=float(np.sqrt(polygamma(1, shape) / 2))) for shape in shapes]

    def distribution(self, shared: Array, coefficients: Array) -> tuple[Array, Array]:
        """(..., shared) and (..., row, coefficient) to (..., row, trait) and its root."""
        xp, count = namespace(shared, coefficients), self.count
        own = coefficients[..., -self.width :]
        root = xp.exp(own[..., count : 2 * count, None]) * np.eye(count)
        if self.width > 2 * count:
            root = root + _placed(own[..., 2 * count :], self.below)
        if self.base != "standard":
            root = self._base_root(shared)[..., None, :, :] @ root
        return own[..., :count], root

    def _base_root(self, shared: Array) -> Array:
        xp, count = namespace(shared), self.count
        if self.base == "scaled":
            return xp.exp(shared[..., 1 - count :] @ np.eye(count)[1:])[..., None] * np.eye(count)
        below = np.tri(count, k=-1, dtype=bool)
        fisher = _placed(shared[..., -below.sum() :], below)
        remaining = xp.exp(-xp.log(xp.cosh(fisher)) @ (below.T * 1.0))
        return (xp.tanh(fisher) + np.eye(count)) * remaining


def _placed(values: Array, mask: np.ndarray) -> Array:
    """(..., entry) as matrices that are 0 outside the mask."""
    return (values @ np.eye(mask.size)[mask.ravel()]).reshape(*values.shape[:-1], *mask.shape)
