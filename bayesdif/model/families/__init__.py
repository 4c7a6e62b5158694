"""Item families by the names that users give them."""

import numpy as np

from bayesdif.model.families import asymptotes, continuous, graded, nominal, partial_credit, spline
from bayesdif.model.families.base import Family

FAMILIES: dict[str, Family] = {
    "rasch": graded.RASCH,
    "1pl": graded.ONE_PL,
    "2pl": graded.TWO_PL,
    "3pl": asymptotes.THREE_PL,
    "4pl": asymptotes.FOUR_PL,
    "graded": graded.GRADED,
    "pcm": partial_credit.PARTIAL_CREDIT,
    "gpcm": partial_credit.GENERALIZED,
    "rsm": partial_credit.RATING_SCALE,
    "nominal": nominal.NOMINAL,
    "spline": spline.SPLINE,
    "continuous": continuous.CONTINUOUS,
}


def draw_answers(family: Family, table: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Log-probabilities (..., category, person) to categories, or to standardized measurements."""
    if family.continuous:
        mean, variance = continuous.moments(table)
        return generator.normal(mean, np.sqrt(variance))
    left = generator.random(table[..., 0, :].shape, table.dtype)
    answers = np.zeros(left.shape, np.int8)
    for category in range(table.shape[-2] - 1):
        left -= np.exp(table[..., category, :])
        answers += left > 0
    return answers
