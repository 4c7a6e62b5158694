"""Where a learned spike starts, and what is proposed for it."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.finite_differences import central_difference
from bayesdif.inference.laplace import Expansion
from bayesdif.inference.mode import Mode
from bayesdif.inference.prior import Prior

_ANEW = 0.8


class SpikeProposal(NamedTuple):
    """(kind,) each, on the scale of u."""

    scale: np.ndarray
    """About the posterior SD."""
    centre: np.ndarray | None = None
    """About the posterior mean, once the warm-up has shown it."""

    def fitted(self, draws: np.ndarray) -> "SpikeProposal":
        """To draws (draw, kind). They are few, so their SD may be too small."""
        return SpikeProposal(np.maximum(draws.std(axis=0), 0.8 * self.scale), draws.mean(axis=0))

    def draw(self, moving: np.ndarray, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """The fields of `Move`, for the steps (move, step) that are `moving` the spikes.

        Most are new draws. A random walk among them rescues a chain from where those are rare.
        """
        shape, moving = (*moving.shape, 1), moving[..., None]
        anew = moving & (generator.random(shape) < _ANEW * (self.centre is not None))
        centre, sd = (0 if self.centre is None else self.centre), 1.2 * self.scale
        # Widely varied: the posterior's width changes with the spike, and a rejection is cheap.
        walk = np.minimum(self.scale * np.exp(generator.uniform(0, 1.6, shape)), 1.5)
        step = generator.normal(anew * centre, np.where(anew, sd, walk))
        guess = np.stack(np.broadcast_arrays(1.0 - anew, anew * centre, anew / sd), axis=2)
        return {"spike_step": step * moving, "spike_guess": guess}


def rough_spike(mode: Mode, expansion: Expansion) -> np.ndarray:
    """(kind,): u from the typical difference at the mode, less its sampling error.

    From a spike that is far too narrow, chains would cling to a few groups' values for long.
    """
    prior, found = mode.prior, np.zeros(mode.prior.kind.shape[1])
    if prior.learned is None:
        return found
    differences = mode.model.table.layout.split(mode.position)[1]
    information, candidates = _information(prior, expansion), np.linspace(0, 3, 13)
    widths = np.array([prior.spike_sd(found + each) for each in candidates])
    for kind, own in enumerate(prior.learned.used & (prior.kind.T[:, None] > 0)):
        if own.any():
            variance = widths[:, own] ** 2 + 1 / np.maximum(information[own], 1e-9)
            # The median square of a standard normal is 0.455.
            excess = np.median(differences[own] ** 2 / variance, axis=1) - 0.455
            found[kind] = candidates[np.abs(excess).argmin()]
    return found


def spike_scale(prior: Prior, expansion: Expansion, spike: np.ndarray) -> np.ndarray:
    """(kind,): about the posterior SD of the learned spikes' u near `spike`.

    A spike that is narrow beside the differences' standard errors is only weakly determined,
    however many groups there are.
    """

    def log_sd(u: np.ndarray) -> np.ndarray:
        return np.log(prior.spike_sd(u))

    growth = central_difference(log_sd, spike, np.ones(len(spike)))
    signal = np.exp(2 * log_sd(spike)) * _information(prior, expansion)
    information = 2 * (growth * signal / (1 + signal)) ** 2
    return (1 + information.sum(axis=0) @ prior.kind) ** -0.5


def _information(prior: Prior, expansion: Expansion) -> np.ndarray:
    """(row, coefficient): about each difference, were all else known."""
    of_terms = np.diagonal(expansion.outer)[len(prior.shared_mean) :]
    of_blocks = np.diagonal(expansion.block, axis1=1, axis2=2)
    return np.append(of_terms, of_blocks).reshape(prior.sparse.shape)
