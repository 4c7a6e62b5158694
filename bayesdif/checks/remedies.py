"""The options with which a fit would allow for sets of dependent items."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesdif.checks.dependence import DependentSet
from bayesdif.data import limits
from bayesdif.errors import DataError
from bayesdif.model.build import Model
from bayesdif.model.factors import find_factors, require_anchored
from bayesdif.model.families import FAMILIES
from bayesdif.model.spec import Spec

_FEWEST_COMPLETE = 0.95
"""Of those who answered either of a pair. The others lose their answer when it is summed."""


def options_for(model: Model, sets: Sequence[DependentSet]) -> dict[str, Any] | None:
    """What to change in the model's spec, or None if no model that can be fitted has such traits.

    A pair is summed where it can be, since two items do not identify a trait's loadings.
    """
    pairs = [_names(model, each.items) for each in sets if _can_be_summed(model, each)]
    rest = [each.items for each in sets if not _can_be_summed(model, each)]
    changes = _with_traits(model, rest) | _additions_that_remain(model) if rest else {}
    if rest:
        if any(batch.family.slopes == "per step" for batch in model.items.batches):
            return None
        try:
            factors = find_factors(model.responses, Spec.combine(model.spec, **changes))
        except DataError:
            return None
        try:
            require_anchored(factors, model.anchors)
        except DataError:
            changes["anchors"] = ()
    if pairs:
        changes["testlets"] = model.spec.testlets | {"+".join(pair): pair for pair in pairs}
    # Named factors also say which columns are the items.
    return changes | {"items": model.spec.wanted_items}


def _names(model: Model, items: np.ndarray) -> list[str]:
    return [str(model.responses.items[i]) for i in items]


def _can_be_summed(model: Model, found: DependentSet) -> bool:
    spec, items = model.spec, found.items
    if len(items) > 2 or not found.keyed_alike or model.items.traits > 1:
        return False
    by_item = isinstance(spec.family, dict) or isinstance(spec.link, dict) or spec.item_features
    is_anchor = model.anchors[items].any() and spec.anchors != ("all",)
    if by_item or is_anchor or spec.factors != 1 or set(_names(model, items)) & set(spec.testlets):
        return False
    family = FAMILIES[str(spec.family or "graded")]
    if family.binary or family.shared_shape or family.continuous:
        return False
    first, second = (model.responses.column(i).persons for i in items)
    both, either = np.intersect1d(first, second), np.union1d(first, second)
    complete = len(both) >= _FEWEST_COMPLETE * len(either)
    return bool(complete) and sum(model.items.points[i][-1] for i in items) < limits.CATEGORIES


def _additions_that_remain(model: Model) -> dict[str, Any]:
    """Several traits can have only guessing, and only if it is asked for."""
    if not model.additions:
        return {}
    return {"latent": "auto", "additions": "guessing" if "guessing" in model.additions else "auto"}


def _with_traits(model: Model, sets: list[np.ndarray]) -> dict[str, Any]:
    factors = model.factors
    if factors.form == "exploratory" or factors.searched:
        return {"nuisance": (), "factors": len(factors.names) + 1}
    if len(factors.names) == 1 and len(sets) == 1 and len(sets[0]) > 2:
        return {"nuisance": _names(model, sets[0]), "factors": 1, "structure": "correlated"}
    unused = (name for k in itertools.count(1) if (name := f"set{k}") not in factors.names)
    known = dict(zip(factors.names, map(np.flatnonzero, factors.pattern), strict=True))
    if len(known) > 1 and not factors.has_target:
        # Correlated traits need items of their own, so the sets leave the traits they were in.
        known = {name: np.setdiff1d(own, np.concatenate(sets)) for name, own in known.items()}
        known, structure = {name: own for name, own in known.items() if len(own)}, "correlated"
    else:
        del known[factors.names[0]]
        has_pairs = factors.form == "testlet" or min(map(len, sets)) < 3
        structure = "testlet" if has_pairs else "bifactor"
    named = known | dict(zip(unused, sets, strict=False))
    listed = {name: _names(model, own) for name, own in named.items()}
    return {"nuisance": (), "factors": listed, "structure": structure}
