"""The rows of what may differ between groups, and of the hyperparameters of those differences."""

from typing import NamedTuple

import numpy as np

from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.design import Design
from bayesdif.model.factors import Factors
from bayesdif.model.families import SHAPE_PARAMETERS
from bayesdif.model.features import Feature
from bayesdif.model.items import Items
from bayesdif.model.parameters.rows import (
    FREE,
    NONE,
    LogitNormal,
    Rows,
    SpikeAndSlab,
    fix,
    joined,
    new_rows,
    set_prior,
    where,
)
from bayesdif.model.parameters.shared_rows import item_parameters, numbers
from bayesdif.model.prior_forms import Beta, Normal
from bayesdif.model.priors import Priors
from bayesdif.model.spec import Spec
from bayesdif.model.traits import Traits

_KIND_OF_ROLE = {"slope": "slope", "location": "shift"} | {
    name: shape.difference.kind for name, shape in SHAPE_PARAMETERS.items() if shape.difference
}
_SPIKE_LOGIT_SD = 1.25


class Coefficients(NamedTuple):
    """What every column of the design has a value of, before any is fixed."""

    of_items: Rows
    loadings: Rows
    """Those that are searched for. They belong to no column, but have a place in the row."""
    of_features: Rows
    of_traits: Rows


def coefficients(
    spec: Spec, items: Items, factors: Factors, traits: Traits, features: tuple[Feature, ...]
) -> Coefficients:
    """Those with a `kind` get their prior from `with_sparse_priors`."""
    loadings = where(item_parameters(items), (items.trait_of == 1) & factors.searched)
    loadings.name, loadings.kind = "nuisance_loading", "loading"
    of_features = new_rows(
        len(features),
        Normal(mean=0, sd=spec.priors.feature_effect_sd),
        name="feature_effect",
        role="feature_effect",
        feature=np.arange(len(features)),
    )
    of_traits = _trait_differences(traits, factors, spec.priors)
    return Coefficients(_item_differences(spec, items, factors), loadings, of_features, of_traits)


def _item_differences(spec: Spec, items: Items, factors: Factors) -> Rows:
    rows = item_parameters(items)
    rows.kind = [_KIND_OF_ROLE.get(role, "") for role in rows.role]
    rows.name = [f"{kind}_difference" for kind in rows.kind]
    may_differ = np.isin(rows.kind, spec.differ)
    # A slope differs only if it is free, and on a trait with a known meaning.
    known = factors.pattern & (factors.form != "exploratory")
    known[1:] &= not factors.searched and factors.form != "testlet"
    for batch in items.batches:
        free = batch.family.slopes in ("free", "per step")
        may_differ[batch.slopes] &= known.T[batch.items] & free
    if not may_differ.any():
        raise DataError(
            f"These items have nothing of the kind differ={list(spec.differ)}. Add 'shift'."
        )
    return where(rows, may_differ)


def _trait_differences(traits: Traits, factors: Factors, priors: Priors) -> Rows:
    """Their priors favour no direction in the space of the traits."""
    each, spread = np.arange(traits.count), priors.group_log_sd_sd
    trait, other = np.nonzero(traits.below)
    parts = [
        new_rows(len(each), Normal(mean=0, sd=priors.group_mean_sd), role="group_mean", trait=each),
        new_rows(len(each), Normal(mean=0, sd=spread), role="group_log_sd", trait=each),
        new_rows(
            len(trait),
            Normal(mean=0, sd=2**0.5 * spread),
            role="group_cholesky",
            trait=trait,
            other_trait=other,
        ),
    ]
    for own in traits.density.parameters:
        role, number = f"group_{own.name}", numbers(own.size)
        prior = getattr(priors, f"group_{own.prior}")
        parts.append(new_rows(own.size, prior, role=role, number=number))
    if traits.has_style:
        parts.append(new_rows(1, Normal(mean=0, sd=priors.group_style_sd), role="group_style"))
    rows = joined(parts)
    rows.name = rows.role
    if factors.lacks_pure_items:
        # Taking most secondary means to be trivial is then what sets the target's.
        secondary = (rows.role == "group_mean") & (rows.trait > 0)
        rows.name[secondary], rows.kind[secondary] = "secondary_difference", "secondary"
    return rows


def column_rows(
    template: Coefficients, responses: Responses, design: Design, anchors: np.ndarray
) -> list[Rows]:
    """For each column of the design, its copy of the rows with what it cannot estimate fixed."""
    columns, groups = [], len(responses.groups)
    # A shape that changed along a continuous covariate would be barely identified, and slow.
    continuous = [
        k >= groups and len(np.unique(design.covariates[k - groups].values)) > 3
        for k in design.column_profiles
    ]
    for column, free in enumerate(_comparable(responses, design) & ~anchors):
        of_items, _, of_features, of_traits = (part.copy() for part in template)
        fix(of_items, ~free[of_items.owner])
        fix(of_features, np.full(len(of_features), not free.any()))
        fix(of_traits, np.full(len(of_traits), column == design.base_column))
        fix(of_traits, (of_traits.role == "group_trait_shape") & continuous[column])
        columns.append(rows := joined([of_items, of_features, of_traits]))
        rows.column = column
    return columns


def _comparable(responses: Responses, design: Design) -> np.ndarray:
    """(column, item): whether those who answered the item include both sides of the column."""
    given = responses.answered > 0
    shared = given & (given.sum(axis=0) > 1)
    covariates = [
        [np.ptp(term.values[persons]) > 0 for persons, _ in responses.columns()]
        for term in design.covariates
    ]
    covariates = np.array(covariates, dtype=bool).reshape(-1, given.shape[1])
    if design.blocks:
        return np.vstack([covariates, shared])
    return np.vstack([shared[1:], covariates])


def with_sparse_priors(rows: Rows, spec: Spec, design: Design, has_anchors: bool) -> Rows:
    """Give each free row that has a `kind` its prior, and add the hyperparameters' rows."""
    rows, priors, hyperparameters = rows.copy(), spec.priors, []
    for name, kind in dict(zip(rows.name, rows.kind, strict=True)).items():
        own = (rows.name == name) & (rows.status == FREE)
        if not (kind and own.any()):
            continue
        given = getattr(priors, name)
        if kind == "shift" and spec.anchors:
            # Anchors take over the linking from the shifts' sparsity. The other differences stay
            # sparse, or their noise alone would make every item look large in a small sample.
            sd = priors.free_shift_sd if has_anchors else given.slab
            set_prior(rows, own, Normal(mean=0, sd=sd))
            continue
        # With several columns, the directions that each might lean in make too many modes.
        lean = given.lean if design.columns == 1 else 0.0
        learned = own & (given.learn | (rows.column >= design.terms))
        set_prior(rows, own, SpikeAndSlab(given.spike, given.slab, lean))
        set_prior(rows, learned, SpikeAndSlab(None, given.slab, lean))
        wanted: list[tuple[str, object, np.ndarray]] = [
            ("share", priors.share, np.unique(rows.column[own]))
        ]
        if lean:
            halves = Beta(a=priors.upper_shape, b=priors.upper_shape)
            wanted.append(("upper", halves, np.unique(rows.column[own])))
        if learned.any():
            width = LogitNormal(given.spike, given.slab / 2, _SPIKE_LOGIT_SD)
            wanted.append(("spike", width, np.array([NONE])))
        hyperparameters += [
            new_rows(
                len(columns), prior, name=f"{kind}_{role}", role=role, kind=kind, column=columns
            )
            for role, prior, columns in wanted
        ]
    return joined([rows, *hyperparameters])
