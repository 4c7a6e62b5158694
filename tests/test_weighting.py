"""Where on the trait, and at which splits, `effect` and `size` are measured."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdif as bd
from bayesdif.effects.items import item_effects, step_effects
from bayesdif.model.build import build_model
from bayesdif.model.latent import Latent

NORMAL = Latent.standard_normal(1)


def items_of(family, categories):
    frame = bd.simulate(100, 3, categories=categories, seed=1)
    return build_model(bd.audit(frame, group="group"), bd.Spec(group="group", family=family)).items


BINARY, GRADED, PARTIAL = items_of("2pl", 2), items_of("graded", 4), items_of("gpcm", 4)


@given(st.integers(0, 999), st.floats(-3, 3), st.sampled_from([1, 5, 40]))
def test_a_uniform_shift_keeps_its_value(seed, shift, extreme):
    for items in (BINARY, GRADED, PARTIAL):
        baseline = np.random.default_rng(seed).normal(size=len(items.roles))
        baseline[items.roles == "location"] *= extreme
        sides = baseline + shift * (items.roles == "location"), baseline
        steps = step_effects(items, items.batches[0], *sides, NORMAL, "information")
        np.testing.assert_allclose(steps.effect, shift, atol=1e-6)
        np.testing.assert_allclose(steps.beyond_shift, 0, atol=1e-6)
        if items is not PARTIAL:
            found = item_effects(items, *sides, NORMAL, "information")
            np.testing.assert_allclose(found.effect, shift, atol=1e-6)
            np.testing.assert_allclose(found.size, abs(shift), atol=1e-6)


def size_of_top_split(intercept, drop, weighting):
    """Of a graded item whose splits are at 1, -1 and `intercept`, if the last drops."""
    sides = []
    for last in (intercept - drop, intercept):
        parameters = np.ones(len(GRADED.roles))
        gaps = np.log([2, -1 - last])
        parameters[GRADED.batches[0].shapes] = gaps
        parameters[GRADED.roles == "location"] = 1 - GRADED.batches[0].family.offsets(gaps)[0]
        sides.append(parameters)
    return item_effects(GRADED, *sides, NORMAL, weighting).size[0]


def test_a_split_that_nobody_reaches_makes_no_dif():
    assert size_of_top_split(-7, 2, "equal") == pytest.approx(2 / np.sqrt(3))
    assert size_of_top_split(-7, 2, "information") < 0.1


def test_dif_that_empties_a_category_grows_with_its_amount():
    sizes = [size_of_top_split(-1.5, drop, "information") for drop in (1, 2, 4, 8)]
    assert sizes[0] > 0.426 and (np.diff(sizes) > 0.3).all()
