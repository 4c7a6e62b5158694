"""The answers of persons who are off the scale, and so have no trait.

At the floor all answers are the lowest, and at the ceiling the highest; a reverse-keyed item has
the other end. Random responders choose each category equally often, but have one common `chance` on
the binary items. In the likelihood, each of these classes is one more node.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesdif.model.arrays import Array, log_sigmoids, namespace, take

_NEVER = -20.0


class OffScale(NamedTuple):
    """For one batch of items."""

    fixed: Array
    """(item, category, class): log-probabilities."""
    chance: Array
    """(item, 1): positions of the logit of the chance, or (item, 0) where there is none."""

    @classmethod
    def of(
        cls, classes: tuple[str, ...], categories: int, keying: np.ndarray, chance: np.ndarray
    ) -> Self:
        """`keying` is (item,), and negative for the reverse-keyed."""
        top, category = categories - 1, np.arange(categories)
        lowest = np.where(keying < 0, top, 0)[:, None]
        tables = {
            "floor": np.where(category == lowest, 0, _NEVER),
            "ceiling": np.where(category == top - lowest, 0, _NEVER),
            "random": np.full((len(keying), categories), -np.log(categories)),
        }
        return cls(np.stack([tables[name] for name in classes], axis=-1), chance)

    def log_probabilities(self, parameters: Array) -> Array:
        """(..., parameter) to (..., item, category, class). Random responders come last."""
        xp = namespace(parameters, self.fixed)
        shape = (*parameters.shape[:-1], *self.fixed.shape)
        table = xp.broadcast_to(self.fixed.astype(parameters.dtype), shape)
        if not self.chance.shape[-1]:
            return table
        right, wrong = log_sigmoids(take(parameters, self.chance))
        return xp.concatenate([table[..., :-1], xp.stack([wrong, right], axis=-2)], axis=-1)
