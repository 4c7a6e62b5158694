"""Item families by the names that users give them. Each module here lists its own."""

import importlib
import pkgutil

import numpy as np

from bayesdif.data import limits
from bayesdif.model.arrays import Array
from bayesdif.model.families import continuous
from bayesdif.model.families.base import Family

_MODULES = (importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}."))
FAMILIES: dict[str, Family] = dict(
    sorted(pair for module in _MODULES for pair in getattr(module, "FAMILIES", {}).items())
)
SHAPE_PARAMETERS = {
    shape.name: shape
    for family in FAMILIES.values()
    for shape in family.shapes(2 if family.binary else limits.CATEGORIES)
}
NEEDING_A_PRIOR = [name for name, shape in SHAPE_PARAMETERS.items() if shape.needs_prior]
SHAPE_DIFFERENCES = {
    shape.difference.kind: shape.difference
    for shape in SHAPE_PARAMETERS.values()
    if shape.difference
}


def draw_answers(family: Family, table: Array, generator: np.random.Generator) -> np.ndarray:
    """Log-probabilities (..., category, person) to categories, or to standardized measurements."""
    table = np.asarray(table)
    if family.continuous:
        mean, variance = continuous.moments(table)
        return generator.normal(mean, np.sqrt(variance))
    left = generator.random(table[..., 0, :].shape, table.dtype)
    answers = np.zeros(left.shape, np.int8)
    for category in range(table.shape[-2] - 1):
        left -= np.exp(table[..., category, :])
        answers += left > 0
    return answers
