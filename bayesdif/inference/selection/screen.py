"""Which additions are worth a fit of their own, from the mode of the model without them.

It spares clean data those fits. It is liberal, since the evidence decides afterwards.
"""

from collections.abc import Collection

import numpy as np
from scipy.special import expit

from bayesdif.inference import laplace
from bayesdif.inference.integration.grid_information import curvature
from bayesdif.inference.laplace import Expansion
from bayesdif.inference.mode import Mode
from bayesdif.model.additions.flexible import curves
from bayesdif.model.additions.off_scale import OffScale
from bayesdif.model.additions.options import OF_LATENT, OFF_SCALE, in_order
from bayesdif.model.items import by_batch
from bayesdif.model.likelihood.marginal import pattern_posteriors
from bayesdif.model.likelihood.quadrature import Grid

_LEAST_Z = 2.0
_CLEAR_Z = 3.5
_LEAST_GAIN = 4.0
_GUESSING = 0.15
_SHARES = np.geomspace(0.002, 0.4, 8)
_CHANCES = np.array([[-1.1], [0.0]])
"""Logits of the chance on four options, and on two."""


def worth_fitting(mode: Mode, expansion: Expansion, names: Collection[str]) -> tuple[str, ...]:
    """Those of `names` for which the data give some sign."""
    found = set()
    if "style" in names and _style_z(mode, expansion) > _LEAST_Z:
        found.add("style")
    if set(names) - {"style"}:
        shape, score, information = _score_tests(mode)
        gains = _off_scale_gains(mode, in_order(*(name for name in names if name in OFF_SCALE)))
        found |= {name for name, gain in gains.items() if gain > _LEAST_GAIN}
        # Guessing can hide most of a skew.
        if shape > (-1.5 if "guessing" in mode.model.additions else 1):
            # A normal trait that has stretched to take such persons in leaves them little to gain.
            found |= {"shape", *(name for name, gain in gains.items() if gain > 0)}
        # Either the usual guessing, which is about 4 units along the score's direction, would
        # raise the log-likelihood by 1, or some amount clearly would raise it.
        least_z = 1.0 if found.union(mode.model.additions) & set(OF_LATENT) else _CLEAR_Z
        if score > min(2 * information + 0.25, least_z * information**0.5):
            found.add("guessing")
    return in_order(*found.intersection(names))


def _style_z(mode: Mode, expansion: Expansion) -> float:
    """How clearly the gaps of all items differ one way, in the column where they do so most."""
    table = mode.model.table
    factor = laplace.factorize(expansion, mode.prior.all_in_slab())
    means, variances = laplace.coefficient_moments(factor)
    rows = table.sparse_sites.get("steps")
    if rows is None:
        return 0.0
    own = rows.slot - table.layout.shared
    weights = np.maximum(1 / variances[own] - mode.prior.slab.ravel()[own] ** -2, 0)
    sums, total = (np.bincount(rows.column, x) for x in (means[own] / variances[own], weights))
    return float(np.max(np.abs(sums) / np.sqrt(total + 1e-9)))


def _off_scale_gains(mode: Mode, classes: tuple[str, ...]) -> dict[str, float]:
    """The log-likelihood that each class gains by the best share in each group, all else held."""
    if not classes:
        return {}
    model, patterns = mode.model, mode.integrator.patterns
    of_class = np.zeros((len(_CHANCES), len(classes), len(patterns.cell)), np.float32)
    for batch, features in by_batch(model.items.batches, patterns.features.T):
        has_chance = batch.categories == 2 and "random" in classes
        chance = np.zeros((len(batch.items), int(has_chance)), dtype=int)
        answers = OffScale.of(classes, batch.categories, model.keying[0, batch.items], chance)
        rows = batch.as_rows(answers.log_probabilities(_CHANCES.astype(np.float32)))
        of_class += rows.reshape(len(rows), -1, len(classes)).mT @ np.concatenate(features)
    ratios = np.exp((of_class - mode.integrator.log_likelihood(mode.cells)).clip(-30, 60))
    group = np.empty(len(patterns.cell), dtype=int)
    group[patterns.of_person] = model.responses.group
    counts = patterns.count[:, None] * (group[:, None] == np.arange(group.max() + 1))
    gains = np.array([np.log1p(share * (ratios - 1)) @ counts for share in _SHARES])
    # Each further group has a share of its own, which gains a little by chance.
    best = gains.max(axis=0).clip(0).sum(axis=-1).max(axis=0) - 0.25 * max(group.max() - 1, 0)
    return dict(zip(classes, best.tolist(), strict=True))


def _score_tests(mode: Mode) -> tuple[float, float, float]:
    """A rough log Bayes factor for the trait's shape, and guessing's score and information.

    The persons' scores for these are taken net of their scores for each group's item parameters.
    """
    model, patterns, grid = mode.model, mode.integrator.patterns, mode.integrator.grid
    assert grid is not None
    of_items = curvature(model, patterns, mode.cells, grid, with_scores=True, degree=0).scores
    assert of_items is not None
    design, added = model.equations.design, _added_scores(mode, grid)
    shape, guessing = 0.0, np.zeros(2)
    for member in design.membership:
        own = np.flatnonzero(member[patterns.cell])
        root, x = np.sqrt(patterns.count[own])[:, None], design.within[patterns.cell[own]]
        of_shape = (x[:, :, None] * added[own, None, 1:]).reshape(len(own), -1)
        new, known = root * np.column_stack([added[own, 0], of_shape]), root * of_items[own]
        new -= known @ np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ new)
        gradient = root[:, 0] @ new
        information = new.T @ new / max(1 - known.shape[1] / len(own), 0.2)
        guessing += gradient[0], information[0, 0]
        precision = information[1:, 1:] + np.eye(len(gradient) - 1)
        shape += 0.5 * gradient[1:] @ np.linalg.solve(precision, gradient[1:])
        shape -= 0.5 * np.linalg.slogdet(precision)[1]
    return float(shape), guessing[0], guessing[1]


def _added_scores(mode: Mode, grid: Grid) -> np.ndarray:
    """(pattern, 1 + bump): for guessing on all two-parameter items, and for each bump."""
    model, cells, patterns = mode.model, mode.cells, mode.integrator.patterns
    nodes, parts = np.asarray(grid.nodes), []
    for batch in model.items.batches:
        rows = np.zeros((len(cells), len(batch.items), batch.categories, len(nodes)))
        if batch.name == "2pl":
            right = expit(np.diff(batch.log_probabilities(cells, nodes), axis=-2))
            raised = np.log1p(_GUESSING / np.maximum(right, 1e-3))
            rows = np.concatenate([-right * raised, raised], axis=-2)
        parts.append(rows.reshape(len(cells), -1, len(nodes)))
    of_guessing, bumps = np.concatenate(parts, axis=1), np.asarray(curves(nodes)[1])
    latent = model.equations.standardize(mode.position).latent
    usual = np.broadcast_to(latent.on_grid(grid).weights @ bumps.T, (len(cells), len(bumps)))
    scores = np.empty((len(patterns.cell), 1 + len(bumps)))
    for _, positions, _ in patterns.chunks(model.design.unit):
        cell = patterns.cell[positions[:, 0]]
        posterior = pattern_posteriors(model, patterns, cells, grid, positions)[1].mT
        posterior, features = posterior[..., : len(nodes)], patterns.features[positions]
        by_node = features[..., : of_guessing.shape[1]].astype(float) @ of_guessing[cell]
        scores[positions, 0] = np.vecdot(posterior, by_node)
        scores[positions, 1:] = posterior @ (bumps - usual[cell, :, None]).mT
    return scores
