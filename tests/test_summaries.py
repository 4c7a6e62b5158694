"""The summaries of the draws, and the formulas that run in NumPy or compiled on a GPU."""

import numpy as np
import pytest
from designs import design
from helpers import model_of
from scipy import stats

import bayesdif as bd
from bayesdif.effects.items import item_effects, table_effects
from bayesdif.inference import diagnostics, run
from bayesdif.inference.integration import grid_information
from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.model.arrays import twice_the_ranks
from bayesdif.model.parameters.start import rival_starts
from bayesdif.results import reported as reporting
from bayesdif.results.contrasts import both_sides, contrasts
from bayesdif.runtime import devices, offload

LIKE_A_GPU = devices.place("cpu")._replace(side_by_side=True, memory=2**30)


def with_draws(frame, options, count=7):
    model = model_of(frame, **options)
    start = rival_starts(model)[0]
    noise = np.random.default_rng(0).normal(0, 0.3, (count, len(start)))
    return model, contrasts(model, 0), start + noise


@pytest.fixture
def everything_offloaded(monkeypatch):
    monkeypatch.setattr(offload, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(offload, "_ON_DEVICE", 1000)


@pytest.mark.parametrize("name", ["many groups", "two traits"])
def test_straight_log_odds_give_the_effects_of_the_whole_table(name):
    model, pairs, position = with_draws(*design(name))
    *sides, latent = both_sides(model, position, pairs)
    items, over = model.items, latent.quadrature()
    tables = [
        [each.log_probabilities(side, over.nodes) for each in items.batches] for side in sides
    ]
    expected = table_effects(items, *tables, over, "information")
    for found, wanted in zip(
        item_effects(items, *sides, latent, "information"), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_a_large_fit_keeps_its_items_draws_in_single_precision(monkeypatch):
    given = with_draws(bd.simulate([30] * 11, 100, seed=1), {})
    single = reporting.reported(*given)
    monkeypatch.setattr(reporting, "_MOST_IN_DOUBLE", np.inf)
    assert single["effect"].dtype == np.float32 and single["mean"].dtype == np.float64
    for name, values in reporting.reported(*given).items():
        np.testing.assert_allclose(single[name], values, rtol=1e-7, atol=1e-30)


def test_ranks_with_ties_are_scipys():
    values = np.random.default_rng(0).exponential(size=(5, 1024))
    values[1], values[2], values[3] = values[1].round(1), 0, 1 + 1e-9 * values[3].round(2)
    assert (twice_the_ranks(values) == 2 * stats.rankdata(values, axis=1) - 2).all()


def test_lengthening_keeps_each_chains_draws():
    array = np.random.default_rng(0).normal(size=(4, 50, 3))
    before = array.copy()
    run._lengthen(array, 60)
    assert array.shape == (4, 60, 3) and (array[:, :50] == before).all()


@pytest.mark.parametrize(
    ("name", "options"), [("mixed families", {}), ("many groups", {"latent": "flexible"})]
)
def test_compiled_effects_are_numpys(name, options, everything_offloaded):
    frame, usual = design(name)
    given, compiled = (
        with_draws(frame, usual | options),
        offload.compiled(reporting.bundle_effects, "weighting"),
    )
    before = compiled._cache_size()
    with LIKE_A_GPU.active():
        found = reporting.reported(*given)
    assert compiled._cache_size() == before + 1
    for key, values in reporting.reported(*given).items():
        np.testing.assert_allclose(found[key], values, atol=1e-9, err_msg=key)


def test_compiled_diagnostics_are_numpys(everything_offloaded):
    draws = np.random.default_rng(0).normal(size=(4, 101, 5)).cumsum(axis=1).round(1)
    with LIKE_A_GPU.active():
        found = diagnostics._judged(draws)
    assert offload.compiled(diagnostics.rhat_and_ess)._cache_size()
    np.testing.assert_allclose(found, diagnostics._judged(draws), rtol=1e-4)


def test_a_compiled_likelihood_and_curvature_are_numpys(everything_offloaded, monkeypatch):
    frame, options = design("groups and a covariate")
    model, _, position = with_draws(
        frame, options | {"family": {"I01": "nominal"}, "latent": "flexible"}
    )
    cells = model.equations.cells(position[0])
    integrator = for_likelihood(model, cells)
    monkeypatch.setattr(grid_information, "_VALUES_ON_DEVICE", 10_000)
    with LIKE_A_GPU.active():
        found = integrator.log_likelihood(cells), *integrator.curvature(cells, True)
    assert offload.compiled(grid_information._score_products, "with_scores")._cache_size() == 1
    expected = integrator.log_likelihood(cells), *integrator.curvature(cells, True)
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5)
