"""Equally spaced grids on standard normal traits."""

from typing import NamedTuple

import numpy as np

from bayesdif.model.arrays import Array, namespace

TOLERANCE = 0.05
"""The numerical error allowed in the log-likelihood of all the data together."""


class Grid(NamedTuple):
    """Nodes and the logarithms of their normalized weights."""

    nodes: Array
    """(node,), or (trait, node) for several traits."""
    log_weights: Array

    def log_weights_for(self, table: Array) -> Array:
        """For a table (..., node) that may go on with classes off the scale, which weigh 1."""
        classes = table.shape[-1] - self.log_weights.shape[-1]
        weights = namespace(self.log_weights).pad(self.log_weights, (0, classes))
        return weights.astype(table.dtype)


def normal_grid(nodes: int, limit: float, traits: int = 1) -> Grid:
    """`nodes` points from -limit to limit along each trait, without the corners.

    For smooth, bell-shaped integrands the error of equal spacing falls like
    exp(-2 pi^2 (SD / step)^2), so the step has to follow a person's posterior SD.
    """
    points = np.linspace(-limit, limit, nodes)
    if traits > 1:
        points = np.reshape(np.meshgrid(*[points] * traits), (traits, -1))
        points = points[:, np.linalg.norm(points, axis=0) < limit * (1 + 1 / nodes)]
    density = np.exp(-0.5 * (np.atleast_2d(points) ** 2).sum(axis=0))
    return Grid(points, np.log(density / density.sum()))
