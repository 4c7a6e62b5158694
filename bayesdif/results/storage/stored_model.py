"""A model as what it is rebuilt from: the scored responses as arrays, and the rest as JSON."""

import json
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data.covariates import Covariate
from bayesdif.data.responses import Answers, Responses
from bayesdif.inference.survey.spanning import with_cluster_errors
from bayesdif.model.build import Model, build_model
from bayesdif.model.parameters.equations import CLUSTER_ERROR
from bayesdif.model.spec import Spec
from bayesdif.results.labelled import Group, Variable
from bayesdif.results.storage.netcdf import Contents

_LISTED = tuple(f"response_{name}" for name in Answers._fields)
COMPRESSED = {("responses", name) for name in ("values", *_LISTED)}
_PER_PERSON = ("group", "rows", "weights", "clusters")
_DESCRIBED = (
    "items",
    "points",
    "lowest",
    "groups",
    "reference",
    "set_aside",
    "set_aside_score",
    "notes",
)


def describe(model: Model) -> Contents:
    """The group `responses`, and the attributes `spec` and `responses`."""
    responses = model.responses
    if responses.is_sparse:
        variables = {
            name: Variable(("response",), values)
            for name, values in zip(_LISTED, responses.answers, strict=True)
        }
    else:
        variables = {"values": Variable(("person", "item"), responses.values)}
    variables["keying"] = Variable(("factor", "item"), model.keying)
    per_person = {name: getattr(responses, name) for name in _PER_PERSON}
    per_person |= {f"covariate_{i}": each.values for i, each in enumerate(responses.covariates)}
    variables |= {k: Variable(("person",), v) for k, v in per_person.items() if v is not None}
    levels = [
        _encode_level(responses.index.get_level_values(i)) for i in range(responses.index.nlevels)
    ]
    variables |= {f"index_{i}": Variable(("row",), values) for i, (values, _) in enumerate(levels)}
    described = {name: getattr(responses, name) for name in _DESCRIBED}
    described["covariates"] = [(each.name, each.levels) for each in responses.covariates]
    described["base"] = model.design.base
    described |= {"additions": model.additions, "unguessed": model.unguessed}
    described["cluster_errors"] = len(model.table.select(name=CLUSTER_ERROR))
    described["index"] = [description for _, description in levels]
    attributes = {"spec": model.spec.model_dump_json(), "responses": json.dumps(described)}
    return Contents({"responses": Group(variables, {})}, attributes)


def rebuild(contents: Contents) -> Model:
    """The inverse of `describe`."""
    described = json.loads(contents.attributes["responses"])
    arrays = contents.groups["responses"].arrays
    levels = [
        _decode_level(arrays[f"index_{i}"], *each) for i, each in enumerate(described["index"])
    ]
    responses = Responses(
        stored=arrays["values"] if "values" in arrays else Answers(*(arrays[k] for k in _LISTED)),
        index=pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0],
        covariates=tuple(
            Covariate(name, arrays[f"covariate_{i}"], tuple(names))
            for i, (name, names) in enumerate(described["covariates"])
        ),
        **{name: arrays[name] for name in _PER_PERSON if name in arrays},
        **{name: _tuples(described[name]) for name in _DESCRIBED},
    )
    spec = Spec.parse(json.loads(contents.attributes["spec"]))
    keying = np.atleast_2d(arrays["keying"])
    additions, unguessed = tuple(described["additions"]), tuple(described["unguessed"])
    model = build_model(responses, spec, keying, described["base"], additions, unguessed)
    return with_cluster_errors(model, described.get("cluster_errors", 0))


def _encode_level(level: pd.Index) -> tuple[np.ndarray, tuple[Any, str, bool]]:
    """Row labels as numbers or dates where they are such, else as the JSON of each."""
    name = level.name if isinstance(level.name, str | int | None) else str(level.name)
    native = isinstance(level.dtype, np.dtype) and level.dtype.kind in "iufM"
    if native:
        values = level.to_numpy()
        return values.view(np.int64) if level.dtype.kind == "M" else values, (
            name,
            str(level.dtype),
            native,
        )
    values = level.to_series().astype(object).where(level.notna(), None)
    texts = [json.dumps(v.item() if isinstance(v, np.generic) else v, default=str) for v in values]
    return np.array(texts, dtype=object), (name, str(level.dtype), native)


def _decode_level(values: np.ndarray, name: Any, dtype: str, native: bool) -> pd.Index:
    labels: Any = values if native else [_tuples(json.loads(text)) for text in values]
    index = pd.Index(labels, name=name, tupleize_cols=False)
    return index if dtype.startswith("interval") else index.astype(dtype)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
