"""The quadratic and the proposals around a centre. They are made in NumPy, during the warm-up."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.by_item.mixture import Hyperparameters
from bayesdif.inference.by_item.moves.flow import Flow
from bayesdif.inference.by_item.moves.linking import Ridges, Walker, find_ridges
from bayesdif.inference.by_item.moves.relabelling import Exchanges, find_exchanges
from bayesdif.inference.by_item.moves.rescaling import Rescalings, find_rescalings
from bayesdif.inference.by_item.persons.completed import Completed
from bayesdif.inference.by_item.quadratic import Quadratic, fit_quadratic
from bayesdif.inference.by_item.target import Target
from bayesdif.model.build import Model


class Tuning(NamedTuple):
    quadratic: Quadratic
    ridges: Ridges
    rescalings: Rescalings
    exchanges: Exchanges | None


class Centre(NamedTuple):
    """What is known of the posterior so far."""

    mean: np.ndarray
    variance: np.ndarray
    """(slot,)."""
    spike: np.ndarray
    """(kind,): the mean of u."""
    scales: Hyperparameters
    """Their SDs."""


def tune(
    model: Model,
    target: Target,
    flow: Flow,
    centre: Centre,
    draw: np.ndarray,
    data: Completed,
    hops: Walker,
) -> Tuning:
    """`draw` is a chain's position, and `data` has its persons."""
    prior, slots, layout = target.prior, target.slots, model.table.layout
    deviations = layout.split(centre.mean)[0] - prior.shared_mean
    members, variance = (
        prior.hierarchy.members,
        prior.hierarchy.fitted(deviations, layout.split(centre.variance)[0]).variance,
    )
    shared_sd = np.where(members.any(axis=0), variance**0.5 @ members, prior.shared_sd)
    slab_sd, spike_sd = (
        np.append(shared_sd, sd) for sd in (prior.slab, prior.spike_sd(centre.spike))
    )
    quadratic, local, jacobians = fit_quadratic(target, data, centre.mean, slab_sd)
    ridges = find_ridges(model, slots, local, slab_sd, spike_sd, centre.scales, hops)
    error = np.zeros(layout.size + 1)
    error[slots.differences] = ridges.information**-0.5
    error, size = error[:-1], np.abs(centre.mean)
    narrow = np.append(shared_sd, prior.spike_sd(centre.spike - centre.scales.spike))
    # A difference that may be in the spike is held as firmly as there.
    is_real = (error > 0) & (size**2 > 6 * centre.variance)
    usual_sd = np.where(is_real, np.maximum(narrow, size), narrow)
    rescalings = find_rescalings(model, target, flow, draw, usual_sd, error)
    exchanges = find_exchanges(model.equations, slots, jacobians) if layout.blocks else None
    return Tuning(quadratic, ridges, rescalings, exchanges)
