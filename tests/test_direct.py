"""Each item's estimate without shrinkage, against refits and maximum likelihood."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import changed

import bayesdif as bd
from bayesdif.inference.laplace import Expansion
from bayesdif.results.direct import _without_own_pull

FAIR = ["I05", "I06", "I07"]


def width(table, name):
    return table[f"{name}_high"] - table[f"{name}_low"]


@pytest.mark.parametrize("prior_sd", [0, 0.1, 1])
def test_an_items_pull_on_a_normal_linking_is_removed(prior_sd):
    """The item's responses show its effect + linking as 1, and the others put the linking at 0."""
    variance, of_others, noise = 0.04, 0.02, np.random.default_rng(0).normal(size=(2, 200_000, 1))
    precision = 1 / of_others + 1 / (variance + prior_sd**2)
    t = 1 - (1 / (variance + prior_sd**2) + noise[0] * precision**0.5) / precision
    kept = prior_sd**2 / (prior_sd**2 + variance)
    effect = kept * t + noise[1] * (kept * variance) ** 0.5
    found = _without_own_pull(t, effect, np.array([variance]))
    np.testing.assert_allclose(found, [[1], [(variance + of_others) ** 0.5]], atol=0.004)


@pytest.mark.parametrize("blocks", [0, 3])
def test_the_expansions_derivatives_are_those_of_its_value(blocks):
    generator = np.random.default_rng(1)
    outer, cross, block = (
        generator.normal(size=shape) for shape in ((4, 4), (blocks, 2, 4), (blocks, 2, 2))
    )
    linear = generator.normal(size=4), generator.normal(size=(blocks, 2))
    expansion = Expansion(outer + outer.T, cross, block + block.mT, *linear)
    at, axes = generator.normal(size=4 + 2 * blocks), np.eye(4 + 2 * blocks)
    gradient = expansion.gradient(at[None])[0]
    differences = [(expansion.value(at + a) - expansion.value(at - a)) / 2 for a in axes]
    np.testing.assert_allclose(gradient, differences)
    order = generator.permutation(len(at))
    information = gradient - expansion.gradient(at + axes)
    np.testing.assert_allclose(expansion.among(order), information[order][:, order], atol=1e-12)


def test_an_anchors_estimate_is_that_of_a_refit_without_it(planted):
    held, freed = (
        bd.fit(planted, group="group", anchors=anchors, seed=1).dif()
        for anchors in (["I02", *FAIR], FAIR)
    )
    assert held["effect"][1] == 0 and freed["effect"][1] < -0.4
    assert held["direct"][1] == pytest.approx(freed["effect"][1], abs=0.04)
    assert width(held, "direct")[1] == pytest.approx(width(freed, "effect")[1], rel=0.15)
    lone = bd.fit(planted, group="group", anchors="I05", seed=1).dif()
    assert lone["direct"].isna().tolist() == (lone["item"] == "I05").tolist()


def test_it_is_close_to_maximum_likelihood_and_not_shrunk(planted, planted_fit):
    """With the fair items as anchors, maximum likelihood links much as the fit does."""
    dif, fair = planted_fit.dif(), ["I0[5-9]", "I1*"]
    expected = bd.classical.lord(planted, group="group", anchors=fair, purify=False)["effect"]
    np.testing.assert_allclose(dif["direct"][:4], expected[:4], atol=0.04)
    assert dif["direct"][4:].std() > 1.5 * dif["effect"][4:].std()


def test_intervals_cover_among_many_groups(many_groups_fit):
    standard = []
    for versus in ("shared", "G3"):
        dif = many_groups_fit.dif(versus=versus)
        assert dif["direct"].isna().equals(dif["verdict"] == "not given")
        truth = -1.2 * (dif["item"] == "I01") * ((dif["group"] == "G3") - 1 * (versus == "G3"))
        standard.append((dif["direct"] - truth) / width(dif, "direct") * 3.92)
    assert 0.75 < (pd.concat(standard) ** 2).mean() ** 0.5 < 1.25


def test_copies_of_a_person_in_one_cluster_add_no_precision(planted, planted_fit):
    copies = pd.concat([planted.assign(person=planted.index)] * 3, ignore_index=True)
    once = planted_fit.dif()
    fit = bd.fit(copies, items="I*", group="group", cluster="person", seed=1)
    model = fit.model
    old_file = replace(model, equations=replace(model.equations, adjustment=None))
    for dif in (fit.dif(), changed(fit, model=old_file, direct=None).dif()):
        np.testing.assert_allclose(dif["direct"], once["direct"], atol=0.06)
        np.testing.assert_allclose(width(dif, "direct"), width(once, "direct"), rtol=0.15)


def test_steep_items_with_empty_categories_have_estimates_near_the_truth():
    """As in a symptom scale, where the focal group hardly uses the top two categories."""
    generator, group = np.random.default_rng(0), np.repeat([0, 1], [500, 200])
    trait = generator.normal(size=(700, 1)) - 0.6 * group[:, None]
    latent = 3 * trait + generator.uniform(-1, 1, 16) + generator.logistic(size=(700, 16))
    frame = pd.DataFrame(np.digitize(latent, [1, 3, 6, 8.5])).add_prefix("I").assign(group=group)
    dif = bd.fit(frame, group="group", seed=1).dif()
    assert (width(dif, "direct") < 2).all()
    assert 0.5 < (dif["direct"] / width(dif, "direct") * 3.92).std() < 1.5
