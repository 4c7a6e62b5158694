"""One move of the tuned sampler.

Given the indicators g, the Laplace approximation has a closed-form integral q(g), and
a factor that maps standard normal x to a position b. The exact posterior is

    q(g) N(x; 0, I) exp(r(b)),    r = log-likelihood - its quadratic expansion + the remainder
                                      of the items' learned prior.

A change of g that is reversible under q, and a rotation of x with a momentum, both leave the
first two factors alone. A move makes either or both, between kicks by the gradient of r, and
is accepted with the exact r. So the approximation decides only the speed. Rotating under the
normal part and kicking with the rest is split HMC (Shahbaba, Lan, Johnson and Neal, 2014).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference import laplace
from bayesdif.inference.prior import Prior
from bayesdif.inference.split_hmc import indicators
from bayesdif.inference.split_hmc.target import Choice, Point, State, Target
from bayesdif.model.arrays import Array
from bayesdif.model.jax_arrays import each_of

SWEEP, JUMP, RELABEL, SPIKE, STAY = range(5)
_DIVERGED = 1e4


class Move(NamedTuple):
    """A move's plan and random numbers."""

    of_blocks: Array
    """Whether it moves the blocks, or the outer parameters."""
    change: Array
    """SWEEP, JUMP, RELABEL, SPIKE or STAY."""
    leaps: Array
    changed_from: Array
    """The leap in which the change takes effect. Being uniform makes the move reversible."""
    leap: Array
    """The cosine and sine of one leap's angle, and the tangent of its half."""
    momentum: Array
    turn: Array
    uniform: Array
    """(row, coefficient), for a sweep."""
    ridge: Array
    redrawn: Array
    jumped: Array
    """(row, coefficient): which indicators a jump or a relabelling replaces, and with what."""
    spike_step: Array
    """(step, kind). The middle step goes with the change, and the others come before and after."""
    spike_guess: Array
    """(step, 3, kind): a step with the first of these 1 is from the last value. With 0 it is a new
    draw from a normal with the other two as its mean and the inverse of its SD."""
    log_uniform: Array
    """(step + 1, unit): for accepting each step under q, and last the move."""


def move(target: Target, state: State, plan: Move) -> tuple[State, Array]:
    """The next state, and the probability with which the move was accepted.

    Given the outer parameters the blocks are independent, so each is accepted on its own.
    """
    layout = target.layout

    def by_level(of_blocks: Callable[..., Any], of_outer: Callable[..., Any], *given: Any) -> Any:
        if not layout.blocks:
            return of_outer(target, plan, *given)
        return jax.lax.cond(
            plan.of_blocks,
            partial(of_blocks, target, plan),
            partial(of_outer, target, plan),
            *given,
        )

    change = partial(by_level, _change_blocks, _change_outer)
    choice = jax.lax.cond(plan.change == STAY, lambda same: same.choice, change, state)
    cos, sin, kick = plan.leap
    if layout.blocks:
        moving = (np.arange(layout.size) >= layout.outer_size) == plan.of_blocks
        cos, sin, kick = jnp.where(moving, cos, 1), moving * sin, moving * kick

    def leap(index: Array, phase: tuple[Point, Array]) -> tuple[Point, Array]:
        # The tangent in place of the half angle makes the leap exact where r is linear.
        white, momentum = phase[0].white, phase[1] + kick * phase[0].force
        factor = jax.lax.cond(
            index < plan.changed_from, lambda: state.choice.factor, lambda: choice.factor
        )
        point = target.point(factor, cos * white + sin * momentum)
        return point, cos * momentum - sin * white + kick * point.force

    old = state.choice
    same = (choice.indicator == old.indicator).all() & (choice.spike == old.spike).all()
    idle = same & (plan.leap[1] == 0) & (plan.change != STAY)
    point, momentum = jax.lax.fori_loop(0, plan.leaps * ~idle, leap, (state.point, plan.momentum))
    energy_lost = 0.5 * (state.point.white**2 + plan.momentum**2 - point.white**2 - momentum**2)
    return by_level(_accept_blocks, _accept_outer, state, State(choice, point), energy_lost)


def _change_outer(target: Target, plan: Move, state: State) -> Choice:
    """The change between as many steps of the spike on either side, which keeps it reversible."""
    steps = len(plan.spike_step)

    def one(step: Array, choice: Choice) -> Choice:
        middle = step == steps // 2
        own = plan._replace(
            change=jnp.where(middle, plan.change, SPIKE),
            redrawn=plan.redrawn & middle,
            spike_step=plan.spike_step[step],
            spike_guess=plan.spike_guess[step],
            log_uniform=plan.log_uniform[step],
        )
        return _one_change(target, own, choice)

    return jax.lax.fori_loop(0, steps, one, state.choice)


def _one_change(target: Target, plan: Move, choice: Choice) -> Choice:
    """Change the terms' indicators, some items' in all blocks, or the spike, reversibly under q."""
    prior, terms = target.prior, target.layout.terms
    indicator, log_ratio = choice.indicator, 0.0
    if terms:

        def sweep() -> tuple[Array, Array]:
            normal = laplace.term_moments(choice.factor)
            inputs = (jnp.hstack(part[:terms]) for part in _sweep_inputs(prior, choice, plan))
            swept = indicators.sweep(*normal, *inputs)
            return swept.reshape(terms, -1), jnp.zeros(terms)

        jump = partial(_jump, target, choice, plan, slice(terms))
        own, log_ratios = jax.lax.cond(plan.change == SWEEP, sweep, jump)
        indicator, log_ratio = jnp.concatenate([own, indicator[terms:]]), log_ratios.sum()
    if target.relabellings:
        relabel = partial(_relabel, target, indicator[terms:], plan)
        own, reverse = jax.lax.cond(
            plan.change == RELABEL, relabel, lambda: (indicator[terms:], 0.0)
        )
        indicator, log_ratio = jnp.concatenate([indicator[:terms], own]), log_ratio + reverse
    spike = choice.spike
    if prior.learned:
        kept, centre, scale = plan.spike_guess
        spike = kept * spike + plan.spike_step
        log_ratio += 0.5 * scale**2 @ ((spike - centre) ** 2 - (choice.spike - centre) ** 2)
    proposed = target.choice(indicator, spike)
    log_ratio += target.log_q(proposed) - target.log_q(choice)
    # A sweep is reversible under q as it is.
    accepted = (plan.change == SWEEP) | (plan.log_uniform[0] < log_ratio)
    return jax.lax.cond(accepted, lambda: proposed, lambda: choice)


def _accept_outer(
    target: Target, plan: Move, old: State, new: State, energy_lost: Array
) -> tuple[State, Array]:
    log_ratio = new.point.residual - old.point.residual + energy_lost.sum()
    log_ratio = jnp.where(old.point.residual == -np.inf, log_ratio, _unless_diverged(log_ratio))
    return jax.lax.cond(
        plan.log_uniform[-1, 0] < log_ratio, lambda: new, lambda: old
    ), _probability(log_ratio)


def _change_blocks(target: Target, plan: Move, state: State) -> Choice:
    """Change the blocks' indicators, reversibly under q given the outer parameters.

    The outer factor is left as it is until the move has been decided, which holds them still.
    """
    prior, layout, choice = target.prior, target.layout, state.choice
    terms = layout.terms
    outer, before = state.point.position[: layout.outer_size], choice.factor.blocks

    def sweep() -> tuple[Array, Array]:
        normal = laplace.moments(before.root, before.centre(outer))
        inputs = [part[terms:] for part in _sweep_inputs(prior, choice, plan)]
        swept = each_of(indicators.sweep, *normal, *inputs)
        return swept, jnp.zeros(layout.blocks)

    jump = partial(_jump, target, choice, plan, slice(terms, None))
    proposed, log_ratio = jax.lax.cond(plan.change == SWEEP, sweep, jump)
    indicator = jnp.concatenate([choice.indicator[:terms], proposed])
    after = laplace.factor_blocks(target.expansion, prior.given(indicator, choice.spike))

    def log_q(indicator: Array, factor: laplace.Conditional) -> Array:
        evidence = laplace.log_evidence(factor.lower, factor.centre(outer))
        return indicators.log_prior(prior, indicator, choice.spike)[terms:] + evidence

    log_ratio += log_q(indicator, after) - log_q(choice.indicator, before)
    accepted = (plan.change == SWEEP) | (plan.log_uniform[0] < log_ratio)
    return _mix_blocks(
        accepted, Choice(indicator, choice.spike, choice.factor._replace(blocks=after)), choice
    )


def _accept_blocks(
    target: Target, plan: Move, old: State, new: State, energy_lost: Array
) -> tuple[State, Array]:
    membership, expansion = target.observed.equations.design.membership, target.expansion
    log_ratio = expansion.split(energy_lost)[1].sum(axis=1)
    log_ratio += membership @ (new.point.log_likelihood - old.point.log_likelihood)
    log_ratio -= expansion.by_block(new.point.position) - expansion.by_block(old.point.position)
    log_ratio = _unless_diverged(log_ratio)
    accepted = plan.log_uniform[-1] < log_ratio
    indicator, spike, mixed = _mix_blocks(accepted, new.choice, old.choice)
    choice = target.choice(indicator, spike, mixed.blocks)
    factor = choice.factor
    outer, kept = expansion.split(old.point.position)
    moved = expansion.split(new.point.position)[1]
    position = jnp.concatenate([outer, _where(accepted, moved, kept).ravel()])
    both = ((at.point.log_likelihood, at.point.gradient) for at in (new, old))
    point = target.point(factor, factor.whiten(position), _where(accepted @ membership > 0, *both))
    return State(choice, point), _probability(log_ratio).mean()


def _mix_blocks(accepted: Array, new: Choice, old: Choice) -> Choice:
    by_column = jnp.pad(accepted, (len(old.indicator) - len(accepted), 0))
    blocks = _where(accepted, new.factor.blocks, old.factor.blocks)
    return Choice(
        _where(by_column, new.indicator, old.indicator),
        old.spike,
        old.factor._replace(blocks=blocks),
    )


def _sweep_inputs(prior: Prior, choice: Choice, plan: Move) -> tuple[Array, ...]:
    """All (row, coefficient), but for the last three, which are (row, value, coefficient)."""
    normal = prior.given(indicators.VALUES[:, None, None], choice.spike)
    concentration = prior.concentration @ prior.kind.T + ~prior.sparse[:, None]
    own = choice.indicator, prior.pool, plan.turn, plan.uniform
    return *own, normal.sd.swapaxes(0, 1), normal.mean.swapaxes(0, 1), concentration


def _jump(target: Target, choice: Choice, plan: Move, columns: slice) -> tuple[Array, Array]:
    """Some columns' new indicators, and the log-ratios of the reverse to the forward proposal."""
    indicator = choice.indicator[columns]
    proposed = jnp.where(plan.redrawn[columns], plan.jumped[columns], indicator)
    log_odds, offset = (part[plan.ridge, columns] for part in target.linkings[:2])
    both = jnp.stack([indicator, proposed])[:, :, None, None, :] == indicators.VALUES[1:, None]
    density = jax.nn.logsumexp((both * log_odds).sum(axis=(-1, -2)) + offset, axis=-1)
    return proposed, density[0] - density[1]


def _relabel(target: Target, indicator: Array, plan: Move) -> tuple[Array, Array]:
    """The blocks' new indicators, and the log-ratio of the reverse to the forward proposal."""
    redrawn, jumped, sparse = (
        each[-len(indicator) :] for each in (plan.redrawn, plan.jumped, target.prior.sparse)
    )
    proposed = jnp.where(redrawn, jumped, indicator)
    assert target.relabellings
    density = partial(target.relabellings.log_density, jnp.any(redrawn, axis=0).astype(float))
    return proposed, density(indicator * sparse) - density(proposed * sparse)


def _where(first_axis: Array, new: Any, old: Any) -> Any:
    def pick(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(first_axis, range(1, a.ndim)), a, b)

    return jax.tree.map(pick, new, old)


def _unless_diverged(log_ratio: Array) -> Array:
    """Far out, rounding errors can make the likelihood look huge. The reverse move fails anyway."""
    return jnp.where(log_ratio < _DIVERGED, log_ratio, -np.inf)


def _probability(log_ratio: Array) -> Array:
    return jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))
