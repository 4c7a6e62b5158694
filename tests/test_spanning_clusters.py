"""Clusters that hold persons of several groups, such as the same people at several waves."""

import numpy as np
import pandas as pd
import pytest
from helpers import model_of

import bayesdif as bd
from bayesdif.inference.laplace import factorize
from bayesdif.inference.prepare import prepare

OPTIONS = {"items": "I*", "anchors": "I[1-7]", "reference": 0}


def waves(count, seed, persons=400, repeated=0.0):
    """No change and no DIF. An answer's own noise is the person's usual one so often."""
    generator = np.random.default_rng(seed)
    traits = [generator.normal(size=persons)]
    for _ in range(count - 1):
        traits.append(0.95 * traits[-1] + np.sqrt(1 - 0.95**2) * generator.normal(size=persons))
    noise = generator.logistic(size=(count + 1, persons, 8))
    noise = np.where(generator.random(noise[1:].shape) < repeated, noise[0], noise[1:])
    answers = noise < 2 * np.array(traits)[..., None] + np.linspace(-1.5, 1.5, 8)
    frame = pd.DataFrame(answers.reshape(-1, 8) * 1).add_prefix("I")
    return frame.assign(group=frame.index // persons, person=frame.index % persons)


def contrasts(frame, **options):
    """Laplace's means and SDs of the change in the mean and in I0, to the second and last wave."""
    mode, expansion = prepare(model_of(frame, **OPTIONS, **options))
    table, slots = mode.model.table, np.eye(len(mode.position))
    weights = []
    for rows in (table.select(role="group_mean"), table.select(role="location", owner=0)):
        rows = rows[rows.column >= 0]
        own = slots[rows.slot] * (rows.status == "free")[:, None]
        weights += [own[1] - own[0], own[-1] - own[0]]
    factor = factorize(expansion, mode.prior.all_in_slab())
    root = np.array([factor.draw(white) for white in slots]) - factor.mean()
    return weights @ factor.mean(), np.linalg.norm(weights @ root.T, axis=1)


def test_the_errors_of_changes_are_their_spread_over_samples():
    found = [contrasts(waves(4, seed, repeated=0.8), cluster="person") for seed in range(50, 110)]
    estimates, errors = np.swapaxes(found, 0, 1)
    spread = np.sqrt((estimates**2).mean(axis=0))
    # The floor on a design effect leaves the means' errors a little too large here.
    ratios = errors.mean(axis=0) / spread
    assert ratios.min() > 0.8 and ratios.max() < 1.45
    assert (np.abs(estimates) < 1.96 * errors).mean() > 0.9
    assert (contrasts(waves(4, 0, repeated=0.8))[1] > 1.3 * errors[0]).all()


def test_clusters_within_groups_add_no_parameters():
    frame = waves(3, 0).assign(school=lambda frame: frame.index // 10)
    model = model_of(frame, **OPTIONS, cluster="school")
    assert len(prepare(model)[0].position) == model.table.layout.size


def test_a_fit_of_three_waves_has_those_errors_and_is_saved(tmp_path):
    frame = waves(3, 1)
    fit = bd.fit(frame, group="group", cluster="person", seed=1, **OPTIONS)
    impact = fit.impact()
    widths = (impact["mean_high"] - impact["mean_low"])[1:]
    assert widths.tolist() == pytest.approx(
        3.92 * contrasts(frame, cluster="person")[1][:2], rel=0.15
    )
    assert widths.max() < 0.75 * 3.92 * np.sqrt(2 / 400) and fit.dif()["converged"].all()
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert loaded.draws.identical(fit.draws) and loaded.scores().equals(fit.scores())
    pd.testing.assert_frame_equal(loaded.dif(versus=1), fit.dif(versus=1))
