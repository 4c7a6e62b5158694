"""Models with several traits: their likelihood, and what is refused."""

import itertools

import jax
import numpy as np
import pytest
from helpers import (
    R_TRAITS,
    jit_once,
    log_likelihood,
    model_of,
    of_cells,
    pack,
    textbook_likelihood,
)
from scipy import stats
from scipy.special import expit

import bayesdif as bd
from bayesdif.effects.items import item_effects
from bayesdif.effects.total import total_effects
from bayesdif.inference.integration import node_placement
from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.inference.integration.person_nodes import PersonNodes
from bayesdif.inference.prepare import prepare
from bayesdif.inference.prior import read_prior
from bayesdif.model.items import rescale
from bayesdif.model.latent import Latent
from bayesdif.model.likelihood import on_person_nodes
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.results.contrasts import contrasts
from bayesdif.results.reported import reported

pytestmark = pytest.mark.usefixtures("double_precision")


def test_matches_mirt_at_its_estimates():
    fitted = R_TRAITS["two_traits"]
    model = model_of(
        bd.datasets.verbal_aggression(), group="gender", factors={"want": "*Want*", "do": "*Do*"}
    )
    slopes, intercepts = np.moveaxis(fitted["estimates"], -1, 0)
    parameters = np.hstack([*(slopes * own for own in model.factors.pattern), intercepts])
    cells = rescale(
        parameters, 24, np.array(fitted["mean"]), np.linalg.cholesky(fitted["covariance"])
    )
    assert log_likelihood(model, cells, 61, 7.0) == pytest.approx(fitted["loglik"], abs=1e-3)


def brute_force(model, position, family, link):
    """From the reported parameters and moments, by Gauss-Hermite quadrature."""
    quantities = reported(model, contrasts(model, 0), position[None])
    x, w = np.polynomial.hermite_e.hermegauss(24 if model.items.traits == 2 else 10)
    z = np.array(list(itertools.product(x, repeat=model.items.traits)))
    weights, total = np.prod(list(itertools.product(w / w.sum(), repeat=z.shape[1])), axis=1), 0
    for answers, group in zip(model.responses.values, model.responses.group, strict=True):
        own = {name: values[0, group] for name, values in quantities.items()}
        root = np.linalg.cholesky(own["correlation"] * np.outer(own["sd"], own["sd"]))
        likelihood = weights.copy()
        for i in np.flatnonzero(~np.isnan(answers)):
            item = {name: own[name][i] for name in ("intercept", "guessing") if name in own}
            item |= {"slope": 1, "intercept": item["intercept"][~np.isnan(item["intercept"])]}
            sums = (own["mean"] + z @ root.T) @ own["slope"][i]
            likelihood *= [textbook_likelihood(family, link, item, answers[i], s) for s in sums]
        total += np.log(likelihood.sum())
    return total


@pytest.mark.parametrize(
    ("family", "link", "options"),
    [
        ("2pl", "probit", {"nuisance": "I0[4-6]"}),
        ("3pl", "logit", {"factors": {"a": "I0[1-4]", "b": "I0[3-6]"}}),
        ("pcm", "logit", {"factors": {"a": "I0[1-3]", "b": "I0[4-6]"}}),
        ("graded", "probit", {"factors": 2}),
        ("gpcm", "logit", {"nuisance": "find"}),
        ("rsm", "logit", {"nuisance": "I0[4-6]"}),
        ("graded", "logit", {"factors": {"a": "I0[12]", "b": "I0[34]", "c": "I0[56]"}}),
        ("2pl", "logit", {"factors": {"a": "I0[12]", "b": "I0[3-5]"}, "structure": "testlet"}),
    ],
)
def test_the_reported_model_has_the_likelihood_that_is_sampled(family, link, options):
    sizes = [15, 20] if family == "rsm" else [5, 7]  # A rating scale needs every category used.
    frame = bd.simulate(
        sizes, 6, family=family, categories=2 + ("pl" not in family), missing=0.1, seed=3
    )
    model = model_of(
        frame,
        family=family,
        link=link,
        reference="G1",
        categories=[0, 1, 2][: 2 + ("pl" not in family)],
        **options,
    )
    size, shared = model.table.layout.size, read_prior(model.table).shared_mean
    position = np.pad(shared / 2, (0, size - len(shared)))
    position += np.random.default_rng(1).normal(0, 0.25, size)
    cells, expected = model.equations.cells(position), brute_force(model, position, family, link)
    assert log_likelihood(model, cells, 29, 6.5) == pytest.approx(expected, abs=2e-3)
    own_nodes = PersonNodes(model, collapse(model, True), None).finer(50).log_likelihood(cells)
    assert own_nodes.sum() == pytest.approx(expected, abs=0.01)


def test_a_few_own_nodes_estimate_the_normal_density_of_continuous_items_without_bias():
    slopes = dict(zip("abc", np.kron(np.eye(3), [0.8, 0.6]), strict=True))
    frame = bd.simulate(32, slopes=slopes, family="continuous", correlation=0.4, seed=1)
    model = model_of(
        frame, family="continuous", factors={"a": "I0[12]", "b": "I0[34]", "c": "I0[56]"}
    )
    items, patterns = model.items, collapse(model, True)
    cells = model.equations.cells(np.linspace(0.9, -0.3, model.table.layout.size) * 0.4)
    standard, exact = (model.responses.values - items.centre) / items.spread, np.empty(64)
    for cell, rows in zip(cells, model.responses.members, strict=True):
        loadings, covariance = items.slopes(cell) / 2, np.diag(np.exp(2 * cell[-6:]))
        normal = stats.multivariate_normal(cell[-12:-6] / 2, loadings.T @ loadings + covariance)
        exact[patterns.of_person[rows]] = normal.logpdf(standard[rows])
    persons, generator = on_person_nodes.line_up(patterns), np.random.default_rng(2)
    fitted = node_placement.approximate(items, cells, persons)
    # Misplaced on purpose: that may cost precision, and nothing else.
    misplaced = fitted._replace(mean=fitted.mean + 0.6)
    terms = [
        on_person_nodes.joint(
            items.batches, cells, node_placement.draw(misplaced, 1, generator), persons
        )
        for _ in range(400)
    ]
    ratios = np.array([persons.unpacked(np.exp(each).sum(axis=2)) for each in terms]) / np.exp(
        exact
    )
    assert ratios.std() > 0.02
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(ratios.size))


def test_closed_form_curvature_matches_autodiff():
    mode = prepare(model_of(bd.datasets.camilli(1, 500), nuisance="I0[6-9]"))[0]
    tiles, equations = pack(mode.integrator.patterns, single=False), mode.model.equations
    gradient = jit_once(jax.grad(of_cells(mode.model, mode.integrator.grid, tiles)))
    found, movable = mode.curvature(), equations.movable()

    def in_coordinates(by_cell):
        return equations.design.within.T @ (np.asarray(by_cell) * movable)

    np.testing.assert_allclose(
        found.gradient[0], in_coordinates(gradient(mode.cells)).ravel(), atol=1e-4
    )
    step = 1e-6 * np.random.default_rng(0).normal(size=mode.cells.shape) * movable
    change = in_coordinates(
        gradient(mode.cells - equations.design.within @ step) - gradient(mode.cells)
    )
    error = found.information[0] @ step.ravel() - change.ravel()
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nuisance": "I*"}, "same items"),
        ({"nuisance": ["I01", "I02"]}, "'nuisance' is not identified: it needs 3"),
        ({"factors": {"a": "I0[1-7]", "b": "I08"}}, "'b' is not identified"),
        ({"factors": {"a": "I0[1-4]", "b": "I0[1-6]", "c": "I0[78]"}}, "'a', 'b'.* not identified"),
        ({"factors": {"a": "I0[1-3]", "b": "I0[4-6]"}, "items": "I*"}, "No factor has I07, I08"),
        ({"factors": 5}, "not identified by 8 items"),
        ({"factors": 0}, "a number of traits"),
        ({"nuisance": "I0[5-8]", "anchors": "I0[1-4]"}, "Too few anchors measure 'nuisance'"),
        ({"nuisance": "find", "anchors": "I0[1-4]"}, "not identified"),
        ({"nuisance": "I0[5-8]", "factors": 2}, "not both"),
        ({"nuisance": "I0[5-8]", "family": "nominal"}, "no form with several traits"),
        ({"factors": 2, "family": "rasch"}, "fixes the loadings"),
        ({"structure": "bifactor"}, "needs factors="),
        ({"rotation": "varimax"}, "exploratory"),
        ({"nuisance": ["I01", "I02", "I3"]}, "No item matches 'I3'"),
    ],
)
def test_unidentified_and_senseless_structures_are_refused(options, message):
    with pytest.raises(bd.DataError, match=message):
        bd.fit(bd.simulate(100, 8, seed=1), group="group", **options)


def test_traits_that_the_design_never_joins_are_refused():
    frame, factors = bd.simulate(100, 6, seed=1), {"a": "I0[1-3]", "b": "I0[4-6]"}
    first, last = ["I01", "I02", "I03"], ["I04", "I05", "I06"]
    apart = frame.astype(dict.fromkeys(first + last, float))
    unlinked = apart.copy()
    apart.loc[::2, first] = apart.loc[1::2, last] = unlinked.loc[frame["group"] == "G2", last] = (
        np.nan
    )
    for data, message in (
        (apart, "Nobody answered items of both"),
        (unlinked, "shares no 'b' item"),
    ):
        with pytest.raises(bd.DataError, match=message):
            model_of(data, factors=factors)


def test_a_factor_with_every_item_is_the_general_one():
    model = model_of(bd.simulate(100, 8, seed=1), factors={"speed": "I0[5-8]", "maths": "I*"})
    assert model.factors.names == ("maths", "speed") and "uncorrelated" in model.factors.notes[0]


def test_own_nodes_and_the_grid_agree_over_many_small_cells():
    frame = bd.simulate([60] * 3, 6, categories=3, missing=0.1, seed=1).assign(
        age=np.arange(180) % 17
    )
    model = model_of(frame, nuisance="I0[4-6]", covariates="age")
    position = np.random.default_rng(0).normal(0.2, 0.2, model.table.layout.size)
    cells = model.equations.cells(position)
    persons = on_person_nodes.line_up(collapse(model, True), single=False)
    grid = node_placement.draw(
        node_placement.approximate(model.items, cells, persons), 100, np.random.default_rng(1)
    )
    found = of_cells(model, grid, persons)(cells)
    assert isinstance(for_likelihood(model, cells), PersonNodes)
    assert float(found) == pytest.approx(log_likelihood(model, cells, 41, 6.5), abs=0.05)


@pytest.mark.parametrize("traits", [2, 5])
def test_effects_over_several_traits_match_a_large_random_sample(traits):
    factors = {f"f{k}": [f"I{3 * k + i:02}" for i in (1, 2, 3)] for k in range(traits)}
    model = model_of(bd.simulate(100, 3 * traits, seed=1), factors=factors)
    generator, size = np.random.default_rng(2), len(model.items.roles)
    baseline = generator.normal(0, 1.4 / np.sqrt(traits), size)
    focal = baseline + generator.normal(0, 0.3, size)
    latent = Latent.standard_normal(traits)
    found, z = (
        item_effects(model.items, focal, baseline, latent, "information"),
        generator.normal(size=(400_000, traits)),
    )
    logits = [z @ model.items.slopes(side) + side[-3 * traits :] for side in (focal, baseline)]
    gap = expit(logits[0]) - expit(logits[1])
    apart = np.subtract(*logits)
    size = np.sqrt((gap * apart).sum(axis=0) / (gap / apart).sum(axis=0))
    np.testing.assert_allclose(found.size, size, atol=0.04)
    assert np.median(np.abs(found.size / size - 1)) < 0.01
    np.testing.assert_allclose(found.points, gap.mean(axis=0), atol=0.004)
    unsigned = total_effects(found.score_curve.sum(axis=-2), latent)[1]
    assert unsigned == pytest.approx(np.abs(gap.sum(axis=1)).mean(), rel=0.05)
