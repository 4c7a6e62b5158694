"""About how long a fit takes a CPU. It warns of a long one, and decides whether a GPU would pay.

The constants are CPU seconds, set by hand to match the jobs in `docs/performance.md`. They are
often off by a factor of two, and by more where the chains mix slowly.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from bayesdif.data.limits import usable_cores
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.model.build import Model

COMPILATION = 6
_CHAINS = 4


class Cost(NamedTuple):
    """CPU seconds."""

    mode: float
    sampling: float
    """With the summaries of the draws."""


def cost(model: Model) -> Cost:
    """Before the additions are chosen, that is without them."""
    size = _Size.of(model)
    if model.spec.sampler != "tuned":
        sampling = _stock_nuts(size)
    else:
        sampling = _item_by_item(model, size) if is_by_item(model) else _split_hmc(model, size)
    return Cost(_mode(model, size), sampling + 5e-4 * len(model.design.labels) * size.rows)


def cpu_seconds(models: Collection[Model]) -> float:
    return COMPILATION + sum(sum(cost(model)) for model in models)


def waiting_seconds(models: Collection[Model]) -> float:
    """On this machine's cores. One fit shares out its chains, and several are shared out whole."""
    cores = len(usable_cores())
    if len(models) != 1:
        return cpu_seconds(models) / max(min(cores, len(models)), 1)
    (model,) = models
    mode, sampling = cost(model)
    return COMPILATION + mode + sampling / min(cores, model.spec.chains or _CHAINS)


class _Size(NamedTuple):
    responses: float
    """In distinct patterns. One of k categories counts as k / 2."""
    rows: int
    """Of a cell's table."""
    cells: int

    @classmethod
    def of(cls, model: Model) -> "_Size":
        responses, cells = model.responses, len(model.design.matrix)
        categories = [len(points) or 6 for points in responses.points]
        total, persons = responses.answered.sum(axis=0) @ categories / 2, len(responses.group)
        if not model.items.is_continuous.any():
            total *= min(cells * math.prod(categories), persons) / persons
        return cls(float(total), sum(categories), cells)


def _mode(model: Model, size: _Size) -> float:
    return (1.5e-6 * size.responses + 1e-4 * size.cells * size.rows) * model.items.traits**2


def _split_hmc(model: Model, size: _Size) -> float:
    layout, traits = model.table.layout, model.items.traits
    likelihood = (4e-5 if layout.blocks else 5e-6) * size.responses + 2e-3 * size.cells * size.rows
    factors = 3.2e-7 * (layout.terms * layout.width) ** 3 + 3e-6 * layout.blocks * layout.width**3
    # These make the posterior less normal, so that a draw takes more steps.
    likelihood *= 7 if model.items.is_bent else 1
    likelihood *= 2 if "shape" in model.additions else 1
    return 0.3 + likelihood * traits * min(traits, 4) ** 2.5 + factors


def _item_by_item(model: Model, size: _Size) -> float:
    layout, nodes = model.table.layout, min(50, 8 * len(model.design.cell) / size.cells)
    sweep = 1e-3 + 5e-9 * size.responses + 1.2e-8 * size.cells * size.rows * nodes
    sweep += 1e-6 * layout.blocks * layout.width
    return COMPILATION + sweep * (4500 if size.cells < 3 else 8000) * model.items.traits


def _stock_nuts(size: _Size) -> float:
    return 20 + 5e-3 * size.responses + 0.5 * size.cells * size.rows
