"""Model comparison: against brute force, ArviZ and exact reweighting."""

import dataclasses

import arviz
import numpy as np
import pytest
from helpers import changed, normal_average
from scipy.special import expit

import bayesdif as bd
from bayesdif.checks.pointwise import by_pattern
from bayesdif.inference.integration import choice
from bayesdif.inference.mode import find_mode
from bayesdif.model.build import build_model


@pytest.fixture(scope="module")
def no_dif(planted):
    return bd.fit(planted, group="group", anchors="all", seed=1)


@pytest.fixture(scope="module")
def ranking(no_dif, planted_fit):
    return bd.compare({"no DIF": no_dif, "item DIF": planted_fit})


def test_the_true_model_wins(ranking):
    assert list(ranking["model"]) == ["item DIF", "no DIF"] and not ranking["unreliable"].any()
    assert (
        ranking["difference"][0] == 0 > ranking["difference"][1] + 5 * ranking["difference_se"][1]
    )
    assert "'item DIF' predicts clearly better than 'no DIF'" in repr(ranking)
    assert ranking["p_loo"][1] == pytest.approx(2 * 12 + 2, abs=2.5)


def test_log_likelihoods_match_brute_force_and_arviz(aggression_fit):
    given = aggression_fit.to_arviz(log_likelihood=True)
    found = given["log_likelihood"]["responses"]
    for person in (0, 7):
        answers, group = (getattr(aggression_fit.audit, n)[person] for n in ("values", "group"))
        at = aggression_fit.draws["posterior"].to_dataset().isel(chain=1, draw=5, group=group)
        slope, intercept = at["slope"].to_numpy(), at["intercept"].to_numpy().ravel()
        expected = normal_average(
            lambda t, a=slope, d=intercept, y=answers: expit((2 * y - 1) * (a * t + d)).prod(),
            at["mean"].item(),
            at["sd"].item(),
        )
        assert found[1, 5, person].item() == pytest.approx(np.log(expected), abs=1e-3)
    theirs, ours = arviz.loo(given, pointwise=True), bd.compare([aggression_fit] * 2)
    assert ours["elpd"][0] == pytest.approx(getattr(theirs, "elpd_loo", None) or theirs.elpd, abs=1)
    assert ours["se"][0] == pytest.approx(theirs.se, rel=0.01)
    assert "cannot tell" in ours.notes[0]


def test_persons_own_nodes_agree_with_the_grid(monkeypatch):
    spec = bd.Spec(group="group", nuisance=["I06", "I07", "I08"], anchors="all")
    slopes = {"target": [1.3] * 8, "second": [0] * 5 + [1.2] * 3}
    frame = bd.simulate(400, slopes=slopes, categories=3, missing=0.1, seed=1)
    model = build_model(bd.audit(frame, spec), spec)
    centre = find_mode(model)[0].position
    position = centre + np.random.default_rng(0).normal(0, 0.08, (5, len(centre)))
    on_grid = by_pattern(model, position, lambda values: values)
    monkeypatch.setattr(choice, "_FEWEST_PERSONS_PER_TABLE", np.inf)
    error = by_pattern(model, position, lambda values: values) - on_grid
    assert np.abs(error.sum(axis=1)).max() < 1 and 0 < error.std() < 0.02


def test_high_pareto_k_is_reported(aggression_fit):
    position = aggression_fit.posterior.position
    wide = changed(aggression_fit, position=position + 4 * (position - position.mean(axis=(0, 1))))
    table = bd.compare({"fine": aggression_fit, "wide": wide})
    assert table["unreliable"][1] > 10 and "persons under 'wide'" in table.notes[-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: {"stored": r.values[::-1]}, "responses"),
        (lambda r: {"rows": r.rows + 1}, "persons"),
        (lambda r: {"items": ("other", *r.items[1:])}, r"items \(I01, other\)"),
        (lambda r: {"points": ((), *r.points[1:])}, "continuous"),
        (lambda r: {"weights": 1.0 + r.rows % 2}, "weights"),
        (lambda r: {"clusters": r.rows % 20}, "clusters"),
    ],
)
def test_fits_of_different_data_are_refused(planted_fit, change, cause):
    responses = dataclasses.replace(planted_fit.audit, **change(planted_fit.audit))
    other = changed(planted_fit, model=dataclasses.replace(planted_fit.model, responses=responses))
    with pytest.raises(bd.DataError, match=cause):
        bd.compare(planted_fit, other)
