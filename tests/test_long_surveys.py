"""Weights and clusters where a fit goes item by item."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import model_of

import bayesdif as bd
from bayesdif.inference.by_item.moves.flow import find_flow
from bayesdif.inference.by_item.slots import find_slots
from bayesdif.inference.prepare import prepare
from bayesdif.inference.survey.common_errors import CommonErrors

ITEMS, SCHOOLS, PUPILS = 104, 60, 20
SCHOOL, PUPIL = np.divmod(np.arange(SCHOOLS * PUPILS), PUPILS)
OPTIONS = {"items": "I*", "group": "group", "additions": []}


def schools(group, on_trait=0.0, on_items=0.0):
    """With these SDs of the schools' effects. The even items have none."""
    generator = np.random.default_rng(1)
    trait = generator.normal(0, on_trait, SCHOOLS)[SCHOOL]
    trait += generator.normal(0, np.sqrt(1 - on_trait**2), len(SCHOOL))
    taught = generator.normal(0, on_items, (SCHOOLS, ITEMS))[SCHOOL] * (np.arange(ITEMS) % 2)
    right = generator.logistic(size=taught.shape) < trait[:, None] + taught
    return pd.DataFrame(right).add_prefix("I").assign(group=group, school=SCHOOL)


def prepared(frame, **options):
    return prepare(model_of(frame, **OPTIONS, **options))[0]


def width(table, name):
    return (table[f"{name}_high"] - table[f"{name}_low"]).to_numpy()


@pytest.mark.parametrize("groups", [2, 3])
def test_what_a_school_taught_counts_against_dif_only_between_schools(groups):
    apart, mixed = (
        prepared(schools(each % groups, on_items=0.7), cluster="school").model.design_effects
        for each in (SCHOOL, PUPIL)
    )
    # Kish's 1 + (pupils - 1) x the intraclass correlation, where a response's variance is 0.2.
    correlation = 0.49 * 0.2 / (1 + 0.49 * 0.2)
    assert apart.of_differences[:, 1::2].mean() == pytest.approx(1 + 19 * correlation, rel=0.2)
    assert apart.of_differences[:, ::2].mean() < 1.4
    assert mixed.of_differences[:, 1::2].mean() == pytest.approx(1 - correlation, abs=0.12)
    variance = 0.49 * (1 - correlation) ** 2 / SCHOOLS  # The schools flatten the items' curves.
    assert mixed.location_variance.mean() == pytest.approx(variance / 2, rel=0.2)
    assert mixed.location_variance[1::2].mean() > 2 * mixed.location_variance[::2].mean()
    assert apart.location_variance.mean() < 0.1 * variance


def test_shared_curves_get_the_variance_that_the_differences_are_spared():
    """Each person is in both groups, so a curve's variance is twice what the model takes it for."""
    once = schools(0).rename_axis("id").reset_index()
    mode = prepared(pd.concat([once, once.assign(group=1)]), cluster="id")
    errors = CommonErrors.of(mode, find_flow(mode.model), find_slots(mode.model))
    added, effects = (errors.of_items**2).sum(axis=1), mode.model.design_effects.of_differences
    information = mode.dense_expansion().outer.diagonal()
    for role in ("slope", "location"):
        slots = mode.model.table.select(role=role, kind="").slot
        in_all = added[slots] * information[slots] + effects[0]
        assert in_all.mean() == pytest.approx(2, rel=0.15)


def test_a_covariate_of_the_schools_gets_their_variance_on_the_trait():
    size = np.resize([-1, -1, 1, 1], SCHOOLS)
    frame = schools(PUPIL % 2, on_trait=0.6).assign(size=size[SCHOOL] * (1 + SCHOOL % 3))
    mode = prepared(frame[PUPIL < 8], cluster="school", covariates="size")
    errors = CommonErrors.of(mode, find_flow(mode.model), find_slots(mode.model))
    slot = mode.model.table.select(role="group_mean", column=1).slot
    (added,) = np.linalg.norm(errors.root[np.isin(errors.places, slot)], axis=1)
    assert added == pytest.approx(np.sqrt(0.36 * 7 / 8 / SCHOOLS), rel=0.2)


def test_a_covariate_of_the_schools_has_their_design_effect():
    frame = schools(PUPIL % 2, on_items=0.7).assign(private=SCHOOL % 2 == 0)
    effects = prepared(frame, cluster="school", covariates="private").model.design_effects
    assert effects.of_differences[:, 1::2].mean() > 2


def test_an_item_that_only_one_school_took_has_the_usual_design_effect():
    frame = schools(PUPIL % 2, on_items=0.7).astype(float).assign(group=SCHOOL % 3)
    frame.loc[SCHOOL > 2, "I0"] = np.nan
    effects = prepared(frame, cluster="school").model.design_effects.of_differences
    np.testing.assert_allclose(effects[:, 0], effects.mean(axis=1), rtol=0.1)


def test_weights_count_by_the_persons_who_answered_the_item():
    frame = schools(SCHOOL % 2).astype(float).assign(weight=np.where(PUPIL < 4, 6, 1))
    frame.loc[PUPIL >= 4, "I0"] = np.nan
    effects = prepared(frame, weights="weight").model.design_effects.of_differences[0]
    # Kish's scaling makes the heavy pupils count as 6 x 40 / 160 each.
    assert np.median(effects) == pytest.approx(1, abs=0.05)
    assert effects[0] == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("groups", [2, 3])
def test_the_steps_give_the_means_the_variance_of_their_schools_and_leave_the_items(groups):
    def spread(group):
        mode = prepared(schools(group, on_trait=0.6), cluster="school")
        equations, profiles = mode.model.equations, mode.model.design.profiles
        errors = CommonErrors.of(mode, find_flow(mode.model), find_slots(mode.model))
        errors = errors._replace(of_items=0 * errors.of_items)
        drawn = errors.added_to(np.tile(mode.position, (300, 1)), np.random.default_rng(0))
        moved = equations.standardize(drawn, profiles)
        own = moved.on_traits(equations.predictors)
        assert (own[:, 1] - own[:, 0]).std(axis=0).mean() < 0.01
        return (moved.latent.mean[:, 1, 0] - moved.latent.mean[:, 0, 0]).std()

    assert spread(SCHOOL % groups) == pytest.approx(np.sqrt(2 * 0.36 * groups / SCHOOLS), rel=0.25)
    assert spread(PUPIL % groups) < 0.04


@pytest.mark.filterwarnings("ignore::bayesdif.ConvergenceWarning")
def test_copies_of_a_person_add_no_information_to_a_long_test(tmp_path):
    frame = bd.simulate(300, ITEMS, dif=[-0.9], seed=3).reset_index(names="id")
    options = OPTIONS | {"reference": "G1", "chains": 2, "max_draws": 300, "seed": 1}
    copies = pd.concat([frame] * 3, ignore_index=True)
    naive, fit = bd.fit(copies, **options), bd.fit(copies, cluster="id", **options)
    assert fit.model.equations.adjustment is None
    for table, name in (("impact", "mean"), ("impact", "sd"), ("dif", "direct")):
        wide, narrow = (width(getattr(each, table)(), name)[1:] for each in (fit, naive))
        assert np.mean(wide / narrow) == pytest.approx(np.sqrt(3), rel=0.2)
    assert fit.dif()["flagged"][1:].sum() <= 1 < naive.dif()["flagged"][1:].sum()

    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    anew = bd.Fit(replace(loaded.posterior, direct=None))
    for dif in (anew.dif(), loaded.dif(versus="G2")):
        np.testing.assert_allclose(width(dif, "direct"), width(fit.dif(), "direct"), rtol=0.1)
