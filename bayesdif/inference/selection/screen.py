"""Which additions are worth a fit of their own, from the mode of the model without them.

It spares clean data those fits. It is liberal, since the evidence decides afterwards.
"""

from collections.abc import Collection

import numpy as np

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

_STYLE_Z = 2.0
_ITEM_Z = 4.0
_CLEAR_Z = 3.5
_LEAST_GAIN = 4.0
_GUESSING = 0.15
_SHARES = np.geomspace(0.002, 0.4, 8)
_CHANCES = np.array([[-1.1], [0.0]])
"""Logits of the chance on four options, and on two."""


def worth_fitting(mode: Mode, expansion: Expansion, names: Collection[str]) -> tuple[str, ...]:
    """Those of `names` for which the data give some sign."""
    found = set()
    if "style" in names and _style_z(mode, expansion) > _STYLE_Z:
        found.add("style")
    if set(names) - {"style"}:
        shape, score, information = _score_tests(mode)
        gains = _off_scale_gains(mode, in_order(*(name for name in names if name in OFF_SCALE)))
        found |= {name for name, gain in gains.items() if gain > _LEAST_GAIN}
        # Guessing can hide most of a skew.
        if shape > (-1.5 if "guessing" in mode.model.additions else 0.5):
            # A normal trait that has stretched to take such persons in leaves them little to gain.
            found |= {"shape", *(name for name, gain in gains.items() if gain > 0)}
        hinted = bool(found.union(mode.model.additions) & set(OF_LATENT))
        if _suggests_guessing(score, information, 1.0 if hinted else _CLEAR_Z):
            found.add("guessing")
    return in_order(*found.intersection(names))


def _suggests_guessing(score: np.ndarray, information: np.ndarray, least_z: float) -> bool:
    """From the items' scores (item,) and their information (item, item)."""
    total, variance = score.sum(), information.sum() + 1e-9
    # The usual guessing is about 4 units along the scores' direction.
    gain = 4 * total - 8 * variance
    of_some = (score > _ITEM_Z * np.sqrt(np.diag(information) + 1e-9)).any()
    return bool(gain > 1 or total > least_z * variance**0.5 or of_some)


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


def _score_tests(mode: Mode) -> tuple[float, np.ndarray, np.ndarray]:
    """A rough log Bayes factor for the shape, and the items' scores and information for guessing.

    The persons' scores for these are taken net of their scores for each group's item parameters.
    """
    model, patterns, grid = mode.model, mode.integrator.patterns, mode.integrator.grid
    assert grid is not None
    of_items = curvature(model, patterns, mode.cells, grid, with_scores=True, degree=0).scores
    assert of_items is not None
    design, (of_guessing, of_bumps) = model.equations.design, _added_scores(mode, grid)
    count = of_guessing.shape[1]
    shape, score, variance = 0.0, np.zeros(count), np.zeros((count, count))
    for member in design.membership:
        own = np.flatnonzero(member[patterns.cell])
        root, x = np.sqrt(patterns.count[own])[:, None], design.within[patterns.cell[own]]
        of_shape = (x[:, :, None] * of_bumps[own, None]).reshape(len(own), -1)
        new, known = root * np.hstack([of_guessing[own], of_shape]), root * of_items[own]
        new -= known @ np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ new)
        gradient = root[:, 0] @ new
        information = new.T @ new / max(1 - known.shape[1] / len(own), 0.2)
        score, variance = score + gradient[:count], variance + information[:count, :count]
        precision = information[count:, count:] + np.eye(of_shape.shape[1])
        shape += 0.5 * gradient[count:] @ np.linalg.solve(precision, gradient[count:])
        shape -= 0.5 * np.linalg.slogdet(precision)[1]
    return float(shape), score, variance


def _added_scores(mode: Mode, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(pattern, item) for guessing on each two-parameter item, and (pattern, bump)."""
    model, cells, patterns = mode.model, mode.cells, mode.integrator.patterns
    nodes = np.asarray(grid.nodes)
    right, answers = np.zeros((len(cells), 0, len(nodes))), np.zeros((0, 2, len(patterns.cell)))
    for batch, features in by_batch(model.items.batches, patterns.features.T):
        if batch.name == "2pl":
            chance = np.exp(batch.log_probabilities(cells, nodes)[..., 1, :])
            right, answers = np.hstack([right, chance]), np.vstack([answers, features])
    raised = np.log1p(_GUESSING / np.maximum(right, 1e-3)).mT  # What guessing adds to the logit.
    bumps, latent = np.asarray(curves(nodes)[1]), model.equations.standardize(mode.position).latent
    usual = np.broadcast_to(latent.on_grid(grid).weights @ bumps.T, (len(cells), len(bumps)))
    of_guessing, of_bumps = (np.empty((len(patterns.cell), len(each))) for each in (answers, bumps))
    for _, positions, _ in patterns.chunks(model.design.unit):
        cell, (given, correct) = patterns.cell[positions[:, 0]], answers.transpose(1, 2, 0)
        posterior = pattern_posteriors(model, patterns, cells, grid, positions)[1].mT
        posterior = posterior[..., : len(nodes)]
        expected = given[positions] * (posterior @ (raised[cell] * right[cell].mT))
        of_guessing[positions] = correct[positions] * (posterior @ raised[cell]) - expected
        of_bumps[positions] = posterior @ (bumps - usual[cell, :, None]).mT
    return of_guessing, of_bumps
