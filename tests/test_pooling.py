"""Thin strata are pooled by default, without turning impact into DIF."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdif import classical
from bayesdif.classical.observed_score.pooling import pooled_bands

OPTIONS = {"items": "Q*", "group": "focal", "reference": 0, "purify": False}


def sample(persons, items, seed=0):
    """The focal group is 1 SD lower. Every tenth item has DIF of 1.2, in either direction."""
    generator = np.random.default_rng(seed)
    focal = np.arange(persons) % 2
    trait, dif = generator.normal(-focal), np.zeros(items)
    dif[::20], dif[10::20] = 1.2, -1.2
    logits = generator.uniform(0.8, 2, items) * (trait[:, None] - generator.uniform(-1.5, 1, items))
    answers = generator.logistic(size=logits.shape) < logits + np.outer(focal, dif)
    return pd.DataFrame(answers * 1).add_prefix("Q").assign(focal=focal, trait=trait), dif != 0


def pooled(table):
    return any(note.startswith("Pooled neighbouring") for note in table.notes)


@pytest.mark.parametrize(
    "method", ["mantel_haenszel", "mantel", "generalized_mh", "standardization", "sibtest"]
)
def test_a_long_test_regains_its_power_and_keeps_its_level(method):
    frame, real = sample(300, 600)
    table, thin = (getattr(classical, method)(frame, **OPTIONS, strata=s) for s in (None, "thin"))
    assert pooled(table) and not pooled(thin)
    assert table["flagged"][real].mean() > max(0.7, thin["flagged"][real].mean() + 0.15)
    assert table["flagged"][~real].mean() < 0.08


def test_well_filled_strata_are_left_alone():
    frame = sample(2000, 30)[0]
    for method in (classical.mantel_haenszel, classical.sibtest):
        table = method(frame, **OPTIONS)
        assert not pooled(table) and table.equals(method(frame, **OPTIONS, strata="thin"))


def test_a_large_sample_in_many_contexts_shows_no_bias():
    frame, real = sample(8000, 80)
    frame["school"] = [f"S{k // 200}" for k in range(len(frame))]
    options = OPTIONS | {"match": ["total", "school"], "anchors": list(frame.columns[:80][~real])}
    table, exact = classical.mantel(frame, **options), classical.mantel(frame, **OPTIONS)
    assert pooled(table) and not pooled(exact)
    assert abs(table["z"][~real].mean()) < 0.3 and table["n"].min() > 2500


def test_the_values_of_a_matching_column_are_pooled_too():
    frame = sample(80, 20)[0].assign(earlier=lambda frame: (12 * frame["trait"]).round())
    table, thin = (
        classical.mantel(frame, **OPTIONS, match="earlier", strata=s) for s in (None, "thin")
    )
    assert "values of 'earlier'" in " ".join(table.notes) and (table["n"] > thin["n"]).all()


@given(st.integers(0, 999), st.integers(1, 200), st.floats(0.05, 20), st.integers(2, 4))
def test_strata_are_runs_of_scores_that_stop_when_full_or_wide(seed, length, density, groups):
    sizes = np.random.default_rng(seed).poisson(density, (2, length, groups)).astype(float)
    scores = np.arange(length)
    for bands, own in zip(pooled_bands(scores, sizes, 0), sizes, strict=True):
        assert set(np.diff(bands)) <= {0, 1}
        everyone = np.repeat(scores, own.sum(axis=1).astype(int))
        for band in set(bands[everyone]):
            held = everyone[bands[everyone] == band]
            assert np.ptp(held) + 1 <= max(1, 0.5 * everyone.std() + 1e-9)
            assert own[held.min() : held.max()].sum(axis=0).min() < 10
