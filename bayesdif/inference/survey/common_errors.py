"""The sampling error that the items' design effects leave out, as noise for each draw.

Clusters matter most for the groups' trait distributions, and may move an item in all groups alike.
Neither says anything about DIF. So a draw takes a random step that moves the latent distributions
with all predictors held, and another in the items' shared curves. The steps' variance is the
design's less the model's, where that is positive.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.inference.by_item.moves.flow import Flow
from bayesdif.inference.by_item.slots import Slots, described
from bayesdif.inference.finite_differences import forward_difference
from bayesdif.inference.mode import Mode
from bayesdif.inference.survey.clusters import cluster_counts, cluster_sums
from bayesdif.inference.survey.spanning import matrix_power
from bayesdif.model.build import DesignEffects, Model
from bayesdif.model.parameters.rows import FREE, NONE, where

_DIFFERENCE_STEP = 1e-3


class CommonErrors(NamedTuple):
    flow: Flow
    places: np.ndarray
    """(coordinate,): in a step of the flow."""
    root: np.ndarray
    """(coordinate, error): of their covariance."""
    of_items: "scipy.sparse.csr_array"
    """(slot, error): the same for the shared slopes and locations."""

    @classmethod
    def of(cls, mode: Mode, flow: Flow, slots: Slots) -> "CommonErrors | None":
        """None without a survey design."""
        model = mode.model
        if model.design_effects is None:
            return None
        places, scores = _latent_scores(mode, flow, slots)
        frequency, counts = model.responses.frequency, cluster_counts(model)
        # As in the sandwich, the factor also stands in for the heavier tails of Student's t.
        enlarged = np.sqrt(counts / np.maximum(counts - 2, 1))[model.responses.group]
        totals = cluster_sums(model, scores, frequency * enlarged)
        information = (scores.T @ (scores * frequency[:, None])).toarray()
        prior_sd = np.append(mode.prior.shared_sd, mode.prior.slab)
        prior = np.append(prior_sd**-2.0, 0)[places.clip(max=len(prior_sd))]
        inverse_root = matrix_power(information + np.diag(prior + 1), -0.5)
        excess = inverse_root @ ((totals.T @ totals).toarray() - information) @ inverse_root
        root = inverse_root @ matrix_power(excess, 0.5)
        return cls(flow, places, root, _of_items(model, model.design_effects))

    def added_to(self, positions: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """(draw, slot), from the same."""
        count = len(positions)
        steps = np.zeros((count, _step_size(self.flow)))
        steps[:, self.places] = generator.normal(size=(count, len(self.places))) @ self.root.T
        of_items = generator.normal(size=(count, self.of_items.shape[1])) @ self.of_items.T
        both = zip(positions + of_items, steps, strict=True)
        return np.array([self.flow.of(position, step)[0] for position, step in both])


def _of_items(model: Model, effects: DesignEffects) -> "scipy.sparse.csr_array":
    """An item has an error that raises its curve, and for each trait one that tilts it."""
    rows, items = described(model), len(model.anchors)
    own = (rows.kind == "") & (rows.status == FREE) & (rows.owner != NONE)
    locations, slopes = (where(rows, own & (rows.role == role)) for role in ("location", "slope"))
    tilt = np.zeros(effects.pivot.shape)  # It stays 0 where the slope is not the item's own.
    tilt[slopes.trait, slopes.owner] = np.sqrt(effects.slope_variance[slopes.trait, slopes.owner])
    moves = np.vstack([np.sqrt(effects.location_variance), -effects.pivot * tilt])
    errors = np.arange(moves.size).reshape(-1, items)
    entries = (
        np.append(moves[:, locations.owner], tilt[slopes.trait, slopes.owner]),
        np.append(np.tile(locations.slot, len(moves)), slopes.slot),
        np.append(errors[:, locations.owner], errors[1 + slopes.trait, slopes.owner]),
    )
    return scipy.sparse.csr_array((entries[0], entries[1:]), (len(rows), moves.size))


def _step_size(flow: Flow) -> int:
    return len(flow.added) + 4 * flow.slope.shape[1]


def _latent_scores(
    mode: Mode, flow: Flow, slots: Slots
) -> tuple[np.ndarray, "scipy.sparse.csr_array"]:
    """The latent distributions' places in a step, and centred scores (person, place)."""
    model, size, responses = mode.model, len(mode.position), mode.model.responses
    zero, none = np.zeros(_step_size(flow)), _step_size(flow)
    tables = [np.where(level.latent < size, level.latent, none) for level in slots.levels]
    if model.factors.form != "testlet":  # There the flow cannot move the base group's scale.
        tables[0] = np.append(tables[0], size + np.arange(2 * model.items.traits))[None]
    # Under a covariate the flow holds differences in slope only nearly. Over many items the rest
    # would pass for information on the traits.
    position = mode.position * (described(model).kind != "slope")

    def heights(step: np.ndarray) -> np.ndarray:
        cells = model.equations.cells(np.asarray(flow.of(position, step)[0]))
        return mode.integrator.log_likelihood(cells)[mode.integrator.patterns.of_person]

    centre, unit, values, places = heights(zero), model.design.unit[model.design.cell], [], []
    group, weight = responses.group, responses.frequency
    for level, table in enumerate(tables):
        # No person depends on another block's parameters, so all blocks move at once.
        for moved in table.T:
            axis = np.isin(np.arange(none), moved)
            score = forward_difference(heights, zero, axis, centre, _DIFFERENCE_STEP)
            means = np.bincount(group, weight * score) / np.bincount(group, weight)
            values.append(score - means[group])
            places.append(moved[unit * level])
    used, column = np.unique(np.append(places, none), return_inverse=True)
    person = np.tile(np.arange(len(unit)), len(values))
    scores = scipy.sparse.csr_array(
        (np.ravel(values), (person, column[:-1])), (len(unit), len(used))
    )
    return used[:-1], scores[:, :-1]
