"""A long job says so before it starts, and again if it turns out far longer."""

from types import SimpleNamespace

import pytest
from helpers import model_of

import bayesdif as bd
from bayesdif.api import cost, many, sampling
from bayesdif.cli.commands import run
from bayesdif.present import progress

LONG = bd.simulate([500] * 200, 28, seed=1)


@pytest.fixture
def stopped_before_the_mode(monkeypatch):
    def stop(model):
        raise bd.DataError("Stopped.")

    monkeypatch.setattr(cost, "usable_cores", lambda: [0])
    monkeypatch.setattr(progress, "_LONG", 30)
    monkeypatch.setattr(sampling, "most_draws", lambda model: 1000)
    for module in (sampling, many):
        monkeypatch.setattr(module, "prepare", stop)


@pytest.mark.parametrize("call", [bd.fit, lambda frame, **given: bd.fit_many([frame], **given)])
def test_only_a_long_job_is_announced_and_only_if_wanted(call, stopped_before_the_mode, capsys):
    for frame, wanted, said in ((LONG, True, 1), (LONG, False, 0), (LONG[:1000], True, 0)):
        with pytest.raises(bd.DataError, match="Stopped"):
            call(frame, group="group", device="cpu", progress=wanted)
        out, err = capsys.readouterr()
        assert not out and err.count("will take roughly") == len(err.splitlines()) == said


def test_the_command_announces_it(stopped_before_the_mode, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LONG.to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(SystemExit):
        run(["fit", str(tmp_path / "data.csv"), "--group", "group", "--device", "cpu"])
    assert "This fit will take roughly" in capsys.readouterr().err


def test_a_slow_pace_is_reported_once(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    forecast = progress.Forecast("This fit", True, False)
    forecast.expect(120)
    # A second a draw. The first 100 count as warm-up, and then 800 are planned.
    steps = (0, 0, 100), (100, 100, 100), (100, 0, 800), (200, 100, 800), (300, 200, 1000)
    with progress.progress_bar(True, forecast) as report:
        for clock.now, done, planned in steps:
            report("Sampling", done, planned)
    assert capsys.readouterr().err.splitlines() == [
        "This fit will take roughly 2 minutes.",
        "This fit needs roughly 15 minutes more at this pace, or longer.",
    ]


def test_equal_patterns_cost_nothing_more():
    few, more = (model_of(bd.simulate(n, 4, seed=1)) for n in (500, 50_000))
    assert cost.cpu_seconds([more]) == pytest.approx(cost.cpu_seconds([few]))
