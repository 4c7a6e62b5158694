"""Fits of odd designs end in finite, converged results or in a `DataError`.

Every design is fitted once. BAYESDIF_STRESS=5 fits each with five seeds.
"""

import os

import numpy as np
import pytest
from helpers import gap
from test_stress import DESIGNS, draw

import bayesdif as bd
from bayesdif.api.result_files import write_results


@pytest.mark.parametrize("seed", range(int(os.environ.get("BAYESDIF_STRESS", 1))))
@pytest.mark.parametrize("design", DESIGNS)
def test_data_without_dif_give_no_verdict_of_dif(design, seed):
    frame, options = draw(seed, **DESIGNS[design])
    try:
        fit = bd.fit(frame, **options, seed=seed)
        checks = fit.check(100)
    except bd.DataError as error:
        assert design in ("extreme weights", "five persons"), error  # Too few persons count.
        return
    given = fit.dif().query("verdict != 'not given'")
    for table in (given, fit.impact(), fit.scores().iloc[fit.audit.rows], checks):
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    assert fit.converged and not given["verdict"].isin(["moderate", "large"]).any()


def test_a_guttman_scale_is_not_held_back_by_the_prior():
    frame, options = draw(1, sizes=(1500, 1000), slope=25, mean=-0.5, items=10)
    fit = bd.fit(frame, **options, seed=1)
    assert not fit.dif()["flagged"].any() and "Guttman" in repr(fit.audit)
    # The responses bound such slopes from below, and hardly from above.
    slopes = fit.parameters().query("parameter == 'slope'")
    assert slopes["estimate"].median() > 20 and (slopes["estimate_low"] < 25).mean() > 0.75
    assert fit.priors.slope.sd > 10


def test_the_order_of_rows_items_and_groups_does_not_matter(many_groups, many_groups_fit):
    names = dict(zip(sorted(set(many_groups["group"])), "fbdace", strict=True))
    frame = many_groups.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = bd.fit(frame.assign(group=frame["group"].map(names)), group="group", seed=2)
    for name in ("effect", "size", "mean", "sd"):
        first = many_groups_fit.draws["posterior"][name]
        second = other.draws["posterior"][name].sel(group=list(names.values()))
        second = second.sel(item=first["item"]) if "item" in first.dims else second
        assert gap(first.to_numpy(), second.to_numpy()) < 4.5


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("No space left on device")])
def test_an_interrupt_or_a_full_disk_leaves_earlier_results_whole(
    failure, planted_fit, aggression_fit, tmp_path, monkeypatch
):
    def fail(self, path):
        path.write_text("half")
        raise failure

    write_results(tmp_path, planted_fit, report=False)
    earlier = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(bd.Fit, "report", fail)
    with pytest.raises(type(failure)):
        write_results(tmp_path, aggression_fit, report=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == earlier


def test_an_earlier_report_does_not_outlive_its_fit(planted_fit, tmp_path):
    planted_fit.report(page := tmp_path / "report.html", checks=False)
    write_results(tmp_path, planted_fit, report=False)
    assert not page.exists()
    page.write_text("A page of the user's own")
    write_results(tmp_path, planted_fit, report=False)
    assert page.exists()
