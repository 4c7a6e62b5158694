"""The posterior mode with every difference in the slab, by Newton steps from the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.inference.integration.integrator import Curvature, Integrator
from bayesdif.inference.laplace import Expansion, expand
from bayesdif.inference.newton import Height, halve_step, shortened
from bayesdif.inference.prior import Prior, read_prior
from bayesdif.inference.size import AnyExpansion, expansion_at
from bayesdif.model.build import Model
from bayesdif.model.parameters.rows import NONE, where
from bayesdif.model.parameters.start import rival_starts

_MOST_STEPS = 60
_MOST_RESTARTS = 3
_EM_STEPS = 4
_STEPS_KEPT = 2


class Mode(NamedTuple):
    """A model's likelihood and prior, with the position that sampling starts from."""

    integrator: Integrator
    prior: Prior
    position: np.ndarray

    @property
    def model(self) -> Model:
        return self.integrator.model

    @property
    def cells(self) -> np.ndarray:
        """(cell, parameter)."""
        return self.model.equations.cells(self.position)

    def with_model(self, **changes: object) -> "Mode":
        """For changes that leave the patterns and the prior as they are."""
        return self._replace(
            integrator=replace(self.integrator, model=replace(self.model, **changes))
        )

    def curvature(self, with_scores: bool = False) -> Curvature:
        return self.integrator.curvature(self.cells, with_scores)

    def expansion(self) -> AnyExpansion:
        return expansion_at(self.integrator, self.position)

    def dense_expansion(self, at_hand: AnyExpansion | None = None) -> Expansion:
        """For the samplers that move all items together, however many there are."""
        if isinstance(at_hand, Expansion):
            return at_hand
        return expand(self.model.equations, self.position, self.curvature())

    def log_likelihood(self) -> float:
        return float(self.integrator.patterns.count @ self.integrator.log_likelihood(self.cells))

    def log_posterior(self, sd: np.ndarray | None = None) -> float:
        """Up to a constant. The differences' priors have the SDs `sd`, by default the slab's."""
        free = self.model.table.layout.split(self.position)
        normal = self.prior.with_sd(self.prior.slab if sd is None else sd)
        return self.log_likelihood() + normal.log_kernel(*free)


def find_mode(model: Model) -> tuple[Mode, AnyExpansion]:
    """The mode, with an integrator that is verified there, and the expansion around it."""
    position, *rivals = rival_starts(model)
    integrator = for_likelihood(model, model.equations.cells(position))
    return verified_mode(Mode(integrator, read_prior(model.table), position), rivals)


def verified_mode(mode: Mode, rivals: Sequence[np.ndarray] = ()) -> tuple[Mode, AnyExpansion]:
    """`find_mode` from a start, and any rival ones."""
    while True:
        mode, expansion = _highest(mode, rivals)
        rivals = []
        integrator, sufficed = mode.integrator.verified(mode.cells)
        mode = mode._replace(integrator=integrator)
        if sufficed:
            return mode, expansion


def _highest(mode: Mode, rivals: Sequence[np.ndarray]) -> tuple[Mode, AnyExpansion]:
    """Climb from rival starts too. No chain would leave a lower mode, and all would agree."""
    found = _climb_upright(mode)
    for position in rivals:
        rival = _climb_upright(mode._replace(position=position))
        # A climb stops a little short, so that a small gain is no other mode.
        if rival[0].log_posterior() > found[0].log_posterior() + 1:
            found = rival
    return found


def with_learned_spreads(mode: Mode, expansion: AnyExpansion) -> Mode:
    """With the normal stand-in for the items' prior that suits the posterior."""
    prior, layout = mode.prior, mode.model.table.layout
    for _ in range(_EM_STEPS):
        factor = expansion.under(prior.all_in_slab())
        shared = (each[: layout.shared] for each in (factor.mean(), factor.variances()))
        prior = prior.suited_to(*shared)
    return mode._replace(prior=prior)


def _climb_upright(mode: Mode) -> tuple[Mode, AnyExpansion]:
    """`climb`, and again if a step has thrown a group's slopes through zero.

    The likelihood is the same with all of a group's slopes turned. That mirror image is a local
    mode which no chain leaves, and in which every item seems to have DIF.
    """
    found, model = climb(mode), mode.model
    equations, rows, slopes = model.equations, model.table.rows, model.items.slopes
    for _ in range(_MOST_RESTARTS):
        position = found[0].position.copy()
        own = equations.standardize(position).on_traits(equations.predictors)
        agreement = slopes(own) * slopes(equations.common(position))
        turned = (agreement.sum(axis=-1) < 0).any(axis=-1)
        if not turned.any():
            break
        columns = np.flatnonzero(model.design.matrix[turned].any(axis=0))
        reset = np.isin(rows.column, columns) & (rows.slot != NONE) & (rows.role != "group_mean")
        position[where(rows, reset).slot] = 0
        again = climb(mode._replace(position=position))
        if again[0].log_posterior() <= found[0].log_posterior():
            break
        found = again
    return found


def climb(
    mode: Mode, sd: np.ndarray | None = None, expansion: AnyExpansion | None = None
) -> tuple[Mode, AnyExpansion]:
    """Newton steps until less than one posterior SD is left to go.

    The result only shapes proposals and starts the chains, so stopping short costs only speed.
    `sd` is as in `Mode.log_posterior`, and `expansion` that at the start, if it is at hand.
    """

    def evaluate(position: np.ndarray) -> Height:
        return Height(mode._replace(position=position).log_posterior(sd))

    heights, expansion = [mode.log_posterior(sd)], expansion or mode.expansion()
    normal = mode.prior.with_sd(mode.prior.slab if sd is None else sd)
    taken, visited = np.zeros(len(mode.position)), []
    for _ in range(_MOST_STEPS):
        factor = expansion.under(normal)
        stalled = len(heights) > 5 and abs(heights[-1] - max(heights[:-3])) < 1
        if stalled or factor.squared_distance(mode.position) < 1:
            break
        step = shortened(factor.mean() - mode.position, 1.5)
        if step @ taken < -0.4 * max(taken @ taken, step @ step):
            step /= 2  # Where the model misfits, the expansion is too flat and steps overshoot.
        # A step along the curved linking ridge may dip before the next one corrects it.
        position, point, rose = halve_step(evaluate, mode.position, step, min(heights[-3:]), 8)
        if not rose:
            break
        heights.append(point.height)
        visited.append(mode.position)
        taken, mode = position - mode.position, mode._replace(position=position)
        expansion = expansion_at(mode.integrator, position, visited[-_STEPS_KEPT:])
    return mode, expansion
