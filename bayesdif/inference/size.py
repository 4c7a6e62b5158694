"""Which models are too long for algebra on all their items at once."""

from collections.abc import Sequence

import numpy as np

from bayesdif.inference.integration.integrator import Integrator
from bayesdif.inference.laplace import Expansion, expand
from bayesdif.inference.long_tests.expansion import SparseExpansion, expand_sparsely
from bayesdif.inference.long_tests.information import item_curvature
from bayesdif.model.build import Model

AnyExpansion = Expansion | SparseExpansion

_MOST_DENSE = 400
_FEWEST_ITEMS = 50
"""With fewer, each item says so much about the trait that they cannot be taken one by one."""


def is_long(model: Model) -> bool:
    """Whether it is worked item by item. Additions do not count, so that rivals are alike."""
    points, design = model.responses.points, model.design
    parameters = sum(len(each) or 3 for each in points) * (1 + design.terms + bool(design.blocks))
    return model.items.traits == 1 and len(points) >= _FEWEST_ITEMS and parameters > _MOST_DENSE


def expansion_at(
    integrator: Integrator, position: np.ndarray, earlier: Sequence[np.ndarray] = ()
) -> AnyExpansion:
    """The sparse one for a long model, unless a survey adjustment mixes all its items.

    It is exact along the steps from the `earlier` positions.
    """
    model, grid = integrator.model, integrator.grid
    cells = model.equations.cells(position)
    if grid is None or not is_long(model) or model.equations.adjustment is not None:
        return expand(model.equations, position, integrator.curvature(cells))
    steps = np.reshape(
        [cells - model.equations.cells(each) for each in earlier], (-1, *cells.shape)
    )
    curvature = item_curvature(model, integrator.patterns, cells, grid, steps)
    return expand_sparsely(model, position, curvature)
