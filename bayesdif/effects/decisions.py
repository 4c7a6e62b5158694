"""From draws of an item's effect to a verdict."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesdif.model.spec import ETS_BOUNDS

NOT_GIVEN, NOT_TESTED = "not given", "not tested"
FLAGGED = ("probable", "moderate", "large")
VERDICTS = (NOT_GIVEN, NOT_TESTED, "negligible", "inconclusive", "small", *FLAGGED)
"""From least to most DIF."""
_MOST_DIRECT_DOUBT = 0.15
"""In small samples, real and simulated, this cleared at most a tenth of the DIF past the bound."""


class Direct(NamedTuple):
    """A normal distribution for each effect without shrinkage; NaN where there is none."""

    estimate: np.ndarray
    sd: np.ndarray

    def beyond(self, bound: np.ndarray) -> np.ndarray:
        """The probability that the effect is past the bound, on either side."""
        return ndtr((self.estimate - bound) / self.sd) + ndtr((-self.estimate - bound) / self.sd)


def decide(
    effect: np.ndarray,
    size: np.ndarray,
    direct: Direct,
    bounds: np.ndarray,
    certainty: float,
    may_clear: np.ndarray | bool = True,
) -> dict[str, np.ndarray]:
    """Columns of the item table for items that were tested, from draws (draw, ...).

    `bounds` (2, ...) are where moderate and large begin. A low `p_dif` can rest on the prior and
    on the other items, so it clears an item only if the `direct` estimate agrees. `may_clear` is
    false where there is a sign of DIF that the draws cannot show.
    """
    p_dif, p_large = ((size > bound).mean(axis=0) for bound in bounds)
    beyond_a, beyond_b = ((size > bound).mean(axis=0) for bound in ETS_BOUNDS)
    p_positive = (effect > 0).mean(axis=0)
    one_sign = np.maximum(p_positive, (effect < 0).mean(axis=0)) >= (1 + certainty) / 2
    # Crossing curves have no sign, and a size is never 0.
    differs = one_sign | ((size > bounds[0] / 2).mean(axis=0) >= certainty)
    agrees = direct.beyond(bounds[0]) <= _MOST_DIRECT_DOUBT
    sure = (p_dif > 0.5) & (p_dif >= certainty)
    first_that_holds = {
        "large": sure & (p_large > 0.5),
        "moderate": sure,
        "probable": p_dif > 0.5,
        "negligible": ((size <= bounds[0]).mean(axis=0) >= certainty) & agrees & may_clear,
        "small": differs,
    }
    verdict = np.select(list(first_that_holds.values()), list(first_that_holds), "inconclusive")
    flagged = np.isin(verdict, FLAGGED)
    uniform = 2 * (effect**2).mean(axis=0) >= (size**2).mean(axis=0)
    return {
        "p_dif": p_dif,
        "flagged": flagged,
        "kind": np.select([~flagged, uniform], ["none", "uniform"], "nonuniform"),
        "verdict": verdict,
        "p_positive": p_positive,
        "p_ets_a": 1 - beyond_a,
        "p_ets_b": beyond_a - beyond_b,
        "p_ets_c": beyond_b,
    }


def hangs_on_linking(effect: np.ndarray, size: np.ndarray, given: np.ndarray) -> np.ndarray:
    """(contrast,), from draws (draw, contrast, item) in units of the negligible bound.

    Relinking the groups moves all effects together. It can turn verdicts if the average item's
    effect is uncertain by most of the bound, or if the items with DIF could be the majority.
    """
    counted = np.maximum(given.sum(axis=-1), 1)
    average = np.where(given, effect, 0).sum(axis=-1) / counted
    width = np.ptp(np.quantile(average, [0.025, 0.975], axis=0), axis=0)
    return (width > 0.7) | (((size > 1).sum(axis=-1) / counted).mean(axis=0) > 0.4)
