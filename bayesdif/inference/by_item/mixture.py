"""Each slot's prior given the hyperparameters: a lower half, a spike and an upper half.

A plain normal is an upper half alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.slots import gathered
from bayesdif.inference.prior import Prior
from bayesdif.model.arrays import Array
from bayesdif.model.jax_arrays import quick_log

_NEVER = -1e4


class Hyperparameters(NamedTuple):
    logits: Array
    """(row, kind, 2): of the `share` and of `upper`."""
    spike: Array
    """(kind,): the standard normal u that sets each learned spike."""


class Mixture(NamedTuple):
    """(component, ...) each."""

    log_weight: jax.Array
    mean: jax.Array
    variance: jax.Array

    def at(self, slots: Array) -> "Mixture":
        """Padding gets the last slot's."""
        return Mixture(*(jnp.take(part, slots, axis=1, mode="clip") for part in self))

    def shares(self, value: Array, error: Array | float = 0.0) -> jax.Array:
        """(component, ...): given a value that was seen with an error of this variance."""
        terms = self._terms(value, error)[1]
        return terms / (terms[0] + terms[1] + terms[2])

    def log_density(self, value: Array, error: Array | float = 0.0) -> jax.Array:
        """Of such a value, up to a constant."""
        peak, terms = self._terms(value, error)
        return peak + quick_log(terms[0] + terms[1] + terms[2])

    def _terms(self, value: Array, error: Array | float) -> tuple[jax.Array, jax.Array]:
        total = self.variance + error
        exponents = self.log_weight - 0.5 * (value - self.mean) ** 2 / total
        peak = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(*exponents[:2]), exponents[2]))
        return peak, jnp.exp(jnp.maximum(exponents - peak, -60)) * jax.lax.rsqrt(total)


class SlotPriors(NamedTuple):
    """What the hyperparameters of the differences leave as it is. (slot,) each, or some of them."""

    sparse: Array
    learned: Array
    centre: Array
    half_sd: Array
    spike: Array

    @classmethod
    def of(cls, prior: Prior, shared_mean: Array, shared_sd: Array) -> "SlotPriors":
        no = np.zeros(len(shared_mean), bool)
        learned = prior.learned.used if prior.learned else prior.sparse & False
        shared = no, no, shared_mean, shared_sd, shared_sd
        own = prior.sparse, learned, prior.centre, prior.half_sd, prior.spike
        return cls(*(jnp.append(*pair) for pair in zip(shared, own, strict=True)))

    def at(self, slots: Array) -> "SlotPriors":
        """Padding is standard normal."""
        sparse, learned, centre, *sds = (gathered(part, slots) for part in self)
        return SlotPriors(sparse, learned, centre, *(jnp.where(sd > 0, sd, 1) for sd in sds))

    def given(self, log_weights: Array, width: Array) -> Mixture:
        """`log_weights` is (component, ...), and `width` the SD of a learned spike."""
        sign = np.array([-1, 0, 1], self.centre.dtype).reshape(-1, *[1] * self.centre.ndim)
        spike = jnp.where(self.learned, width, self.spike)
        return Mixture(
            jnp.where(self.sparse, log_weights, (_NEVER * (sign < 1)).astype(sign.dtype)),
            jnp.multiply(sign, self.centre),
            jnp.where(sign == 0, spike, self.half_sd) ** 2,
        )


def log_weights(concentration: Array, logits: Array) -> jax.Array:
    """From logits (..., 2) to (component, ...). `Prior.concentration` broadcasts with (4, ...)."""
    (share, upper), (trivial, lower) = (
        jnp.moveaxis(jax.nn.log_sigmoid(each), -1, 0) for each in (logits, -logits)
    )
    leans = concentration[2] > 1e-20
    return jnp.stack([share + jnp.where(leans, lower, _NEVER), trivial, share + leans * upper])


def log_beta_priors(concentration: Array, logits: Array) -> jax.Array:
    """(...,): of the logits (..., 2) of one kind. Without a lower half, `upper` is idle."""
    trivial, upper, lower, real = concentration
    successes, failures = (
        jnp.stack([real, upper]),
        jnp.stack([trivial, jnp.where(lower > 1e-20, lower, 1)]),
    )
    return (successes * jax.nn.log_sigmoid(logits) + failures * jax.nn.log_sigmoid(-logits)).sum(-1)


def widths(prior: Prior, spike: Array) -> Array:
    """(kind,): the learned spikes' SDs."""
    return prior.learned.widths(spike) if prior.learned else 1 + 0 * spike


def component_at(shares: jax.Array, uniform: Array) -> jax.Array:
    return (shares[0] < uniform).astype("int8") + (shares[0] + shares[1] < uniform)


def of_component(values: Array, component: Array) -> jax.Array:
    """From (component, ...)."""
    return jnp.where(component == 0, values[0], jnp.where(component == 1, values[1], values[2]))
