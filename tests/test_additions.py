"""The default model adds what the data call for, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from scipy import special, stats

import bayesdif as bd
from bayesdif.inference import laplace
from bayesdif.inference.mode import find_mode
from bayesdif.inference.prepare import prepare
from bayesdif.inference.selection import screen
from bayesdif.inference.selection.evidence import weigh


def departing(*kinds, n=800, groups=2, categories=2, items=16):
    """The last group is 0.7 SD lower, has the departures, and finds I0 harder by 1."""
    generator, group = np.random.default_rng(3), np.repeat(np.arange(groups), n)
    last = group == groups - 1
    z = generator.normal(size=len(group))
    if "shape" in kinds:
        z = np.where(last, 0.9 * np.sign(z) + 0.436 * generator.normal(size=len(z)), z)
    logits = generator.uniform(1.3, 2.3, items) * (
        z[:, None] - 0.7 * last[:, None] - np.roll(np.linspace(-1.5, 1.5, items), -items // 3)
    )
    logits[last, 0] -= 1
    steps = np.outer(1 + 0.4 * last * ("style" in kinds), np.linspace(1, -1, categories + 1)[1:-1])
    above = special.expit(logits[..., None] + 3 * steps[:, None])
    above += 0.2 * ("guessing" in kinds) * (1 - above)
    answers = (generator.random((*logits.shape, 1)) < above).sum(axis=2)
    lot = generator.random(len(group)) / np.where(last, 0.15, 0.02)
    for kind, end in (("floor", 0), ("ceiling", categories - 1)):
        answers[(lot < 1) & (kind in kinds)] = end
    at_random = (lot > 1) & (lot < 2) & ("random" in kinds)
    answers[at_random] = generator.integers(categories, size=(at_random.sum(), items))
    return pd.DataFrame(answers).add_prefix("I").assign(group=group)


def chosen(frame, **options):
    return prepare(model_of(frame, items="I*", **options))[0].model.additions


@pytest.mark.parametrize("kind", ["shape", "floor", "ceiling", "random", "guessing"])
def test_each_departure_gets_its_own_part(kind):
    assert chosen(departing(kind)) == (kind,)


@pytest.mark.parametrize("categories", [2, 4])
def test_clean_data_get_none(categories):
    assert chosen(departing(categories=categories, items=10)) == ()


def test_many_groups_covariates_and_weights_get_them_too():
    frame = departing("style", "random", n=400, groups=3, categories=4, items=8)
    frame = frame.assign(age=frame.index % 4, weight=1 + frame.index % 3)
    assert chosen(frame, covariates="age", weights="weight") == ("random", "style")


def test_copies_of_a_person_in_one_cluster_are_no_evidence():
    copies = pd.concat([departing(n=300, items=8).reset_index(names="id")] * 8)
    assert chosen(copies) != () and chosen(copies, cluster="id") == ()


def test_only_the_items_with_options_are_guessed():
    options, open_ended = departing("guessing", n=2500), departing(n=2500)
    hard = [f"I{k}" for k in (6, 7, 8, 9)]
    frame = open_ended.assign(**options[hard])
    model = prepare(model_of(frame))[0].model
    assert model.additions == ("guessing",)
    assert set(hard) <= {f"I{k}" for k in model.table.sites["guessing"].owner}
    assert len(model.unguessed) >= 10 and prepare(model_of(options))[0].model.unguessed == ()


def test_the_screen_is_the_same_in_pieces(monkeypatch):
    mode = find_mode(model_of(departing("guessing", "floor", n=200, groups=3)))[0]

    def statistics():
        gains = screen._off_scale_gains(mode, ("floor", "random"))
        return np.hstack([*gains.values(), *map(np.ravel, screen._tests_of_short(mode))])

    whole = statistics()
    monkeypatch.setattr(screen, "_PATTERNS_AT_ONCE", 130)
    np.testing.assert_allclose(statistics(), whole, atol=1e-6)


def test_a_hump_far_out_does_not_stay_in_place_of_the_floor():
    generator, focal = np.random.default_rng(2), np.repeat([0, 1], 3000)
    trait = stats.zscore(generator.lognormal(0, 0.4, 6000)) + focal
    logits = 1.5 * (trait[:, None] - np.linspace(-1.5, 1.5, 10))
    answers = np.digitize(logits + generator.logistic(size=logits.shape), [-1.4, 0, 1.4])
    answers[generator.random(6000) < 0.2 - 0.1 * focal] = 0
    mode = prepare(model_of(pd.DataFrame(answers).add_prefix("I").assign(group=focal)))[0]
    latent = mode.model.equations.standardize(mode.position).latent
    assert mode.model.additions == ("shape", "floor") and (latent.skewness > 0.7).all()
    np.testing.assert_allclose(latent.off_scale[:, 0], [0.2, 0.1], atol=0.02)


def test_a_floor_follows_the_keying():
    frame = departing("floor", categories=4, items=8)
    assert chosen(frame.assign(I3=3 - frame["I3"], I4=3 - frame["I4"])) == ("floor",)


def test_the_options_are_respected():
    guessed, humped = departing("guessing", n=400), departing("shape", n=400)
    assert chosen(guessed, latent="normal") == ("guessing",)
    assert "guessing" not in chosen(guessed, family="2pl")
    assert chosen(guessed, additions="none") == ()
    assert not {"shape", "floor", "ceiling", "random"} & set(chosen(humped, latent="normal"))
    assert chosen(departing(n=200), latent="flexible") == ("shape",)
    assert chosen(guessed, additions=["auto", "ceiling"]) == ("ceiling", "guessing")
    assert chosen(departing("style", categories=4, items=6), differ="shift") == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latent": "normal", "additions": "floor"}, 'rules out the addition "floor"'),
        ({"additions": ["none", "floor"]}, "alone"),
        ({"additions": "style"}, "'style' needs items with three or more"),
        ({"additions": "guessing", "family": "2pl"}, "family is not named"),
        ({"latent": "flexible", "nuisance": "I1?"}, 'latent="flexible" needs a model with one'),
        ({"additions": "floor", "family": "nominal"}, "ordered categories"),
        ({"priors": {"group_off_scale": (0, 1, 1)}}, "Only items have a spread"),
    ],
)
def test_an_addition_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(bd.DataError, match=message):
        bd.fit(departing(n=50), group="group", **options)


def test_the_evidence_agrees_with_importance_sampling():
    """With every item an anchor there are no indicators, so the prior is normal."""
    mode, expansion = prepare(
        model_of(departing("floor", items=6), anchors="all", additions="floor")
    )
    found = weigh(mode, expansion, mode.prior.slab)
    normal = found.mode.prior.with_sd(found.sd)
    factor = laplace.factorize(found.expansion, normal)
    size, centre = len(mode.position), factor.mean()
    root = np.array([factor.draw(axis) - centre for axis in np.eye(size)])
    proposal = stats.multivariate_t(centre, root.T @ root, df=20)
    # Its own draws would depend on rounding, which turns the axes of equal variances.
    draws = centre + stats.multivariate_t(np.zeros(size), df=20, seed=0).rvs(600) @ root
    shared, rest = mode.model.table.layout.split(draws)
    log_weights = (
        np.array([mode._replace(position=each).log_likelihood() for each in draws])
        + stats.multivariate_normal(
            normal.shared_mean, np.linalg.inv(normal.shared_precision)
        ).logpdf(shared)
        + stats.norm.logpdf(rest, normal.mean, normal.sd).sum(axis=(1, 2))
        - proposal.logpdf(draws)
    )
    assert found.log_evidence == pytest.approx(special.logsumexp(log_weights, b=1 / 600), abs=0.5)


def test_a_fit_reports_each_part_once_and_flags_only_the_true_dif(tmp_path):
    frame = departing("floor", "random", "style", categories=4, items=8)
    bd.fit(frame, group="group", reference=0, seed=1).save(tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    assert fit.additions == ("floor", "random", "style")
    assert list(np.flatnonzero(fit.dif()["flagged"])) == [0]
    focal = fit.impact().iloc[1]
    truth = {"mean": -0.7, "sd": 1, "floor_share": 0.15, "random_share": 0.15, "style": np.log(1.4)}
    for name, value in truth.items():
        assert abs(focal[name] - value) < 0.75 * (focal[f"{name}_high"] - focal[f"{name}_low"])
    # Wider gaps pull a low group's answers up toward the middle.
    assert fit.dtf()["style_low"][0] > 0
    text = " ".join(str(fit).split())
    assert text.count("uses the end categories less") == 1 and "random responders" in text
    scores = fit.scores()[frame["group"] == 1]
    np.testing.assert_allclose(scores[["p_floor", "p_random"]].mean(), 0.15, atol=0.04)
    assert scores["eap"].between(-5, 5).all() and not fit.check(100)["alarm"].any()


def test_learned_item_priors_keep_the_scale_of_a_long_test_with_few_persons():
    generator = np.random.default_rng(1)
    z, slope = stats.zscore(generator.normal(size=(2, 100)), axis=1), generator.uniform(1, 2, 80)
    logits = slope * ((z - [[0], [1]]).reshape(-1, 1) - generator.uniform(-1.5, 1.5, 80))
    frame = pd.DataFrame((generator.logistic(size=logits.shape) < logits) * 1).add_prefix("I")
    fit = bd.fit(frame.assign(group=np.repeat([0, 1], 100)), group="group", anchors="all", seed=1)
    focal = fit.impact().iloc[1]
    assert (focal["mean"], focal["sd"]) == pytest.approx(
        (-1, 1), abs=0.125
    )  # Fixed priors: -0.77, 0.86.
