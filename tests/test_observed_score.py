"""The observed-score methods against R, and against hand calculation."""

import functools

import numpy as np
import pandas as pd
import pytest
from helpers import assert_columns, r_data, r_values
from scipy import optimize, special

import bayesdif as bd
from bayesdif import classical

R = r_values("observed")
PLAIN = {"purify": False}
LOOSE = {"atol": 1e-4, "rtol": 1e-5}
loaded = functools.cache(r_data)


def having(key):
    return [name for name in R if name != "software" and key in R[name]]


def run(method, name, **options):
    frame, columns = loaded(name)
    return getattr(classical, method)(frame, **columns, **options)


def spelt(rounds):
    return [[item.replace("wantCurse", "WantCurse") for item in each] for each in rounds]


@pytest.mark.parametrize("kind", ["plain", "purified", "anchored"])
def test_mantel_haenszel(kind):
    values = R["verbagg_binary"]
    expected, options = {
        "plain": (values["mantel_haenszel"], PLAIN),
        "purified": (values["mantel_haenszel_purified"]["final"], {}),
        "anchored": (
            values["mantel_haenszel_anchored"]["table"],
            {"anchors": values["mantel_haenszel_anchored"]["anchors"]},
        ),
    }[kind]
    found = run("mantel_haenszel", "verbagg_binary", **options)
    found = found if kind != "anchored" else found[~found["item"].isin(options["anchors"])]
    assert_columns(found, expected, {"effect": "delta", "se": "se_delta", "odds_ratio": "alpha"})
    assert list(found["ets_class"]) == expected["class_ets"]
    # difR lets the correction overshoot a deviation under 0.5; here it stops at 0.
    assert_columns(found, expected, {"statistic": "chi2"}, found["statistic"] != 0)
    assert (np.array(expected["chi2"])[found["statistic"] == 0] < 0.06).all()
    if kind == "purified":
        assert found.attrs["flagged_by_round"] == spelt(
            values["mantel_haenszel_purified"]["flagged_by_step"]
        )
        assert "settled after 6 rounds" in repr(found)
    if kind == "plain":
        names = {"breslow_day": "chi2", "breslow_day_df": "df", "breslow_day_trend": "trend_chi2"}
        assert_columns(found, values["breslow_day"], names)
        found = run("mantel_haenszel", "verbagg_binary", correction=False, **PLAIN)
        assert_columns(found, expected, {"statistic": "chi2_uncorrected"})


@pytest.mark.parametrize("weighting", ["focal", "reference", "total"])
def test_standardization(weighting):
    found = run("standardization", "verbagg_binary", weighting=weighting, **PLAIN)
    assert_columns(found, R["verbagg_binary"]["std_p_dif"], {"effect": weighting})


def test_delta_plot():
    expected, found = (
        R["verbagg_binary"]["delta_plot"],
        run("delta_plot", "verbagg_binary", **PLAIN),
    )
    assert_columns(
        found,
        expected["items"],
        {"effect": "distance", "delta_focal": "delta_focal", "delta_reference": "delta_reference"},
    )
    assert_columns(
        found,
        expected,
        {"axis_slope": "slope", "axis_intercept": "intercept", "threshold": "threshold"},
        ...,
    )
    assert (
        not found["flagged"].any()
        and not run("delta_plot", "verbagg_binary", threshold=1.5)["flagged"].any()
    )
    assert list(run("delta_plot", "verbagg_binary", threshold=1, **PLAIN)["flagged"]) == list(
        found["effect"].abs() > 1
    )


@pytest.mark.parametrize("name", having("mantel_gmh"))
def test_mantel_and_generalized_mh(name):
    expected = R[name]["mantel_gmh"]
    assert_columns(
        run("generalized_mh", name, **PLAIN), expected, {"statistic": "gmh_chi2", "df": "gmh_df"}
    )
    names = {"statistic": "mantel_chi2", "df": "mantel_df", "z": "mantel_z", "effect": "smd"}
    assert_columns(
        run("mantel", name, **PLAIN), expected, {k: v for k, v in names.items() if v in expected}
    )


@pytest.mark.parametrize("name", having("loglinear"))
def test_loglinear(name):
    expected = R[name]["loglinear"]["tests"]
    found = run(
        "loglinear", name, strata=[high for _, high in R[name]["loglinear"]["score_bands"]], **PLAIN
    )
    assert_columns(
        found,
        expected,
        {"both": "no_dif_g2", "uniform": "uniform_g2", "nonuniform": "nonuniform_g2"},
        **LOOSE,
    )
    full = ~np.array(expected["zero_margin"])
    assert_columns(
        found,
        expected,
        {"both_df": "no_dif_df", "nonuniform_df": "nonuniform_df", "pearson": "no_dif_pearson"},
        full,
    )
    assert (found["both_df"] < expected["no_dif_df"])[~full].all()


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (key, name)
        for key in ("logistic", "ordinal_logistic", "discriminant")
        for name in having(key)
    ],
)
def test_regressions(key, name):
    expected, found = R[name][key], run(key.removeprefix("ordinal_"), name, **PLAIN)
    names = {
        "uniform": "uniform_chi2",
        "nonuniform": "nonuniform_chi2",
        "statistic": "both_chi2",
        "r2": "r2_m1",
        "r2_gain": "both_delta_r2",
        "wald": "both_wald",
    }
    names |= {
        "effect": "m2_item" if key == "discriminant" else "m2_group",
        "se": "m2_group_se",
        "interaction": "m3_interaction",
        "interaction_se": "m3_interaction_se",
    }
    assert_columns(found, expected, {k: v for k, v in names.items() if v in expected}, **LOOSE)


def test_logistic_purification():
    expected, found = R["verbagg_binary"]["logistic_purified"], run("logistic", "verbagg_binary")
    assert found.attrs["flagged_by_round"] == spelt(expected["flagged_by_step"])
    assert_columns(
        found, expected["final"], {"statistic": "both_chi2", "r2_gain": "both_delta_r2"}, **LOOSE
    )


@pytest.mark.parametrize(
    ("name", "key"), [(name, key) for name in having("jmin5") for key in R[name] if "jmin" in key]
)
def test_sibtest(name, key):
    expected = R[name][key]
    options = {
        "fewest": int(key[4]) + 1,
        "strata": "thin",
        "correction": "uncorrected" not in key,
        "weighting": "focal" if "focal" in key else "total",
    }
    found = run("sibtest", name, **options, **PLAIN)
    if more := expected["suspect"][len(found) :]:
        bundles = {each: each.split("+") for each in more}
        found = pd.concat([found, run("sibtest", name, bundles=bundles, **options, **PLAIN)])
    # mirt takes the mean of an empty neighbouring stratum as 0, and rounds the crossing point.
    sound = ~np.array(expected["empty_neighbour"]) | (not options["correction"])
    assert sound.sum() > 4
    assert_columns(
        found,
        expected,
        {"effect": "-beta", "se": "se", "statistic": "chi2", "strata": "strata_used"},
        sound,
    )
    alike = np.isclose(found["crossing"], expected["crossing_chi2"])
    assert alike[sound].mean() >= 0.9
    assert_columns(
        found,
        expected,
        {"crossing_effect": "crossing_beta", "crossing_df": "crossing_df"},
        sound & alike,
    )


def deviance(design, outcome):
    def half(values):
        return -special.log_expit((2 * outcome - 1) * (design @ values)).sum()

    return 2 * optimize.minimize(half, np.zeros(design.shape[1]), tol=1e-9).fun


def test_continuation_ratios_covariates_and_curvature_match_direct_fits():
    frame = bd.datasets.bfi().dropna(subset=[f"N{k}" for k in range(1, 6)])[:600]
    found = classical.logistic(
        frame, "N*", "gender", model="continuation", degree=2, covariates="age", **PLAIN
    )
    score, male, expected = (
        (frame.filter(like="N").sum(axis=1) - 15) / 6,
        frame["gender"] == "male",
        0,
    )
    design = np.column_stack([score**0, score, score**2, frame["age"] / 30, male, male * score])
    for step in range(1, 6):
        rows, passed = (frame["N5"].to_numpy() >= step + k for k in (0, 1))
        expected += deviance(design[rows, :4], passed[rows]) - deviance(design[rows], passed[rows])
    assert found["statistic"][4] == pytest.approx(expected, abs=1e-3) and found["df"][4] == 10


def test_a_curved_logit_does_not_pass_for_dif():
    found = classical.logistic(
        bd.simulate(15_000, 30, dif=0, mean=-1.2, family="rasch", seed=1), group="group"
    )
    assert (found["p"] < 0.05).sum() > 8 and found["flagged"].sum() <= 3


def test_an_external_score_is_matched_on_as_it_is():
    frame = bd.simulate(500, 8, seed=1)
    frame["earlier"] = frame.filter(like="I").sum(axis=1)
    for method in (classical.mantel_haenszel, classical.logistic):
        outside, inside = (
            method(frame, "I*", "group", match="earlier"),
            method(frame, "I*", "group", **PLAIN),
        )
        np.testing.assert_allclose(
            outside["statistic"], inside["statistic"], atol=1e-6, equal_nan=False
        )


def test_several_variables_and_booklets_make_strata_of_their_own():
    frame = bd.simulate(600, 10, seed=2).assign(form=np.arange(1200) % 2)
    items = frame.filter(like="I")
    gaps = items.mask(
        np.where(frame[["form"]], np.arange(10) > 6, np.isin(np.arange(10), [2, 3, 4]))
    )
    for responses, options in ((items, {"match": ["total", "form"]}), (gaps, {})):
        found = classical.mantel_haenszel(
            frame[["group", "form"]].join(responses), "I*", "group", **options, **PLAIN
        )
        top = bottom = 0
        for _, stratum in frame.groupby([frame["form"], responses.sum(axis=1)]):
            count = stratum.value_counts(["group", "I01"])
            top += count.get(("G1", 1), 0) * count.get(("G2", 0), 0) / len(stratum)
            bottom += count.get(("G1", 0), 0) * count.get(("G2", 1), 0) / len(stratum)
        assert found["odds_ratio"][0] == pytest.approx(top / bottom)
    assert "within 2 booklets" in repr(found)


def test_distractors_omissions_and_speededness():
    generator, frame = (
        np.random.default_rng(3),
        bd.simulate(3000, 12, dif=0, mean=0, family="rasch", seed=3),
    )
    focal, right = frame["group"] == "G2", frame.filter(like="I") == 1
    answers = pd.DataFrame(generator.choice(list("BCD"), right.shape), columns=right.columns).mask(
        right, "A"
    )
    answers.loc[focal & ~right["I01"], "I01"] = "b"
    answers.loc[focal & (generator.random(6000) < 0.15), "I02"] = None
    answers.loc[focal & (generator.random(6000) < 0.2), ["I11", "I12"]] = None
    found = classical.distractors(answers.join(frame["group"]), "I*", "group", key=["A"] * 12)
    effect = found.assign(option=found["option"].str.upper()).set_index(["item", "option"])[
        "effect"
    ]
    assert effect["I01", "B"] == pytest.approx(2 / 3 * (~right["I01"]).mean(), abs=0.03)
    assert effect["I02", "OMITTED"] == pytest.approx(0.15, abs=0.02)
    assert effect["I11", "NOT REACHED"] == pytest.approx(0.2, abs=0.02)
    fair = found.query("'I03' <= item <= 'I10'")
    assert fair["p"].count() == 8 * 4 and not fair["flagged"].any()
    scored = classical.distractors(frame, group="group", **PLAIN).query("option == 1")
    np.testing.assert_allclose(
        scored["effect"],
        classical.standardization(frame, group="group", **PLAIN)["effect"],
        equal_nan=False,
    )
    with pytest.raises(bd.DataError, match="Nobody gave the key 'E'"):
        classical.distractors(answers.join(frame["group"]), "I*", "group", key={"*": "E"})
