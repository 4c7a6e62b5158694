"""The indicators of which differences are in the slab, under the normal approximation.

The share in the slab is integrated out, so the indicators of one column and kind are
beta-binomial.
"""

from typing import Any

import jax
import jax.numpy as jnp

from bayesdif.model.arrays import Array
from bayesdif.model.structure import Structure


def log_prior(structure: Structure, slab: Array, sd: Array) -> Array:
    """(column,): the indicators' prior times the coefficients' normalizing constant."""
    inside = (slab & structure.sparse) @ structure.kind
    outside = structure.sparse @ structure.kind - inside
    counts = jnp.stack([inside, outside], axis=-1) + structure.share
    return jax.lax.lgamma(counts).sum(axis=(1, 2)) - jnp.log(sd).sum(axis=1)


def sweep(
    share: Array,
    mean: Array,
    covariance: Array,
    slab: Array,
    spike_sd: Array,
    slab_sd: Array,
    pool: Array,
    turn: Array,
    threshold: Array,
) -> Array:
    """Visit the indicators in the order of `turn`, and flip each by Metropolis' rule.

    With a random order the sweep is reversible. A `turn` of 1 or more is skipped, and
    `threshold` holds logarithms of uniforms.

    Nothing changes between flips, so each pass tests all indicators at once and goes straight
    to the next that flips. A flip is a rank-one update of the covariance.
    """
    narrowing, log_widening = spike_sd**-2 - slab_sd**-2, jnp.log(slab_sd / spike_sd)
    fellows = (pool[:, None] == pool) & ~jnp.eye(len(pool), dtype=bool)
    total = fellows.sum(axis=1)

    def following(mean: Array, variance: Array, slab: Array, inside: Array, now: Array) -> Any:
        sign = jnp.where(slab, 1.0, -1.0)
        change = sign * narrowing
        scale = 1 + change * variance
        odds = (share[1] + total - inside) / (share[0] + inside)
        gain = sign * (log_widening + jnp.log(odds)) - 0.5 * (
            jnp.log(scale) + change * mean**2 / scale
        )
        turns = jnp.where((turn > now) & (threshold < gain), turn, 1.0)
        return jnp.argmin(turns).astype(jnp.uint32), turns.min()

    def flip(carry: Any) -> Any:
        mean, covariance, slab, inside, which, now = carry
        sign = jnp.where(slab[which], 1.0, -1.0)
        change, column = sign * narrowing[which], covariance[which]
        pull = column * change / (1 + change * column[which])
        mean, covariance = mean - pull * mean[which], covariance - pull[:, None] * column
        slab, inside = slab ^ (jnp.arange(len(slab)) == which), inside - sign * fellows[which]
        return (
            mean,
            covariance,
            slab,
            inside,
            *following(mean, jnp.diag(covariance), slab, inside, now),
        )

    inside = (fellows & slab).sum(axis=1).astype(mean.dtype)
    first = following(mean, jnp.diag(covariance), slab, inside, -1.0)
    return jax.lax.while_loop(lambda c: c[-1] < 1, flip, (mean, covariance, slab, inside, *first))[
        2
    ]
