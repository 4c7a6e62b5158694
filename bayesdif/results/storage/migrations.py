"""Files of earlier formats, as the contents of today's.

Formats 1 and 2 kept the parameters as one unlabelled vector, `sampler/position`. Its order is
written down here, and must not follow later changes to the parameter table.
"""

import json
from pathlib import Path

import numpy as np

from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import FREE, NONE, Rows, where
from bayesdif.results.labelled import DRAW_AXES, Group, Variable, site_axis
from bayesdif.results.parameter_labels import Key, feature_labels, keys
from bayesdif.results.storage import stored_model
from bayesdif.results.storage.netcdf import Contents

_ROLES = (
    *("slope", "location"),
    *("bend", "log_gap", "gap", "guessing", "ceiling", "log_residual"),
    *("log_testlet_sd", "correlation"),
    *("feature_effect", "group_mean", "group_log_sd", "group_cholesky"),
)
_FIRST_SHAPE, _LAST_SHAPE = _ROLES.index("bend"), _ROLES.index("log_residual")


def to_format_3(path: Path) -> Contents:
    contents = _read_with_xarray(path)
    if contents.attributes["bayesdif_format"] == 1:
        contents = _from_1_to_2(contents)
    return _from_2_to_3(_with_earlier_defaults(contents))


def _read_with_xarray(path: Path) -> Contents:
    """It wrote these files, and it has conventions of its own for dates."""
    import xarray as xr

    with xr.open_datatree(path, engine="h5netcdf") as tree:
        groups = {
            name: Group(
                {
                    str(k): Variable(tuple(map(str, v.dims)), v.values)
                    for k, v in node.variables.items()
                },
                {str(k): v for k, v in node.attrs.items()},
            )
            for name, node in tree.children.items()
        }
        return Contents(groups, {str(k): v for k, v in tree.attrs.items()})


def _from_1_to_2(contents: Contents) -> Contents:
    """Its base was the first of the largest groups, and its slabs had no lean."""
    described, spec = (json.loads(contents.attributes[name]) for name in ("responses", "spec"))
    described["base"] = int(np.bincount(contents.groups["responses"].arrays["group"]).argmax())
    for prior in spec["priors"].values():
        if isinstance(prior, dict) and "slab" in prior:
            prior["lean"] = 0
    changed = {"responses": json.dumps(described), "spec": json.dumps(spec)}
    return contents._replace(attributes=contents.attributes | changed)


def _with_earlier_defaults(contents: Contents) -> Contents:
    """The options that these formats lack, at the values that say what their releases did."""
    spec = json.loads(contents.attributes["spec"]) | {"weighting": "equal"}
    spec |= {"latent": "normal", "additions": ["none"]}
    described = json.loads(contents.attributes["responses"]) | {"additions": [], "unguessed": []}
    changed = {"responses": json.dumps(described), "spec": json.dumps(spec)}
    return contents._replace(attributes=contents.attributes | changed)


def _from_2_to_3(contents: Contents) -> Contents:
    """Give each value of the position the labels of its row in the parameter table."""
    model, groups = stored_model.rebuild(contents), dict(contents.groups)
    position, posterior = groups.pop("sampler").arrays["position"], groups["posterior"]
    labels = {
        name: v.values.tolist() for name, v in posterior.variables.items() if v.axes == (name,)
    }
    named: list[Key] = [{"group": label} for label in model.responses.groups]
    terms: list[Key] = [{"term": label} for label in labels["group"][len(named) :]]
    traits: list[Key] = [{"trait": name} for name in labels.get("factor", model.factors.names)]
    features = labels.get("feature", [])
    axes = {"group": named + terms, "factor": traits, "other_factor": traits}
    axes["feature"] = [{"feature": label} for label in features]
    if len(named) > 2:
        columns = terms + named
    else:
        columns = [key for g, key in enumerate(named) if g != model.design.base] + terms
    places, variables = _places(model, columns, features), {}
    for name in model.table.slots:
        rows = model.table.sites[name]
        axes[site_axis(name)] = keys(model, rows)
        values = position[..., [places[slot] for slot in rows.slot]]
        variables[name] = Variable((*DRAW_AXES, site_axis(name)), values)
    groups["parameters"] = Group(variables, {})
    defaults = {"device": "not recorded", "own_inference": 0}
    groups["posterior"] = posterior._replace(attributes=defaults | posterior.attributes)
    return Contents(groups, contents.attributes | {"axes": json.dumps(axes)})


def _places(model: Model, columns: list[Key], features: list[str]) -> dict[int, int]:
    """From today's slots to places in the saved vector.

    It held the free shared parameters, then a row for any loadings that were searched for, then a
    row for each column. Each row had a place for every difference and loading, used or not.
    """
    rows = where(model.table.rows, model.table.rows.slot != NONE)
    is_loading = rows.name == "nuisance_loading"
    shared = where(rows, (rows.column == NONE) & ~is_loading & (rows.status == FREE))
    saved_feature = [features.index(label) for label in feature_labels(model)]
    order = _orders(shared, saved_feature)
    places = {
        slot: place for place, (_, slot) in enumerate(sorted(zip(order, shared.slot, strict=True)))
    }
    rest = where(rows, (rows.column != NONE) | is_loading)
    order = _orders(rest, saved_feature)
    in_row = {each: place for place, each in enumerate(sorted(set(order)))}
    first_column = 1 if is_loading.any() else 0
    for slot, each, key in zip(rest.slot, order, keys(model, rest), strict=True):
        column = {field: key[field] for field in ("group", "term") if field in key}
        row = first_column + columns.index(column) if column else 0
        places[slot] = len(shared) + row * len(in_row) + in_row[each]
    return places


def _orders(rows: Rows, saved_feature: list[int]) -> list[tuple[float, ...]]:
    """Slopes by trait and item, locations, each item's shapes, loadings, then all else by role."""
    orders = []
    for row in rows:
        role = _ROLES.index(row["role"])
        part = _FIRST_SHAPE if _FIRST_SHAPE <= role <= _LAST_SHAPE else role
        if row["name"] == "nuisance_loading":
            part = _LAST_SHAPE
        feature = NONE if row["feature"] == NONE else saved_feature[row["feature"]]
        orders.append(
            (part, row["trait"], row["other_trait"], row["owner"], role, row["number"], feature)
        )
    return orders
