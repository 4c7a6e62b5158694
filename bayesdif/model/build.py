"""A `Model`: responses and a spec, turned into the arrays that the program runs on."""

from dataclasses import dataclass

import numpy as np

from bayesdif.data.audit import require_linked
from bayesdif.data.labels import select
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.features import Feature, item_features
from bayesdif.model.items import Items, lay_out_items
from bayesdif.model.population import Population, design_population
from bayesdif.model.spec import DIFFERENCES, Spec
from bayesdif.model.structure import LOG_SD, MEAN, Structure

_KIND_OF_ROLE = {
    "slope": "slope",
    "location": "shift",
    "log_gap": "steps",
    "gap": "steps",
    "guessing": "guessing",
    "ceiling": "guessing",
    "log_residual": "residual",
}


@dataclass(frozen=True, eq=False)
class Model:
    """A structure, with the labels and data that it was made from."""

    responses: Responses
    spec: Spec
    items: Items
    population: Population
    features: tuple[Feature, ...]
    structure: Structure
    kinds: tuple[str, ...]
    """The kinds of difference that occur, in the order of `Structure.kind`."""
    anchors: np.ndarray
    """(item,): whether it is one."""
    keying: np.ndarray
    """(item,): -1 for those that run against the trait, else 1. It fixes the trait's direction,
    and the sign with which an item takes a common or unit slope."""
    unit_slope: int | None
    """The shared parameter that is the slope of Rasch-type items, if there are any."""


def build_model(responses: Responses, spec: Spec, keying: np.ndarray | None = None) -> Model:
    """Say what is shared, free and fixed. Raises `DataError` for a model that cannot be fitted."""
    items, population = lay_out_items(responses, spec), design_population(responses, spec)
    features, anchors = item_features(responses, spec), _anchors(responses, spec)
    keying = np.ones(len(responses.items)) if keying is None else keying
    source, multiplier, unit_slope = _ties(items, keying)
    first = np.unique(source, return_index=True)[1]
    normals = [getattr(spec.priors, role) for role in items.roles[first]]

    kind_of = np.array([_KIND_OF_ROLE.get(role, "") for role in items.roles])
    may_differ = np.isin(kind_of, spec.differ)
    for batch in items.batches:
        may_differ[batch.slopes] &= batch.family.slopes in ("free", "per step")
    differing = np.flatnonzero(may_differ)
    if not differing.size:
        raise DataError(
            f"These items have nothing of the kind differ={list(spec.differ)}. Add 'shift'."
        )
    kinds = tuple(kind for kind in DIFFERENCES if kind in kind_of[differing])
    priors = [getattr(spec.priors, f"{kind}_difference") for kind in kinds]
    others = [spec.priors.feature_effect_sd] * len(features)
    others += [spec.priors.group_mean_sd, spec.priors.group_log_sd_sd]
    kind = np.pad(kind_of[differing, None] == np.array(kinds), ((0, len(others)), (0, 0))) * 1.0
    slab = kind @ [prior.slab for prior in priors]
    slab[len(differing) :] = others
    # Anchors take over the linking from the shifts' sparsity. The other differences stay sparse,
    # or their noise alone would make every item's size look large in a small sample.
    freed = np.pad((kind_of[differing] == "shift") & bool(spec.anchors), (0, len(others)))
    slab[freed & anchors.any()] = spec.priors.free_shift_sd

    free = comparable(responses, population) & ~anchors
    active = np.ones((len(free), len(kind)), dtype=bool)
    active[:, : len(differing)] = free[:, items.owner[differing]]
    active[:, len(differing) : MEAN] = free.any(axis=1, keepdims=True)
    if population.blocks:
        active[population.dense + population.base, [MEAN, LOG_SD]] = False
    sparse = active & kind.any(axis=1) & ~freed
    loadings = np.zeros((len(kind), len(items.roles)))
    for row, feature in enumerate(features, start=len(differing)):
        loadings[row] = (feature.values * ~anchors)[items.owner] * (items.roles == "location")

    membership = population.unit == np.arange(max(population.blocks, 1))[:, None]
    structure = Structure(
        batches=items.batches,
        source=source,
        multiplier=multiplier,
        shared_mean=np.array([normal.mean for normal in normals]),
        shared_sd=np.array([normal.sd for normal in normals]),
        difference=np.maximum(np.cumsum(may_differ) - 1, 0),
        may_differ=may_differ * 1.0,
        features=loadings if features else None,
        active=active * 1.0,
        sparse=sparse,
        slab=np.where(active, slab, 1.0),
        kind=kind,
        pool=np.where(sparse, kind.argmax(axis=1) + len(kinds) * np.arange(len(free))[:, None], -1),
        spike=np.array([prior.spike for prior in priors]),
        widest_spike=np.array([prior.slab / 2 for prior in priors]),
        share=np.array([spec.priors.share.a, spec.priors.share.b]),
        design=population.design * 1.0,
        membership=membership * 1.0,
        unit_design=population.unit_design,
        projection=_projection(responses, population, membership),
        adjustment=None,
        predictors=items.predictors,
        terms=population.dense,
        learns_spike=population.blocks > 0,
    )
    return Model(
        responses,
        spec,
        items,
        population,
        tuple(features),
        structure,
        kinds,
        anchors,
        keying,
        unit_slope,
    )


def _anchors(responses: Responses, spec: Spec) -> np.ndarray:
    count = len(responses.items)
    if spec.anchors == ("all",):
        return np.ones(count, dtype=bool)
    if spec.anchors == ("average",):
        return np.zeros(count, dtype=bool)
    chosen = select(spec.anchors, [*responses.items, *responses.set_aside], "item")
    anchors = np.isin(np.arange(count), chosen)
    if chosen and not anchors.any():
        raise DataError("Every anchor is constant or unanswered. Choose others, or drop anchors=.")
    if chosen:
        require_linked(responses.groups, responses.answered[:, anchors] > 0, "anchor item")
    return anchors


def _ties(items: Items, keying: np.ndarray) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Each parameter's shared value and multiplier, and which value is the unit slope.

    Unit slopes are fitted as a common slope on a standard trait, and reported as 1 on a
    trait with that SD: the two are the same model.
    """
    names: list[object] = list(range(len(items.roles)))
    multiplier = np.ones(len(names))
    for batch in items.batches:
        if batch.family.slopes in ("unit", "common"):
            multiplier[batch.slopes[:, 0]] = keying[batch.items] * batch.scale
            for position in batch.slopes[:, 0]:
                names[position] = batch.family.slopes
        if batch.family.shared_shape:
            # A reverse-keyed item meets the scale's gaps in the opposite order.
            for item, positions in zip(batch.items, batch.shapes, strict=True):
                for step, position in enumerate(positions[:: int(keying[item])]):
                    names[position] = ("scale", step)
    index = {name: position for position, name in enumerate(dict.fromkeys(names))}
    return np.array([index[name] for name in names]), multiplier, index.get("unit")


def comparable(responses: Responses, population: Population) -> np.ndarray:
    """(column, item): whether those who answered the item include both sides of the column."""
    given = responses.answered > 0
    shared = given & (given.sum(axis=0) > 1)
    covariates = [
        [np.ptp(term.values[~np.isnan(answers)]) > 0 for answers in responses.values.T]
        for term in population.covariates
    ]
    covariates = np.array(covariates, dtype=bool).reshape(-1, given.shape[1])
    if population.blocks:
        return np.vstack([covariates, shared])
    return np.vstack([shared[1:], covariates])


def _projection(responses: Responses, population: Population, membership: np.ndarray) -> np.ndarray:
    design = population.unit_design
    root = np.sqrt(np.bincount(population.cell, responses.frequency))[:, None]
    projection = np.zeros_like(design)
    for cells in membership:
        projection[cells] = np.linalg.pinv(design[cells] * root[cells], rcond=1e-9).T * root[cells]
    return projection
