"""What the summary says of a second trait or dependent items, on data from a generator here."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from scipy.special import expit

import bayesdif as bd
from bayesdif.checks.dependence import DependentSet, dependent_sets
from bayesdif.checks.remedies import options_for
from bayesdif.inference.integration.shift_scores import mean_cells, shift_scores
from bayesdif.inference.mode import find_mode
from bayesdif.model.spec import Spec
from bayesdif.present.text import misfit
from bayesdif.results.contrasts import contrasts
from bayesdif.results.reported import reported
from bayesdif.results.residuals.bending import Bends

NO_BENDS = Bends(*np.zeros((3, 0, 12), dtype=bool))


def answers(n, items, shared=(), sd=1.3, steps=1, dif=0.0, turned=(), lower=0.0, seed=0):
    """Two groups. Each set in `shared` has a trait, on which F is `lower` by so many SDs."""
    generator, focal = np.random.default_rng(seed), np.arange(2 * n)[:, None] >= n
    trait = generator.normal(size=(2 * n, 1)) - 0.7 * focal
    latent = generator.uniform(0.9, 2, items) * (trait - generator.uniform(-1.5, 1, items))
    latent += generator.logistic(size=latent.shape) + focal * dif
    for own in shared:
        latent[:, own] += sd * (generator.normal(size=(2 * n, 1)) - lower * focal)
    latent[:, list(turned)] *= -1
    scores = (latent[..., None] > 1.5 * (np.arange(steps) - (steps - 1) / 2)).sum(axis=-1)
    frame = pd.DataFrame(scores * 1.0, columns=[f"I{i:02}" for i in range(items)])
    return frame.assign(group=np.where(focal[:, 0], "F", "R"))


def at_mode(frame, **options):
    mode = find_mode(model_of(frame, **options))[0]
    return mode.model, mode.position[None]


def found(frame, **options):
    return sorted(each.items.tolist() for each in dependent_sets(*at_mode(frame, **options)))


def test_the_printed_call_runs_and_removes_the_false_flags(tmp_path):
    data = answers(1000, 9, [[6, 7, 8]], sd=1.6, steps=2, lower=1.0, seed=3)
    fit = bd.fit(data, group="group", reference="R", additions="none", seed=1)
    text = " ".join(repr(fit).split())
    assert fit.dif()["flagged"].sum() >= 3 and "Misfit: I06, I07, I08 share" in text
    call = text[text.index("bd.fit(") : text.index("])") + 2]
    model, position = eval(call, {"bd": SimpleNamespace(fit=at_mode), "data": data})
    effect = reported(model, contrasts(model, model.responses.reference), position)["effect"]
    assert np.abs(effect).max() < 0.3 and not dependent_sets(model, position)
    fit.report(tmp_path / "report.html", checks=False)
    for page in (fit._repr_html_(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "Misfit: I06, I07, I08" in page and "<pre>bd.fit(data, group=" in page


def test_a_fit_of_data_from_the_model_says_nothing(planted_fit, many_groups_fit):
    assert "Misfit" not in repr(planted_fit) + repr(many_groups_fit)


def test_scores_are_the_responses_less_their_posterior_probabilities():
    frame = answers(150, 6)
    frame.iloc[::3, 1] = np.nan
    model, position = at_mode(frame)
    cells, values = mean_cells(model, position), model.responses.values
    z, own = np.linspace(-6, 6, 201), cells[model.design.cell]
    p = expit(own[:, :6, None] * z + own[:, 6:, None])
    y = values[..., None]
    posterior = np.where(np.isnan(y), 1, np.where(y == 1, p, 1 - p)).prod(1) * np.exp(-(z**2) / 2)
    exact = np.nan_to_num(values - np.matvec(p, posterior / posterior.sum(1, keepdims=True)))
    ((persons, row, item, scores, _),) = shift_scores(model, cells)
    error = -exact[persons]
    error[row, item] += scores.mean(axis=0)
    assert error.std() < 0.15 * exact.std() and np.abs(error.mean(axis=0)).max() < 0.003


@pytest.mark.parametrize("steps", [1, 3])
def test_passages_and_a_pair_are_told_apart_and_measured(steps):
    shared = [[0, 1, 2, 3], [4, 5, 6, 7, 8], [12, 17]]
    frame = answers(2000, 20, shared, sd=1.5, steps=steps, turned=[1, 10])
    sets = sorted(dependent_sets(*at_mode(frame)), key=lambda each: each.items[0])
    assert [each.items.tolist() for each in sets] == shared
    assert [each.keyed_alike for each in sets] == [False, True, True]
    truth = 1.5**2 / (1.5**2 + np.pi**2 / 3)
    assert [each.correlation for each in sets] == pytest.approx([truth] * 3, abs=0.15)


def test_a_pair_that_takes_over_a_short_scale_is_named():
    assert found(answers(1000, 5, [[1, 3]], sd=3, steps=3)) == [[1, 3]]


def test_a_large_sample_hears_only_of_misfit_that_matters():
    assert found(answers(10_000, 12, [[0, 1, 2, 3]], sd=0.45, steps=3)) == []
    assert found(answers(10_000, 12, [[0, 1, 2, 3]], sd=0.8, steps=3)) == [[0, 1, 2, 3]]


def test_dif_is_no_second_trait_whether_it_is_fitted_or_not():
    frame = answers(3000, 12, dif=2.0 * (np.arange(12) < 4))
    assert found(frame) == found(frame, anchors="all") == []


def test_small_weighted_incomplete_samples_from_the_model_raise_no_alarm():
    for seed in range(15):
        generator, frame = np.random.default_rng(seed), answers(150, 12, turned=[2], seed=seed)
        frame.iloc[:, :12] = frame.iloc[:, :12].mask(generator.random((300, 12)) < 0.3)
        assert found(frame.assign(w=generator.lognormal(0, 1, 300)), weights="w") == []


def test_weights_decide_whose_dependence_counts():
    frame = pd.concat([answers(1000, 10), answers(1000, 10, [[0, 1, 2]], sd=2.5)])
    second = np.arange(4000) >= 2000
    assert found(frame.assign(w=np.where(second, 0.02, 1)), weights="w") == []
    assert found(frame.assign(w=np.where(second, 1, 0.02)), weights="w") == [[0, 1, 2]]


def test_routing_by_the_answers_is_no_dependence():
    frame = answers(4000, 18, [[14, 15, 16]])
    high = frame.iloc[:, :6].sum(axis=1) > 3
    frame.iloc[:, 6:12], frame.iloc[:, 12:18] = (
        frame.iloc[:, 6:12].mask(high, axis=0),
        frame.iloc[:, 12:18].mask(~high, axis=0),
    )
    assert found(frame) == [[14, 15, 16]]


def test_continuous_items_and_a_fit_with_two_traits():
    frame = answers(600, 12, [[0, 1, 2], [5, 6, 7, 8]], steps=12, sd=1.6)
    assert found(frame, family="continuous") == [[0, 1, 2], [5, 6, 7, 8]]
    frame = answers(600, 12, [[0, 1, 2], [5, 6, 7, 8]], steps=2, sd=1.6)
    model, position = at_mode(frame, nuisance="I0[5-8]")
    assert [each.items.tolist() for each in dependent_sets(model, position)] == [[0, 1, 2]]


@pytest.mark.parametrize(
    "options, sets, traits, items",
    [
        ({}, [[0, 1]], 1, 11),
        ({}, [[0, 1], [2, 3, 4]], 2, 11),
        ({}, [[0, 1, 2], [3, 4, 5]], 3, 12),
        ({"family": "rasch"}, [[0, 1], [2, 3, 4]], 3, 12),
        ({"anchors": ["I00", "I09"]}, [[0, 1]], 2, 12),
        ({"anchors": "I1?"}, [[0, 1, 2]], 2, 12),
        ({"testlets": {"both": "I1?"}}, [[0, 1], [2, 10]], 2, 10),
        ({"factors": {"all": "I*"}}, [[0, 1, 2]], 2, 12),
        ({"nuisance": "I0[6-8]"}, [[0, 1, 2]], 3, 12),
        ({"factors": {"set1": "I0[0-5]", "b": ["I0[6-9]", "I1?"]}}, [[0, 1]], 3, 12),
        ({"latent": "flexible", "additions": ["floor", "guessing"]}, [[0, 1, 2]], 2, 12),
        ({"factors": 2}, [[0, 1, 2]], 3, 12),
        ({"priors": {"shift_difference": {"lean": 0}}, "key": "1" * 12}, [[0, 1, 2]], 2, 12),
    ],
)
def test_every_call_gives_a_model_and_keeps_the_other_options(options, sets, traits, items):
    data = answers(100, 12)
    model = model_of(data, **options)
    sets = [DependentSet(np.array(own), 0.4, True) for own in sets]
    (said,) = misfit.misfits(model, sets, NO_BENDS)
    assert max(map(len, said.call.splitlines())) <= 100 and "key=[" not in said.call
    again = eval(said.call, {"bd": SimpleNamespace(fit=model_of), "fit": model, "data": data})
    assert (again.items.traits, len(again.responses.items)) == (traits, items)
    assert again.spec == Spec.combine(model.spec, **options_for(model, sets))


def test_nominal_items_get_no_call():
    model = model_of(answers(100, 8, steps=2), family="nominal")
    (said,) = misfit.misfits(model, [DependentSet(np.arange(3), 0.4, True)], NO_BENDS)
    assert not said.call and "apart" in said.text
