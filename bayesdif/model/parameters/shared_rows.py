"""The rows of what all groups share: the items, and the base group's trait distribution."""

import numpy as np
from scipy.special import polygamma

from bayesdif.errors import DataError
from bayesdif.model.factors import Factors
from bayesdif.model.items import Items
from bayesdif.model.parameters.rows import (
    FREE,
    NONE,
    TIED,
    Centre,
    Rows,
    ScaledInverseChiSquare,
    fix,
    joined,
    new_rows,
    set_prior,
)
from bayesdif.model.prior_forms import Normal
from bayesdif.model.priors import Priors
from bayesdif.model.traits import Traits

_FEWEST_TO_LEARN_FROM = 3
_SPREAD_DF = 4.0


def item_parameters(items: Items) -> Rows:
    """A row for each entry of the items' parameter vector, which says only what it is."""
    count = len(items.roles)
    rows = new_rows(
        count, role=items.roles, owner=items.owner, trait=items.trait_of, place=np.arange(count)
    )
    for batch in items.batches:
        roles = items.roles[batch.positions[0]]
        for role in set(roles):
            # With several traits, it is the trait that tells an item's slopes apart.
            if (roles == role).sum() > 1 and not (role == "slope" and items.traits > 1):
                rows.number[batch.positions[:, roles == role]] = 1 + np.arange(sum(roles == role))
    return rows


def item_rows(items: Items, factors: Factors, keying: np.ndarray, priors: Priors) -> Rows:
    """With slots counted from 0, in the order of the items' parameter vector."""
    _require_suited(items, factors)
    rows = item_parameters(items)
    rows.name = rows.role
    if factors.form == "bifactor":
        rows.name[rows.trait > 0] = "secondary_slope"
    for name in set(rows.name):
        set_prior(rows, rows.name == name, getattr(priors, name))
    slopes = rows.role == "slope"
    if factors.form == "exploratory":
        set_prior(rows, slopes, Normal(mean=0, sd=priors.slope.sd))  # It favours no rotation.
    loads = factors.pattern & (keying != 0)
    loads[1:] &= not factors.searched
    ties = _ties(rows, items, factors, keying, loads)
    fix(rows, slopes & ~loads[rows.trait, rows.owner])
    first: dict[object, int] = {}
    for place in np.flatnonzero(rows.multiplier):
        if ties[place] in first:
            rows.status[place], rows.prior[place] = TIED, None
        rows.slot[place] = first.setdefault(ties[place], len(first))
    return rows


def _ties(
    rows: Rows, items: Items, factors: Factors, keying: np.ndarray, loads: np.ndarray
) -> list[object]:
    """A key for each row, equal for those that are one parameter. It sets their multipliers.

    Unit slopes are fitted as a common slope on a standard trait, and reported as 1 on a trait with
    that SD: the two are the same model.
    """
    keys: list[object] = list(range(len(rows)))
    trait = rows.trait
    for place in np.flatnonzero(rows.role == "chance"):
        keys[place] = "chance"
    for batch in items.batches:
        for item, slopes, shapes in zip(batch.items, batch.slopes, batch.shapes, strict=True):
            for place in slopes:
                if factors.form == "testlet" and trait[place]:
                    keys[place] = keys[slopes[0]]
                    rows.multiplier[place] = rows.multiplier[slopes[0]]
                elif batch.family.slopes in ("unit", "common"):
                    keys[place] = batch.family.slopes, trait[place]
                    rows.multiplier[place] = keying[trait[place], item] * batch.scale
            if batch.family.shared_shape:
                # A reverse-keyed item meets the scale's gaps in the opposite order.
                direction = int(keying[loads[:, item].argmax(), item])
                for step, place in enumerate(shapes[::direction]):
                    keys[place] = "scale", step
    return keys


def base_trait_rows(traits: Traits, priors: Priors) -> Rows:
    """Without slots."""
    parts = []
    if traits.base == "scaled":
        parts.append(
            new_rows(
                traits.count - 1,
                priors.log_testlet_sd,
                name="log_testlet_sd",
                trait=np.arange(1, traits.count),
            )
        )
    if traits.base == "correlated":
        for trait, other in zip(*np.tril_indices(traits.count, -1), strict=True):
            # The variance that the LKJ distribution gives this partial correlation's Fisher z.
            variance = polygamma(1, priors.correlation_shape + (traits.count - 2 - other) / 2) / 2
            prior = Normal(mean=0, sd=float(np.sqrt(variance)))
            parts.append(new_rows(1, prior, name="correlation", trait=trait, other_trait=other))
    for each in traits.density.parameters:
        prior = getattr(priors, each.prior)
        parts.append(new_rows(each.size, prior, name=each.name, number=numbers(each.size)))
    rows = joined(parts)
    rows.role = rows.name
    return rows


def with_learned_priors(rows: Rows) -> Rows:
    """Add the rows of a centre and a variance for each prior with a `spread`, trait by trait."""
    rows, hyperparameters = rows.copy(), []
    for name in dict.fromkeys(rows.name):
        own = (rows.name == name) & (rows.status == FREE)
        if not own.any() or not is_learned(prior := rows.prior[own][0]):
            continue
        if own.sum() < _FEWEST_TO_LEARN_FROM:
            set_prior(rows, own, Normal(mean=prior.mean, sd=prior.sd))
            continue
        traits = np.unique(rows.trait[own])
        hyperparameters += [
            new_rows(len(traits), each, name=f"{name}_{role}", role=role, trait=traits)
            for role, each in (
                ("variance", ScaledInverseChiSquare(_SPREAD_DF, prior.spread)),
                ("centre", Centre(prior.mean, prior.sd / prior.spread)),
            )
        ]
    return joined([rows, *hyperparameters])


def is_learned(prior: object) -> bool:
    return isinstance(prior, Normal) and prior.spread is not None


def numbers(count: int) -> np.ndarray:
    return 1 + np.arange(count) if count > 1 else np.array([NONE])


def _require_suited(items: Items, factors: Factors) -> None:
    unknown = factors.form == "exploratory" or factors.searched
    for batch in items.batches:
        if items.traits > 1 and batch.family.slopes == "per step":
            raise DataError(
                f"Family '{batch.name}' has no form with several traits. Use 'graded' or 'gpcm'."
            )
        if unknown and batch.family.slopes != "free":
            raise DataError(
                f"Family '{batch.name}' fixes the loadings, so the fit cannot look for them. Use "
                "'2pl', 'graded' or 'gpcm', or name each trait's items."
            )
