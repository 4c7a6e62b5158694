"""Responses that are held as a list give what the array gives, which is never made."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from routing import routed
from scipy.special import expit
from scipy.stats import binom

import bayesdif as bd
from bayesdif.checks import dependence, tallies
from bayesdif.checks.replicates import Blocks, SparseBlocks
from bayesdif.data.keying import correlations
from bayesdif.data.responses import Responses
from bayesdif.effects.total import cut_effects
from bayesdif.inference.integration.shift_scores import shift_scores
from bayesdif.model.build import build_model
from bayesdif.model.latent import Latent
from bayesdif.present.plots import figures
from bayesdif.present.report import mh_columns

LONG = {"person": "person", "item": "item", "response": "response", "group": "group"}


def thinned(frame, share, seed=0):
    items = frame.filter(regex=r"^I\d")
    kept = np.random.default_rng(seed).random(items.shape) < share
    return frame.assign(**items.where(kept))


def as_long(frame):
    rows = frame.rename_axis("person").reset_index()
    rows = rows.melt(["person", "group"], var_name="item", value_name="response")
    return rows.dropna().sample(frac=1, random_state=0)


def both_models(family, **options):
    """The same mixed items with a covariate, held as a list and as an array; and parameters."""
    frame = thinned(bd.simulate([500, 300], 16, family=family, seed=1), 0.3)
    frame = frame.assign(age=np.arange(800) % 7, weight=1 + np.arange(800) % 3)
    families = {"*": family, "I0[12]": "continuous"}
    spec = bd.Spec(group="group", covariates="age", weights="weight", family=families, **options)
    sparse = bd.audit(frame, spec)
    assert sparse.is_sparse
    models = [build_model(each, spec) for each in (sparse, replace(sparse, stored=sparse.values))]
    position = 0.5 + 0.2 * np.random.default_rng(0).normal(size=models[0].table.layout.size)
    return *models, models[0].equations.standardize(position)


def test_answers_and_blocks_are_the_array():
    dense = bd.audit(bd.datasets.bfi(), items="N*", group="gender")
    person, item = np.nonzero(~np.isnan(dense.values))
    np.testing.assert_array_equal(dense.answers, (person, item, dense.values[person, item]))
    sparse = replace(dense, stored=dense.answers)
    for persons in (np.array([70, 11, 11, 2]), dense.group == 1, slice(5, 900), slice(0)):
        np.testing.assert_array_equal(sparse.block(persons), dense.values[persons])
    kept = np.array([True, False, True, True, False])
    np.testing.assert_array_equal(sparse.of_items(kept).values, dense.values[:, kept])


@pytest.mark.parametrize("long", [False, True])
def test_sparse_tables_are_read_as_they_stand(long):
    frame = thinned(bd.simulate([150, 100], 12, family="graded", seed=2), 0.25)
    frame.loc[::9, "group"] = None
    frame.loc[::5, "I03"] = -9
    options = {"missing": [-9], "testlets": {"sum": ["I01", "I03"]}}
    found = bd.audit(
        *([as_long(frame)] if long else [frame]),
        **(LONG if long else {"group": "group"}),
        **options,
    )
    wanted = frame.drop(columns="group").replace(-9, np.nan)
    wanted = wanted[wanted.notna().any(axis=1) & frame["group"].notna()]
    wanted["sum"] = wanted.pop("I01") + wanted.pop("I03")
    scores = pd.DataFrame(found.scores() + found.lowest, found.index[found.rows], found.items)
    assert found.is_sparse and scores.shape == wanted.shape
    np.testing.assert_array_equal(scores.loc[wanted.index, wanted.columns], wanted)
    assert (np.diff(found.answers.person * 100 + found.answers.item) > 0).all()


def test_sparse_correlations_and_their_axes_are_those_of_the_array(monkeypatch):
    sparse = bd.audit(routed("adaptive", 0, persons=300, reverse=[3, 20]), group="group")
    whole = correlations.Correlations(replace(sparse, stored=sparse.values))
    axis, signs = whole.axes()[0], whole.chained_signs()
    monkeypatch.setattr(correlations, "_MOST_TO_DECOMPOSE", 5)
    listed = correlations.Correlations(sparse)
    assert sparse.is_sparse and abs(listed.axes()[0] @ axis) == pytest.approx(1, abs=1e-5)
    assert abs(listed.chained_signs() @ signs) == len(signs)
    np.testing.assert_allclose(listed.with_rest(signs), whole.with_rest(signs), atol=1e-5)


def test_sparse_tallies_are_those_of_the_array(monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_PAIRED", 9)
    counts = []
    for model in both_models("graded")[:2]:
        counter = tallies.counter_of(model)
        weights = counter.blocks.of(model.responses.frequency.astype(np.float32))
        weights = map(np.multiply, weights, counter.blocks.real)
        counts.append(counter.count(counter.observed, weights))
    assert counts[0].pairs.shape == (18, 18)
    for sparse, dense in zip(*counts, strict=True):
        np.testing.assert_allclose(sparse, dense, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "options"),
    [("3pl", {}), ("nominal", {}), ("gpcm", {"factors": {"a": "I0*", "b": "I1*"}})],
)
def test_sparse_replicates_are_distributed_as_those_of_the_array(family, options):
    sparse, dense, cells = both_models(family, **options)
    generator, absent, moments = np.random.default_rng(0), np.isnan(dense.responses.values.T), []
    for blocks in SparseBlocks(sparse), Blocks(dense):
        made = np.array([blocks.joined(blocks.replicate(cells, generator)) for _ in range(60)])
        made[:, absent] = 0
        older = made[..., dense.responses.covariates[0].values > 3]
        moments.append(np.hstack([older.mean(axis=2), made.sum(axis=1).var(axis=1)[:, None]]))
    difference = moments[0] - moments[1]
    assert (np.abs(difference.mean(axis=0)) < 4 * difference.std(axis=0) / 60**0.5).all()


def test_residuals_at_the_persons_own_nodes_are_the_responses_less_their_probabilities():
    frame = thinned(bd.simulate([900, 600], 16, seed=1), 0.3).assign(age=np.arange(1500) % 50)
    spec = bd.Spec(group="group", covariates="age", factors={"a": "I0*", "b": "I1*"})
    model = build_model(bd.audit(frame, spec), spec)
    cells = model.equations.standardize(np.zeros(model.table.layout.size)).cells
    cells[:, 32:48] = np.random.default_rng(0).normal(size=(len(cells), 16))  # No slopes.
    parts = list(shift_scores(model, cells))
    assert sum(len(part.item) for part in parts) == model.responses.answered.sum()
    for persons, row, item, scores, information in parts:
        p = expit(cells[model.design.cell[persons[row]], 32 + item])
        residuals = model.responses.values[persons[row], item] - p
        np.testing.assert_allclose(scores, np.broadcast_to(residuals, scores.shape), atol=1e-3)
        np.testing.assert_allclose(information, p * (1 - p), atol=1e-3)


def test_the_pairs_are_the_same_with_and_without_the_zeros(monkeypatch):
    model, _, cells = both_models("graded")
    kept = np.arange(2, 14)
    dense = dependence.residual_pairs(model, cells.cells, kept)
    monkeypatch.setattr(dependence, "_SPARSE", 1)
    sparse = dependence.residual_pairs(model, cells.cells, kept)
    np.testing.assert_allclose(sparse, dense, rtol=1e-4, atol=1e-5)


def test_a_long_tests_chance_of_passing_is_binomial():
    spec = bd.Spec(group="group")
    items = build_model(bd.audit(bd.simulate(50, 130, seed=1), spec), spec).items
    latent, focal, fair = Latent.standard_normal(1), *np.repeat([[0, 0.2], [0, 0.0]], 130, axis=1)
    found = cut_effects(items, focal, fair, latent, 70).pass_change
    assert found == pytest.approx(binom.sf(69, 130, expit(0.2)) - binom.sf(69, 130, 0.5), abs=1e-9)


def test_a_bank_is_fitted_reported_and_saved_without_its_array(monkeypatch, tmp_path):
    monkeypatch.setattr(Responses, "values", property(lambda _: pytest.fail("The array was made.")))
    monkeypatch.setattr(tallies, "_MOST_PAIRED", 20)
    monkeypatch.setattr(mh_columns, "_LARGEST_SPARSE_TABLE", 10_000)
    monkeypatch.setattr(figures, "_MOST_PANELS", 4)
    rows = as_long(thinned(bd.simulate([300, 200], 40, dif=[2.5], seed=1), 0.25))
    rows = rows.assign(age=rows["person"] % 5)
    with pytest.warns(bd.ConvergenceWarning):
        fit = bd.fit(rows, **LONG, covariates="age", max_draws=25, seed=1)
    # The tests of misfit need chains that agree.
    fit = bd.Fit(
        replace(fit.posterior, convergence=fit.convergence._replace(rhat=1.0, converged=True))
    )
    assert "40 items" in repr(fit) and fit.scores()["eap"].notna().all()
    assert len(fit.steps()) == len(fit.dif()) == 80 and len(bd.compare({"a": fit, "b": fit})) == 2
    figure = fit.plot.curves()
    assert len(figure.axes) == 4 and "I01" in [axes.get_title() for axes in figure.axes]
    assert "Shown are the 4 of 40 items with the largest DIF." in [
        t.get_text() for t in figure.texts
    ]
    fit.report(tmp_path / "report.html", checks=fit.check(100))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "only among the 20 items" in page and "a small part of a large bank" in page
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert loaded.audit.is_sparse and len(loaded.audit.answers.value) == len(rows)
    np.testing.assert_array_equal(loaded.audit.answers, fit.audit.answers)
    pd.testing.assert_frame_equal(loaded.dif(), fit.dif())
