"""Where the searches for a mode start."""

import numpy as np

from bayesdif.model.build import Model
from bayesdif.model.loadings import RoughFit, rough_fits
from bayesdif.model.parameters.rows import NONE, where
from bayesdif.model.parameters.table import ParameterTable
from bayesdif.model.prior_forms import Normal


def rough_position(model: Model) -> np.ndarray:
    """The likeliest of `rival_starts`."""
    return rival_starts(model)[0]


def rival_starts(model: Model) -> list[np.ndarray]:
    """Positions, the likeliest first. There are several only where the keying is in doubt."""
    return [_position(model, rough) for rough in rough_fits(model.responses, model.factors)]


def prior_means(table: ParameterTable) -> np.ndarray:
    """A position with each normal prior's mean, and 0 elsewhere."""
    position = np.zeros(table.layout.size)
    for rows in table.sites.values():
        if isinstance(rows.prior[0], Normal):
            position[rows.slot] = [prior.mean for prior in rows.prior]
    return position


def _position(model: Model, rough: RoughFit) -> np.ndarray:
    """Items from their proportions and rough loadings; groups alike."""
    responses, items, table = model.responses, model.items, model.table
    loading = rough.loadings.T
    parameters = np.zeros(len(items.roles))
    for batch in items.batches:
        slope = 1.7 * loading[batch.items]
        if batch.family.steps == "adjacent":
            slope = slope / np.sqrt(batch.categories - 1)
        if not batch.family.continuous:
            slope = slope / np.sqrt(1 - (loading[batch.items] ** 2).sum(axis=1, keepdims=True))
        parameters[batch.slopes] = slope
        for item, locations, shapes in zip(batch.items, batch.locations, batch.shapes, strict=True):
            counts = (responses.column(item).values == np.arange(batch.categories)[:, None]).sum(
                axis=1
            )
            proportions = (counts + 0.5) / (counts + 0.5).sum()
            parameters[locations], parameters[shapes] = batch.family.start(proportions)
        # Routing gives hard items to able persons, so that all proportions look alike.
        parameters[batch.locations] -= np.vecdot(slope, rough.takers.T[batch.items])[:, None]
    position = prior_means(table)
    # Tied items start from their average.
    rows = table.select(column=NONE)
    rows = where(rows, (rows.place != NONE) & (rows.slot != NONE))
    slots, tie = np.unique(rows.slot, return_inverse=True)
    position[slots] = np.bincount(tie, parameters[rows.place] / rows.multiplier) / np.bincount(tie)
    return position
