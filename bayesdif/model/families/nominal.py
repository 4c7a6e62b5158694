"""Bock's nominal model: log(P(k) / P(k - 1)) = slope_k * trait + d_k.

Each step has a slope of its own, of either sign, so the categories need no order.
"""

import numpy as np

from bayesdif.model.families.base import Family
from bayesdif.model.families.partial_credit import from_step_logits

NOMINAL = Family(
    "nominal response",
    lambda predictors, shapes, link: from_step_logits(predictors),
    lambda k: (),
    lambda proportions: (np.diff(np.log(proportions)), np.zeros(0)),
    lambda shapes: shapes.sum(axis=-1, keepdims=True),
    slopes="per step",
    steps="adjacent",
    logit_only=True,
)
FAMILIES = {"nominal": NOMINAL}
