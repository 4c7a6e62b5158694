"""Each item's effect without shrinkage, linked by the other items.

It needs no refit, and nothing of the prior's form. In each draw, put one item's own parameters at
their maximum likelihood given the rest. That gives an effect t with a sampling variance v, and
over the draws t varies with the linking. The item has pulled that linking toward itself, by as
much as its prior shrinks t to the drawn effect. Tweedie's formula (Efron, 2011) turns the shrinkage
into the slope and curvature of that pull, which is then divided out, as from the cavity
distribution of expectation propagation (Minka, 2001).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdif.effects.decisions import Direct
from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.inference.integration.integrator import Integrator
from bayesdif.inference.newton import Height, halve_step
from bayesdif.inference.size import AnyExpansion, expansion_at
from bayesdif.inference.survey.clusters import needs_adjustment
from bayesdif.model.build import Model
from bayesdif.model.families import NEEDING_A_PRIOR
from bayesdif.model.parameters.equations import Adjustment
from bayesdif.model.parameters.rows import FREE, NONE, Rows, by_owner, where
from bayesdif.results.contrasts import Contrasts
from bayesdif.results.reported import effects_of

_LINEAR_ROLES = ("slope", "location")
"""The predictors are linear in these, so Newton's steps are safe. In the gap to an empty category
they run away, so an effect follows the shape parameters only along its tangent."""
_SHARED_SD, _DIFFERENCE_SD, _SHAPE_SD = 2.0, 5.0, 1.0
"""Of normals around the posterior means. They keep an estimate finite where all answer alike."""
_MOST_STEPS, _LONGEST_STEP = 3, 1.5
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 2000, 400, 8_000_000
_VALUES_AT_ONCE = 200_000
_MOST_LEVERAGE = 0.85
_NUDGE = 1e-4


@dataclass(frozen=True, eq=False)
class _Quadratic:
    """The log-likelihood around `position`, with the wide normals added."""

    expansion: AnyExpansion
    position: np.ndarray
    centre: np.ndarray
    ridge: np.ndarray
    """(slot,): the normals' means and precisions."""

    def scores(self, positions: np.ndarray) -> np.ndarray:
        """The gradient (draw, slot)."""
        scores, step = np.empty(positions.shape), max(_VALUES_AT_ONCE // len(self.centre), 16)
        for first in range(0, len(positions), step):
            few = positions[own := slice(first, first + step)]
            scores[own] = self.expansion.gradient(few) - self.ridge * (few - self.centre)
        return scores

    def covariance(self, slots: np.ndarray) -> np.ndarray:
        """(item, parameter, parameter): of each item's slots given all others; 0 for padding."""
        present = slots != NONE
        both = present[:, None] & present[..., None]
        ridge = np.where(present, self.ridge[slots], 1)[..., None] * np.eye(slots.shape[1])
        return np.linalg.inv(self.expansion.among(slots * present) * both + ridge) * both


@dataclass(frozen=True, eq=False)
class Unshrunk:
    """What the direct estimates of any contrasts are made from. The anchors are free in it."""

    model: Model
    own: Rows
    """A row for each slot that belongs to one item alone, in the items' order."""
    draws: np.ndarray
    """(draw, slot)."""
    quadratic: _Quadratic
    """Around the items' own slopes and locations."""

    @classmethod
    def of(cls, model: Model, draws: np.ndarray, integrator: Integrator | None) -> "Unshrunk":
        """`integrator` is the fit's, if it is at hand."""
        layout, own = model.table.layout, _own_rows(model)
        used = np.append(np.ones(layout.shared), model.equations.free)
        draws, ridge = draws[_thinned(model, draws)] * used, np.zeros(layout.size)
        is_linear = np.isin(own.role, _LINEAR_ROLES)
        sd = np.select([~is_linear, own.column == NONE], [_SHAPE_SD, _SHARED_SD], _DIFFERENCE_SD)
        ridge[own.slot] = sd**-2
        centre, used[own.slot] = draws.mean(axis=0), 1
        equations = replace(model.equations, free=layout.split(used)[1])
        integrator = integrator or for_likelihood(model, equations.cells(centre))
        if needs_adjustment(model) and equations.adjustment is model.design_effects is None:
            equations = replace(equations, adjustment=_survey_adjustment(integrator, centre))
        model = replace(model, equations=equations)
        integrator = replace(integrator, model=model)
        return cls(model, own, draws, _climbed(integrator, where(own, is_linear), centre, ridge))

    def direct(self, pairs: Contrasts, effect: np.ndarray) -> Direct:
        """`effect` has the posterior's draws for these contrasts: (draw, contrast, item)."""
        model, effect = self.model, effect[_thinned(self.model, effect)]
        scores = self.quadratic.scores(self.draws)
        mean_scores, design_effect = scores.mean(axis=0), _design_effects(model, self.own)
        is_term, parts = np.arange(model.design.columns) < model.design.terms, []
        for row, (focal, baseline) in enumerate(zip(pairs.focal, pairs.baseline, strict=True)):
            # Of many groups, only the two sides are freed, so that the others pin the item down.
            is_side = (focal != baseline) & (np.maximum(focal, baseline) == 1)
            slots = _slots(model, self.own, [NONE, *np.flatnonzero(is_side | is_term).tolist()])
            covariance = self.quadratic.covariance(slots)
            step = np.matvec(covariance, mean_scores[slots])
            estimate, gradient = self._effects(pairs.only([row]), slots, step)
            direction = np.matvec(covariance, gradient)
            t = effect[:, row].astype(float)
            for own, along in zip(slots.T, direction.T, strict=True):
                t += scores[:, own] * along
            t += estimate - t.mean(axis=0)  # The straight line serves only for its spread.
            variance = np.vecdot(direction * design_effect[slots], gradient)
            parts.append(_without_own_pull(t, effect[:, row], variance))
        known = pairs.given & ~_lone_anchors(model, pairs)
        return Direct(*np.where(known, np.stack(parts, axis=1), np.nan))

    def _effects(
        self, pair: Contrasts, slots: np.ndarray, step: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each item's effect a step away from the centre, and its gradient (item, parameter)."""
        centre, position = self.quadratic.centre, self.quadratic.position
        present, everything = slots != NONE, np.ones(len(slots), dtype=bool)
        # An item's effect depends on no other item's own slots, so all move at once.
        at = np.tile(centre, (slots.shape[1] + 1, 1))
        at[:, slots[present]] = position[slots[present]]
        at[1 + np.nonzero(present)[1], slots[present]] += _NUDGE
        unanchored = replace(self.model, anchors=~everything)
        effects = effects_of(unanchored, pair, everything, at)["effect"][:, 0]
        gradient = (effects[1:] - effects[0]).T / _NUDGE
        return effects[0] + np.vecdot(gradient, step - (position - centre)[slots]), gradient


def _design_effects(model: Model, own: Rows) -> np.ndarray:
    """(slot,): a block's own, and for the outer slots the blocks' mean. A sandwich needs none."""
    found = np.ones(model.table.layout.size)
    if model.design_effects is not None:
        effects, block = model.design_effects.of_differences, own.column - model.design.terms
        of_blocks = effects[block.clip(0), own.owner]
        found[own.slot] = np.where(block >= 0, of_blocks, effects.mean(axis=0)[own.owner])
    return found


def _without_own_pull(t: np.ndarray, effect: np.ndarray, variance: np.ndarray) -> Direct:
    """From draws (draw, item) of t and of the effect, and t's sampling variance."""
    shrinkage, linking = t - effect, t.var(axis=0)
    # Where an item's prior holds the linking, that varies by less than the item's own error. Any
    # excess comes from rival linkings, across which a straight line must not be extrapolated.
    scale = np.maximum(variance, linking) + 1e-12
    leverage = (shrinkage * (t - t.mean(axis=0))).mean(axis=0) * variance / scale**2
    freed = linking / (1 - leverage.clip(-1, _MOST_LEVERAGE))
    estimate = t.mean(axis=0) + shrinkage.mean(axis=0) * freed / scale
    return Direct(estimate, np.sqrt(variance + freed))


def _climbed(
    integrator: Integrator, free: Rows, centre: np.ndarray, ridge: np.ndarray
) -> _Quadratic:
    """Move the free rows toward their maximum, until the quadratic holds for the rest."""
    equations = integrator.model.equations

    def around(position: np.ndarray) -> _Quadratic:
        return _Quadratic(expansion_at(integrator, position), position, centre, ridge)

    def evaluate(position: np.ndarray) -> Height:
        of_data = integrator.patterns.count @ integrator.log_likelihood(equations.cells(position))
        return Height(float(of_data - ridge @ (position - centre) ** 2 / 2))

    quadratic = around(centre)
    for _ in range(_MOST_STEPS):
        step, error = _newton_step(integrator.model, free, quadratic)
        if error < 1:
            break
        start, step = quadratic.position, step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        position, _, rose = halve_step(evaluate, start, step, evaluate(start).height, 4)
        if not rose:
            break
        quadratic = around(position)
    return quadratic


def _newton_step(model: Model, own: Rows, quadratic: _Quadratic) -> tuple[np.ndarray, float]:
    """For each item by itself; and about how many standard errors the quadratic is off there."""
    moved, error, design = quadratic.position.copy(), 0.0, model.design
    blocks = [[column] for column in range(design.terms, design.columns)]
    for sets in ([[NONE, *range(design.terms)]], blocks):
        scores = quadratic.scores(moved[None])[0]
        for slots in (_slots(model, own, columns) for columns in sets):
            covariance, present = quadratic.covariance(slots), slots != NONE
            step = np.matvec(covariance, scores[slots])[present]
            sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)[present])
            moved[slots[present]] += step
            error = max(error, np.max(step**2 / sd, initial=0))
    return moved - quadratic.position, error


def _slots(model: Model, own: Rows, columns: Sequence[int]) -> np.ndarray:
    """(item, parameter): the slots in some columns, padded with NONE. Column NONE is shared."""
    chosen = np.isin(own.column, columns)
    slots = by_owner(own.owner[chosen], own.slot[chosen], len(model.anchors))
    return slots if slots.size else np.full((len(slots), 1), NONE)


def _thinned(model: Model, draws: np.ndarray) -> slice:
    most = np.clip(_MOST_VALUES // model.table.layout.size, _FEWEST_DRAWS, _MOST_DRAWS)
    return np.s_[:: -(-len(draws) // most)]


def _own_rows(model: Model) -> Rows:
    """By item. Tied parameters, searched loadings and those that need a prior stay as drawn."""
    rows = where(model.table.rows, model.table.rows.slot != NONE)
    is_difference = rows.column != NONE
    own = (rows.status == FREE) | (is_difference & model.anchors[rows.owner])
    own &= (model.table.sole_owners[rows.slot] != NONE) & (is_difference | (rows.kind == ""))
    rows = where(rows, own & ~np.isin(rows.role, NEEDING_A_PRIOR))
    return where(rows, np.argsort(rows.owner, kind="stable"))


def _lone_anchors(model: Model, pairs: Contrasts) -> np.ndarray:
    """(contrast, item): the only anchor of one of its traits, which nothing else links."""
    anchoring = (pairs.given & model.anchors)[:, None] & model.factors.pattern
    return (anchoring & (anchoring.sum(axis=-1, keepdims=True) == 1)).any(axis=1)


def _survey_adjustment(integrator: Integrator, position: np.ndarray) -> Adjustment:
    """Formats 1 and 2 do not hold it. Their releases adjusted each of many groups alone."""
    from bayesdif.inference.mode import Mode  # These import JAX.
    from bayesdif.inference.prior import read_prior
    from bayesdif.inference.survey import sandwich

    mode = Mode(integrator, read_prior(integrator.model.table), position)
    return sandwich.adjustment_at(mode, between_groups=False)
