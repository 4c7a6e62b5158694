"""Which models the item-by-item sampler takes.

The thresholds are judged from the jobs in `docs/performance.md`. That for several traits has not
been timed.
"""

from bayesdif.inference.size import is_long
from bayesdif.inference.survey.clusters import needs_adjustment
from bayesdif.model.build import Model

_FEWEST_ANSWERS = 18
"""Of the average person, for each trait. With fewer, the traits had better be integrated
out, as split HMC does."""
_MANY_RESPONSES, _MANY_GROUPS, _MANY_CELLS = 1_000_000, 50, 1000
_MANY_ITEMS = 100
"""With several traits."""
_MANY_GUESSED = 250_000
"""Responses, where a parameter such as guessing bends the posterior."""


def is_by_item(model: Model) -> bool:
    return model.spec.sampler == "tuned" and pays(model)


def pays(model: Model) -> bool:
    """Whether it is faster than split HMC. The additions never decide for a survey design."""
    if is_long(model):
        return True
    responses, design = int(model.responses.answered.sum()), model.design
    if (
        needs_adjustment(model)
        or responses < _FEWEST_ANSWERS * len(design.cell) * model.items.traits
    ):
        return False
    if model.items.traits > 1:
        return model.factors.form == "correlated" and len(model.anchors) >= _MANY_ITEMS
    if design.blocks >= _MANY_GROUPS or len(design.matrix) >= _MANY_CELLS:
        return True
    if model.equations.traits.density.parameters:
        return False  # Given the traits of a short test, their shape moves slowly.
    return (design.blocks > 0 and responses >= _MANY_RESPONSES) or (
        model.items.is_bent and responses >= _MANY_GUESSED
    )
