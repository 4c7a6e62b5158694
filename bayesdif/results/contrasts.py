"""What is compared with what, and on which scale it is reported."""

from typing import NamedTuple

import numpy as np

from bayesdif.data.labels import Label
from bayesdif.model.build import Model
from bayesdif.model.items import rescale
from bayesdif.model.latent import Latent
from bayesdif.model.parameters.equations import Standardized

SHARED = "shared"


class Contrasts(NamedTuple):
    """The focal profiles (groups and covariate terms), each with its baseline."""

    reference: int | None
    """The group that the other groups are compared with; None for the shared parameters."""
    profiles: np.ndarray
    """(contrast,): positions in `Design.labels`."""
    focal: np.ndarray
    baseline: np.ndarray
    """(contrast, column): design rows."""
    versus: list[Label]
    n: np.ndarray
    """(contrast, item): responses on the focal side."""
    effective_n: np.ndarray
    """(contrast, item): 1 / (1 / focal + 1 / baseline), or its like for a covariate."""

    @property
    def given(self) -> np.ndarray:
        """(contrast, item): whether both sides answered it."""
        return self.effective_n > 1e-9

    def only(self, rows: list[int]) -> "Contrasts":
        arrays = {k: v[rows] for k, v in self._asdict().items() if isinstance(v, np.ndarray)}
        return self._replace(**arrays)._replace(versus=[self.versus[row] for row in rows])


def contrasts(model: Model, reference: int | None, covariates: bool = True) -> Contrasts:
    """Each other group against a reference (None: the shared parameters), then the terms."""
    responses, design = model.responses, model.design
    groups = np.array([g for g in range(len(responses.groups)) if g != reference], dtype=int)
    frequency = responses.frequency
    mass = responses.by_group(frequency)
    if reference is not None:
        baseline, others = design.profiles[reference], mass[reference]
    else:
        # Only sparsity pins the shared parameters down; without it they are the groups' average.
        baseline = design.origin if model.spec.anchors or model.features else 0 * design.origin
        others = (mass.sum(axis=0) - mass[groups]).clip(0) * (
            (responses.answered > 0).sum(axis=0) > 1
        )
    effective_n = list(mass[groups] * others / np.maximum(mass[groups] + others, 1e-9))
    n = list(responses.answered[groups])
    terms = design.covariates if covariates else ()
    for term in terms:
        total, squares = (
            responses.by_group(frequency * term.values**power).sum(axis=0) for power in (1, 2)
        )
        effective_n.append(np.round(squares - total**2 / mass.sum(axis=0), 6))
        n.append(responses.by_group(term.concerns).sum(axis=0).astype(int))
    profiles = np.append(groups, len(responses.groups) + np.arange(len(terms)))
    versus = SHARED if reference is None else responses.groups[reference]
    return Contrasts(
        reference=reference,
        profiles=profiles,
        focal=design.profiles[profiles],
        baseline=np.array([baseline] * len(groups) + [design.origin] * len(terms)),
        versus=[versus] * len(groups) + [term.versus for term in terms],
        n=np.array(n),
        effective_n=np.array(effective_n),
    )


class Sides(NamedTuple):
    """Item parameters (..., parameter), both on the focal side's standardized traits."""

    focal: np.ndarray
    baseline: np.ndarray
    latent: Latent
    """The focal side's."""


def both_sides(model: Model, position: np.ndarray, pairs: Contrasts) -> Sides:
    """(..., slot) to (..., contrast, parameter). An item that was not given to both is equal.

    Both sides have the focal side's response style, which is no item's DIF.
    """
    baselines = (
        pairs.baseline[:1] if (pairs.baseline == pairs.baseline[:1]).all() else pairs.baseline
    )
    focal, other = (
        model.equations.standardize(position, rows) for rows in (pairs.focal, baselines)
    )
    baseline = on_traits_of(focal, other, model.items.predictors)
    if "style" in model.additions:
        style = model.equations.style(position, pairs.focal - pairs.baseline)
        baseline = baseline + style * model.equations.gaps
    may_differ = (pairs.given & ~model.anchors)[:, model.items.owner]
    return Sides(np.where(may_differ, focal.parameters, baseline), baseline, focal.latent)


def on_traits_of(focal: Standardized, other: Standardized, predictors: int) -> np.ndarray:
    """The other side's item parameters on the focal side's standardized traits."""
    z = focal.latent.rescaled(other.latent.location, np.linalg.inv(other.latent.root))
    return rescale(other.parameters, predictors, z.location, z.root)
