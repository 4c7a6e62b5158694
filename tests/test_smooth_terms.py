"""`s(age)`, and what a straight line says of DIF that bends."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from hypothesis import given
from hypothesis import strategies as st

import bayesdif as bd
from bayesdif.cli import commands
from bayesdif.data.covariates import natural_spline, with_smooth
from bayesdif.inference.mode import find_mode
from bayesdif.results.residuals.bending import bends


def u_shape(age):
    return ((age - 50) / 25) ** 2


def bent(persons=3000, dif=1.0, trait_bend=0.5, ages=tuple(range(25, 76, 5)), items=10, seed=1):
    """I4 favours both ends of age, I7 the old, and the trait is highest in the middle."""
    generator = np.random.default_rng(seed)
    age = generator.choice(ages, persons)
    trait = generator.normal(size=persons) - trait_bend * u_shape(age)
    eta = np.linspace(1, 1.8, items) * trait[:, None] + generator.uniform(-1, 1, items)
    eta[:, 4] += dif * u_shape(age)
    eta[:, 7] += (age - 50) / 25
    answers = pd.DataFrame((generator.logistic(size=eta.shape) < eta) * 1.0).add_prefix("I")
    return answers.assign(age=age)


def model_with(frame, covariates, **options):
    return model_of(frame, **{"items": "I*", "group": None, "covariates": covariates} | options)


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bent(20_000, items=8), covariates="s(age)", seed=1)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=5, unique=True))
def test_the_basis_spans_the_textbook_natural_splines(places):
    """Against the basis of truncated powers."""
    knots, x = np.sort(places) * 1.0, np.linspace(-70, 70, 57)

    def truncated(x):
        cubes = (x[:, None] - knots).clip(0) ** 3
        d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.column_stack([x**0, x, d[:, :-1] - d[:, -1:]])

    assert natural_spline(knots, x) @ truncated(knots) == pytest.approx(truncated(x), abs=1e-6)


def test_rows_compare_each_knot_with_the_middle_one(fit):
    dif = fit.dif().set_index(["item", "group"])
    ages = np.array([25, 40, 65, 75])
    assert list(dif.loc["I4"].index) == [f"age={age}" for age in ages]
    assert set(dif["versus"]) == {"age=50"} and "natural spline" in repr(fit)
    assert dif.loc["I4", "effect"].to_numpy() == pytest.approx(u_shape(ages), abs=0.2)
    assert dif.loc["I7", "effect"].to_numpy() == pytest.approx((ages - 50) / 25, abs=0.2)
    assert {item for item, _ in dif.index[dif["flagged"]]} == {"I4", "I7"}
    assert fit.impact()["mean"][1:].to_numpy() == pytest.approx(-0.5 * u_shape(ages), abs=0.08)


def test_the_plot_passes_through_the_table_and_the_fit_is_saved(fit, tmp_path):
    figure = fit.plot.covariate(items="I4")
    x, y = max((line.get_data() for line in figure.axes[0].lines), key=lambda xy: len(xy[0]))
    expected = np.insert(fit.dif().query("item == 'I4'")["effect"].to_numpy(), 2, 0)
    assert np.interp([25, 40, 50, 65, 75], x, y) == pytest.approx(expected, abs=0.04)
    assert "age=50" in figure.get_suptitle()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bd.load(tmp_path / "fit.nc").dif(), fit.dif())


def test_toml_and_the_command_line_take_a_smooth_term(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(commands, "keep_compiled_code", lambda: None)
    monkeypatch.chdir(tmp_path)
    bent(20_000, items=8).to_csv(data := tmp_path / "data.csv", index=False)
    (spec := tmp_path / "spec.toml").write_text('covariates = "s(age)"')
    assert "age=75" in set(bd.parameter_table(data, spec=spec)["term"])
    with pytest.raises(SystemExit):
        commands.run(["fit", str(data), "--covariates", "s(age)", "--max-draws", "25"])
    assert "age=75" in capsys.readouterr().out


def test_interactions_missing_values_ties_and_fine_measurements():
    frame = bent(400).assign(group=np.arange(400) % 2)
    frame["age"] = frame["age"].mask(frame.index < 20)
    labels = model_with(frame, "group*s(age)", group="group").design.labels
    assert len(labels) == 2 + 4 + 4 + 1 and labels[-1] == "age missing"
    frame["age"] = np.where(frame.index < 385, 0, frame.index % 4)
    assert model_with(frame, "s(age)").design.labels[1:] == ("age=0", "age=1", "age=3")
    frame["age"] = np.random.default_rng(0).lognormal(-9, 1, 400)
    assert len(set(model_with(frame, "s(age)").design.labels)) == 1 + 4


@pytest.mark.parametrize(
    "covariates, said",
    [
        ("s(kind)", "three or more"),
        ("s(half)", "three or more"),
        ("s(group)*age", "holds the groups"),
        (["s(age)", "C(age)"], "both"),
        ("s(age + 1)", "age . 1"),
    ],
)
def test_what_cannot_be_smooth_is_refused(covariates, said):
    row = np.arange(300)
    frame = bent(300).assign(kind=list("abc") * 100, half=row % 2, group=row // 100)
    with pytest.raises(bd.DataError, match=said):
        model_with(frame, covariates, group="group")


def bends_of(frame, covariates="age", **options):
    mode = find_mode(model_with(frame, covariates, **options))[0]
    return bends(mode.model, mode.position[None], np.full(len(mode.model.anchors), 0.426))


def test_a_straight_line_does_not_clear_a_bend_and_the_summary_gives_the_call():
    fit = bd.fit(bent(), covariates="age", seed=1)
    dif, text = fit.dif().set_index("item"), " ".join(repr(fit).split())
    assert dif["p_dif"]["I4"] < 0.1 and dif["verdict"]["I4"] != "negligible"
    assert (dif["verdict"] == "negligible").sum() >= 7
    assert "DIF bends along age in I4 (by" in text
    assert "bd.fit(data, covariates='s(age)')" in text
    apart = replace(fit.posterior, convergence=fit.convergence._replace(converged=False, rhat=2))
    assert "Misfit" not in repr(bd.Fit(apart))


def test_a_bend_is_measured_and_the_traits_own_is_not_taken_for_dif():
    found = bends_of(bent(20_000, trait_bend=1.2))
    assert np.flatnonzero(found.doubted).tolist() == np.flatnonzero(found.found).tolist() == [4]
    assert found.height[0, 4] == pytest.approx(1, abs=0.15)


def test_a_bend_within_the_bound_and_one_that_is_fitted_are_let_be():
    slight = bends_of(bent(40_000, dif=0.3, items=8))
    assert not slight.doubted.any() and slight.height[0, 4] == pytest.approx(0.3, abs=0.1)
    assert not bends_of(bent(), "s(age)").doubted.any()


def test_bends_with_groups_weights_and_missing_values():
    frame, generator = bent(6000, dif=1.3), np.random.default_rng(0)
    frame["I2"] = frame["I2"].mask(frame["age"] > 30)
    frame = frame.assign(
        age=frame["age"].mask(frame.index < 300),
        kind=generator.choice(["a", "b"], 6000),
        group=generator.integers(3, size=6000),
        w=generator.lognormal(0, 0.7, 6000),
    )
    found = bends_of(frame, ["kind", "age"], group="group", weights="w").found
    assert np.argwhere(found).tolist() == [[1, 4]]


def test_differences_between_clusters_are_no_bend():
    generator, school = np.random.default_rng(0), np.arange(6000) % 30
    eta = 1.3 * generator.normal(size=(6000, 1)) + generator.normal(0, 0.6, (30, 12))[school]
    frame = pd.DataFrame(1 * (generator.logistic(size=eta.shape) < eta)).add_prefix("I")
    frame = frame.assign(age=school, school=school)
    assert bends_of(frame).found.any() and not bends_of(frame, cluster="school").found.any()


def test_the_call_makes_a_covariate_smooth_wherever_it_is_named():
    marked = with_smooth(["sex * age", "C(wave):age", "page"], ["age"])
    assert marked == ["sex *s(age)", "C(wave)*s(age)", "page"]
