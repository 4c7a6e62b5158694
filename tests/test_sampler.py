import itertools
import sys

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from helpers import disagreement, gap
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesdif as bd
from bayesdif.inference.diagnostics import assess, rhat_and_ess
from bayesdif.inference.split_hmc import indicators, kernel
from bayesdif.inference.split_hmc.target import Point, State
from bayesdif.runtime import threads

# NUTS needs minutes to cross a narrow spike, so two cases widen it.
# scripts/study_agreement.py compares every family.
WIDE = {f"{kind}_difference": {"spike": 0.14} for kind in ("shift", "slope", "steps")}


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ({"n": 150, "items": 4}, {"priors": WIDE, "family": "rasch"}),
        pytest.param({"n": 100, "items": 6}, {}, marks=pytest.mark.long),
        pytest.param(
            {"n": [150, 100, 100], "items": 4, "missing": 0.1},
            {"priors": WIDE},
            marks=pytest.mark.long,
        ),
    ],
    ids=["Rasch", "100 per group", "three groups"],
)
def test_agrees_with_stock_nuts(design, options):
    frame = bd.simulate(**design, dif=[-1.0], seed=3)
    tuned, stock = (
        bd.fit(frame, group="group", sampler=name, min_ess=ess, max_draws=10_000, seed=2, **options)
        for name, ess in (("tuned", 2000), ("nuts", 400))
    )
    assert disagreement(tuned, stock) < 4.5
    assert {"shift_indicator", "shift_share"} < set(tuned.draws["parameters"].data_vars)
    assert disagreement(tuned, stock, "parameters") < 4.5


def test_the_comparison_notices_another_posterior():
    frame = bd.simulate(100, 6, dif=[-1.0], seed=3)
    usual, other = (bd.fit(frame, group="group", seed=2, priors={"share": (1, b)}) for b in (3, 12))
    assert disagreement(usual, other) > 4.5


def test_the_comparison_is_not_blinded_by_absent_or_constant_quantities():
    first, second = np.random.default_rng(0).normal(size=(2, 4, 200, 3))
    first[..., 0] = second[..., 0] = np.nan
    first[..., 1] = second[..., 1] = 1
    assert 0 < gap(first, second) < 4.5 < gap(first, second + np.array([0, 0, 1]))
    broken = second.copy()
    broken[0, 0, 2] = np.nan
    for other in (broken, np.nan_to_num(second), second + np.array([0, 1, 0]), second * np.nan):
        assert gap(first, other) == np.inf


def test_a_sweep_keeps_the_enumerated_distribution(double_precision):
    generator = np.random.default_rng(0)
    root = generator.normal(size=(3, 3))
    hessian, linear, pool = 6 * root @ root.T, generator.normal(0, 4, 3), np.array([0, 0, 1])
    sds, means = np.array([[0.1, 0.5, 0.5], [0, 0.7, -0.7]])
    rows = np.array(list(itertools.product(range(3), repeat=3)))
    covariance = np.linalg.inv(hessian + np.eye(3) / sds[rows][:, None] ** 2)
    centre = np.matvec(covariance, pull := linear + (means / sds**2)[rows])
    log_q = 0.5 * (np.vecdot(centre, pull) + np.linalg.slogdet(covariance)[1])
    log_q += stats.norm.logpdf(0, means, sds)[rows].sum(axis=1)
    for members in (rows[:, :2], rows[:, 2:]):
        trivial, upper, lower = np.eye(3)[members].sum(axis=1).T
        log_q += special.betaln(1 + upper + lower, 3 + trivial) + special.betaln(
            2 + upper, 2 + lower
        )
    exact, count = special.softmax(log_q), 200_000
    start = generator.choice(27, count, p=exact)

    sweep = jax.jit(jax.vmap(indicators.sweep, (0, 0, 0, None, 0, 0, None, None, None)))
    swept = sweep(
        centre[start],
        covariance[start],
        indicators.VALUES[rows[start]],
        pool,
        *generator.random((2, count, 3)),
        *(np.tile(each[:, None], 3) for each in (sds, means, np.array([3, 2, 2, 1]))),
    )
    flow = np.histogram2d(start, np.asarray(swept) % 3 @ [9, 3, 1], bins=np.arange(28))[0]
    assert np.trace(flow) < 0.7 * count
    assert (np.abs(flow - flow.T) <= 4.5 * np.sqrt(flow + flow.T)).all()


def test_equal_rival_clusters_are_both_visited_and_reported():
    frame = bd.simulate(1500, 12, family="rasch", dif=[0.8] * 6, seed=4)
    fit = bd.fit(frame, group="group", family="rasch", seed=1)
    first_half_differs = fit.draws["posterior"]["effect"].sel(group="G2", item="I01") > 0.4
    by_chain = first_half_differs.mean("draw").to_numpy()
    assert ((by_chain > 0.05) & (by_chain < 0.95)).all()
    assert "hangs on the linking" in " ".join(repr(fit).split())


def test_a_minority_of_one_way_dif_does_not_pull_the_linking():
    fit = bd.fit(bd.simulate(2500, 12, dif=[-0.8] * 4, sd=1.2, seed=12), group="group", seed=1)
    assert fit.dif()["flagged"].tolist() == [True] * 4 + [False] * 8
    assert fit.impact()["mean"][1] == pytest.approx(-0.5, abs=0.1)
    assert (fit.draws["posterior"]["mean"].sel(group="G2") < -0.7).mean() < 0.06


def test_the_same_seed_gives_the_same_draws_on_any_number_of_cores(
    planted, planted_fit, monkeypatch
):
    pool = threads.ThreadPoolExecutor
    monkeypatch.setattr(threads, "ThreadPoolExecutor", lambda cores: pool(1))
    assert bd.fit(planted, group="group", seed=1).draws.identical(planted_fit.draws)
    unseeded = bd.fit(planted, group="group")
    assert not unseeded.draws.equals(planted_fit.draws)
    assert bd.fit(planted, spec=unseeded.spec).draws.identical(unseeded.draws)


def test_a_converged_fit_passes_arviz_diagnostics(planted_fit):
    for variable in planted_fit.draws["posterior"].data_vars.values():
        draws = variable.to_numpy().reshape(*variable.shape[:2], -1).transpose(2, 0, 1)
        draws = draws[np.ptp(draws, axis=(1, 2)) > 1e-9]
        assert array_stats.rhat(draws).max() < 1.01
        assert array_stats.ess(draws, method="bulk").min() >= 400


@given(st.integers(0, 2**32), st.floats(0, 0.9), st.integers(200, 501))
def test_diagnostics_match_arviz(seed, stickiness, length):
    generator = np.random.default_rng(seed)
    # The two middle values are equally far from the median. In binary fractions ArviZ agrees.
    draws = np.round(generator.standard_t(3, (3, 4, length)) * 2**20) / 2**20
    for i in range(1, length):
        draws[..., i] = np.where(
            generator.random((3, 4)) < stickiness, draws[..., i - 1], draws[..., i]
        )
    rhat, ess = rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, array_stats.rhat(draws), atol=2e-4)
    np.testing.assert_allclose(ess, array_stats.ess(draws, method="bulk"), rtol=0.03)


def test_stuck_or_broken_chains_have_not_converged():
    good = np.random.default_rng(0).normal(size=(4, 500, 2))
    assert assess({"x": good}, 400, {})[0].converged
    assert not assess({"x": good + np.arange(4)[:, None, None]}, 400, {})[0].converged
    assert not assess({"x": good, "y": good[:, :1].repeat(500, axis=1)}, 400, {})[0].converged
    assert not assess({"x": good, "y": np.where(good > 3, np.nan, good)}, 400, {})[0].converged


def test_passing_suspects_do_not_stand_in_for_the_other_quantities():
    draws = np.random.default_rng(0).normal(size=(4, 500, 100))
    draws[0, :, 70] += 1
    found, suspects = assess({"x": draws}, 400, {"x": np.arange(3)})
    assert not found.converged and 70 in suspects["x"]
    assert assess({"x": draws}, 400, suspects)[0].rhat == found.rhat


def test_a_fit_that_hits_the_cap_says_so_everywhere(planted, tmp_path):
    with pytest.warns(bd.ConvergenceWarning, match="max_draws"):
        fit = bd.fit(planted, group="group", max_draws=50, seed=1)
    assert not fit.converged
    assert repr(fit).startswith("NOT CONVERGED") and "NOT CONVERGED" in fit._repr_html_()
    for table in (fit.dif(), fit.impact(), fit.dtf(), fit.scores(), fit.steps(), fit.parameters()):
        assert not table["converged"].any()
    fit.save(tmp_path / "fit.nc")
    with pytest.warns(bd.ConvergenceWarning):
        assert not bd.load(tmp_path / "fit.nc").converged


def test_leaves_jax_settings_alone_and_returns_numpy(planted_fit):
    assert not jax.config.jax_enable_x64
    assert type(planted_fit.draws["posterior"]["effect"].data) is np.ndarray


def test_the_progress_bar_shows_in_a_terminal_only(planted, capsys, monkeypatch):
    bd.fit(planted, group="group", seed=1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bd.fit(planted, group="group", seed=1)
    assert "draws per chain" in capsys.readouterr().err


def test_a_path_that_diverged_is_refused_however_good_it_looks(double_precision):
    def state(residual):
        return State(None, Point(*np.zeros((4, 1)), np.array(residual), np.zeros(1)))

    plan = kernel.Move._make([None] * len(kernel.Move._fields))._replace(
        log_uniform=-np.ones((1, 1))
    )
    for old, new, kept in ((0.0, 50.0, 50), (0.0, 1e15, 0), (-np.inf, -1e6, -1e6)):
        found, _ = kernel._accept_outer(None, plan, state(old), state(new), np.zeros(1))
        assert found.point.residual == kept
