"""New values for each item's own parameters and indicators, and for those that items share.

An item's arrays have the units and items along the last axis, and every step of the algebra is a
rank-one update of them all. So no small matrix goes to LAPACK by itself.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from bayesdif.inference.by_item.dice import log_between, normal, uniforms
from bayesdif.inference.by_item.mixture import Mixture, component_at, of_component
from bayesdif.inference.by_item.quadratic import Curvature
from bayesdif.inference.by_item.slots import gathered, replaced
from bayesdif.inference.by_item.target import Proposal, Scene, Target
from bayesdif.model.arrays import Array

_TEMPERED = 0.15
"""The share of the draws that have heavier tails."""

_Moments = tuple[jax.Array, jax.Array]


def draw_items(level: int, curvature: Curvature, target: Target, scene: Scene) -> Proposal:
    """From the prior times the quadratic: each indicator with the values integrated out, in an
    order that makes it reversible, and then the values."""
    slots, information = _own(level, curvature, target)
    white, turns, (sort, size), order = uniforms(
        scene.key, slots.shape, slots.shape, (2, slots.shape[1]), ()
    )
    old, reference = gathered(scene.point.position, slots), gathered(scene.reference, slots)
    power = jnp.where(sort < _TEMPERED, 0.25 + 0.6 * size, 1)
    linear = power * (gathered(scene.gradient, slots) + _times(information, reference))
    information, mixture = power * information, scene.mixture.at(slots)
    precisions, pulls = 1 / mixture.variance, mixture.mean / mixture.variance
    precision, pull = (
        of_component(each, gathered(scene.component, slots)) for each in (precisions, pulls)
    )

    def indicate(j: jax.Array, moments: _Moments) -> _Moments:
        (mean, covariance), j = moments, jnp.where(order < 0.5, len(slots) - 1 - j, j)
        variance = covariance[j, j]
        # What the data and the item's other parameters say about this one.
        error = 1 / jnp.maximum(1 / variance - precision[j], 1e-8)
        estimate = (mean[j] / variance - pull[j]) * error
        shares = Mixture(*(part[:, j] for part in mixture)).shares(estimate, error)
        chosen = component_at(shares, turns[j])
        narrowing = of_component(precisions[:, j], chosen) - precision[j]
        lever = covariance[j] / (1 + narrowing * variance)
        mean += lever * (of_component(pulls[:, j], chosen) - pull[j] - narrowing * mean[j])
        return mean, covariance - narrowing * lever * covariance[j][:, None]

    covariance = _inverse(information, precision)
    moments = _times(covariance, linear + pull), covariance
    new = _normal_draw(jax.lax.fori_loop(0, len(slots), indicate, moments), normal(white))
    gain = ((new - old) * (linear - 0.5 * _times(information, new + old))).sum(axis=0)
    return _proposal(target, scene, slots, new, -gain)


def glide_items(
    gradient_at: Callable[[jax.Array], jax.Array],
    leaps: Array,
    level: int,
    curvature: Curvature,
    target: Target,
    scene: Scene,
) -> Proposal:
    """Hamiltonian Monte Carlo for each item, given its indicators (Neal, 2011).

    It follows the exact likelihood, and so fetches an item from where the quadratic is wrong: the
    curved ridge of a three-parameter item, or the long tail of a steep one.
    """
    (slots, information), position = _own(level, curvature, target), scene.point.position
    white, size = uniforms(scene.key, slots.shape, slots.shape[1:])
    component, size = gathered(scene.component, slots), log_between(0.15, 0.9, size)
    _, mean, variance = (of_component(part, component) for part in scene.mixture.at(slots))
    covariance = _inverse(information, 1 / variance)

    def leap(index: jax.Array, phase: _Moments) -> _Moments:
        values = phase[0] + (index > 0) * size * phase[1]
        force = (
            gathered(gradient_at(replaced(position, slots, values)), slots)
            + (mean - values) / variance
        )
        return values, phase[1] + jnp.where(index % leaps, 1, 0.5) * size * _times(
            covariance, force
        )

    def energy(values: jax.Array, velocity: jax.Array) -> jax.Array:
        squares = (
            velocity * _times(information, velocity)
            + (velocity**2 + (values - mean) ** 2) / variance
        )
        return squares.sum(axis=0) / 2

    start = gathered(position, slots), _normal_draw((0 * mean, covariance), normal(white))
    end = jax.lax.fori_loop(0, leaps + 1, leap, start)
    return _proposal(target, scene, slots, end[0], energy(*start) - energy(*end))


def _own(level: int, curvature: Curvature, target: Target) -> tuple[jax.Array, jax.Array]:
    """The slots (slot, unit x item), and their information."""
    slots = jnp.asarray(target.slots.levels[level].own)
    return slots.reshape(-1, slots.shape[-1]).T, jnp.asarray(curvature.own)


def _proposal(
    target: Target, scene: Scene, slots: jax.Array, values: jax.Array, log_ratio: jax.Array
) -> Proposal:
    point = scene.point._replace(position=replaced(scene.point.position, slots, values))
    return Proposal(point, log_ratio.reshape(-1, target.worth.shape[1]))


def _inverse(matrix: jax.Array, diagonal: jax.Array) -> jax.Array:
    """Of their sum, by the sweep operator (Goodnight, 1979)."""
    identity = jnp.eye(len(matrix))[..., None]

    def one(j: jax.Array, matrix: jax.Array) -> jax.Array:
        axis, reciprocal = identity[j] > 0, 1 / matrix[j, j]
        column = jnp.where(axis, -1, matrix[j])
        return jnp.where(axis | axis[:, None], 0, matrix) - column * column[:, None] * reciprocal

    return -jax.lax.fori_loop(0, len(matrix), one, matrix + identity * diagonal)


def _normal_draw(moments: _Moments, white: jax.Array) -> jax.Array:
    """Each value in turn, given the earlier ones."""

    def one(j: jax.Array, moments: _Moments) -> _Moments:
        mean, covariance = moments
        column = covariance[j] * jax.lax.rsqrt(covariance[j, j])
        return mean + column * white[j], covariance - column * column[:, None]

    return jax.lax.fori_loop(0, len(white), one, moments)[0]


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return (matrix * vector[:, None]).sum(axis=0)


def move_common(level: int, curvature: Curvature, target: Target, scene: Scene) -> Proposal:
    """Given the items' own parameters: a draw from the prior times the quadratic, or a random step.

    The quadratic is poor for the chance of random responders, whose number changes.
    """
    slots = target.slots.levels[level].common
    prior = scene.priors.at(slots)
    white, (sort, size) = uniforms(scene.key, slots.shape, (2, len(slots), 1))
    old, reference = gathered(scene.point.position, slots), gathered(scene.reference, slots)
    assert curvature.common is not None
    precision, root = curvature.common
    pull = gathered(scene.gradient, slots) + (prior.centre - reference) / prior.half_sd**2
    centre, step = reference + jnp.matvec(root @ root, pull), jnp.matvec(root, normal(white))
    drawn = sort < 0.5
    new = jnp.where(drawn, centre + step, old + log_between(0.3, 5.0, size) * step)
    gain = drawn * (new - old) * jnp.matvec(precision, centre - (new + old) / 2)
    of_prior = (new - old) * (prior.centre - (new + old) / 2) / prior.half_sd**2
    point = scene.point._replace(position=replaced(scene.point.position, slots, new))
    return Proposal(point, (of_prior - gain).sum(axis=-1, keepdims=True))
