"""How the traits' distribution in each cell follows from the parameters.

The root of its covariance is the base group's times the cell's own, both lower triangular. The
cell's own has exp(`group_log_sd`) on its diagonal, and `group_cholesky` below that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.latent import Density, Latent

Values = Callable[[str], Array]
"""A role in the parameter table to its values, (..., value)."""


@dataclass(frozen=True)
class Traits:
    """What is free. Compiled code is specialised on it."""

    count: int = 1
    base: Literal["standard", "correlated", "scaled"] = "standard"
    """In the base group: standard, with free correlations, or with free secondary SDs."""
    mixed: int = 0
    """How many of the first traits the later ones may lean on, differently in each cell."""
    density: Density = field(default_factory=Density)
    has_style: bool = False
    """Whether each cell has a response style, which is added to all gaps between thresholds."""

    @property
    def below(self) -> np.ndarray:
        """(trait, trait): the free entries under the diagonal of a cell's own root."""
        return np.tri(self.count, k=-1, dtype=bool) & (np.arange(self.count) < self.mixed)

    def distribution(self, of_base: Values, of_rows: Values) -> Latent:
        """From the base group's values, and those (..., row, value) of some rows of the design."""
        mean = of_rows("group_mean")
        xp = namespace(mean)
        root = xp.exp(of_rows("group_log_sd")[..., None]) * np.eye(self.count)
        if self.below.any():
            root = root + _placed(of_rows("group_cholesky"), self.below)
        if self.base == "scaled":
            log_sd = of_base("log_testlet_sd") @ np.eye(self.count)[1:]
            root = xp.exp(log_sd)[..., None, :, None] * root
        elif self.base == "correlated":
            root = self._correlation_root(of_base("correlation"))[..., None, :, :] @ root
        shape = [
            of_base(each.name)[..., None, :] + of_rows(f"group_{each.name}")
            for each in self.density.parameters
        ]
        shape = xp.concatenate([mean[..., :0], *shape], axis=-1)
        return Latent(cast(np.ndarray, mean), root, shape, self.density)

    def _correlation_root(self, fisher_z: Array) -> Array:
        """From the Fisher z of each trait's partial correlations with the earlier ones."""
        xp, below = namespace(fisher_z), np.tri(self.count, k=-1, dtype=bool)
        placed = _placed(fisher_z, below)
        remaining = xp.exp(-xp.log(xp.cosh(placed)) @ below.T.astype(float))
        return (xp.tanh(placed) + np.eye(self.count)) * remaining


def _placed(values: Array, mask: np.ndarray) -> Array:
    """(..., entry) as matrices that are 0 outside the mask."""
    return (values @ np.eye(mask.size)[mask.ravel()]).reshape(*values.shape[:-1], *mask.shape)
