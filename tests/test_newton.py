"""The shared Newton ascent and numerical derivatives, against closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit

from bayesdif.inference import finite_differences as differences
from bayesdif.inference.newton import ascend, halve_step


def hyperbola(values):
    """-sqrt(1 + x^2), on which full Newton steps diverge from any |x| > 1."""
    return SimpleNamespace(height=-np.sqrt(1 + values**2).sum(axis=-1), values=values)


def newton_step(at):
    x = at.values
    return -x * (1 + x**2), -x / np.sqrt(1 + x**2)


def climb(start, step=newton_step, **options):
    options = {"tolerance": 1e-14, "most_steps": 50, **options}
    return ascend(hyperbola, step, np.array(start, dtype=float), **options)


def test_halving_reaches_a_maximum_that_full_steps_overshoot():
    found = climb([5, -3])
    assert found.converged
    assert_allclose(found.values, 0, atol=1e-7)
    assert found.point.height == pytest.approx(-2)


def test_problems_in_a_batch_end_where_they_would_alone():
    starts = [[5, -3], [0.1, 0.2], [0, 0], [40, 1]]
    found = climb(starts, tolerance=1e-3)
    assert found.converged.all()
    assert_array_equal(found.values, [climb(each, tolerance=1e-3).values for each in starts])


def test_steps_are_limited_in_length_and_in_number():
    found = climb([[10], [0.5]], longest=0.5, most_steps=3)
    assert_array_equal(found.converged, [False, True])
    assert_allclose(found.values[0], 8.5)
    assert_array_equal(found.step, newton_step(found.point)[0])


@pytest.mark.parametrize("wrong", [-1, np.nan])
def test_a_problem_that_cannot_rise_stays_and_does_not_hold_up_the_others(wrong):
    calls = []

    def step(at):
        calls.append(at)
        return tuple(each * [[wrong], [1]] for each in newton_step(at))

    found = climb([[2], [2]], step)
    assert_array_equal(found.converged, [False, True])
    assert_allclose(found.values, [[2], [0]], atol=1e-7)
    assert_allclose(found.point.height, [-np.sqrt(5), -1])
    assert len(calls) < 10


def test_halving_takes_the_longest_step_that_ends_above_the_floor():
    start, step = np.array([1.0]), np.array([-12.0])
    assert halve_step(hyperbola, start, step, -np.sqrt(2))[0] == -0.5
    assert halve_step(hyperbola, start, step, -3)[0] == -2
    values, point, rose = halve_step(hyperbola, start, step, -np.sqrt(2), tries=3)
    assert (values, point.values, rose) == (1, 1, False)


def test_directional_derivatives():
    at, directions = np.array([0.3, -1.2]), np.array([[1, 0], [2, -0.5], [0, 0]])
    exact = np.cos(at) * directions
    assert_allclose(differences.central_difference(np.sin, at, directions), exact, atol=1e-9)
    forward = differences.forward_difference(np.sin, at, directions, np.sin(at))
    assert_allclose(forward, exact, atol=1e-6)


def test_item_derivatives_are_those_of_logistic_items_with_a_shared_slope():
    rng, nodes = np.random.default_rng(0), np.linspace(-3, 3, 7)
    positions, parameters = np.array([[0, 1], [0, 3], [0, 4]]), rng.normal(size=(2, 5))
    sign, design = np.array([[-1], [1]]), np.array([nodes, np.ones(7)])

    def logits(parameters):
        return (parameters[..., positions] @ design)[..., None, :]

    def table(parameters):
        return log_expit(sign * logits(parameters))

    right, weights = expit(logits(parameters)), rng.uniform(size=(2, 3, 2, 7))
    exact = ([[0], [1]] - right) * design[:, None, None, None]
    assert_allclose(differences.item_derivatives(table, parameters, positions), exact, atol=1e-8)
    first, second = differences.item_derivatives_and_hessians(table, parameters, positions, weights)
    assert_allclose(first, exact, atol=1e-7)
    information = np.einsum("gikq,aq,bq->giab", weights * right * (1 - right), design, design)
    assert_allclose(second, -information, atol=2e-3)
