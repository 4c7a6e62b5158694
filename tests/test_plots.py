"""What the figures show, and that it can be read."""

import itertools
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from scipy import special, stats
from trial_fits import ODD_ITEMS, odd_fit, two_trait_fit

import bayesdif as bd
from bayesdif.present.plots import canvas, row_figures
from bayesdif.results.relinking import AS_FITTED, SHIFTS, relink


def texts(figure):
    """Every text that is drawn, with its box in pixels."""
    drawn = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", lambda self, renderer: drawn.append(self))
        FigureCanvasAgg(figure).draw()
    shown = (each for each in dict.fromkeys(drawn) if each.get_visible() and each.get_text())
    return [(each.get_text(), Text.get_window_extent(each).padded(-0.5)) for each in shown]


def assert_legible(figure):
    found = texts(figure)
    assert found
    assert [t for t, box in found if (box.min < 0).any() or (box.max > figure.bbox.max).any()] == []
    pairs = itertools.combinations(found, 2)
    assert [(a, b) for (a, first), (b, second) in pairs if first.overlaps(second)] == []
    return [text for text, _ in found]


def curves(axes):
    return [line.get_xydata().T for line in axes.lines if len(line.get_xdata()) > 20]


def points(axes):
    return [line.get_xydata().T for line in axes.lines if line.get_linestyle() == "None"]


def mean_over(curve, mean, sd):
    return np.average(curve[1], weights=stats.norm.pdf(curve[0], mean, sd))


@pytest.mark.parametrize("plot", ["effects", "heat_map", "curves", "covariate"])
def test_odd_names_stay_text(plot):
    shown = assert_legible(getattr(odd_fit().plot, plot)())
    assert {name.split("\n")[0] for name in shown} >= {*ODD_ITEMS[:4], "NOT CONVERGED"}
    assert any(name.startswith("A very") and "…" in name for name in shown)


@pytest.mark.parametrize("plot", ["total", "latent", "linking"])
def test_odd_groups_stay_text(plot):
    assert any(name.startswith("_$b^$") for name in assert_legible(getattr(odd_fit().plot, plot)()))


@pytest.mark.parametrize("plot", ["effects", "heat_map", "curves", "latent", "linking"])
def test_many_groups_are_legible(many_groups_fit, plot):
    shown = assert_legible(getattr(many_groups_fit.plot, plot)())
    assert "NOT CONVERGED" not in shown
    assert ("not given" in shown) == (plot in ("effects", "heat_map"))
    assert plot != "curves" or "I01\nG3" in shown


def test_two_hundred_items_fit_on_a_page(planted_fit):
    names = [f"Item {k}" for k in range(200)]
    rows = planted_fit.dif().iloc[np.arange(200) % 12].assign(item=names, row=0, bound=0.426)
    with canvas.styled():
        figure = row_figures.effects(rows, "log-odds", "")
    assert set(names) <= set(assert_legible(figure)) and figure.get_figheight() < 9


def test_effects_and_heat_map_are_those_of_the_table(many_groups_fit):
    dif = many_groups_fit.dif().set_index(["group", "item"])
    (axes,) = many_groups_fit.plot.effects(items=["I01", "I04"], groups="G3").axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    drawn = {names[int(y)]: x for each in points(axes) for x, y in each.T}
    assert drawn == dif["effect"]["G3"][["I01", "I04"]].to_dict()
    axes = many_groups_fit.plot.heat_map().axes[0]
    cells = axes.collections[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(cells, dif["effect"].unstack("group"))
    assert points(axes)[0].T.tolist() == np.argwhere(dif["flagged"].unstack("item")).tolist()


def test_curves_follow_the_parameters_and_the_data(planted, planted_fit):
    estimate = planted_fit.parameters().set_index(["item", "group", "parameter"])["estimate"]
    for axes in planted_fit.plot.curves(items=["I01", "I04", "I09"]).axes:
        item = axes.get_title()
        for group, (x, y), seen in zip(("G1", "G2"), curves(axes), points(axes), strict=True):
            slope, intercept = (estimate[item, group, name] for name in ("slope", "intercept"))
            np.testing.assert_allclose(y, special.expit(slope * x + intercept), atol=0.01)
            np.testing.assert_allclose(seen[1], np.interp(seen[0], x, y), atol=0.05)
            answers = planted.loc[planted["group"] == group, item]
            assert seen[1].mean() == pytest.approx(answers.mean(), abs=0.005)


def test_points_are_in_the_datas_own_codes_and_spare_a_tiny_group():
    fit = odd_fit()
    assert fit.audit.sizes[1] == 3
    for i, axes in enumerate(fit.plot.curves().axes):
        first, tiny, _ = points(axes)
        answers = fit.audit.scores()[fit.audit.group == 0, i] + fit.audit.lowest[i]
        assert np.nanmean(first[1]) == pytest.approx(answers.mean(), abs=0.1)
        assert np.interp(0, *curves(axes)[0]) == pytest.approx(answers.mean(), abs=0.25)
        assert np.isnan(tiny).all()


def test_the_total_averages_to_the_signed_effect(planted_fit):
    (axes,) = planted_fit.plot.total(items=["I01", "I02"]).axes
    focal = planted_fit.impact().iloc[1]
    signed = planted_fit.dtf(items=["I01", "I02"])["signed"][0]
    assert mean_over(curves(axes)[0], focal["mean"], focal["sd"]) == pytest.approx(signed, abs=0.01)


def test_latent_densities(planted_fit):
    (axes,) = planted_fit.plot.latent().axes
    for (x, y), (_, row) in zip(curves(axes), planted_fit.impact().iterrows(), strict=True):
        np.testing.assert_allclose(y, stats.norm.pdf(x, row["mean"], row["sd"]), atol=0.003)


def test_the_covariates_line_rises_by_its_effect_per_sd():
    fit = odd_fit()
    ages = fit.audit.covariates[0].values
    x, y = fit.plot.covariate("age", items="<script>").axes[0].lines[-1].get_xydata().T
    effect = fit.dif().set_index(["group", "item"])["effect"]["age", "<script>"]
    assert abs(effect) > 0.2 and ages.min() < x[0] and x[-1] < ages.max()
    np.testing.assert_allclose(y, effect * (x - ages.mean()) / ages.std(), rtol=0.04, atol=0.01)


def test_two_traits():
    fit = two_trait_fit()
    impact = fit.impact().set_index(["group", "factor"])
    mean, sd = impact.loc["G2", "target"][["mean", "sd"]]
    explained = fit.explained().set_index("item")["points"]
    (axes,) = fit.plot.curves(items="I10").axes
    (x, reference), (_, focal) = curves(axes)
    assert mean_over((x, focal - reference), mean, sd) == pytest.approx(explained["I10"], abs=0.01)
    for curve, seen in zip(curves(axes), points(axes), strict=True):
        np.testing.assert_allclose(seen[1], np.interp(seen[0], *curve), atol=0.06)
    own, whole = (mean_over(curve, mean, sd) for curve in curves(fit.plot.total().axes[0]))
    assert (own, whole) == pytest.approx((fit.dtf()["signed"][0], explained.sum()), abs=0.03)

    figure = fit.plot.vectors()
    assert set(fit.audit.items) <= set(assert_legible(figure))
    items, groups = figure.axes
    slopes = fit.loadings().pivot(index="item", columns="factor", values="slope").fillna(0)
    np.testing.assert_allclose(items.collections[0].V, 1.702 * slopes["nuisance"], atol=0.1)
    ring = curves(groups)[1]
    np.testing.assert_allclose(np.ptp(ring, axis=1) / 2, 2.448 * impact["sd"]["G2"], rtol=0.05)
    weights = np.linalg.svd(slopes[["target", "nuisance"]])[2][0]
    along = groups.lines[-1].get_xy2()
    assert along[1] / along[0] == pytest.approx(weights[1] / weights[0], abs=0.03)


def test_relinking_is_the_same_as_moving_the_focal_mean(planted_fit):
    """Under a mean that is higher by a shift, the same responses need lower focal intercepts."""
    found, draws = relink(planted_fit.posterior), planted_fit.draws["posterior"].to_dataset()
    assert found.flagged[0, AS_FITTED].tolist() == planted_fit.dif()["flagged"].tolist()
    slope, intercept, mean, sd = (
        np.moveaxis(
            draws[name].to_numpy().reshape(-1, 2, 1 + 11 * ("item" in draws[name].dims)), 1, 0
        )
        for name in ("slope", "intercept", "mean", "sd")
    )
    z = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None, None]
    for k in (0, 6, 14, 20):
        trait = mean[1] + sd[1] * z
        focal = slope[1] * trait + intercept[1]
        reference = slope[0] * (trait + SHIFTS[k]) + intercept[0]
        apart, gap = focal - reference, special.expit(focal) - special.expit(reference)
        information = (gap / apart).sum(axis=0)
        effect = (gap.sum(axis=0) / information).mean(axis=0)
        np.testing.assert_allclose(found.effect[0, k], effect, atol=0.005)
        p_dif = ((gap * apart).sum(axis=0) / information > 0.426**2).mean(axis=0)
        assert (found.flagged[0, k] == (p_dif > 0.5))[abs(p_dif - 0.5) > 0.05].all()
        points = (special.expit(focal) - special.expit(reference)).mean(axis=(0, 1)).sum()
        assert found.signed[0, k] == pytest.approx(points, abs=0.01)


def test_checks_name_the_worst_alarms(planted_fit):
    table = planted_fit.check(replicates=100).assign(alarm=False)
    pair = table.index[table["other"].notna()][0]
    table.loc[pair, ["alarm", "z"]] = True, 1e9
    figure = planted_fit.plot.checks(table)
    shown = assert_legible(figure)
    assert (
        "odds_ratio (1 of 66)" in shown
        and f"{table['item'][pair]}, {table['other'][pair]}" in shown
    )
    assert max(each[0].max() for each in points(figure.axes[0])) < figure.axes[0].get_xlim()[1]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda plot: plot.effects(items="I99"), "No item matches 'I99'"),
        (lambda plot: plot.curves(groups="G1"), "only the reference"),
        (lambda plot: plot.latent(groups=[]), "is empty"),
        (lambda plot: plot.total(trait="other"), "No factor matches"),
        (lambda plot: plot.covariate(), "no continuous covariate"),
        (lambda plot: plot.vectors(), "one trait"),
    ],
)
def test_refusals(planted_fit, call, message):
    with pytest.raises(bd.DataError, match=message):
        call(planted_fit.plot)


def test_figures_and_the_users_settings_leave_each_other_alone(planted_fit):
    plain = planted_fit.plot.total()._repr_png_()[0]
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        before = dict(mpl.rcParams.copy())
        figure = planted_fit.plot.total()
        assert dict(mpl.rcParams.copy()) == before
        assert plain.startswith(b"\x89PNG") and figure._repr_png_()[0] == plain
    assert figure.canvas.manager is None


def test_matplotlib_waits_until_it_is_needed():
    code = "import sys, bayesdif.api.fit_result, bayesdif.present.report.pages; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "bayesdif.api.fit_result" in loaded and not {"matplotlib", "jinja2"} & set(
        loaded.split()
    )


@given(st.text("aW_$\\{ \x01\n日", max_size=80), st.floats(0.4, 3))
def test_a_label_fits_its_room(label, room):
    with canvas.styled():
        shown = canvas.fitted(label, room)
        assert canvas.width_of(shown) <= room and shown.isprintable()
    assert "…" in shown or len(shown) == len(label)
