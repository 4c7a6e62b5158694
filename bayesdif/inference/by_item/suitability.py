"""Which models the item-by-item sampler takes."""

from bayesdif.inference.size import is_long
from bayesdif.model.build import Model


def is_by_item(model: Model) -> bool:
    return model.spec.sampler == "tuned" and is_long(model)
