"""One iteration of the tuned sampler.

Given the slab indicators g, the normal approximation has a closed-form integral q(g), and
a factor that maps standard normal x to a position b. The exact posterior is

    q(g) N(x; 0, I) exp(r(b)),    r = log-likelihood - its quadratic expansion.

Moves of g keep x and are proposed under q. Moves of x rotate it with a momentum, which is
exact for N(x; 0, I), and kick with the gradient of r. Each is accepted with the exact r, so
the approximation decides only the speed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference import gaussian, indicators
from bayesdif.inference.gaussian import Expansion, Factor
from bayesdif.inference.linkings import Linkings
from bayesdif.model import program
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.patterns import Tiles
from bayesdif.model.quadrature import Grid
from bayesdif.model.structure import Structure

SWEEP, JUMP, SPIKE = range(3)


class Target(NamedTuple):
    """The posterior, and what approximates it."""

    structure: Structure
    grid: Grid
    tiles: Tiles
    expansion: Expansion
    linkings: Linkings

    def log_likelihood(self, position: Array, dtype: Any = None) -> Array:
        """(unit,): from the distribution of the NumPyro program's observed site."""
        site = program.responses(
            self.structure, self.grid, self.tiles, *self.structure.split(position)
        )
        return self.structure.membership @ site.by_cell(self.tiles.counts, dtype)


class State(NamedTuple):
    """A chain's position, and what is cached for it."""

    position: Array
    slab: Array
    """(column, coefficient): the indicators."""
    spike: Array
    factor: Factor
    log_likelihood: Array


class Noise(NamedTuple):
    """An iteration's random numbers. NumPy makes them, which spares compiling a generator."""

    momentum: Array
    angle: Array
    kicks: Array
    outer_move: Array
    block_move: Array
    """SWEEP, JUMP or SPIKE."""
    turn: Array
    uniform: Array
    """(column, coefficient)."""
    ridge: Array
    linking: Array
    """(column,)."""
    term: Array
    """The term whose linking jumps."""
    spike_step: Array
    log_uniform: Array
    """For accepting the Hamiltonian move, the outer move, and each block's."""


class Info(NamedTuple):
    """Acceptance probabilities."""

    hamiltonian: Array
    outer: Array
    blocks: Array


def prior_sd(structure: Structure, slab: Array, spike: Array) -> Array:
    return namespace(slab, spike).where(slab, structure.slab, structure.spike_sd(spike))


def step(target: Target, state: State, noise: Noise) -> tuple[State, Info]:
    """Move the blocks' indicators, then the terms' or the spike, then the position."""
    blocks = jnp.ones(())
    if target.structure.blocks:
        state, blocks = _move_blocks(target, state, noise)
    state, outer = _move_outer(target, state, noise)
    state, hamiltonian = _move_position(target, state, noise)
    return state, Info(hamiltonian, outer, blocks)


def _move_position(target: Target, state: State, noise: Noise) -> tuple[State, Array]:
    def residual(white: Array) -> Array:
        # Kicks need not be exact, since acceptance is; single precision halves their cost.
        position = state.factor.draw(white)
        return target.log_likelihood(position, jnp.float32).sum() - target.expansion.value(position)

    half = noise.angle / noise.kicks / 2
    cos, sin = jnp.cos(half), jnp.sin(half)
    rotation = jnp.array([[cos, sin], [-sin, cos]])

    def leap(_: Array, phase: Array) -> Array:
        phase = rotation @ phase
        # 2 sin(half) in place of the step makes the leap exact where r is linear.
        return rotation @ phase.at[1].add(2 * sin * jax.grad(residual)(phase[0]))

    before = jnp.stack([state.factor.whiten(state.position), noise.momentum])
    after = jax.lax.fori_loop(0, noise.kicks, leap, before)
    proposal = state._replace(position=state.factor.draw(after[0]))
    log_ratio = 0.5 * (before**2 - after**2).sum()
    return _accept(target, state, proposal, log_ratio, noise.log_uniform[0])


def _move_outer(target: Target, state: State, noise: Noise) -> tuple[State, Array]:
    structure, terms = target.structure, target.structure.terms
    slab, log_ratio = state.slab, 0.0
    if terms:

        def sweep() -> tuple[Array, Array]:
            normal = gaussian.term_moments(state.factor, structure)
            inputs = jax.tree.map(
                lambda a: a[:terms].ravel(), _sweep_inputs(structure, state, noise)
            )
            swept = _sweep(structure, normal, inputs)
            return state.slab.at[:terms].set(swept.reshape(terms, -1)), jnp.zeros(())

        def jump() -> tuple[Array, Array]:
            proposed, log_ratio = _jump(target, state, noise)
            return state.slab.at[noise.term].set(proposed[noise.term]), log_ratio[noise.term]

        moves = [sweep, jump] + [lambda: (state.slab, jnp.zeros(()))] * structure.learns_spike
        slab, log_ratio = jax.lax.switch(noise.outer_move, moves)
    spike = state.spike + (noise.outer_move == SPIKE) * noise.spike_step
    factor = gaussian.factorize(target.expansion, structure, prior_sd(structure, slab, spike))
    position = factor.draw(state.factor.whiten(state.position))
    proposal = State(position, slab, spike, factor, state.log_likelihood)

    def log_q(at: State) -> Array:
        prior = _log_prior(structure, at.slab, at.spike).sum() - 0.5 * at.spike @ at.spike
        blocks = gaussian.log_evidence(at.factor.blocks.lower, at.factor.blocks.shift)
        return prior + blocks.sum() + gaussian.log_evidence(at.factor.lower, at.factor.shift)

    # A sweep is reversible under q already.
    log_ratio = jnp.where(noise.outer_move == SWEEP, 0, log_ratio + log_q(proposal) - log_q(state))
    return _accept(target, state, proposal, log_ratio, noise.log_uniform[1])


def _move_blocks(target: Target, state: State, noise: Noise) -> tuple[State, Array]:
    """Given the outer parameters the blocks are independent, so each is accepted on its own."""
    structure, expansion, terms = target.structure, target.expansion, target.structure.terms
    outer, own = expansion.split(state.position)
    before = state.factor.blocks

    def sweep() -> tuple[Array, Array]:
        normal = gaussian.moments(before.lower, before.centre(outer))
        inputs = jax.tree.map(lambda a: a[terms:], _sweep_inputs(structure, state, noise))
        return jax.vmap(_sweep, (None, 0, 0))(structure, normal, inputs), jnp.zeros(len(own))

    def jump() -> tuple[Array, Array]:
        return jax.tree.map(lambda a: a[terms:], _jump(target, state, noise))

    proposed, log_ratio = jax.lax.switch(noise.block_move, [sweep, jump])
    slab = state.slab.at[terms:].set(proposed)
    after = gaussian.factor_blocks(expansion, structure, prior_sd(structure, slab, state.spike))
    moved = after.draw(outer, before.whiten(outer, own))
    position = jnp.concatenate([outer, moved.ravel()])
    log_likelihood = target.log_likelihood(position)

    def log_q(slab: Array, factor: gaussian.BlockFactor) -> Array:
        evidence = gaussian.log_evidence(factor.lower, factor.centre(outer))
        return _log_prior(structure, slab, state.spike)[terms:] + evidence

    log_ratio += log_q(slab, after) - log_q(state.slab, before)
    log_ratio = jnp.where(noise.block_move == SWEEP, 0, log_ratio)
    log_ratio += log_likelihood - expansion.by_block(position)
    log_ratio -= state.log_likelihood - expansion.by_block(state.position)
    own, kept, blocks, log_likelihood = _choose(
        noise.log_uniform[2:] < log_ratio,
        (moved, proposed, after, log_likelihood),
        (own, state.slab[terms:], before, state.log_likelihood),
    )
    slab = state.slab.at[terms:].set(kept)
    factor = gaussian.factor_outer(
        expansion, structure, prior_sd(structure, slab, state.spike), blocks
    )
    state = State(jnp.concatenate([outer, own.ravel()]), slab, state.spike, factor, log_likelihood)
    return state, _probability(log_ratio).mean()


def _sweep_inputs(structure: Structure, state: State, noise: Noise) -> tuple[Array, ...]:
    """All (column, coefficient)."""
    columns, kinds = len(structure.active), len(structure.spike)
    pool = structure.kind @ np.arange(kinds) + kinds * np.arange(columns)[:, None]
    pool = jnp.where(structure.sparse, pool, -1)
    return (
        state.slab,
        structure.spike_sd(state.spike),
        structure.slab,
        pool,
        noise.turn,
        noise.uniform,
    )


def _sweep(structure: Structure, normal: tuple[Array, Array], inputs: tuple[Array, ...]) -> Array:
    slab, spike_sd, slab_sd, pool, turn, uniform = inputs
    sds = spike_sd, slab_sd
    return indicators.sweep(*normal, slab, sds, pool, structure.share, turn, jnp.log(uniform))


def _jump(target: Target, state: State, noise: Noise) -> tuple[Array, Array]:
    log_odds, concerned = (part[noise.ridge] for part in target.linkings)
    return indicators.jump(state.slab, log_odds, concerned, noise.linking, noise.uniform)


def _log_prior(structure: Structure, slab: Array, spike: Array) -> Array:
    return indicators.log_prior(structure, slab, prior_sd(structure, slab, spike))


def _accept(
    target: Target, state: State, proposal: State, log_ratio: Array, log_uniform: Array
) -> tuple[State, Array]:
    """Metropolis' rule, with the change in r added to the log-ratio."""
    proposal = proposal._replace(log_likelihood=target.log_likelihood(proposal.position))
    for sign, at in ((1, proposal), (-1, state)):
        log_ratio += sign * (at.log_likelihood.sum() - target.expansion.value(at.position))
    return _choose(log_uniform < log_ratio, proposal, state), _probability(log_ratio)


def _choose(accepted: Array, new: Any, old: Any) -> Any:
    def pick(first: Array, second: Array) -> Array:
        if first is second:
            return first
        return jnp.where(jnp.expand_dims(accepted, range(accepted.ndim, first.ndim)), first, second)

    return jax.tree.map(pick, new, old)


def _probability(log_ratio: Array) -> Array:
    return jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))
