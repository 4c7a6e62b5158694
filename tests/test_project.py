"""The docs' examples run, and the layers hold."""

import ast
import json
import re

import pytest
from helpers import ROOT

import bayesdif as bd

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = ["errors", "data", "model", "inference", "effects", "classical", "checks", "present"]


def examples(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "path",
    list(filter(examples, [*PAGES, *(ROOT / "notebooks").glob("*.ipynb")])),
    ids=lambda path: path.name,
)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(path)), names)
    assert names["bd"] is bd and all(v.converged for v in names.values() if isinstance(v, bd.Fit))


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize(
    "path", sorted((ROOT / "models").glob("*.toml")), ids=lambda path: path.name
)
def test_model_specs_run(path):
    data = {
        "binary-test": lambda: bd.simulate(seed=1),
        "likert-scale": bd.datasets.bfi,
        "item-features": bd.datasets.verbal_aggression,
        "nuisance-trait": lambda: bd.datasets.camilli(1),
    }[path.stem]()
    fit = bd.fit(data, spec=path)
    assert (fit.explained() if fit.spec.nuisance else fit.dif())["flagged"].any()


def test_imports_point_only_up_the_layers():
    def level(part):
        return LAYERS.index(part) if part in LAYERS else len(LAYERS)

    for path in (ROOT / "bayesdif").rglob("*.py"):
        own = level(path.relative_to(ROOT / "bayesdif").with_suffix("").parts[0])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesdif"):
                assert level([*node.module.split("."), ""][1]) <= own, f"{path.name}: {node.module}"
