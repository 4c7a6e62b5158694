"""The linkings that the chains start from, and hop between.

Where many items share a shift, a long test has separate modes: either cluster as the fair items, or
a wide spike over both. Small steps cannot cross between them, and chains that all fell into a lower
one would agree. So the modes are searched for, taking the items' shifts as independent estimates.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logit

from bayesdif.inference.by_item.moves.flow import Flow
from bayesdif.inference.by_item.moves.linking import Walker
from bayesdif.inference.by_item.slots import described, gathered
from bayesdif.inference.by_item.sweep import State
from bayesdif.inference.by_item.target import Target
from bayesdif.inference.by_item.tuning import Tuning
from bayesdif.inference.prior import Prior, kinds
from bayesdif.model.build import Model

_SPIKES = np.linspace(-2.5, 4.5, 15)
"""Values of the standard normal u that sets a learned spike."""
_NARROW = 0.5
_QUANTILES, _EVEN_STEPS, _EM_STEPS = 41, 15, 8
_RIVAL, _VALLEY = 7.0, 2.0
"""In log density: how far a rival may be below the best, and the dip that sets it apart."""


class _Starts(NamedTuple):
    """One for each chain. The logits and the spike are the shifts'."""

    mean: np.ndarray
    """(chain, row): the change of the row's mean."""
    logits: np.ndarray
    """(chain, row, 2)."""
    spike: np.ndarray
    """(chain,)."""


class _Shifts(NamedTuple):
    """One row's."""

    coefficient: np.ndarray
    estimate: np.ndarray
    error: np.ndarray
    """The estimate's variance."""
    drift: np.ndarray
    """How far it falls as the row's mean rises."""


def at_rival_linkings(
    model: Model, target: Target, flow: Flow, tuning: Tuning, states: list[State]
) -> tuple[list[State], Walker]:
    """From states at the mode. Also where those starts are, for `Ridges.hops`."""
    prior, slots, ridges, states = target.prior, target.slots, tuning.ridges, list(states)
    hops = jax.tree.map(np.zeros_like, ridges.hops)
    layout, base = model.table.layout, model.design.base_column
    kind, position = kinds(model.table).index("shift"), np.asarray(tuning.quadratic.position)
    shifts, handles = slots.differences[kind], slots.handles[kind]
    is_mean = gathered(described(model).role == "group_mean", handles)
    each_row, handle = np.arange(len(handles)), is_mean.argmax(axis=1)
    means, drift = handles[each_row, handle], np.asarray(ridges.drift)[kind, each_row, :, handle]
    # The base group has no mean to move. A step of the flow relinks it.
    along = np.eye(1, layout.size + 4 * model.items.traits, layout.size + 2 * model.items.traits)[0]
    if base is not None:
        drift[base] = gathered(position - flow.of(position, along)[0], shifts[base])
    rows = []
    for row, given in enumerate(shifts < layout.size):
        own, error = shifts[row, given], 1 / np.asarray(ridges.information)[kind, row, given]
        coefficient = layout.locate(own)[1]
        estimate = position[own] * (1 + error / prior.slab[row, coefficient] ** 2)
        rows.append(_Shifts(coefficient, estimate, error, drift[row, given]))
    starts = _find_starts(prior, kind, rows, layout.blocks > 0, len(states))
    hops.handles[:, kind] = starts.mean[..., None] * (handles == means[:, None]) * is_mean
    hops.logits[:, kind], hops.spike[:, kind] = starts.logits, starts.spike
    for chain, (change, logits, spike) in enumerate(zip(*starts, strict=True)):
        moved = np.append(position, 0)
        moved[shifts] -= drift * (change * (means < layout.size))[:, None]
        moved[means] += change
        moved = moved[:-1] if base is None else flow.of(moved[:-1], change[base] * along)[0]
        own = jax.tree.map(np.array, states[chain].hyperparameters)
        own.logits[:, kind], own.spike[kind] = logits, spike
        states[chain] = states[chain]._replace(position=moved, hyperparameters=own)
    return states, hops


def _find_starts(
    prior: Prior, kind: int, rows: list[_Shifts], has_blocks: bool, chains: int
) -> _Starts:
    """Half of the chains get the best mode, and the others its rivals if it has any."""
    found = (_profile(prior, kind, row, shifts) for row, shifts in enumerate(rows))
    means, heights, logits = map(np.array, zip(*found, strict=True))
    of_spike = heights.max(axis=-1).sum(axis=0) - _SPIKES**2 / 2
    best, rival = _peaks(of_spike)
    if has_blocks and _SPIKES[best] > _NARROW:
        # One group's DIF leaks into the others' estimates, which makes the spike look wide.
        rival = int(of_spike[_SPIKES <= _NARROW].argmax())
    spike, row = np.resize([best, rival, best, best], chains), np.arange(len(rows))
    linking = np.array(
        [[_peaks(own)[c % 4 == 2] for own in heights[:, u]] for c, u in enumerate(spike)]
    )
    return _Starts(means[row, linking], logits[row, spike[:, None], linking], _SPIKES[spike])


def _profile(prior: Prior, kind: int, row: int, shifts: _Shifts) -> tuple[np.ndarray, ...]:
    """Changes of the mean (linking,), the log density (spike, linking), and the logits of the
    shares at which that is highest, by EM."""
    own, estimate, error, drift = shifts
    moving = np.abs(drift) > 0.2 * np.abs(drift).max(initial=0)
    zeros = estimate[moving] / drift[moving] if moving.any() else np.zeros(1)
    usual = np.quantile(zeros, np.linspace(0.05, 0.95, _QUANTILES))
    means = np.sort(np.append(usual, np.linspace(usual[0], usual[-1], _EVEN_STEPS)))
    spikes = np.array([prior.spike_sd(np.full(prior.kind.shape[1], u))[row, own] for u in _SPIKES])
    seen, centre, half = (
        estimate - means[:, None] * drift,
        prior.centre[row, own],
        prior.half_sd[row, own],
    )

    def density(mean: np.ndarray | float, sd: np.ndarray) -> np.ndarray:
        total = error + sd**2
        return np.exp(np.maximum(-0.5 * ((seen - mean) ** 2 / total + np.log(total)), -60))

    parts = np.broadcast_arrays(
        density(0, spikes[:, None]), density(centre, half), density(-centre, half)
    )
    densities = np.stack(parts, axis=-1, dtype=np.float32)
    trivial, upper, lower, real = prior.concentration[:, kind]
    weights = np.tile(np.array([0.6, 0.2, 0.2], np.float32), (len(_SPIKES), len(means), 1))
    log_density, shares = np.zeros(0), np.zeros(0)
    for _ in range(_EM_STEPS):
        totals = np.matvec(densities, weights)
        in_spike, above, below = np.moveaxis(weights * np.vecmat(1 / totals, densities), -1, 0)
        share = (above + below + real) / (in_spike + above + below + trivial + real)
        leaning = (above + upper) / (above + below + upper + max(lower, 1))
        shares = np.stack([share, leaning], axis=-1)
        weights = np.stack(
            [1 - share, share * leaning, share * (1 - leaning)], -1, dtype=np.float32
        )
        log_density = np.log(totals).sum(axis=-1, dtype=float)
    of_prior = np.log(shares) @ [real, upper] + np.log1p(-shares) @ [trivial, max(lower, 1)]
    return means, log_density + of_prior, logit(shares)


def _peaks(heights: np.ndarray) -> tuple[int, int]:
    """The highest, and its rival or else itself again."""
    best = int(heights.argmax())
    before, after = np.minimum.accumulate(heights[best::-1]), np.minimum.accumulate(heights[best:])
    apart = (heights > np.append(before[:0:-1], after) + _VALLEY) & (
        heights > heights[best] - _RIVAL
    )
    return best, int(np.where(apart, heights, -np.inf).argmax()) if apart.any() else best
