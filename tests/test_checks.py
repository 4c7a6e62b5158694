"""Predictive checks: against the classical statistics, known truths and planted misfit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import changed
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import bayesdif as bd
from bayesdif.checks.p_values import Comparison
from bayesdif.checks.replicates import Blocks
from bayesdif.checks.table import check
from bayesdif.effects.items import expected_scores
from bayesdif.inference.laplace import factorize
from bayesdif.inference.prepare import prepare
from bayesdif.model.build import build_model


def near_mode(frame, **options):
    """Checks from the normal approximation, which needs no compilation."""
    spec = bd.Spec.combine(None, group="group", **options)
    mode, expansion = prepare(build_model(bd.audit(frame, spec), spec))
    generator = np.random.default_rng(0)
    factor = factorize(expansion, mode.prior.all_in_slab())
    position = np.array([factor.draw(z) for z in generator.normal(size=(200, len(mode.position)))])
    return check(mode.model, position, 200, None, 1, True)


def rows(table, name):
    return table[table["check"] == name]


@pytest.fixture(scope="module")
def screen(planted):
    return near_mode(planted, anchors="all")


def test_the_fitted_model_raises_no_alarm(planted_fit, many_groups_fit):
    for fit in (planted_fit, many_groups_fit):
        table = fit.check(200)
        assert {"check", "item", "group", "observed", "p"} <= set(table.columns)
        assert not table["alarm"].any() and (table["p_adjusted"] >= table["p"]).all()
    not_given = (table["item"] == "I08") & (table["group"] == "G6")
    assert len(rows(table, "mantel_haenszel")) == 47 and not not_given.any()


def test_a_fit_without_dif_is_a_screen_for_it(screen):
    uniform = rows(screen, "mantel_haenszel").set_index("item")
    assert uniform.loc[["I01", "I02", "I03"], "alarm"].all()
    assert list(np.sign(uniform.loc[["I01", "I02", "I03"], "observed"])) == [-1, -1, 1]
    assert rows(screen, "interaction").set_index("item")["z"].idxmin() == "I04"
    assert "Signs of DIF in" in repr(screen) and "I04" in screen.notes[1]


def test_observed_values_are_the_classical_ones(planted, screen):
    given = {"group": "group", "purify": False}
    chi_square = bd.classical.mantel_haenszel(planted, correction=False, **given)["statistic"]
    np.testing.assert_allclose(rows(screen, "mantel_haenszel")["observed"] ** 2, chi_square)
    difference = bd.classical.standardization(planted, **given)["effect"]
    np.testing.assert_allclose(rows(screen, "standardization")["observed"], difference)
    total = (items := planted.filter(like="I")).sum(axis=1)
    np.testing.assert_allclose(rows(screen, "item_total")["observed"], items.corrwith(total))
    np.testing.assert_allclose(
        rows(screen, "score_mean")["observed"], total.groupby(planted["group"]).mean()
    )
    (a, b), (c, d) = pd.crosstab(planted["I01"], planted["I02"]).to_numpy() + 0.5
    assert rows(screen, "odds_ratio")["observed"].iloc[0] == pytest.approx(np.log(a * d / b / c))


def test_the_interaction_is_the_logistic_score_test(planted, screen):
    total = planted.filter(like="I").sum(axis=1).to_numpy()
    used = (total > 0) & (total < 12)
    level, focal, y = total[used], (planted["group"] == "G2")[used].to_numpy(), planted["I04"][used]
    chance = y.groupby(level).transform("mean").to_numpy()
    design = np.column_stack([np.eye(13)[level][:, 1:-1], focal, focal * level])
    root = np.sqrt(chance * (1 - chance))
    explained = [
        np.sum(
            (
                part
                * root[:, None]
                @ optimize.lsq_linear(part * root[:, None], (y - chance) / root).x
            )
            ** 2
        )
        for part in (design, design[:, :-1])
    ]
    found = rows(screen, "interaction").set_index("item").loc["I04", "observed"]
    assert found**2 == pytest.approx(explained[0] - explained[1], rel=0.01)


def test_a_second_trait_is_named():
    slopes = {"target": [1.3] * 12, "second": [1.2] * 5 + [0] * 7}
    table = near_mode(bd.simulate(1500, slopes=slopes, mean=0, seed=1), anchors="all")
    assert "I01, I02, I03, I04, I05 share something" in table.notes[1]
    assert "nuisance=" in table.notes[1]


def test_a_dependent_pair_is_named():
    frame = bd.simulate(1000, 10, dif=0, seed=2)
    frame["I08"] = frame["I08"].where(frame.index % 3 > 0, frame["I07"])
    assert "I07, I08 share something that the model lacks: try testlets=" in repr(
        near_mode(frame, anchors="all")
    )


def test_guessing_is_named_until_it_is_fitted():
    frame = bd.simulate(5000, slopes={"trait": [2.0] * 12}, family="3pl", seed=3)
    assert "try family='3pl'" in repr(near_mode(frame, anchors="all", additions="none"))
    assert not near_mode(frame, anchors="all", family="3pl")["alarm"].any()


def test_dif_along_a_covariate_is_found_among_ordered_items_with_weights():
    frame = bd.simulate(1000, 6, dif=[-0.9], categories=4, missing=0.15, seed=4)
    frame = frame.assign(age=(frame["group"] == "G2") * 10 + frame.index % 7, group=frame.index % 2)
    table = near_mode(
        frame.assign(w=1 + frame.index % 3), anchors="all", covariates="age", weights="w"
    )
    alarms = rows(table[table["alarm"]], "mantel")
    assert set(alarms["group"]) == {"age"} and alarms.set_index("item")["z"].idxmin() == "I01"


def test_clusters_are_allowed_for():
    generator, school = np.random.default_rng(6), np.arange(4000) // 100
    predictor = generator.normal(size=(4000, 1)) * 1.3 + generator.normal(0, 0.5, (40, 8))[school]
    frame = pd.DataFrame(1 * (generator.random((4000, 8)) < special.expit(predictor)))
    frame = frame.add_prefix("I").assign(group=school % 2, school=school)
    assert near_mode(frame, items="I*", anchors="all")["alarm"].any()
    assert not near_mode(frame, anchors="all", cluster="school")["alarm"].any()


@pytest.mark.parametrize("family", ["3pl", "gpcm", "nominal", "spline", "continuous"])
def test_replicates_have_the_models_means(family):
    spec = bd.Spec(group="group", family=family)
    model = build_model(bd.audit(bd.simulate([9000, 4000], 4, family=family, seed=6), spec), spec)
    generator, blocks = np.random.default_rng(0), Blocks(model)
    position = 0.5 + 0.3 * generator.normal(size=model.table.layout.size)
    cells = model.equations.standardize(position)
    made = blocks.joined(blocks.replicate(cells, generator))
    over = cells.latent.quadrature()
    wanted = (
        over.mean(expected_scores(model.items, cells.parameters, over.nodes)) + model.items.centre
    )
    for group, members in enumerate(model.responses.members):
        error = made[:, members].std(axis=1) / np.sqrt(len(members))
        assert (np.abs(made[:, members].mean(axis=1) - wanted[group]) < 4 * error).all()


def test_own_discrepancies_see_the_design_and_the_missing_responses(many_groups, many_groups_fit):
    own = {"absent": lambda frame: frame["I08"].isna().groupby(frame["group"]).sum()}
    table = many_groups_fit.check(100, own | {"easy": lambda frame: frame["I01"].mean()})
    absent, easy = rows(table, "absent").set_index("item"), rows(table, "easy").iloc[0]
    assert (
        absent.loc["G6", "low"] == absent.loc["G6", "observed"] == 700 and (absent["p"] == 1).all()
    )
    assert easy["low"] < easy["observed"] == many_groups["I01"].mean() < easy["high"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 10}, "from 100"),
        ({"discrepancies": {"x": 3.0}}, "'x' is not a function"),
        ({"discrepancies": {"rmsd": len}}, "built-in check"),
        ({"discrepancies": [len, lambda frame: None]}, "'own_2' gave a NoneType"),
        ({"discrepancies": lambda frame: "high"}, "Return a number"),
        ({"discrepancies": {"x": lambda frame: np.nan}}, "'x' has to give"),
    ],
)
def test_bad_requests_are_refused(planted_fit, options, message):
    with pytest.raises(bd.DataError, match=message):
        planted_fit.check(**options)


def test_memory_does_not_grow_with_the_replicates(aggression_fit):
    def peak(replicates):
        tracemalloc.start()
        aggression_fit.check(replicates)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(2000) < 1.5 * peak(400)


def test_the_seed_decides_the_table_and_an_unconverged_fit_says_so(planted_fit):
    pd.testing.assert_frame_equal(planted_fit.check(100), planted_fit.check(100))
    failed = planted_fit.convergence._replace(converged=False)
    assert "NOT CONVERGED" in changed(planted_fit, convergence=failed).check(100).notes[0]


def test_the_prior_is_wide_unless_it_is_made_to_conflict(planted):
    means = rows(
        wide := bd.check_prior(planted, group="group", replicates=200, seed=1), "score_mean"
    )
    assert (means["high"] - means["low"] > 4).all() and not means["alarm"].any()
    assert "from the prior" in wide.notes[0]
    hard = bd.check_prior(
        planted,
        group="group",
        priors={"location": (-4, 0.1), "slope": (1, 0.5)},
        replicates=200,
        seed=1,
    )
    assert rows(hard, "score_mean")["alarm"].any() and "unlike the data in" in hard.notes[1]


@given(st.integers(1, 60), st.floats(0, 0.95), st.integers(0, 99))
def test_alarms_keep_their_rate_for_any_number_of_correlated_checks(checks, correlation, seed):
    generator = np.random.default_rng(seed)
    shared, own = generator.normal(size=(200, 101, 1)), generator.normal(size=(200, 101, checks))
    values = np.exp(0.3 * (correlation * shared + (1 - correlation) * own))
    alarms = sum(Comparison(each[0], each[1:]).columns()["alarm"].any() for each in values)
    assert alarms <= 21  # Binomial(200, 0.05) is above this once in 2,000 times.
