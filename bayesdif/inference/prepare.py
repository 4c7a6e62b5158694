"""From responses to a mode that a sampler can start from."""

import dataclasses

import numpy as np

from bayesdif.data.keying.rivals import keyed_both_ways
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.inference.mode import Mode, climb, find_mode, with_learned_spreads
from bayesdif.inference.selection.search import with_additions
from bayesdif.inference.size import AnyExpansion
from bayesdif.inference.survey import sandwich
from bayesdif.inference.survey.clusters import cluster_counts, needs_adjustment
from bayesdif.inference.survey.design_effects import design_effects
from bayesdif.model.build import Model, build_model
from bayesdif.model.loadings import rough_loadings
from bayesdif.model.prior_forms import Normal
from bayesdif.model.priors import Priors

_STEEP = 3.5


def prepare(model: Model) -> tuple[Mode, AnyExpansion]:
    """Find the items' keying, the grid, the additions and the mode, and allow for the design."""
    responses, spec = model.responses, model.spec
    cluster_counts(model)
    if model.additions:
        model = build_model(responses, spec, additions=())  # They need the keying.
    if model.items.tied.size and (doubted := rough_loadings(responses, model.factors) < 0).any():
        # A tied slope cannot turn for one item, so free slopes have to show which need to.
        families = dict.fromkeys(
            map(str, np.array(responses.items)[model.items.is_continuous]), "continuous"
        )
        with_free_slopes = spec.model_copy(update={"family": families, "anchors": ("all",)})
        free = find_mode(build_model(responses, with_free_slopes, additions=()))[0]
        model = build_model(responses, spec, np.where(doubted, _keying(free), 1), additions=())
    mode, expansion = find_mode(model)
    if spec.priors.slope == Priors().slope and (steepness := _typical_slope(mode)) > _STEEP:
        model = _with_wider_priors(model, steepness)
        mode, expansion = find_mode(model)
    mode, expansion = with_additions(mode.with_model(keying=_keying(mode)), expansion)
    if needs_adjustment(model) and is_by_item(model):
        mode = mode.with_model(design_effects=design_effects(mode))
    elif needs_adjustment(model):
        mode, expansion = climb(sandwich.adjusted(mode))
    return with_learned_spreads(mode, expansion), expansion


def _typical_slope(mode: Mode) -> float:
    slopes = mode.model.items.slopes(mode.model.equations.common(mode.position))
    return float(np.median(np.linalg.norm(slopes, axis=0)))


def _with_wider_priors(model: Model, steepness: float) -> Model:
    """The default prior would hold steep items back, and a group's release would pass for DIF."""
    priors, factor = model.spec.priors, round(steepness)
    wider = {
        name: Normal(mean=prior.mean, sd=factor * prior.sd, spread=factor * prior.spread)
        for name in ("slope", "location")
        if (prior := getattr(priors, name)) == getattr(Priors(), name)
    }
    note = (
        f"The items are very steep, as in a Guttman scale, so the priors of {' and '.join(wider)} "
        f"were made {factor} times as wide."
    )
    return build_model(
        dataclasses.replace(model.responses, notes=(*model.responses.notes, note)),
        model.spec.model_copy(update={"priors": priors.model_copy(update=wider)}),
        model.keying,
        additions=(),
    )


def _keying(mode: Mode) -> np.ndarray:
    """(trait, item): see `Model.keying`. Each trait rises with the majority of its items."""
    model, items = mode.model, mode.model.items
    slopes = items.slopes(model.equations.common(mode.position))
    slopes = np.array([np.bincount(items.predictor_owner, each) for each in slopes])
    if model.factors.form == "exploratory":
        return slopes
    slopes *= np.where(np.sign(slopes).sum(axis=1, keepdims=True) < 0, -1, 1)
    # A slope's standard error is about 2.5 / sqrt(responses).
    z = slopes * np.sqrt(model.responses.answered.sum(axis=0)) / 2.5
    keying = np.array([np.where(own < (0 if keyed_both_ways(own) else -2), -1.0, 1.0) for own in z])
    keying[:, items.tied] = model.keying[:, items.tied]
    if model.factors.searched:
        keying[1] = slopes[1] * np.sign((slopes[1] ** 3).sum())
    return keying
