"""Where the searches for a mode start."""

import numpy as np

from bayesdif.model.build import Model
from bayesdif.model.loadings import rough_loadings


def rough_position(model: Model) -> np.ndarray:
    """Items from their proportions and item-rest correlations; groups alike."""
    responses, items, structure = model.responses, model.items, model.structure
    loading = rough_loadings(responses, model.factors).T
    parameters = np.zeros(len(items.roles))
    for batch in items.batches:
        slope = 1.7 * loading[batch.items]
        if batch.family.steps == "adjacent":
            slope = slope / np.sqrt(batch.categories - 1)
        if not batch.family.continuous:
            slope = slope / np.sqrt(1 - (loading[batch.items] ** 2).sum(axis=1, keepdims=True))
        parameters[batch.slopes] = slope
        for item, locations, shapes in zip(batch.items, batch.locations, batch.shapes, strict=True):
            counts = (responses.values[:, item] == np.arange(batch.categories)[:, None]).sum(axis=1)
            proportions = (counts + 0.5) / (counts + 0.5).sum()
            parameters[locations], parameters[shapes] = batch.family.start(proportions)
    free, shared = structure.multiplier != 0, structure.shared_mean.copy()
    ties = np.bincount(structure.source[free])
    sums = np.bincount(structure.source[free], parameters[free] / structure.multiplier[free])
    shared[: len(ties)], coefficients = sums / ties, np.zeros(structure.active.shape)
    if structure.searched is not None:
        coefficients[0] = structure.searched @ parameters
    return np.append(shared, coefficients)
