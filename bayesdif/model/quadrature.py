"""Equally spaced grids on a standard normal trait."""

from typing import NamedTuple

import numpy as np

from bayesdif.model.arrays import Array

TOLERANCE = 0.05
"""The numerical error allowed in the log-likelihood of all the data together."""


class Grid(NamedTuple):
    """Nodes and the logarithms of their normalized weights."""

    nodes: Array
    log_weights: Array


def normal_grid(nodes: int, limit: float) -> Grid:
    """`nodes` points from -limit to limit.

    For smooth, bell-shaped integrands the error of equal spacing falls like
    exp(-2 pi^2 (SD / step)^2), so the step has to follow a person's posterior SD.
    """
    points = np.linspace(-limit, limit, nodes)
    density = np.exp(-0.5 * points**2)
    return Grid(points, np.log(density / density.sum()))
