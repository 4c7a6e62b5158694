"""Awkward but usable data are fitted, and noted."""

import numpy as np
import pandas as pd
import pytest

import bayesdif as bd


def notes(fit):
    return " ".join(repr(fit).split())


def test_a_category_unused_in_one_group_and_a_group_of_twelve():
    frame = bd.simulate([400, 12], 6, categories=4, dif=0, seed=1)
    frame.loc[(frame["group"] == "G2") & (frame["I01"] == 3), "I01"] = 2
    fit = bd.fit(frame, group="group", seed=1)
    assert "unused in one group: I01 in G2" in notes(fit) and "G2 (12 persons)" in notes(fit)
    assert (fit.dif()["verdict"] == "inconclusive").all() and not fit.dif()["flagged"].any()


def test_constant_and_absent_items():
    frame = bd.simulate(400, 10, dif=0, seed=2)
    focal = frame["group"] == "G2"
    frame = frame.assign(
        I01=frame["I01"].mask(focal, 0),
        I02=frame["I02"].mask(focal),
        I03=frame["I03"].where(focal),
        I04=1,
    )
    fit = bd.fit(frame, group="group", seed=1)
    dif = fit.dif().set_index("item")
    assert dif["verdict"][:3].tolist() == ["large", "not given", "not given"]
    assert dif["effect_high"]["I01"] < -2 and dif["n"]["I02"] == 0
    assert dif.loc[["I02", "I03"], ["effect", "p_dif"]].isna().all(axis=None)
    assert dif["flagged"].sum() == 1 and "I04" not in dif.index
    assert "Constant in one group: I01 in G2" in notes(fit) and "unanswered: I04" in notes(fit)
    assert fit.dtf()["items"][0] == 7 and np.isfinite(fit.scores()["eap"]).all()


@pytest.mark.parametrize(("family", "top"), [("2pl", 1), ("rasch", 1), ("graded", 3), ("rsm", 3)])
def test_a_reverse_keyed_item_is_noted_and_not_flagged(family, top):
    frame = bd.simulate(1500, 10, family=family, dif=0, mean=-1, seed=3)
    fit = bd.fit(frame.assign(I02=top - frame["I02"]), group="group", family=family, seed=1)
    assert "Reverse-keyed? I02" in notes(fit) and not fit.dif()["flagged"].any()
    assert (fit.draws["posterior"]["slope"].sel(item="I02") < 0).all()
    assert fit.impact()["mean"][1] == pytest.approx(-1, abs=0.15)


def test_an_item_reversed_in_one_group_only_is_flagged():
    frame = bd.simulate(1500, 10, dif=0, mean=0, seed=4)
    frame["I02"] = frame["I02"].where(frame["group"] == "G1", 1 - frame["I02"])
    dif = bd.fit(frame, group="group", seed=1).dif()
    assert dif.loc[dif["flagged"], ["item", "verdict"]].to_numpy().tolist() == [["I02", "large"]]


def test_an_adaptive_test_keeps_its_keying_and_its_scale():
    generator = np.random.default_rng(5)
    difficulty, focal = np.linspace(-2.5, 2.5, 30), np.arange(3000) % 2
    trait, estimate = generator.normal(-0.5 * focal), np.zeros(3000)
    answers, persons = np.full((3000, 30), np.nan), np.arange(3000)
    for turn in range(10):
        distance = np.abs(difficulty - estimate[:, None]) + generator.random(answers.shape)
        item = np.where(np.isnan(answers), distance, np.inf).argmin(axis=1)
        right = generator.logistic(size=3000) < trait - difficulty[item] - (item == 15) * focal
        answers[persons, item] = right
        estimate += (right - 0.5) * 4 / (turn + 2)
    fit = bd.fit(pd.DataFrame(answers).assign(group=focal), group="group", family="rasch", seed=1)
    assert (fit.model.keying == 1).all()
    assert fit.impact()["mean"][1] == pytest.approx(-0.5, abs=0.15)
    assert fit.dif().query("flagged")["item"].tolist() == [15]
