"""Numerical derivatives of NumPy functions, which serve every item family alike.

Each default step balances the formula's error against rounding, for values of about unit size
in double precision.
"""

from collections.abc import Callable

import numpy as np

ArrayFunction = Callable[[np.ndarray], np.ndarray]

_SECOND_ORDER_STEP = 1e-4
_VALUES_AT_ONCE = 50_000


def central_difference(
    function: ArrayFunction, at: np.ndarray, direction: np.ndarray, step: float = 1e-5
) -> np.ndarray:
    """The derivative along `direction`, or along a stack of them if `function` takes stacks."""
    return (function(at + step * direction) - function(at - step * direction)) / (2 * step)


def forward_difference(
    function: ArrayFunction,
    at: np.ndarray,
    direction: np.ndarray,
    value: np.ndarray,
    step: float = 1e-7,
) -> np.ndarray:
    """The same from `value`, which is function(at): half the work, and fewer correct digits."""
    return (function(at + step * direction) - value) / step


def item_derivatives(
    table: ArrayFunction, parameters: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """(own parameter, ..., item, row, node): each item's rows in each of its own parameters.

    `table` takes (..., parameter) to (..., item, row, node), and `positions` (item, own parameter)
    says where each item's parameters are. No item's rows depend on another's parameters, so all
    items move at once. A parameter that items share must be in the same column for each.
    """
    directions = _own_directions(parameters, positions)
    return np.array([central_difference(table, parameters, each) for each in directions])


def item_derivatives_and_hessians(
    table: ArrayFunction, parameters: np.ndarray, positions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`item_derivatives`, and the Hessian of each item's rows summed with `weights`.

    The weights, such as expected counts, are shaped like the table. The Hessians are
    (..., item, own parameter, own parameter).
    """
    steps, centre = _SECOND_ORDER_STEP * _own_directions(parameters, positions), table(parameters)
    count, (a, b) = len(steps), np.triu_indices(len(steps), 1)
    moves = np.concatenate([steps, -steps, steps[a] + steps[b]])
    moves = moves.reshape(len(moves), *[1] * (parameters.ndim - 1), -1)
    # A small table's cost is that of the calls, so they are made together.
    size, changes = max(_VALUES_AT_ONCE // centre.size, 1), np.empty((len(moves), *centre.shape))
    for first in range(0, len(moves), size):
        few = np.s_[first : first + size]
        np.subtract(table(parameters + moves[few]), centre, out=changes[few])
    up, down = changes[:count], changes[count : 2 * count]
    sums = np.moveaxis(np.einsum("k...rq,...rq->k...", changes, weights), 0, -1)
    of_up, of_down, of_both = np.split(sums, [count, 2 * count], axis=-1)
    hessians = (of_up + of_down)[..., None] * np.eye(count)
    hessians[..., a, b] = hessians[..., b, a] = of_both - of_up[..., a] - of_up[..., b]
    return (up - down) / (2 * _SECOND_ORDER_STEP), hessians / _SECOND_ORDER_STEP**2


def _own_directions(parameters: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(own parameter, parameter): 1 at that parameter of every item."""
    directions = np.zeros((positions.shape[1], parameters.shape[-1]))
    directions[np.arange(len(directions)), positions] = 1
    return directions
