"""How the findings would move if the linking had put a group's trait mean elsewhere.

The responses fix only the sum of a group's trait and its DIF, so no refit is needed: raising the
mean takes as much from each item's effect as the item's slope gives it.
"""

from typing import NamedTuple

import numpy as np

from bayesdif.effects.items import item_effects
from bayesdif.model.items import rescale
from bayesdif.results.contrasts import both_sides
from bayesdif.results.posterior import Posterior
from bayesdif.results.scale import on_reported_scale
from bayesdif.results.tables.one_trait import item_bounds

SHIFTS = np.arange(-10, 11) / 20
"""In SDs of the reference."""
AS_FITTED = len(SHIFTS) // 2
NEAR = slice(AS_FITTED - 4, AS_FITTED + 5)
"""The shifts under which a flag has to hold to count as stable."""


class Relinked(NamedTuple):
    """The findings at each of `SHIFTS`. Positive favours the focal group."""

    effect: np.ndarray
    flagged: np.ndarray
    """(contrast, shift, item)."""
    signed: np.ndarray
    """(contrast, shift): what DIF does to the total score."""


def relink(posterior: Posterior) -> Relinked:
    """For each row of `Fit.dtf`: the draws, moved by the change at their mean.

    The target trait's mean moves or, where there is none, all the traits' means together.
    """
    model, pairs, centre = posterior.model, posterior.contrasts, posterior.positions.mean(axis=0)
    draws = {name: posterior.of_contrasts(name) for name in ("effect", "size", "signed")}
    items, traits, bound = model.items, np.eye(model.items.traits), item_bounds(model)[0]
    focal, baseline, latent = both_sides(model, centre, pairs)
    root = on_reported_scale(model, centre[None], pairs.focal).latent.root[0]
    unit = on_reported_scale(model, centre[None], model.design.origin[None]).latent.sd[0, 0]
    direction = np.linalg.solve(root, unit * (traits[0] if model.factors.has_target else 1))
    parts = []
    for row, given in enumerate(pairs.given):
        moved = rescale(
            np.tile(baseline[row], (len(SHIFTS), 1)),
            items.predictors,
            SHIFTS[:, None] * direction[row],
            traits,
        )
        central = item_effects(items, focal[row], moved, latent[row], model.spec.weighting)
        change, growth, points = (
            each - each[AS_FITTED] for each in (central.effect, central.size**2, central.points)
        )
        effect, size = draws["effect"][:, row], draws["size"][:, row]
        # The mean square of (difference + change), which has a term in each draw's own effect.
        apart = 2 * (effect - central.effect[AS_FITTED])
        flagged = [
            (size**2 + more + apart * by > bound**2).mean(axis=0) > 0.5
            for by, more in zip(change, growth, strict=True)
        ]
        signed = draws["signed"][:, row].mean() + points @ given
        parts.append((effect.mean(axis=0) + change, flagged, signed))
    return Relinked(*map(np.array, zip(*parts, strict=True)))
