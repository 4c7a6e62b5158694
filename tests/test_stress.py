"""Odd designs: each ends in a sound result or a `DataError`, whatever the order of the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_classical_contract import BY_MODEL, BY_SCORE

import bayesdif as bd
from bayesdif import classical

DESIGNS = {
    "two items": {"items": 2},
    "a one-person group": {"sizes": [120, 1]},
    "a third group of one": {"sizes": [90, 60, 1]},
    "five persons": {"sizes": [3, 2]},
    "perfect scores": {"perfect": 0.8},
    "a group of perfect scores": {"mean": 30},
    "nearly Guttman": {"slope": 25},
    "no trait": {"slope": 0},
    "95% missing": {"missing": 0.95, "sizes": [500, 400]},
    "11 categories": {"categories": 11, "items": 4},
    "extreme weights": {"spread": 12},
}
METHODS = sorted({*classical.__all__} - {"Calibration", "from_parameters", "compare"})
NEEDS = {"dimtest": {"seed": 1, "replications": 19}, "exploratory": {"factors": 1}}


def draw(
    seed, sizes=(120, 80), items=8, categories=2, slope=1.5, mean=0, perfect=0, missing=0, spread=0
):
    """A frame of graded responses, and the options that read it."""
    random, group = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    trait = random.normal(size=(len(group), 1)) + mean * (group[:, None] == 1)
    behind = slope * (trait - np.linspace(-1, 1, items)) + random.logistic(size=(len(group), items))
    scores = np.digitize(behind, np.linspace(-4, 4, categories + 1)[1:-1]).astype(float)
    scores[random.random(len(group)) < perfect] = categories - 1
    scores[random.random(scores.shape) < missing] = np.nan
    frame = pd.DataFrame(scores).add_prefix("I").assign(group=[f"G{g}" for g in group])
    options = {"items": "I*", "group": "group", "categories": list(range(categories))}
    if spread:
        frame["weight"] = np.exp(random.normal(0, spread, len(frame)))
        options["weights"] = "weight"
    return frame, options


def outcome(method, frame, options):
    try:
        return getattr(classical, method)(frame, **options, **NEEDS.get(method, {}))
    except bd.DataError:
        return None


def assert_sound(found):
    assert found is None or repr(found)
    if not (isinstance(found, pd.DataFrame) and {"p", "note", "flagged"} <= set(found.columns)):
        return
    tested, noted = found["p"].notna(), found["note"] != ""
    assert found["p"][tested].between(0, 1).all() and noted[~tested].all()
    assert np.isfinite(found["statistic"][tested]).all() and tested[found["flagged"]].all()
    if "effect" in found:
        assert noted[np.isinf(found["effect"])].all()


@pytest.mark.parametrize("design", DESIGNS)
def test_the_observed_score_methods_give_a_sound_result_or_a_reason(design):
    for method in [*BY_SCORE, "distractors", "rosenbaum_odds", "conditional_association"]:
        assert_sound(outcome(method, *draw(1, **DESIGNS[design])))


@settings(max_examples=50)
@given(st.sampled_from(METHODS), st.sampled_from(list(DESIGNS)), st.integers(0, 9))
def test_any_method_gives_a_sound_result_or_a_reason(method, design, seed):
    assert_sound(outcome(method, *draw(seed, **DESIGNS[design])))


@pytest.mark.parametrize(
    ("method", "design"),
    [
        ("linn_harnisch", "a one-person group"),
        ("delta_plot", "a third group of one"),
        ("logistic", "a group of perfect scores"),
    ],
)
def test_a_group_that_says_nothing_raises_no_flag(method, design):
    found = outcome(method, *draw(1, **DESIGNS[design]))
    assert found is None or not found["flagged"].any()


@pytest.mark.parametrize("method", BY_SCORE + BY_MODEL)
def test_the_order_of_rows_items_and_groups_changes_nothing(method):
    frame, options = draw(3, sizes=(150, 100, 60), missing=0.1, spread=0.3)
    shuffled = frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    shuffled["group"] = pd.Categorical(shuffled["group"], ["G2", "G1", "G0"])
    first, second = (
        getattr(classical, method)(each, **options).set_index(["item", "group"]).sort_index()
        for each in (frame, shuffled)
    )
    assert first["p"].notna().mean() > 0.8
    columns = ["n", "statistic", "p", "effect", "flagged"]
    pd.testing.assert_frame_equal(first[columns], second[columns], rtol=2e-3, atol=2e-3)


CELLS = [None, pd.NaT, np.inf, -1, 9, 10**400, 0.5, "", " 1 ", "a", "1,0", True, b"1", [1], 1j]
TYPES = ["Int64", "uint8", "float32", "category", "string", "double[pyarrow]", "datetime64[s]"]
OPTIONS = [
    {},
    {"weights": "x"},
    {"covariates": "x"},
    {"cluster": "x"},
    {"key": "111"},
    {"wrong": 9},
]


@settings(max_examples=150)
@given(
    st.sampled_from(["I0", "group", "x"]),
    st.sampled_from(TYPES),
    st.lists(st.sampled_from(CELLS), max_size=2),
    st.sampled_from(OPTIONS),
)
def test_intake_keeps_the_other_items_whole_or_gives_a_reason(column, kind, cells, options):
    frame = draw(0, sizes=(9, 7), items=3)[0]
    frame = frame.assign(group=frame["group"] == "G1", x=np.arange(1, 17)).astype(int)
    odd = frame.astype({column: kind})
    if cells:
        odd[column] = pd.Series([*cells, *odd[column][len(cells) :]], dtype=object)
    try:
        found = bd.audit(odd, items="I*", group="group", **options)
    except bd.DataError:
        assert cells or kind == "datetime64[s]"
        return
    np.testing.assert_array_equal(found.values[:, -2:], frame[["I1", "I2"]].iloc[found.rows])
    assert len(found.rows) >= 16 - len(cells)
    assert len(found.rows) == 16 or "Left out" in repr(found)
