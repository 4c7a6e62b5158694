"""From draws of an item's effect to a verdict."""

import numpy as np

from bayesdif.model.spec import ETS_BOUNDS

NOT_GIVEN = "not given"


def decide(
    effect: np.ndarray, size: np.ndarray, bounds: np.ndarray, error: np.ndarray, certainty: float
) -> dict[str, np.ndarray]:
    """Columns of the item table, from draws (draw, ...) and `bounds` (2, ...).

    `error` is the effect's standard error from the item's own responses. Where that could not
    have shown the effect to be within the bound, a low `p_dif` rests on the prior and on the
    other items, and the verdict stays inconclusive.
    """
    p_dif, p_large = ((size > bound).mean(axis=0) for bound in bounds)
    beyond_a, beyond_b = ((size > bound).mean(axis=0) for bound in ETS_BOUNDS)
    flagged = p_dif > 0.5
    negligible = (p_dif <= 1 - certainty) & (1.645 * error < bounds[0])
    sure = flagged & (p_dif >= certainty)
    uniform = 2 * (effect**2).mean(axis=0) >= (size**2).mean(axis=0)
    return {
        "p_dif": p_dif,
        "flagged": flagged,
        "kind": np.select([~flagged, uniform], ["none", "uniform"], "nonuniform"),
        "verdict": np.select(
            [sure & (p_large > 0.5), sure, negligible],
            ["large", "moderate", "negligible"],
            "inconclusive",
        ),
        "p_positive": (effect > 0).mean(axis=0),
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
