"""What the sampler aims at, where a chain is, and what a move proposes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesdif.inference.by_item.mixture import (
    Hyperparameters,
    Mixture,
    SlotPriors,
    log_weights,
    widths,
)
from bayesdif.inference.by_item.persons.completed import Completed, Completion
from bayesdif.inference.by_item.slots import Slots
from bayesdif.inference.prior import Prior
from bayesdif.model.arrays import Array, take
from bayesdif.model.jax_arrays import stored
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.equations import Equations


class Target(NamedTuple):
    """The program's likelihood and prior."""

    equations: Equations
    prior: Prior
    completion: Completion
    grid: Grid | None
    worth: Array
    """(unit, item): the power of its likelihood. It is 1 but under a survey design."""
    slots: Slots

    def mixture(self, priors: SlotPriors, hyperparameters: Hyperparameters) -> Mixture:
        """(component, slot)."""
        logits, spike = hyperparameters
        width = jnp.broadcast_to(widths(self.prior, spike), logits.shape[:-1])
        # Stored, since XLA would work them out again for each slot.
        weights, width = stored((log_weights(self.prior.concentration, logits), width))
        places = self.slots.pool + width.size * jnp.arange(3)[:, None]
        return priors.given(take(weights.ravel(), places), take(width.ravel(), self.slots.pool))

    def tile_units(self) -> Array:
        """(tile,)."""
        return self.equations.design.unit[self.completion.cell]


class Point(NamedTuple):
    """What the moves change."""

    position: jax.Array
    hyperparameters: Hyperparameters
    z: jax.Array
    """As in `Completed`."""


class Scene(NamedTuple):
    """All that a move is given."""

    point: Point
    data: Completed
    priors: SlotPriors
    mixture: Mixture
    component: jax.Array
    """(slot,): 0, 1 or 2, drawn given the point."""
    reference: jax.Array
    gradient: jax.Array
    """(slot,): a position that the move cannot change, and the quadratic's gradient there."""
    of_blocks: jax.Array
    """Whether the blocks move, each accepted by itself."""
    key: jax.Array


class Proposal(NamedTuple):
    point: Point
    log_ratio: Array
    """Of acceptance, without the likelihood: (unit, item), or with 1 for either."""
