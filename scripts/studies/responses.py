"""Simulated responses and their true effects, made without `bayesdif.simulate`.

A *curve* is the chance of reaching each score above the lowest: (person or node, item, split).
"""

import numpy as np
import pandas as pd
from scipy.special import logit

BOUND = 0.426


def draw_scores(generator: np.random.Generator, curves: np.ndarray) -> np.ndarray:
    return (generator.random((*curves.shape[:2], 1)) < curves).sum(axis=-1).astype(float)


def item_names(count: int) -> list[str]:
    return [f"I{number:02}" for number in range(1, count + 1)]


def as_frame(scores: dict[str, np.ndarray]) -> pd.DataFrame:
    """From each group's scores."""
    frames = (
        pd.DataFrame(each, columns=item_names(each.shape[1])).assign(group=group)
        for group, each in scores.items()
    )
    return pd.concat(frames, ignore_index=True)


def true_effects(focal: np.ndarray, fair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`effect` and `size` as `Fit.dif` defines them, from two curves at the focal traits."""
    focal, fair = (np.clip(curves, 1e-12, 1 - 1e-12) for curves in (focal, fair))
    gap = logit(focal) - logit(fair)
    # The mean of p (1 - p) between the two log-odds.
    weights = np.divide(focal - fair, gap, out=fair * (1 - fair), where=abs(gap) > 1e-6)
    effect, square = (np.average(x, axis=(0, 2), weights=weights) for x in (gap, gap**2))
    return effect, np.sqrt(square)
