"""A posterior's arrays with named axes, in ArviZ's schema, for `Fit.draws` and for saving."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesdif.data.labels import Label
from bayesdif.effects.parameters import further_axes
from bayesdif.inference.chains import Variables
from bayesdif.model.build import Model
from bayesdif.results.parameter_labels import feature_labels, short_labels
from bayesdif.results.posterior import Posterior
from bayesdif.results.tables import additions

if TYPE_CHECKING:
    import xarray as xr

DRAW_AXES = ("chain", "draw")


class Variable(NamedTuple):
    axes: tuple[str, ...]
    values: np.ndarray


class Group(NamedTuple):
    """As in netCDF, a variable with the name of an axis holds that axis's labels."""

    variables: dict[str, Variable]
    attributes: dict[str, Any]

    @property
    def arrays(self) -> Variables:
        """The variables that are not labels."""
        return {name: v.values for name, v in self.variables.items() if v.axes != (name,)}


def site_axis(site: str) -> str:
    """A site has a value for each of its rows in the parameter table."""
    return f"{site}_row"


def groups_of(posterior: Posterior) -> dict[str, Group]:
    groups = {
        "posterior": _reported(posterior),
        "parameters": _parameters(posterior),
        "sample_stats": _group(posterior.statistics, lambda _: (), {}),
    }
    if custom := posterior.custom_sites:
        groups["program"] = _group(
            custom, lambda name: tuple(f"{name}_{k}" for k in range(custom[name].ndim - 2)), {}
        )
    return groups


def as_tree(groups: dict[str, Group]) -> "xr.DataTree":
    import xarray as xr  # Slow to import, and the command line does without.

    return xr.DataTree.from_dict(
        {
            name: xr.Dataset(
                {k: tuple(v) for k, v in group.variables.items()}, attrs=group.attributes
            )
            for name, group in groups.items()
        }
    )


def log_likelihood_group(posterior: Posterior, values: np.ndarray) -> Group:
    """From (draw, person). The persons are numbered by their row in the input."""
    by_chain = values.reshape(*posterior.position.shape[:2], -1)
    rows = posterior.model.responses.rows
    return _group({"responses": by_chain}, lambda _: ("person",), {"person": rows})


def _reported(posterior: Posterior) -> Group:
    model = posterior.model
    by_factor = ("factor",) if model.items.traits > 1 else ()
    not_by_item = {"mean": by_factor, "sd": by_factor, "signed": (), "unsigned": ()}
    not_by_item |= {"correlation": ("factor", "other_factor"), "feature_effect": ("feature",)}
    not_by_item |= dict.fromkeys(additions.OF_GROUPS, ())
    further = further_axes(model.items)

    def axes(name: str) -> tuple[str, ...]:
        return "group", *not_by_item.get(name, ("item", *further.get(name, ())))

    group = _group(posterior.reported, axes, _labels(model), first_number=1)
    attributes = posterior.convergence._asdict() | {
        "converged": int(posterior.convergence.converged),
        "inference_library": "bayesdif",
        "inference_library_version": posterior.release,
        "device": posterior.device,
        "own_inference": int(posterior.own_inference),
    }
    return group._replace(attributes=attributes)


def _labels(model: Model) -> dict[str, np.ndarray]:
    labels: dict[str, Sequence[Label]] = {
        "group": model.design.labels,
        "item": model.responses.items,
    }
    if model.items.traits > 1:
        labels |= dict.fromkeys(("factor", "other_factor"), model.factors.names)
    if model.features:
        labels["feature"] = feature_labels(model)
    return {
        name: np.array(values, dtype=None if len(set(map(type, values))) == 1 else object)
        for name, values in labels.items()
    }


def _parameters(posterior: Posterior) -> Group:
    """The program's sites. An indicator has the axis of its differences."""
    model, table = posterior.model, posterior.model.table
    sites = {name: posterior.position[..., slots] for name, slots in table.slots.items()}
    sites |= posterior.hyperparameters
    site_of = {f"{kind}_indicator": rows.name[0] for kind, rows in table.sparse_sites.items()}
    labels = {
        site_axis(name): np.array(short_labels(model, rows))
        for name, rows in table.sites.items()
        if name in sites
    }
    return _group(sites, lambda name: (site_axis(site_of.get(name, name)),), labels)


def _group(
    arrays: Variables,
    further_axes: Callable[[str], tuple[str, ...]],
    labels: dict[str, np.ndarray],
    first_number: int | None = None,
) -> Group:
    """Chains and draws are numbered from 0, and axes without `labels` from `first_number`."""
    variables = {k: Variable((*DRAW_AXES, *further_axes(k)), v) for k, v in arrays.items()}
    for axes, values in list(variables.values()):
        for axis, size in zip(axes, values.shape, strict=True):
            first = 0 if axis in DRAW_AXES else first_number
            if axis in labels:
                variables[axis] = Variable((axis,), labels[axis])
            elif first is not None:
                variables[axis] = Variable((axis,), first + np.arange(size))
    return Group(variables, {})
