"""Signs and starts hold under planned missingness, and rival modes are compared."""

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from routing import routed
from scipy.optimize import approx_fprime

import bayesdif as bd
from bayesdif.data.keying.rivals import CLEAR, keyings
from bayesdif.data.keying.trait_fit import TraitLikelihood
from bayesdif.inference.mode import climb, find_mode
from bayesdif.inference.prepare import prepare
from bayesdif.model.parameters.start import rival_starts

DESIGNS = ["adaptive", "multistage", "discontinued", "booklets"]


def called_reversed(frame, top=1):
    responses = bd.audit(frame, group="group", categories=list(range(top + 1)))
    found = [responses.items[i] for i in np.flatnonzero(keyings(responses)[0].z < -CLEAR)]
    assert ("Reverse-keyed?" in repr(responses)) == bool(found)
    return found


def slopes_and_impact(mode):
    model = mode.model
    means = model.equations.standardize(mode.position).latent.mean.ravel()
    return model.items.slopes(model.equations.common(mode.position))[0], means[1] - means[0]


@pytest.mark.parametrize("top", [1, 3])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_audit_names_the_reversed_item_and_no_other(design, top):
    frame = routed(design, seed=top, top=top)
    assert called_reversed(frame, top) == []
    item = frame.filter(like="I").var().mul(frame.count()).idxmax()
    assert called_reversed(frame.assign(**{item: top - frame[item]}), top) == [item]


@pytest.mark.parametrize("family", ["2pl", "rasch"])
def test_an_adaptive_test_reaches_the_true_mode(family):
    frame = routed("adaptive", seed=4, equal=family == "rasch", reverse=[20])
    mode = prepare(model_of(frame, family=family))[0]
    slopes, impact = slopes_and_impact(mode)
    responses = mode.model.responses
    turned = (slopes < 0) & (responses.answered.sum(axis=0) > 100 * (family == "2pl"))
    assert [responses.items[i] for i in np.flatnonzero(turned)] == ["I20"]
    assert impact == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("design", ["adaptive", "booklets"])
def test_a_questionnaire_that_is_keyed_both_ways(design):
    frame = routed(design, seed=0, persons=500, top=3, reverse=range(1, 39, 2))
    odd = [int(item[1:]) % 2 for item in called_reversed(frame, top=3)]
    assert len(odd) > 6 and len(set(odd)) == 1


def test_of_two_clusters_of_items_the_trait_follows_the_one_with_the_higher_posterior():
    generator = np.random.default_rng(0)
    traits, steep = generator.normal(size=(2000, 2)), np.arange(15) < 5
    answers = generator.logistic(size=(2000, 15)) < np.where(steep, 2.5, 1.2) * traits[:, steep * 1]
    model = model_of(pd.DataFrame(answers).add_prefix("I").assign(group=np.arange(2000) % 2))
    mode = find_mode(model)[0]
    first = climb(mode._replace(position=rival_starts(model)[0]))[0]
    assert mode.log_posterior() > first.log_posterior() + 20
    assert slopes_and_impact(mode)[0][steep].min() > 1.5


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_data_have_one_start(seed):
    frame = bd.simulate(100 * 2**seed, 30, seed=seed)
    assert len(rival_starts(model_of(frame.assign(I03=1 - frame["I03"])))) == 1


def test_the_quick_fit_has_the_gradient_of_its_height():
    frame = routed("adaptive", seed=1, persons=50, items=12, top=2)
    responses = bd.audit(frame, group="group", categories=[0, 1, 2])
    evaluate = TraitLikelihood(responses)._evaluate
    at = np.random.default_rng(0).normal(size=2 * len(responses.items) + 2)
    np.testing.assert_allclose(
        evaluate(at)[1], approx_fprime(at, lambda x: evaluate(x)[0], 1e-6), atol=1e-3
    )
