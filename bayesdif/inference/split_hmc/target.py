"""What the tuned sampler aims at, and where a chain is. `kernel.py` gives the notation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesdif.inference import laplace
from bayesdif.inference.laplace import Conditional, Expansion, Factor, Reduced
from bayesdif.inference.prior import Prior
from bayesdif.inference.split_hmc import indicators
from bayesdif.inference.split_hmc.label_switching import Relabellings
from bayesdif.inference.split_hmc.linkings import Linkings
from bayesdif.model.arrays import Array
from bayesdif.model.likelihood.packed import Observed
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.layout import Layout


class Choice(NamedTuple):
    """What makes the prior normal, and the Laplace approximation under it."""

    indicator: Array
    """(row, coefficient)."""
    spike: Array
    """(kind,): the standard normal u that sets each learned spike."""
    factor: Factor


class Point(NamedTuple):
    """A position, and what is known there."""

    white: Array
    position: Array
    log_likelihood: Array
    """(cell,)."""
    gradient: Array
    """(cell, parameter)."""
    residual: Array
    force: Array
    """r, and its gradient in `white`."""


class State(NamedTuple):
    choice: Choice
    point: Point


class Target(NamedTuple):
    """The program's likelihood and prior, and what approximates their product."""

    observed: Observed
    prior: Prior
    expansion: Expansion
    reduced: Reduced | None
    """Where there are no blocks. A chain's `Factor` then leaves its `shared` part here."""
    linkings: Linkings
    relabellings: Relabellings | None

    @property
    def layout(self) -> Layout:
        return self.observed.equations.layout

    def on_nodes(self, grid: Grid) -> "Target":
        return self._replace(observed=self.observed._replace(grid=grid))

    def choice(self, indicator: Array, spike: Array, blocks: Conditional | None = None) -> Choice:
        """`blocks` is their factor, if it is at hand."""
        normal = self.prior.given(indicator, spike)
        factor = laplace.factorize(self.expansion, normal, blocks, self.reduced)
        return Choice(indicator, spike, factor._replace(shared=None) if self.reduced else factor)

    def whole(self, factor: Factor) -> Factor:
        return factor._replace(shared=self.reduced.shared) if self.reduced else factor

    def log_q(self, choice: Choice) -> Array:
        """The approximation's integral under a choice, times the choice's prior."""
        indicator, spike, factor = choice
        total = indicators.log_prior(self.prior, indicator, spike).sum() - 0.5 * spike @ spike
        total += laplace.log_evidence(factor.upper, factor.shift)
        for part in (factor.shared, factor.blocks):
            if part is not None:
                total += laplace.log_evidence(part.lower, part.shift).sum()
        return total

    def point(
        self, factor: Factor, white: Array, known: tuple[Array, Array] | None = None
    ) -> Point:
        """`known` is each cell's log-likelihood and gradient there, if those are at hand."""

        def forward(white: Array) -> tuple[tuple[Array, Array], Array]:
            position = self.whole(factor).draw(white)
            cells = self.observed.equations.cells(position)
            deviations = self.layout.split(position)[0] - self.prior.shared_mean
            quadratic = self.expansion.value(position) - self.prior.hierarchy.remainder(deviations)
            return (cells, quadratic), position

        (cells, quadratic), backward, position = jax.vjp(forward, white, has_aux=True)
        values, gradient = known or self._likelihood(cells)
        force = backward((gradient, -jnp.ones(())))[0]
        return Point(white, position, values, gradient, values.sum() - quadratic, force)

    def _likelihood(self, cells: Array) -> tuple[Array, Array]:
        values, backward = jax.vjp(self.observed.by_cell, cells)
        return values, backward(jnp.ones_like(values))[0]
