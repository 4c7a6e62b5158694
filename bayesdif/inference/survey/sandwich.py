"""Intervals that account for unequal weights and for clusters.

A weighted likelihood has curvature H, while its score has the design's variance J. A linear
change of the parameters around their estimate gives it the sandwich's curvature H J^-1 H
(Chandler and Bate, 2007), and the prior is applied to that.

J has more entries than a study has clusters. Its part along the trait's mean and SD, where
clustering matters most, is kept as estimated. The rest is shrunk toward a multiple of H.
`spanning.py` adds the part between groups.
"""

from dataclasses import replace

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.inference.integration.integrator import Curvature
from bayesdif.inference.mode import Mode
from bayesdif.inference.prior import read_prior
from bayesdif.inference.size import is_long
from bayesdif.inference.survey.clusters import FEWEST_CLUSTERS, cluster_counts
from bayesdif.inference.survey.design_effects import typical_cluster_effect
from bayesdif.inference.survey.spanning import (
    LEAST_VARIANCE,
    ClusterScores,
    cluster_loadings,
    matrix_power,
    with_cluster_errors,
)
from bayesdif.model.build import Model
from bayesdif.model.parameters.equations import Adjustment

_RIDGE = 0.25
"""Information added to each coordinate, so that those without data stay in place."""
_DAMPINGS = _RIDGE * 4.0 ** np.arange(6)
_MISS = 0.1
"""The share by which a step's gain may differ from the quadratic's."""


def adjusted(mode: Mode) -> Mode:
    """From the curvature and the persons' scores at the unadjusted mode."""
    adjustment = adjustment_at(mode, between_groups=True)
    model = with_cluster_errors(mode.model, adjustment.loadings.shape[-1])
    sites = {name: mode.position[slots] for name, slots in mode.model.table.slots.items()}
    if model is not mode.model:
        mode = Mode(
            mode.integrator, read_prior(model.table), np.asarray(model.table.position(sites))
        )
    equations = replace(model.equations, adjustment=adjustment)
    return mode.with_model(table=model.table, equations=equations)


def design_effect(mode: Mode) -> float:
    """How many times the clusters multiply the variance of the typical parameter's score."""
    if is_long(mode.model):
        return max(typical_cluster_effect(mode), 1.0)
    responses, scores = mode.model.responses, mode.curvature(with_scores=True).scores
    assert scores is not None
    units = range(len(mode.model.equations.design.membership))
    clustered = sum((_cluster_totals(mode, unit, scores)[1] ** 2).sum(axis=0) for unit in units)
    independent = (
        np.bincount(mode.integrator.patterns.of_person, responses.frequency**2) @ scores**2
    )
    return max(float(np.median((clustered / independent.clip(1e-9))[independent > 1e-9])), 1.0)


def adjustment_at(mode: Mode, between_groups: bool) -> Adjustment:
    """Without `between_groups` it needs no cluster errors."""
    model, cells = mode.model, mode.cells
    at, counts = mode.curvature(with_scores=True), cluster_counts(model)
    assert at.scores is not None
    coordinates = model.equations.design.coordinates(cells)
    # A density's parameters count as one more item.
    extra, columns = cells.shape[1] - len(model.items.owner), model.equations.design.within.shape[1]
    owner = np.tile(np.append(model.items.owner, [-1] * extra), columns)
    roles = np.array(
        [f"{r} {k}" for k in range(columns) for r in [*model.items.roles, *[""] * extra]]
    )
    ridged = at.information + _RIDGE * np.eye(len(owner))
    roots, inverse_roots = matrix_power(ridged, 0.5), matrix_power(ridged, -0.5)
    units, scalings = [], []
    for unit, (root, inverse_root) in enumerate(zip(roots, inverse_roots, strict=True)):
        clusters, totals = _cluster_totals(mode, unit, at.scores)
        informed = inverse_root @ at.information[unit] @ inverse_root
        trait = scipy.linalg.orth(
            informed @ root @ _trait_directions(model, coordinates[unit], cells.shape[1]), 1e-3
        )
        units.append(ClusterScores(clusters, totals @ inverse_root, informed, trait))
        fewest = max(counts[unit] if model.design.blocks else counts.min(), FEWEST_CLUSTERS)
        variance = _shrunken_variance(units[-1], owner, fewest)
        scalings.append(matrix_power(variance, -0.5, LEAST_VARIANCE))
    loadings = np.zeros((len(units), len(roles), 0))
    if between_groups:
        loadings = np.array(cluster_loadings(units, roles))
    own = inverse_roots
    if loadings.size:
        own = own @ matrix_power(np.eye(len(owner)) - loadings @ loadings.mT, -0.5)
    centres = coordinates + _steps_to_estimates(mode, at)
    return Adjustment(centres, own @ np.array(scalings) @ roots, own @ loadings)


def _steps_to_estimates(mode: Mode, at: Curvature) -> np.ndarray:
    """(unit, coordinate): toward each likelihood's own peak, as far as it stays quadratic.

    Along what the data barely inform, such as a trait's tails, a full Newton step would land far
    off, and the adjustment would carry that into all parameters. So it is damped (Marquardt, 1963).
    """
    model, patterns, cells = mode.model, mode.integrator.patterns, mode.cells

    def heights(cells: np.ndarray) -> np.ndarray:
        values = patterns.count * mode.integrator.log_likelihood(cells)
        return np.bincount(model.design.unit[patterns.cell], values, len(at.gradient))

    values, vectors = np.linalg.eigh(at.information)
    pull, here = np.vecmat(at.gradient, vectors), heights(cells)
    steps, settled = np.zeros_like(pull), np.zeros(len(pull), dtype=bool)
    for damping in _DAMPINGS:
        along = pull / (values + damping)
        steps[~settled] = np.matvec(vectors, along)[~settled]
        expected = np.vecdot(along, pull - values * along / 2)
        gained = heights(cells + model.equations.design.in_cells(steps)) - here
        settled |= np.abs(gained - expected) < _MISS * expected + 0.1
        if settled.all():
            break
    return steps


def _cluster_totals(mode: Mode, unit: int, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of a unit's clusters, and their centred sums of the patterns' scores."""
    responses, design = mode.model.responses, mode.model.design
    persons = np.flatnonzero(design.unit[design.cell] == unit)
    codes = persons if responses.clusters is None else responses.clusters[persons]
    clusters, cluster = np.unique(codes, return_inverse=True)
    weight, pattern = responses.frequency[persons], mode.integrator.patterns.of_person[persons]
    summing = scipy.sparse.csr_array((weight, (cluster, pattern)), (len(clusters), len(scores)))
    totals = summing @ scores
    return clusters, totals - np.outer(
        np.bincount(cluster, weight), totals.sum(axis=0) / weight.sum()
    )


def _trait_directions(model: Model, coordinates: np.ndarray, size: int) -> np.ndarray:
    """(coordinate, direction): how each design column's trait means and SDs move the items."""
    items = model.items
    slopes, axes = items.slopes(coordinates), np.eye(items.traits + 1)
    # Each trait's slopes go into the locations, or into the slopes on it or on an earlier trait.
    places = [(k, items.traits) for k in range(items.traits)]
    places += [*np.argwhere(np.eye(items.traits) + model.equations.traits.below)]
    moves = np.array([np.outer(axes[place], slopes[k]).ravel() for k, place in places]).T
    return np.kron(
        np.eye(len(coordinates) // size), np.pad(moves, ((0, size - len(moves)), (0, 0)))
    )


def _shrunken_variance(scores: ClusterScores, owner: np.ndarray, clusters: int) -> np.ndarray:
    """J from the clusters' whitened scores. Under simple random sampling it is `informed`."""
    _, totals, informed, trait = scores
    identity = np.eye(len(informed))
    beside = identity - trait @ trait.T
    along, rest = totals @ trait, totals @ beside
    observed, usual = rest.T @ rest, beside @ informed @ beside
    usual *= np.trace(observed) / max(np.trace(usual), 1e-12)
    excess = observed - usual
    noise = (rest**2).T @ rest**2 - observed**2 / len(rest)
    same_item = owner[:, None] == owner
    for entries in (same_item, ~same_item):
        # Ledoit and Wolf's intensity: the share of the excess that is sampling noise.
        excess[entries] *= max(
            0, 1 - noise[entries].sum() / max((excess[entries] ** 2).sum(), 1e-12)
        )
    # The larger factor also stands in for the heavier tails of Student's t.
    variance = trait @ along.T @ along @ trait.T * clusters / (clusters - 2)
    variance += (usual + beside @ excess @ beside) * clusters / (clusters - 1)
    return variance + identity - informed
