"""Fits as netCDF files: arrays as variables, and labels and options as JSON. No pickle.

Loading rebuilds the model, and then finds each draw's place in it by the draw's labels. So the
order of the parameter table and the layout of a position are no part of the format.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesdif.effects.decisions import Direct
from bayesdif.errors import DataError
from bayesdif.inference.diagnostics import Convergence
from bayesdif.model.build import DesignEffects, Model
from bayesdif.model.parameters.equations import Adjustment
from bayesdif.results.contrasts import contrasts
from bayesdif.results.labelled import Group, Variable, groups_of, site_axis
from bayesdif.results.parameter_labels import Key, feature_labels, keys, profile_keys
from bayesdif.results.posterior import Posterior
from bayesdif.results.storage import netcdf, stored_model
from bayesdif.results.storage.migrations import to_format_3
from bayesdif.results.storage.netcdf import Contents

FORMAT_VERSION = 3
_DESIGN_EFFECT_AXES = [(*first, "item") for first in (("unit",), (), ("trait",), ("trait",))]
_ADJUSTMENT_AXES = [("unit", "coordinate", *last) for last in ((), ("other",), ("error",))]


def save(path: Path, posterior: Posterior) -> None:
    """Write the file whole, or leave what was there."""
    described = stored_model.describe(posterior.model)
    attributes = {"bayesdif_format": FORMAT_VERSION, "axes": json.dumps(_axes(posterior.model))}
    groups = groups_of(posterior) | described.groups | _direct_group(posterior)
    if (adjustment := posterior.model.equations.adjustment) is not None:
        parts = zip(Adjustment._fields, _ADJUSTMENT_AXES, adjustment, strict=True)
        groups["survey"] = Group({k: Variable(axes, v) for k, axes, v in parts if v.size}, {})
    if (effects := posterior.model.design_effects) is not None:
        parts = zip(DesignEffects._fields, _DESIGN_EFFECT_AXES, effects, strict=True)
        groups["design_effects"] = Group({k: Variable(axes, v) for k, axes, v in parts}, {})
    contents = Contents(groups, attributes | described.attributes)
    netcdf.write(path, contents, stored_model.COMPRESSED)


def load(path: Path) -> Posterior:
    """Raises `DataError` for a file that is not a whole saved fit."""
    contents, has_checksum = netcdf.read(path)
    if "bayesdif_format" not in contents.attributes:
        raise DataError(f"{path} is a netCDF file, but not one that Fit.save wrote.")
    if (found := contents.attributes["bayesdif_format"]) > FORMAT_VERSION:
        raise DataError(f"{path} has format {found}, from a later bayesdif. Upgrade to open it.")
    if found < 3:
        contents = to_format_3(path)
    elif not has_checksum:
        raise netcdf.damaged(path)
    model = _with_saved_adjustment(stored_model.rebuild(contents), contents)
    saved, orders = json.loads(contents.attributes["axes"]), {}
    for axis, wanted in _axes(model).items():
        if axis in saved:
            orders[axis] = _order(saved[axis], wanted, f"{path} has other {axis} labels")
    groups = {
        name: _reordered(contents.groups[name], orders) for name in ("posterior", "parameters")
    }
    sites = groups["parameters"].arrays
    if absent := [name for name in model.table.slots if name not in sites]:
        raise DataError(f"{path} has no draws of '{absent[0]}', which its model needs.")
    kept, custom = groups["posterior"].attributes, contents.groups.get("program")
    return Posterior(
        model=model,
        position=np.asarray(model.table.position(sites)),
        hyperparameters={k: v for k, v in sites.items() if k not in model.table.slots},
        statistics=contents.groups["sample_stats"].arrays,
        custom_sites=custom.arrays if custom else {},
        reported=groups["posterior"].arrays,
        convergence=Convergence(
            bool(kept["converged"]), float(kept["rhat"]), float(kept["ess"]), kept["worst"]
        ),
        device=kept["device"],
        release=kept["inference_library_version"],
        own_inference=bool(kept["own_inference"]),
        direct=_saved_direct(contents, model, orders),
    )


def _with_saved_adjustment(model: Model, contents: Contents) -> Model:
    """The direct estimates of other contrasts need the likelihood that the draws came from."""
    if "design_effects" in contents.groups:
        effects = DesignEffects(**contents.groups["design_effects"].arrays)
        return replace(model, design_effects=effects)
    if "survey" not in contents.groups:
        return model
    arrays = contents.groups["survey"].arrays
    adjustment = Adjustment(**{"loadings": np.zeros((*arrays["centre"].shape, 0)), **arrays})
    return replace(model, equations=replace(model.equations, adjustment=adjustment))


def _direct_group(posterior: Posterior) -> dict[str, Group]:
    """With a row for each profile, like the draws, so that it too is found by its labels."""
    if posterior.direct is None:
        return {}
    values = np.full((2, *posterior.reported["effect"].shape[2:]), np.nan)
    values[:, posterior.contrasts.profiles] = posterior.direct
    parts = (Variable(("group", "item"), each) for each in values)
    return {"direct": Group(dict(zip(Direct._fields, parts, strict=True)), {})}


def _saved_direct(
    contents: Contents, model: Model, orders: dict[str, list[int] | None]
) -> Direct | None:
    if "direct" not in contents.groups:
        return None
    arrays = _reordered(contents.groups["direct"], orders).arrays
    profiles = contrasts(model, model.responses.reference).profiles
    return Direct(*(arrays[name][profiles] for name in Direct._fields))


def _axes(model: Model) -> dict[str, list[Key]]:
    """The labels along each axis whose order the model decides, and not the saved responses."""
    traits: list[Key] = [{"trait": name} for name in model.factors.names]
    return {
        "group": profile_keys(model),
        "factor": traits,
        "other_factor": traits,
        "feature": [{"feature": label} for label in feature_labels(model)],
        **{site_axis(name): keys(model, rows) for name, rows in model.table.sites.items()},
    }


def _order(saved: list[Key], wanted: list[Key], complaint: str) -> list[int] | None:
    """Where each wanted label is among the saved ones; None if they are in order."""
    if saved == wanted:
        return None
    where = {frozenset(key.items()): position for position, key in enumerate(saved)}
    order = [where.get(frozenset(key.items()), -1) for key in wanted]
    if sorted(order) != list(range(len(saved))):
        raise DataError(f"{complaint} than the model that it describes. Fit again.")
    return order


def _reordered(group: Group, orders: dict[str, list[int] | None]) -> Group:
    variables = {}
    for name, (axes, values) in group.variables.items():
        for position, axis in enumerate(axes):
            if (order := orders.get(axis)) is not None:
                values = values.take(order, axis=position)
        variables[name] = Variable(axes, values)
    return group._replace(variables=variables)
