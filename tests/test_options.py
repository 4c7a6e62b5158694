"""An option is declared once, as a field of `Spec`."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesdif as bd
from bayesdif.api import fitting

NEW_FIELDS = """
    jackknife: Names = Field(default=(), description="The zones and their replicates.")
    tails: Annotated[str, one_of(("auto", "normal"))] = Field(default="auto", description="Shape.")
    scaling: float = 1.0
    pooled: bool = True
    comparisons: dict[str, str] = Field(default_factory=dict)
"""
NEW_FAMILY = """
from bayesdif.model.families import graded

FAMILIES = {"novel": graded.FAMILIES["graded"]}
"""
THREE_WAYS = """
import inspect
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bayesdif as bd
from bayesdif.api import fitting
from bayesdif.cli.commands import app


def stop(data, spec):
    specs.append(spec)
    raise SystemExit


specs, fitting.read_responses = [], stop
options = dict(
    jackknife=("Z", "R"), tails="normal", scaling=1.7, pooled=False, comparisons={"sex": "M"}
)
Path("spec.toml").write_text('''
jackknife = ["Z", "R"]
tails = "normal"
scaling = 1.7
pooled = false
comparisons = {sex = "M"}
''')
with pytest.raises(SystemExit):
    bd.fit("data.csv", group="g", **options)
with pytest.raises(SystemExit):
    bd.fit("data.csv", group="g", spec="spec.toml")
flags = "--jackknife Z,R --tails normal --scaling 1.7 --no-pooled --comparisons sex=M"
CliRunner().invoke(app, f"fit data.csv --group g {flags}", catch_exceptions=False)
assert [spec.model_dump(include=set(options)) for spec in specs] == [options] * 3

assert set(options) < set(inspect.signature(bd.fit).parameters)
helps = [CliRunner().invoke(app, [command, "--help"]).stdout for command in ("fit", "batch")]
for text in (bd.fit.__doc__, *helps):
    text = " ".join(text.split())
    assert "Shape. Choices: auto, normal. Default: auto." in text and " novel," in text
"""


def test_a_new_field_reaches_python_toml_and_the_command_line(tmp_path):
    package = shutil.copytree(Path(bd.__file__).parent, tmp_path / "bayesdif")
    before, anchors, after = (package / "model/spec.py").read_text().partition("    anchors: ")
    (package / "model/spec.py").write_text(before + NEW_FIELDS + anchors + after)
    (package / "model/families/novel.py").write_text(NEW_FAMILY)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", THREE_WAYS]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_help_describes_every_option():
    text = " ".join(inspect.getdoc(bd.fit).split())
    for name, field in bd.Spec.model_fields.items():
        assert field.description and f"{name}: {field.description}" in text


def test_arguments_by_position_override_a_spec_and_none_does_not(monkeypatch):
    def stop(data, spec):
        raise SystemExit(spec)

    monkeypatch.setattr(fitting, "read_responses", stop)
    base = bd.Spec(group="old", seed=3, min_ess=500)
    with pytest.raises(SystemExit) as stopped:
        bd.fit("data.csv", "I*", "g", "A", spec=base, seed=None, min_ess=600)
    assert stopped.value.code == bd.Spec(items="I*", group="g", reference="A", seed=3, min_ess=600)
    assert list(inspect.signature(bd.fit).parameters)[:4] == ["data", "items", "group", "reference"]


@pytest.mark.parametrize(
    ("wrong", "value", "right"),
    [("anchor", "I01", "anchors"), ("wieghts", None, "weights"), ("progres", False, "progress")],
)
def test_a_misspelt_option_is_named_with_the_nearest(wrong, value, right):
    with pytest.raises(bd.DataError, match=f"There is no option '{wrong}'. Try: {right}"):
        bd.fit("data.csv", group="g", **{wrong: value})
