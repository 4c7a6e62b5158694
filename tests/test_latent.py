"""A trait that is not normal, and persons off the scale, against integration by SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import jit_once, model_of, of_cells, pack
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesdif as bd
from bayesdif.checks.replicates import Blocks
from bayesdif.inference.prepare import prepare
from bayesdif.model.additions.flexible import Flexible
from bayesdif.model.latent import Latent

Z = np.linspace(-9, 9, 3601)


def density_of(weights):
    """On `Z`, normalized by Simpson's rule."""
    tilted = stats.norm.pdf(Z) * np.exp(Flexible().log_tilt(Z, np.asarray(weights)))
    return tilted / integrate.simpson(tilted, x=Z)


@pytest.fixture(scope="module")
def frame():
    """Opposite skews, and DIF in the first item alone."""
    generator, focal = np.random.default_rng(1), np.repeat([0, 1], [1501, 1500])
    trait = stats.skewnorm.rvs(5 - 10 * focal, 2.4 * focal - 1.1, 1.5, random_state=generator)
    logits = 2 * trait[:, None] + np.linspace(-2.5, 2.5, 12) - np.outer(focal, np.eye(12)[5])
    answers = (generator.logistic(size=logits.shape) < logits) * 1
    return pd.DataFrame(answers).add_prefix("I").assign(group=focal)


@given(st.lists(st.floats(-2.5, 2.5), min_size=8, max_size=8))
def test_moments_densities_and_quantiles_match_integration(weights):
    latent = Latent(np.array([0.5]), np.array([[1.5]]), np.array(weights), Flexible())
    x, density = 0.5 + 1.5 * Z, density_of(weights) / 1.5
    mean = integrate.simpson(x * density, x=x)
    variance, third = (integrate.simpson((x - mean) ** k * density, x=x) for k in (2, 3))
    found = [latent.mean[0], latent.sd[0], latent.skewness]
    np.testing.assert_allclose(found, [mean, variance**0.5, third / variance**1.5], atol=1e-5)
    np.testing.assert_allclose(np.exp(latent.log_pdf(0, x)), density, atol=1e-6)
    shares, below = np.array([0.05, 0.5, 0.9]), integrate.cumulative_trapezoid(density, x)
    reached = np.interp(latent.quantiles(shares)[0], x[1:], below)
    np.testing.assert_allclose(reached, shares, atol=0.003)
    over = latent.quadrature()
    assert over.mean(latent.traits_at(over.nodes[None]))[0] == pytest.approx(mean, abs=0.02)


def test_the_weights_leave_the_mean_and_sd_nearly_alone():
    weights = np.random.default_rng(0).normal(0, 2, (200, 8))
    latent = Latent(np.zeros((200, 1)), np.ones((200, 1, 1)), weights, Flexible())
    assert np.quantile(np.abs([latent.mean, latent.sd - 1]), 0.9) < 0.06
    assert np.ptp(latent.skewness) > 3


def test_a_spiky_density_cannot_gain_from_a_coarse_grid(frame):
    mode = prepare(model_of(frame.iloc[:, [4, 5, 6, -1]], latent="flexible"))[0]
    cells = mode.cells.copy()
    cells[:, -8:] = [-30, 23, 60, -82, -16, 57, -17, -3]
    assert len(mode.integrator.patterns.cell) == 2 * 2**3  # Every pattern, in both groups.
    assert np.exp(mode.integrator.log_likelihood(cells)).sum() == pytest.approx(2)


def test_the_likelihood_its_curvature_and_replicates_follow_it(frame, double_precision):
    few = frame.iloc[::6, [4, 5, 6, 7, -1]]
    few = few.assign(I7=1 - few["I7"])
    mode = prepare(model_of(few, additions=["shape", "floor", "ceiling", "random"]))[0]
    model, cells, integrator = mode.model, mode.cells, mode.integrator

    def by_class(answers, cell):
        slope, location, chance, weights, log_odds = np.split(cell, [4, 8, 12, 20])
        right = special.expit(slope * Z[:, None] + location)
        on_scale = np.where(answers, right, 1 - right).prod(axis=1) * density_of(weights)
        each = [
            integrate.simpson(on_scale, x=Z),
            list(answers) == [0, 0, 0, 1],
            list(answers) == [1, 1, 1, 0],
            stats.bernoulli.pmf(answers, special.expit(chance[0])).prod(),
        ]
        return special.softmax([0, *log_odds]) * each

    rows = np.column_stack([model.responses.group, model.responses.values])
    patterns, first, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
    joint = np.array([by_class(row[1:], cells[int(row[0])]) for row in patterns])
    exact = joint.sum(axis=1)
    assert mode.log_likelihood() == pytest.approx(counts @ np.log(exact), abs=0.05)
    off_scale = integrator.off_scale(cells)[integrator.patterns.of_person[first]]
    np.testing.assert_allclose(off_scale, joint[:, 1:] / exact[:, None], atol=1e-3)

    compiled = of_cells(model, integrator.grid, pack(integrator.patterns, single=False))
    value, gradient = jit_once(jax.value_and_grad(compiled))(cells)
    assert value == pytest.approx(mode.log_likelihood(), abs=1e-6)
    expected = model.equations.design.within.T @ np.asarray(gradient)
    np.testing.assert_allclose(mode.curvature().gradient[0], expected.ravel(), atol=1e-4)

    blocks, generator = Blocks(model), np.random.default_rng(0)
    at = model.equations.standardize(mode.position)
    made = np.hstack(
        [
            blocks.joined(blocks.replicate(at, generator))[:, model.responses.members[1]]
            for _ in range(200)
        ]
    )
    own = patterns[:, 0] == 1
    shares = [(row[1:] == made.T).all(axis=1).mean() for row in patterns[own]]
    np.testing.assert_allclose(shares, exact[own], atol=0.006)


def test_a_fit_finds_it_and_uses_it_in_effects_scores_checks_plots_and_files(frame, tmp_path):
    bd.fit(frame, group="group", seed=1).save(tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    assert fit.additions == ("shape",) and list(np.flatnonzero(fit.dif()["flagged"])) == [5]
    first, second = stats.skewnorm(5, -1.1, 1.5), stats.skewnorm(-5, 1.3, 1.5)
    impact, dif = fit.impact().iloc[1], fit.dif().iloc[5]
    assert impact["mean_low"] < (second.mean() - first.mean()) / first.std() < impact["mean_high"]
    assert impact["skewness_low"] < second.stats("s") < impact["skewness_high"] < 0
    points = second.expect(lambda x: special.expit(2 * x - 1.227) - special.expit(2 * x - 0.227))
    assert dif["points_low"] < points < dif["points_high"]
    values = fit.scores(20).filter(like="pv").groupby(frame["group"])
    np.testing.assert_allclose(values.mean()["pv1"], fit.impact()["mean"], atol=0.08)
    np.testing.assert_allclose(values.skew().mean(axis=1), fit.impact()["skewness"], atol=0.15)
    assert not fit.check(100)["alarm"].any()
    x, density = fit.plot.latent().axes[0].lines[0].get_data()
    assert x[density.argmax()] < -0.2  # The reference has mean 0, and a long upper tail.
    fit.report(tmp_path / "report.html", checks=False)
    assert "a trait that is not normal" in (tmp_path / "report.html").read_text(encoding="utf-8")
