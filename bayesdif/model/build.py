"""A `Model`: responses and a spec, turned into a parameter table and its equations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdif.data.audit import require_anchors
from bayesdif.data.responses import Responses
from bayesdif.errors import listing
from bayesdif.model.additions.flexible import Flexible
from bayesdif.model.additions.options import OFF_SCALE
from bayesdif.model.additions.suitability import require_suited
from bayesdif.model.design import Design, design_of
from bayesdif.model.factors import Factors, find_factors, require_anchored
from bayesdif.model.features import Feature, item_features
from bayesdif.model.items import Items, lay_out_items
from bayesdif.model.latent import Density
from bayesdif.model.loadings import rough_loadings
from bayesdif.model.parameters import difference_rows, shared_rows
from bayesdif.model.parameters.equations import Equations, equations_of
from bayesdif.model.parameters.rows import NONE
from bayesdif.model.parameters.table import ParameterTable, with_slots
from bayesdif.model.spec import Spec
from bayesdif.model.traits import Traits


class DesignEffects(NamedTuple):
    """How a fit that goes item by item allows for weights and clusters."""

    of_differences: np.ndarray
    """(unit, item): how many times the design multiplies their variance."""
    location_variance: np.ndarray
    """(item,): what it adds beyond that to the variance of the shared curve's height."""
    slope_variance: np.ndarray
    pivot: np.ndarray
    """(trait, item): the same for its slopes, and the traits at which that height is taken."""


@dataclass(frozen=True, eq=False)
class Model:
    """A parameter table and its equations, with the labels and data that they were made from."""

    responses: Responses
    spec: Spec
    items: Items
    factors: Factors
    design: Design
    features: tuple[Feature, ...]
    anchors: np.ndarray
    """(item,): whether it is one."""
    keying: np.ndarray
    """(trait, item): -1 for those that run against the trait, else 1. It fixes the traits'
    directions, and the sign with which an item takes a common or unit slope. Where the fit looks
    for the loadings it holds rough ones; exploratory ones that are 0 here stay 0."""
    additions: tuple[str, ...]
    """What it allows for besides DIF: see `additions/`."""
    unguessed: tuple[int, ...]
    """The items that the addition of guessing leaves with two parameters."""
    table: ParameterTable
    equations: Equations
    design_effects: DesignEffects | None = None

    @property
    def notes(self) -> list[str]:
        """What was left out, what is thin, and what the model made of the data."""
        notes = [*self.responses.notes, *self.design.notes, *self.factors.notes]
        turned = [self.responses.items[i] for i in self.items.tied if min(self.keying[:, i]) < 0]
        if turned:
            notes.append(
                f"Fitted with the sign of the slope turned, as reverse-keyed: {listing(turned)}."
            )
        return notes

    @cached_property
    def unit_slopes(self) -> dict[int, int]:
        """For each trait that Rasch-type items measure, the slot of their slope."""
        unit = [i for b in self.items.batches if b.family.slopes == "unit" for i in b.items]
        if not unit:
            return {}
        rows = self.table.select(role="slope", kind="")
        own = np.isin(rows.owner, unit) & (rows.slot != NONE)
        if self.factors.form == "testlet":
            own &= rows.trait == 0  # The testlets' traits have SDs of their own.
        return dict(zip(rows.trait[own].tolist(), rows.slot[own].tolist(), strict=True))


def build_model(
    responses: Responses,
    spec: Spec,
    keying: np.ndarray | None = None,
    base: int | None = None,
    additions: tuple[str, ...] | None = None,
    unguessed: tuple[int, ...] = (),
) -> Model:
    """Say what is shared, free and fixed. Raises `DataError` for a model that cannot be fitted.

    The `additions` are by default those that the spec requires.
    """
    factors, design = find_factors(responses, spec), design_of(responses, spec, base)
    additions = spec.required_additions if additions is None else additions
    if keying is None:
        explores = factors.form == "exploratory"
        keying = rough_loadings(responses, factors) if explores else np.ones(factors.pattern.shape)
    items = lay_out_items(responses, spec, keying, additions, unguessed)
    require_suited(additions, responses, spec, items)
    features, anchors = tuple(item_features(responses, spec)), _anchors(responses, spec)
    require_anchored(factors, anchors)
    traits = replace(
        traits_of(factors, items), density=_density(additions), has_style="style" in additions
    )
    of_items = shared_rows.item_rows(items, factors, keying, spec.priors)
    of_base = shared_rows.base_trait_rows(traits, spec.priors)
    template = difference_rows.coefficients(spec, items, factors, traits, features)
    columns = difference_rows.column_rows(template, responses, design, anchors)
    table = with_slots(of_items, of_base, template, columns, design.blocks)
    rows = difference_rows.with_sparse_priors(table.rows, spec, design, bool(anchors.any()))
    table = replace(table, rows=shared_rows.with_learned_priors(rows))
    cells, added = design.of_cells(responses.frequency), _added_by(features, items, anchors)
    equations = equations_of(table, items, traits, cells, added)
    return Model(
        responses,
        spec,
        items,
        factors,
        design,
        features,
        anchors,
        keying,
        additions,
        unguessed,
        table,
        equations,
    )


def traits_of(factors: Factors, items: Items) -> Traits:
    count = items.traits
    if count == 1 or factors.form == "exploratory":
        return Traits(count, "standard", count - 1)
    if factors.form == "correlated":
        return Traits(count, "correlated", count - 1)
    # Tied slopes would hold in only one group if the secondary traits leant on the target.
    if factors.form == "testlet":
        return Traits(count, "scaled", 0)
    return Traits(count, "standard", 0 if items.tied.size else 1)


def _density(additions: tuple[str, ...]) -> Density:
    off_scale = tuple(name for name in additions if name in OFF_SCALE)
    return Flexible(off_scale) if "shape" in additions else Density(off_scale)


def _anchors(responses: Responses, spec: Spec) -> np.ndarray:
    count = len(responses.items)
    if spec.anchors == ("all",):
        return np.ones(count, dtype=bool)
    if spec.anchors == ("average",):
        return np.zeros(count, dtype=bool)
    anchors = responses.chosen(spec.anchors)
    if spec.anchors:
        require_anchors(responses, anchors)
    return anchors


def _added_by(
    features: tuple[Feature, ...], items: Items, anchors: np.ndarray
) -> np.ndarray | None:
    """(feature, parameter): item features add to the shifts of the items that are no anchors."""
    if not features:
        return None
    values = np.array([feature.values for feature in features])
    return np.where(~anchors[items.owner] & (items.roles == "location"), values[:, items.owner], 0)
