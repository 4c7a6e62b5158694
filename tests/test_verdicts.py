"""One ordered verdict for each item, from which its flag follows."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import bayesdif as bd
from bayesdif.effects.decisions import Direct, decide

BOUNDS = np.array([[0.426], [0.638]])
QUANTILES = norm.ppf((np.arange(400) + 0.5) / 400)[:, None]


def decided(mean, sd, direct=None, crossing=0.0, certainty=0.9, may_clear=True):
    effect = mean + sd * QUANTILES
    direct = Direct(*np.array(direct or (mean, sd))[:, None])
    found = decide(effect, np.hypot(effect, crossing), direct, BOUNDS, certainty, may_clear)
    return {name: values[0] for name, values in found.items()}


@pytest.mark.parametrize(
    ("verdict", "mean", "sd", "further"),
    [
        ("large", -0.9, 0.1, {}),
        ("moderate", 0.55, 0.05, {}),
        ("probable", 0.6, 0.5, {}),
        ("small", -0.41, 0.056, {}),
        ("small", 0.0, 0.2, {"crossing": 0.38}),
        ("inconclusive", 0.1, 0.4, {}),
        ("negligible", 0.2, 0.03, {}),
        ("negligible", 0.0, 0.05, {"direct": (0.2, 0.2)}),
        ("inconclusive", 0.0, 0.05, {"direct": (0.25, 0.2)}),
        ("inconclusive", 0.0, 0.05, {"direct": (-0.35, 0.2)}),
        ("inconclusive", 0.0, 0.05, {"direct": (0.0, 0.5)}),
        ("inconclusive", 0.0, 0.05, {"direct": (np.nan, np.nan)}),
        ("inconclusive", 0.0, 0.05, {"may_clear": False}),
    ],
)
def test_each_verdict(verdict, mean, sd, further):
    assert decided(mean, sd, **further)["verdict"] == verdict


@given(st.floats(-1, 1), st.floats(0.01, 0.6), st.floats(0, 0.6), st.floats(0.5, 0.95))
def test_neither_a_flag_nor_certain_dif_is_inconclusive(mean, sd, crossing, certainty):
    found = decided(mean, sd, crossing=crossing, certainty=certainty)
    assert found["flagged"] == (found["p_dif"] > 0.5)
    assert found["flagged"] == (found["verdict"] in ("probable", "moderate", "large"))
    assert found["verdict"] != "inconclusive" or abs(mean) < 1.97 * sd


@pytest.fixture(scope="module")
def badly_anchored(planted):
    return bd.fit(planted, group="group", anchors=["I01", "I0[5-9]"], seed=1)


def test_an_anchor_is_never_cleared_and_a_bad_one_is_named(badly_anchored):
    anchors = badly_anchored.dif().query("kind == 'anchor'")
    assert len(anchors) == 6 and (anchors["verdict"] == "not tested").all()
    assert anchors.filter(regex="^p_").isna().all(axis=None) and not anchors["flagged"].any()
    assert badly_anchored.steps()["p_dif"].isna().sum() == 6
    named = " ".join(repr(badly_anchored).split()).split("The anchors disagree")[1]
    assert re.findall(r"I\d\d(?= at)", named) == ["I01"]


def test_the_verdicts_are_ordered_and_their_printed_counts_add_up(
    badly_anchored, aggression_fit, many_groups_fit
):
    for fit in (badly_anchored, aggression_fit, many_groups_fit):
        verdict, paragraphs = fit.dif()["verdict"], repr(fit).split("\n\n")
        text = " ".join(next(each for each in paragraphs if "flagged" in each).split())
        assert (verdict >= "probable").equals(fit.dif()["flagged"])
        printed = re.findall(rf"(\d+) ({'|'.join(verdict.cat.categories)})", text)
        assert sorted(name for count, name in printed for _ in range(int(count))) == sorted(verdict)
