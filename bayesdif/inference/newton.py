"""Newton's method with step halving, for one problem or for many independent ones at once.

Values are (..., parameter), and the leading axes, if there are any, run over the problems. The
caller supplies the steps, so the information may be the observed or the expected one (Fisher
scoring), and may be inverted in whatever way suits it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np


class Evaluation(Protocol):
    """The objective at some values, with whatever else the next step needs from there."""

    @property
    def height(self) -> float | np.ndarray:
        """(...,): what is maximized. NaN or minus infinity where the values are not admissible."""
        ...


class Height(NamedTuple):
    """An `Evaluation` with nothing more."""

    height: float


Point = TypeVar("Point", bound=Evaluation)


@dataclass(frozen=True, eq=False)
class Ascent(Generic[Point]):
    """Where `ascend` stopped."""

    values: np.ndarray
    point: Point
    step: np.ndarray
    """The step that would come next."""
    converged: np.ndarray
    """(...,)."""


def ascend(
    evaluate: Callable[[np.ndarray], Point],
    newton_step: Callable[[Point], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    *,
    tolerance: float,
    most_steps: int,
    longest: float = np.inf,
    slack: float = 0.0,
) -> Ascent[Point]:
    """Maximize each problem's height. `newton_step` gives the full step and the gradient.

    A problem has converged when step . gradient, the squared Newton decrement, is below
    `tolerance`. It then stays where it is, as does one that no part of its step improves. No
    value moves by more than `longest` in a step, and the height may fall by a rounding `slack`.
    """
    values, point, taken = start, evaluate(start), 0
    stuck = np.zeros(start.shape[:-1], dtype=bool)
    while True:
        step, gradient = newton_step(point)
        converged = np.vecdot(step, gradient) < tolerance
        resting = converged | stuck
        if resting.all() or taken == most_steps:
            return Ascent(values, point, step, converged)
        if longest < np.inf:
            step = shortened(step, longest)
        step = np.where(resting[..., None], 0, step)
        floor = np.where(resting, -np.inf, point.height - slack)
        values, point, rose = halve_step(evaluate, values, step, floor)
        stuck, taken = stuck | ~rose, taken + 1


def halve_step(
    evaluate: Callable[[np.ndarray], Point],
    values: np.ndarray,
    step: np.ndarray,
    floor: float | np.ndarray,
    tries: int = 30,
) -> tuple[np.ndarray, Point, np.ndarray]:
    """Take the first of step, step / 2, step / 4, ... that ends above the height `floor`.

    Returns the new values, the evaluation there, and which problems found such a step. The
    others keep their values.
    """
    rose = np.zeros(values.shape[:-1], dtype=bool)
    for _ in range(tries):
        point = evaluate(moved := values + step)
        rose = np.asarray(point.height > floor)
        if rose.all():
            return moved, point, rose
        step = np.where(rose[..., None], step, step / 2)
    moved = np.where(rose[..., None], values + step, values)
    return moved, evaluate(moved), rose


def shortened(step: np.ndarray, longest: float) -> np.ndarray:
    """Each problem's step in the same direction, with no entry larger than `longest`."""
    return step / np.maximum(np.abs(step).max(axis=-1, keepdims=True, initial=0) / longest, 1)
