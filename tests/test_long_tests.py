"""The sparse algebra for long tests, against the dense one."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from scipy.special import expit
from test_additions import departing

import bayesdif as bd
from bayesdif.data.responses import Responses
from bayesdif.inference import size
from bayesdif.inference.long_tests.expansion import SparseExpansion
from bayesdif.inference.mode import find_mode
from bayesdif.inference.prepare import prepare
from bayesdif.inference.selection.evidence import weigh
from bayesdif.inference.selection.refits import refitted
from bayesdif.inference.survey.sandwich import design_effect
from bayesdif.model.build import build_model
from bayesdif.model.likelihood.marginal import pattern_log_probabilities, pattern_posteriors
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.quadrature import normal_grid
from bayesdif.results.contrasts import contrasts
from bayesdif.results.direct import Unshrunk
from bayesdif.results.reported import effects_of


@pytest.fixture
def take_as_long(monkeypatch):
    """So that the dense algebra, which is the check, stays quick."""

    def choose(long):
        monkeypatch.setattr(size, "_FEWEST_ITEMS", 0)
        monkeypatch.setattr(size, "_MOST_DENSE", 0 if long else np.inf)

    return choose


def bank(items, persons, each, adaptive=False):
    """A long table. An adaptive test is imitated by items near a first impression of the person."""
    generator = np.random.default_rng(4)
    person = np.arange(persons).repeat(each)
    trait, difficulty = generator.normal(size=persons), generator.normal(size=items)
    distance = generator.random((persons, items))
    if adaptive:
        distance += np.abs(
            (0.7 * trait + 0.5 * generator.normal(size=persons))[:, None] - difficulty
        )
    item = distance.argsort(axis=1)[:, :each].ravel()
    logits = generator.uniform(1, 2, items)[item] * (trait[person] - difficulty[item])
    logits -= 0.8 * (person % 2) * (item % 10 == 0)
    right = (generator.random(len(item)) < expit(logits)) * 1
    frame = pd.DataFrame({"person": person, "group": person % 2, "item": item, "response": right})
    return frame, {"person": "person", "item": "item", "response": "response"}


def design(name):
    generator = np.random.default_rng(1)
    two = bd.simulate(300, 50, dif=[-1.0] * 5, seed=1)
    two = two.assign(age=generator.integers(5, size=len(two)))
    three = bd.simulate([200] * 3, 50, dif=[-1.0] * 5, seed=2)
    three["I50"] = three["I50"].where(three["group"] != "G3")
    ordered = bd.simulate(300, 30, categories=3, dif=[-1.0] * 3, seed=3)
    frame, options = {
        "bank": bank(80, 1500, 20),
        "adaptive": bank(80, 1500, 20, adaptive=True),
        "three groups": (three, {"items": "I*"}),
        "covariate": (two, {"items": "I*", "covariates": "age"}),
        "tied slopes and anchors": (two, {"items": "I*", "family": "rasch", "anchors": "I1*"}),
        "ordered and binary": (ordered.assign(I01=ordered["I01"].clip(0, 1)), {"items": "I*"}),
    }[name]
    return model_of(frame, **options)


DESIGNS = [
    "bank",
    "adaptive",
    "three groups",
    "covariate",
    "tied slopes and anchors",
    "ordered and binary",
]


def test_sparse_patterns_and_their_likelihood_are_the_dense_ones():
    generator = np.random.default_rng(0)
    frame = bd.simulate(300, 20, categories=3, seed=1)
    frame["I01"], frame["I02"] = generator.normal(size=600), frame["I02"].clip(0, 1)
    items = frame.filter(like="I").where(generator.random((600, 20)) < 0.1)
    frame = items.assign(group=frame["group"], age=generator.geometric(0.4, 600))
    options = {"family": {"I01": "continuous"}, "latent": "flexible", "covariates": "age"}
    sparse = model_of(frame, items="I*", **options)
    responses = dataclasses.replace(sparse.responses, stored=sparse.responses.values)
    dense = build_model(responses, sparse.spec)
    found, expected = collapse(sparse), collapse(dense)
    assert not isinstance(found.stored, np.ndarray) and isinstance(expected.stored, np.ndarray)
    assert len(found.cell) == len(expected.cell) < len(responses.group)
    np.testing.assert_allclose(
        found.features[found.of_person], expected.features[expected.of_person], atol=1e-6
    )
    cells = sparse.equations.cells(generator.normal(0, 0.3, sparse.table.layout.size))
    grid, alone = normal_grid(24, 5), np.arange(len(found.cell))[:, None]
    np.testing.assert_allclose(
        pattern_log_probabilities(sparse, found, cells, grid),
        pattern_posteriors(sparse, found, cells, grid, alone)[0][:, 0],
    )


@pytest.mark.parametrize("name", ["three groups", "tied slopes and anchors", "ordered and binary"])
def test_the_sparse_factor_is_the_inverse_of_its_own_quadratic(name, take_as_long):
    take_as_long(True)
    mode, expansion = find_mode(design(name))
    normal, outer = mode.prior.all_in_slab(), mode.model.table.layout.outer_size
    shared, axes = len(normal.shared_mean), np.eye(len(mode.position))
    of_prior = np.diag(np.append(np.zeros(shared), normal.sd**-2))
    of_prior[:shared, :shared] = normal.shared_precision
    gradient = expansion.gradient(np.zeros((1, len(axes))))[0]
    precision = gradient - expansion.gradient(axes) + of_prior
    mean = np.linalg.solve(
        precision, gradient + of_prior @ np.append(normal.shared_mean, normal.mean)
    )
    factor = expansion.under(normal)
    np.testing.assert_allclose(factor.mean(), mean, atol=1e-8)
    variances = np.linalg.inv(precision).diagonal()
    np.testing.assert_allclose(factor.variances()[shared:outer], variances[shared:outer])
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(precision)[1])
    assert normal.log_determinant() == pytest.approx(np.linalg.slogdet(of_prior)[1])
    assert factor.squared_distance(0 * mean) == pytest.approx(mean @ precision @ mean)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_mode_and_the_direct_estimates_are_those_of_the_dense_algebra(name, take_as_long):
    take_as_long(True)
    mode, expansion = find_mode(model := design(name))
    assert isinstance(expansion, SparseExpansion)
    dense, at, wide = mode.dense_expansion(), mode.position[None], mode.prior.all_in_slab()
    np.testing.assert_allclose(expansion.gradient(at), dense.gradient(at), atol=1e-3)
    assert dense.under(wide).squared_distance(mode.position) < 4
    assert expansion.under(wide).log_determinant() == pytest.approx(
        dense.under(wide).log_determinant(), abs=8
    )

    factor, generator = (
        dense.under(mode.prior.with_sd(mode.prior.slab / 2)),
        np.random.default_rng(0),
    )
    draws = np.array([factor.draw(each) for each in generator.normal(size=(150, at.size))])
    pairs = contrasts(model, model.responses.reference)
    effect = effects_of(model, pairs, np.ones(len(model.anchors), bool), draws)["effect"]
    estimate, error = Unshrunk.of(model, draws, mode.integrator).direct(pairs, effect)
    take_as_long(False)
    expected, of_dense = Unshrunk.of(model, draws, mode.integrator).direct(pairs, effect)
    np.testing.assert_allclose(estimate / of_dense, expected / of_dense, atol=0.15)
    np.testing.assert_allclose(error, of_dense, rtol=0.05)


@pytest.mark.parametrize("kind", ["shape", "random", "guessing"])
def test_each_departure_gets_its_part_with_the_evidence_of_the_dense_algebra(kind, take_as_long):
    model, gains = model_of(departing(kind, items=50, n=500), items="I*"), []
    for long in (False, True):
        take_as_long(long)
        mode, expansion = find_mode(model)
        plain = weigh(mode, expansion, mode.prior.slab)
        rival = weigh(*refitted(plain.mode, plain.sd, model.spec, (kind,)))
        gains.append(rival.log_evidence - plain.log_evidence)
    assert gains[1] == pytest.approx(gains[0], abs=3)
    assert prepare(model)[0].model.additions == (kind,)


def test_the_climb_ends_at_the_mode_where_few_items_link_the_forms():
    frame = bd.simulate(1500, 120, seed=1)
    scores = frame.filter(like="I").sum(axis=1) + np.random.default_rng(0).normal(0, 25, 3000)
    abler, item = (scores > scores.median()).to_numpy()[:, None], np.arange(120)
    frame = (
        frame.filter(like="I").where(np.where(abler, item < 62, item >= 58)).join(frame["group"])
    )
    mode = find_mode(model_of(frame))[0]
    dense = mode.dense_expansion().under(mode.prior.all_in_slab())
    assert dense.squared_distance(mode.position) < 2


def test_twins_in_a_long_test_have_a_design_effect_of_two(take_as_long):
    frame = bd.simulate(300, 70, seed=1)
    frame = pd.concat([frame, frame]).rename_axis("twins").reset_index()
    mode = find_mode(model_of(frame, items="I*", cluster="twins"))[0]
    take_as_long(True)
    assert design_effect(mode) == pytest.approx(2, abs=0.02)


def test_a_bank_needs_no_array_of_persons_by_items_or_items_by_items(monkeypatch):
    frame, options = bank(1000, 10_000, 12)
    monkeypatch.setattr(Responses, "values", property(lambda _: pytest.fail("Made the array")))
    model = model_of(frame, **options)
    tracemalloc.start()
    mode = prepare(model)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mode.model.additions == () and peak < 50e6  # The dense information alone takes 128 MB.
