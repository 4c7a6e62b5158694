import numpy as np
import pandas as pd
import pytest
from helpers import model_of

import bayesdif as bd
from bayesdif.inference.prepare import prepare
from bayesdif.inference.survey import sandwich


def width(table, name):
    return (table[f"{name}_high"] - table[f"{name}_low"]).to_numpy()


@pytest.fixture(scope="module")
def population():
    return bd.simulate(4000, 10, dif=[-0.9], seed=1)


@pytest.fixture(scope="module")
def biased_sample(population):
    """Low scorers of G2 are undersampled."""
    chance = np.where(
        (population["group"] == "G2") & (population.filter(like="I").sum(axis=1) < 5), 0.15, 0.6
    )
    return population.assign(w=1 / chance)[np.random.default_rng(2).random(len(chance)) < chance]


def test_weights_undo_informative_sampling(biased_sample):
    weighted = bd.fit(biased_sample, group="group", weights="w", seed=1)
    assert weighted.impact()["mean_low"][1] < -0.5 < weighted.impact()["mean_high"][1]
    assert bd.fit(biased_sample, items="I*", group="group", seed=1).impact()["mean_low"][1] > -0.2
    scaled = bd.fit(
        biased_sample.assign(w=biased_sample["w"] * 1234.567), group="group", weights="w", seed=1
    )
    assert scaled.draws.identical(weighted.draws)


def test_equal_weights_are_no_weights(planted, planted_fit):
    assert bd.fit(planted.assign(w=7.3), group="group", weights="w", seed=1).draws.identical(
        planted_fit.draws
    )


@pytest.mark.parametrize("groups", [2, pytest.param(3, marks=pytest.mark.long)])
def test_copies_of_a_person_in_one_cluster_add_no_information(groups):
    frame = bd.simulate([600] * groups, 8, dif=[-0.9], seed=3).reset_index(names="id")
    options = {"items": "I0*", "group": "group", "reference": "G1", "anchors": "I0[3-8]", "seed": 1}
    once, copied = bd.fit(frame, **options), bd.fit(pd.concat([frame] * 4), cluster="id", **options)
    np.testing.assert_allclose(
        width(copied.impact(), "mean"), width(once.impact(), "mean"), rtol=0.15
    )
    np.testing.assert_allclose(width(copied.dif(), "effect"), width(once.dif(), "effect"), rtol=0.2)
    np.testing.assert_allclose(copied.dif()["effect"], once.dif()["effect"], atol=0.05)


def test_clusters_that_differ_in_the_trait_widen_the_mean_and_not_the_effects():
    generator = np.random.default_rng(4)
    school = np.arange(3000) // 25
    trait = generator.normal(0, 0.6, 120)[school] + generator.normal(0, 0.8, 3000)
    answers = generator.logistic(size=(3000, 12)) < 1.3 * trait[:, None] + np.linspace(-1, 1, 12)
    frame = pd.DataFrame(answers).add_prefix("I").assign(group=school % 2, school=school)
    options = {"items": "I*", "group": "group", "anchors": "I[0-7]", "seed": 1}
    naive, clustered = bd.fit(frame, **options), bd.fit(frame, cluster="school", **options)
    assert width(clustered.impact(), "mean")[1] == pytest.approx(
        3.92 * np.sqrt(2 * 0.36 / 60 + 2 / 1500), rel=0.2
    )
    assert width(clustered.impact(), "mean")[1] > 2 * width(naive.impact(), "mean")[1]
    np.testing.assert_allclose(
        width(clustered.dif(), "effect"), width(naive.dif(), "effect"), rtol=0.25
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"w": [-1] + [1] * 7999}, {"weights": "w"}, "missing or negative in 1 row"),
        ({"w": [None] * 2 + [1] * 7998}, {"weights": "w"}, "missing or negative in 2 rows"),
        ({"c": [None] + [1] * 7999}, {"cluster": "c"}, "'c' is missing in 1 row"),
        ({"c": np.arange(8000) % 3}, {"cluster": "c"}, "only 3 of the clusters 'c'"),
    ],
)
def test_unusable_weights_and_clusters_are_refused(population, columns, options, message):
    with pytest.raises(bd.DataError, match=message):
        bd.fit(population.assign(**columns), group="group", **options)


def test_rows_of_weight_zero_are_counted(population):
    audit = bd.audit(population.assign(w=[0] * 3 + [1] * 7997), group="group", weights="w")
    assert len(audit.group) == 7997 and "3 rows with weight 0" in repr(audit)


@pytest.mark.parametrize("seed", range(3))
def test_the_adjustment_leaves_a_flexible_trait_where_it_was(seed, monkeypatch):
    """Rasch items that misfit pull hard along the shape's barely informed directions."""
    generator = np.random.default_rng(seed)
    school = np.arange(2400) // 20
    trait = generator.normal(0, 0.7, 120)[school] + generator.normal(0, 0.7, 2400)
    logits = np.geomspace(0.7, 4, 8) * (trait[:, None] + np.linspace(-1.5, 1.5, 8))
    frame = pd.DataFrame(generator.logistic(size=logits.shape) < logits).add_prefix("I")
    frame = frame.assign(group=school % 4, school=school, w=generator.lognormal(0, 1, 120)[school])
    model = model_of(frame, weights="w", cluster="school", family="rasch", latent="flexible")
    adjusted = prepare(model)[0]
    monkeypatch.setattr(sandwich, "adjusted", lambda mode: mode)
    before, after = (
        mode.model.equations.standardize(mode.position).latent
        for mode in (prepare(model)[0], adjusted)
    )
    np.testing.assert_allclose(after.sd, before.sd, rtol=0.25)
    np.testing.assert_allclose(after.mean, before.mean, atol=0.25)
