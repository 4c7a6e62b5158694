"""How many draws of a model fit in memory."""

from bayesdif.data import limits
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.inference.integration.choice import bytes_for_nodes
from bayesdif.inference.size import is_long
from bayesdif.inference.survey.clusters import needs_adjustment
from bayesdif.model.build import Model

_LEAST_DRAWS = 2000
_BORDER_PER_COLUMN = 30
"""With the additions that the data may call for."""


def affordable_draws(model: Model) -> int:
    """The most draws per chain that fit in memory. Raises `DataError` if too few do."""
    layout, items, chains = model.table.layout, model.items, model.spec.chains
    assert chains is not None
    is_linear = is_long(model) and is_by_item(model)
    fixed = (_item_by_item if is_linear else _all_together)(model, chains)
    width = max(batch.positions.shape[1] for batch in items.batches)
    reported = len(model.design.labels) * len(items.points) * (width + 3)
    per_draw = 2 * (9 * layout.size + 8 * reported)  # An indicator takes one byte.
    limits.require_memory(
        fixed + per_draw * min(_LEAST_DRAWS, chains * model.spec.max_draws),
        "This fit",
        "Use fewer items, groups, persons or covariate values.",
    )
    return int((limits.usable_memory() - fixed) / per_draw / chains)


def _all_together(model: Model, chains: int) -> int:
    """The bytes that the dense algebra takes."""
    layout, design, items = model.table.layout, model.equations.design, model.items
    persons = len(model.responses.group)
    local = layout.outer_size + (layout.width if layout.blocks else 0)
    coordinates = design.within.shape[1] * len(items.roles)
    fixed = persons * _rows(model) * (40 if items.is_continuous.any() else 12)
    fixed += 8 * len(design.membership) * (max(local, coordinates) ** 2) * (14 + chains)
    fixed += _tables(model, chains) + bytes_for_nodes(model, chains)
    if needs_adjustment(model) and not is_by_item(model):
        fixed += 24 * persons * coordinates
    if model.spec.sampler != "tuned":
        fixed += 8 * layout.size**2 * 6 * chains
    return fixed


def _item_by_item(model: Model, chains: int) -> int:
    """The same for a long model's responses, tables, and the border of its `SparseExpansion`."""
    layout, design = model.table.layout, model.equations.design
    per_unit = _BORDER_PER_COLUMN * design.within.shape[1]
    border = per_unit * len(design.membership)
    of_mode = 24 * border * (border + layout.outer_size) + 100 * per_unit * layout.size
    of_data = (290 if needs_adjustment(model) else 80) * int(model.responses.answered.sum())
    of_data += 24 * per_unit * len(model.responses.group)
    return of_mode + of_data + _tables(model, chains)


def _tables(model: Model, chains: int) -> int:
    return 8 * len(model.design.matrix) * _rows(model) * 40 * 6 * chains


def _rows(model: Model) -> int:
    return sum(batch.categories * len(batch.items) for batch in model.items.batches)
