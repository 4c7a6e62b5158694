import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import bayesdif as bd
from bayesdif.effects import projection

LOADINGS = np.array(
    [[0.2, 0], [0.4, 0], *[[0.6, 0]] * 3, *[[0.6, 0.2]] * 3, [0.6, 0.4], [0.6, 0.6]]
)
SLOPES = projection.slopes_from_loadings(LOADINGS)
seeds, trait_counts = st.integers(0, 10_000), st.integers(2, 4)


def structure(seed, traits, draws=()):
    generator = np.random.default_rng(seed)
    mixing = np.eye(traits) + generator.uniform(0, 0.5, (2, *draws, traits, traits))
    return (
        generator.uniform(0.1, 1, (*draws, 6, traits)),
        generator.normal(size=(*draws, 6)),
        generator.normal(0, 0.6, (2, *draws, traits)),
        mixing @ mixing.mT,
    )


def test_the_papers_composite():
    np.testing.assert_allclose(
        bd.projection.composites(LOADINGS), [[0.94495, 0.32721], [-0.32721, 0.94495]], atol=1e-5
    )
    np.testing.assert_allclose(projection.reference_composite(SLOPES), [0.9045, 0.4264], atol=1e-4)


def test_unequal_residual_sds_flatten_and_unequal_means_shift():
    found = projection.apparent_dif(
        SLOPES, 0, [[0, 0], [0, -1]], [np.eye(2), np.diag([0.25, 2.25])], "target"
    )
    items = [5, 8, 9]
    np.testing.assert_allclose(found.reference.discrimination[items], 0.75)
    np.testing.assert_allclose(
        found.focal.discrimination[items], [0.7223, 0.6547, 0.5747], atol=1e-4
    )
    np.testing.assert_allclose(found.difficulty, -LOADINGS[:, 1] / LOADINGS[:, 0], atol=1e-12)
    np.testing.assert_allclose(
        found.difficulty, -projection.secondary_index(SLOPES)[:, 1], atol=1e-12
    )


@pytest.mark.parametrize("traits", [2, 3])
@pytest.mark.parametrize("matching", projection.MATCHINGS)
def test_implied_curves_match_brute_force_integration(traits, matching):
    slopes, intercepts, means, covariances = structure(traits, traits)
    found = projection.apparent_dif(slopes, intercepts, means, covariances, matching, 0.3)
    own = projection.reference_composite(slopes, covariances[1])
    sides = (
        (found.reference, found.weights),
        (found.focal, own if matching == "separate" else found.weights),
    )
    others = np.reshape(np.meshgrid(*[np.linspace(-12, 12, 241)] * (traits - 1)), (traits - 1, -1))
    for (items, weights), mean, covariance in zip(sides, means, covariances, strict=True):
        for value in (-1.0, 0.8):
            # The plane on which the composite has this value.
            points = np.vstack([(value - weights[1:] @ others) / weights[0], others])
            apart = points - mean[:, None]
            density = np.exp(-0.5 * (apart * np.linalg.solve(covariance, apart)).sum(axis=0))
            expected = ndtr(slopes @ points + intercepts[:, None]) @ density / density.sum()
            np.testing.assert_allclose(
                ndtr(items.discrimination * (value - items.difficulty)), expected, atol=1e-7
            )


@given(seeds, trait_counts)
def test_composites_are_the_principal_components_of_the_predictors(seed, traits):
    slopes, _, _, (covariance, _) = structure(seed, traits)
    weights = projection.composites(slopes, covariance)
    np.testing.assert_allclose(weights @ covariance @ weights.T, np.eye(traits), atol=1e-9)
    values, vectors = np.linalg.eigh(slopes @ covariance @ slopes.T)
    np.testing.assert_allclose(
        slopes @ covariance @ weights[0], np.abs(vectors[:, -1]) * np.sqrt(values[-1])
    )


@given(seeds)
def test_pure_anchors_give_equation_45(seed):
    slopes, intercepts, means, (covariance, _) = structure(seed, 2)
    found = projection.apparent_dif(slopes, intercepts, means, [covariance] * 2, "target")
    beta, gap = covariance[0, 1] / covariance[0, 0], means[1] - means[0]
    lens = slopes[:, 1] / (slopes[:, 0] + beta * slopes[:, 1]) / np.sqrt(covariance[0, 0])
    np.testing.assert_allclose(found.impact, -lens * beta * gap[0], atol=1e-9)
    np.testing.assert_allclose(found.secondary, lens * gap[1], atol=1e-9)
    np.testing.assert_allclose(
        found.difficulty,
        lens * np.diff(projection.regression(means, covariance).intercept[:, 1]),
        atol=1e-9,
    )


@given(seeds, trait_counts)
def test_equal_covariances_leave_equation_39_and_items_along_the_composite_no_dif(seed, traits):
    slopes, intercepts, means, (covariance, _) = structure(seed, traits)
    weights = projection.reference_composite(slopes, covariance)
    slopes[0] = 0.7 * weights
    found = projection.apparent_dif(slopes, intercepts, means, [covariance] * 2, weights)
    np.testing.assert_allclose([found.spread, found.discrimination], 0, atol=1e-9)
    assert found.difficulty[0] == pytest.approx(0, abs=1e-9)
    assert np.abs(found.difficulty).max() > 1e-5


def test_the_combined_covariance_is_that_of_the_mixture():
    _, _, means, covariances = structure(1, 3)
    generator = np.random.default_rng(0)
    parts = map(generator.multivariate_normal, means, covariances, (300_000, 100_000))
    expected = np.cov(np.vstack(list(parts)).T)
    np.testing.assert_allclose(
        projection.combined_covariance(means, covariances, 0.25), expected, atol=0.02
    )


@pytest.mark.parametrize("matching", projection.MATCHINGS)
def test_draws_give_what_each_gives_alone(matching):
    slopes, intercepts, means, covariances = structure(2, 3, (4, 5))
    together = projection.apparent_dif(slopes, intercepts, means, covariances, matching)
    alone = projection.apparent_dif(
        slopes[1, 2], intercepts[1, 2], means[:, 1, 2], covariances[:, 1, 2], matching
    )
    for name in ("weights", "difficulty", "discrimination", "impact", "spread", "effect"):
        np.testing.assert_allclose(getattr(together, name)[1, 2], getattr(alone, name), atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: projection.composites(SLOPES.T, np.eye(2)), "a row for each item"),
        (lambda: projection.composites(SLOPES, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: projection.slopes_from_loadings(SLOPES), "communality"),
        (lambda: projection.apparent_dif(SLOPES, 0, np.eye(2), [np.eye(2)] * 2, "total"), "pooled"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bd.DataError, match=message):
        call()
