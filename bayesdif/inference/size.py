"""Which models are too long for algebra on all their items at once."""

from bayesdif.model.build import Model

_MOST_DENSE = 400
_FEWEST_ITEMS = 50
"""With fewer, each item says so much about the trait that they cannot be taken one by one."""


def is_long(model: Model) -> bool:
    """Whether it is worked item by item. Additions do not count, so that rivals are alike."""
    points, design = model.responses.points, model.design
    parameters = sum(len(each) or 3 for each in points) * (1 + design.terms + bool(design.blocks))
    return model.items.traits == 1 and len(points) >= _FEWEST_ITEMS and parameters > _MOST_DENSE
