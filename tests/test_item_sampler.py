"""The item-by-item sampler. `scripts/study_agreement.py` compares it with NUTS on more designs."""

import designs
import jax
import numpy as np
import pytest
from helpers import disagreement
from scipy import stats
from scipy.special import expit, softmax

import bayesdif as bd
from bayesdif.inference.by_item import dice, suitability
from bayesdif.inference.by_item.moves import items as item_moves
from bayesdif.inference.by_item.moves.flow import after, find_flow
from bayesdif.inference.by_item.persons import on_grid
from bayesdif.inference.by_item.slots import described, find_slots
from bayesdif.inference.by_item.target import Target
from bayesdif.model.build import build_model
from bayesdif.model.likelihood.packed import ON_CPU
from bayesdif.model.likelihood.quadrature import normal_grid
from bayesdif.model.parameters.equations import register_with_jax

LONG = pytest.mark.long


def model_of(frame, **options):
    spec = bd.Spec.combine(None, **options)
    return build_model(bd.audit(frame, spec), spec)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("many groups", {}),
        pytest.param("two groups", {}, marks=LONG),
        pytest.param("many groups", {"additions": ["shape", "style"]}, marks=LONG),
        pytest.param("covariates", {"covariates": ["age", "region", "weight"]}, marks=LONG),
        *(
            pytest.param(name, {}, marks=LONG)
            for name in ("groups and a covariate", "anchors", "item features", "mixed families")
        ),
    ],
)
def test_it_agrees_with_split_hmc(name, more, monkeypatch):
    frame, options = designs.design(name)
    assert_both_agree(frame, options | {"additions": "none", **more}, monkeypatch)


@LONG
@pytest.mark.parametrize("covariates", [None, "age"], ids=["on the grid", "off the grid"])
def test_it_agrees_with_persons_off_the_scale_and_a_flexible_trait(covariates, monkeypatch):
    frame, generator = bd.simulate(100, 50, seed=1), np.random.default_rng(1)
    frame.iloc[::10, 1:] = 0
    frame.iloc[1::10, 1:] = generator.binomial(1, 0.5, (20, 50))
    frame["age"] = generator.integers(12, size=len(frame))
    options = {"items": "I*", "group": "group", "covariates": covariates, "differ": "shift"}
    assert_both_agree(frame, options | {"additions": ["shape", "floor", "random"]}, monkeypatch)


def assert_both_agree(frame, options, monkeypatch):
    options |= {"seed": 1, "max_draws": 10_000}
    monkeypatch.setattr(suitability, "pays", lambda model: False)
    together = bd.fit(frame, min_ess=1000, **options)
    monkeypatch.setattr(suitability, "pays", lambda model: True)
    by_item = bd.fit(frame, **options)
    assert by_item.converged
    assert not np.array_equal(
        by_item.posterior.position[:, :25], together.posterior.position[:, :25]
    )
    assert disagreement(by_item, together) < 4.5
    assert disagreement(by_item, together, "parameters") < 4.5


def test_a_large_minority_with_one_shift_is_not_taken_for_a_wide_spike():
    """That is a mode too, far lower, with the mean at -0.7. Chains that drift reach it first."""
    frame = bd.simulate(500, 220, dif=[-0.8] * 95, seed=3)
    fit = bd.fit(frame, group="group", seed=1)
    flagged = fit.dif()["flagged"]
    assert fit.converged
    assert fit.impact()["mean"].iloc[-1] == pytest.approx(-0.5, abs=0.12)
    assert flagged[:95].sum() >= 90 and flagged[95:].sum() <= 3


@pytest.mark.parametrize("answered", [0.15, 0.9], ids=["listed", "as matrices"])
def test_the_counts_follow_the_persons_exact_posteriors(answered, double_precision):
    register_with_jax()
    generator = np.random.default_rng(0)
    frame = bd.simulate([700, 600], 30, missing=1 - answered, seed=1)
    model, grid = model_of(frame, group="group"), normal_grid(12, 3.0)
    slopes, locations = generator.uniform(0.5, 2, (2, 30)), generator.normal(size=(2, 30))
    completion = on_grid.OnGrid.of(model, grid, np.float32, ON_CPU)
    assert isinstance(completion.responses, on_grid.Lists) == (answered < 0.2)
    given = model.equations, np.hstack([slopes, locations]), completion.start(model.equations)
    keys = generator.integers(2**32, size=(200, 2), dtype=np.uint32)
    drawn = jax.jit(lambda *a: jax.lax.map(lambda key: a[0].draw(*a[1:], key), keys))
    counts = np.asarray(drawn(completion, *given).counts).reshape(200, 2, 30, 2, 12)
    for group, persons in enumerate(model.responses.members):
        chance = expit(slopes[group, :, None] * grid.nodes + locations[group, :, None])
        chosen = model.responses.block(persons)[..., None] == np.arange(2)
        joint = np.einsum("pik,ikq->pq", chosen, np.log(np.stack([1 - chance, chance], axis=1)))
        expected = np.einsum("pik,pq->ikq", chosen, softmax(joint + grid.log_weights, axis=1))
        assert (counts[:, group].sum(axis=-1) == chosen.sum(axis=0)).all()
        assert np.all(np.abs(counts[:, group].mean(axis=0) - expected) < 0.4 * expected**0.5 + 0.02)


@pytest.mark.parametrize("name", ["two groups", "many groups", "covariates", "three traits"])
def test_a_rescaling_is_undone_by_its_opposite_and_knows_its_jacobian(name):
    frame, options = designs.design(name)
    model, generator = model_of(frame, **options), np.random.default_rng(1)
    flow, size = find_flow(model), model.table.layout.size
    position = generator.normal(size=size) * (described(model).status == "free")
    step = generator.normal(0, 0.3, size + 4 * model.items.traits)
    moved, log_jacobian = flow.of(position, step)
    assert np.abs(moved - position).max() > 0.1
    np.testing.assert_allclose(flow.of(moved, -step)[0], position, atol=1e-12)
    jacobian = np.array([flow.of(position + 1e-6 * e, step)[0] - moved for e in np.eye(size)])
    assert np.linalg.slogdet(jacobian / 1e-6)[1] == pytest.approx(log_jacobian.sum(), abs=1e-4)


@pytest.mark.parametrize("name", ["two groups", "many groups"])
def test_a_rescaling_leaves_each_person_s_chances_alone(name):
    frame, options = designs.design(name)
    model, generator = model_of(frame, **options), np.random.default_rng(2)
    equations, size, cells = model.equations, model.table.layout.size, len(model.design.matrix)
    position = generator.normal(size=size) * (described(model).status == "free")
    step = np.append(generator.normal(0, 0.01, size + 2), [0, 0])
    target = Target(equations, None, None, None, None, find_slots(model))
    z = generator.normal(size=(cells, 1, 5))
    reached = after(target, find_flow(model), np.arange(cells), position, z, step)
    (batch,) = equations.batches
    old, new, unmoved = (
        batch.log_probabilities(equations.cells(at), nodes[:, None])
        for at, nodes in ((position, z), (reached.position, reached.z), (position, reached.z))
    )
    given = model.responses.answered > 0
    assert np.abs(new - old)[given].max() < 0.02 * np.abs(unmoved - old)[given].max()


@pytest.mark.parametrize("df", [7.0, 2000.0])
def test_chi_square_draws(df, double_precision):
    (uniform,) = dice.uniforms(np.array([1, 2], np.uint32), (2, 6, 100_000))
    assert stats.kstest(dice.chi_square(df, uniform), "chi2", (df,)).pvalue > 0.01


def test_small_matrices_are_inverted_well_beside_a_very_narrow_spike(double_precision):
    roots = np.random.default_rng(3).normal(size=(50, 4, 4))
    information, precision = roots @ roots.mT, np.array([1.0, 1.0, 1e9, 1e7])
    found = item_moves._inverse(jax.numpy.moveaxis(information, 0, -1), precision[:, None])
    expected = np.linalg.inv(information + np.diag(precision))
    # An indicator's move takes the prior out again, which leaves few digits.
    from_data = [1 / each[:, 2, 2] - 1e9 for each in (np.moveaxis(found, -1, 0), expected)]
    np.testing.assert_allclose(*from_data, rtol=1e-4)


@pytest.mark.parametrize(
    ("design", "options", "expected"),
    [
        ({"n": 200, "items": 30}, {}, False),
        ({"n": 200, "items": 220}, {}, True),
        ({"n": 200, "items": 220}, {"sampler": "nuts"}, False),
        ({"n": 200, "items": 220}, {"nuisance": "find"}, False),
        ({"n": [100] * 6, "items": 8}, {}, False),
        ({"n": [100] * 60, "items": 28}, {}, True),
    ],
)
def test_the_data_choose_the_sampler(design, options, expected):
    model = model_of(bd.simulate(**design, seed=0), group="group", **options)
    assert suitability.is_by_item(model) == expected
