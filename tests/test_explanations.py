"""Item features, and sensitivity to what identifies the scale."""

import numpy as np
import pandas as pd
import pytest

import bayesdif as bd
from bayesdif.api.sensitivity import rival_clusters

MODE = {"mode": {"*Want*": "want", "*Do*": "do"}}


def test_a_feature_of_a_minority_of_items_explains_their_dif(tmp_path):
    frame = bd.simulate(2500, 12, dif=[-0.7] * 4, seed=1)
    features = pd.DataFrame({"item": frame.columns[1:], "text": ["long"] * 4 + ["short"] * 8})
    features.to_csv(tmp_path / "features.csv", index=False)
    fit = bd.fit(frame, group="group", item_features=tmp_path / "features.csv", seed=1)
    assert (
        fit.spec.item_features
        == bd.Spec.parse({"group": "g", "item_features": features}).item_features
    )
    row = fit.feature_effects().iloc[0]
    assert row["contrast"] == "long - short" and row["effect"] == pytest.approx(-0.7, abs=0.15)
    assert fit.impact()["mean"][1] == pytest.approx(-0.5, abs=0.1)
    assert fit.dif()["flagged"].tolist() == [True] * 4 + [False] * 8


def test_want_against_do_explains_verbal_aggression():
    fit = bd.fit(
        bd.datasets.verbal_aggression(), items="S*", group="gender", item_features=MODE, seed=1
    )
    row = fit.feature_effects().iloc[0]
    assert (row["group"], row["contrast"]) == ("M", "want - do") and row["effect_high"] < -0.3


def test_every_item_needs_a_feature_value(planted):
    with pytest.raises(bd.DataError, match="'text' has no value for I10, I11, I12"):
        bd.fit(planted, group="group", item_features={"text": {"I0*": "long"}})


def test_the_total_score_effect_on_verbal_aggression_hangs_on_the_anchor(aggression_fit):
    result = aggression_fit.sensitivity(anchors={"want": "*Want*", "do": "*Do*"})
    signed = result.groups.set_index("identification")["signed"]
    assert signed["anchor: want"] > 1.2 and signed["anchor: do"] < -1.2 and signed["no DIF"] == 0
    clusters = signed.filter(like="cluster")
    assert clusters.iloc[0] > 1 and clusters.iloc[-1] < -1
    assert not result.verdicts["stable"].all() and "total score from -" in " ".join(
        repr(result).split()
    )
    pair = result.pairs.query("item == 'S2WantShout' and other == 'S2DoScold'").iloc[0]
    assert len(result.pairs) == 24 * 23 // 2 and pair["contrast_high"] < 0


@pytest.mark.long
def test_pair_contrasts_do_not_depend_on_the_linking():
    frame = bd.simulate(2500, 12, family="rasch", dif=[0.8] * 6, seed=2)
    # Chains cross slowly between two linkings and a wide spike that holds all the items.
    fit = bd.fit(frame, group="group", family="rasch", max_draws=20_000, seed=1)
    pairs = fit.sensitivity().pairs
    truth = np.where((pairs["item"] <= "I06") & (pairs["other"] > "I06"), 0.8, 0)
    assert np.abs(pairs["contrast"] - truth).max() < 0.3
    assert (pairs["contrast_high"] - pairs["contrast_low"]).max() < 0.5


def test_a_lone_unfair_item_is_never_the_anchor_that_leads():
    frame = bd.simulate(2500, 12, dif={"I01": 1.2}, seed=1)
    result = bd.fit(frame, group="group", seed=1).sensitivity(anchors={"lone": "I01"})
    assert all("I01" not in items for name, items in result.anchors.items() if "cluster" in name)
    assert list(result.doubtful) == ["no DIF", "anchor: lone"]
    assert result.groups["identification"].tolist()[-2:] == list(result.doubtful)
    assert result.groups["flagged"].iloc[-1] > 8 and result.verdicts["stable"].all()
    assert "0 of 12 flags change" in repr(result) and "like them: I01." in repr(result)


@pytest.mark.parametrize(
    ("sizes", "rivals"),
    [([20], []), ([19, 1], [19]), ([16, 4], [16]), ([12, 8], [12, 8]), ([1, 9, 10], [9, 10])],
)
def test_only_large_and_distinct_clusters_are_rival_anchors(sizes, rivals):
    truth = np.repeat(np.arange(len(sizes)), sizes)[:, None]
    found = [
        [len(own) for own in rival_clusters(truth + noise, np.full((20, 1), 0.1))]
        for noise in np.random.default_rng(0).normal(0, 0.1, (20, 20, 1))
    ]
    assert found.count(rivals) >= 18
