"""Which additions are worth a fit of their own, from the mode of the model without them.

It spares clean data those fits. It is liberal, since the evidence decides afterwards.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce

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
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid

_PATTERNS_AT_ONCE = 50_000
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
    if (rows := table.sparse_sites.get("steps")) is None:
        return 0.0
    factor = laplace.factorize(expansion, mode.prior.all_in_slab())
    means, variances = laplace.coefficient_moments(factor)
    own = rows.slot - table.layout.shared
    weights = np.maximum(1 / variances[own] - mode.prior.slab.ravel()[own] ** -2, 0)
    sums, total = (np.bincount(rows.column, x) for x in (means[own] / variances[own], weights))
    return float(np.max(np.abs(sums) / np.sqrt(total + 1e-9)))


def _in_pieces(mode: Mode) -> Iterator[Mode]:
    """With some of the patterns each, so that their scores fit in memory."""
    whole = mode.integrator.patterns
    for first in range(0, len(whole.cell), _PATTERNS_AT_ONCE):
        own = np.s_[first : first + _PATTERNS_AT_ONCE]
        piece = Patterns(whole.features[own], whole.cell[own], whole.count[own], np.zeros(0, int))
        yield mode._replace(integrator=replace(mode.integrator, patterns=piece))


def _off_scale_gains(mode: Mode, classes: tuple[str, ...]) -> dict[str, float]:
    """The log-likelihood that each class gains by the best share in each group, all else held."""
    if not classes:
        return {}
    model, groups = mode.model, len(mode.model.responses.groups)
    group_of_cell = np.empty(len(model.design.matrix), dtype=int)
    group_of_cell[model.design.cell] = model.responses.group
    gains = np.zeros((len(_SHARES), len(_CHANCES), len(classes), groups))
    for piece in _in_pieces(mode):
        patterns, excess = piece.integrator.patterns, _likelihood_ratios(piece, classes) - 1
        counts = patterns.count[:, None] * (group_of_cell[patterns.cell, None] == np.arange(groups))
        gains += [np.log1p(share * excess) @ counts for share in _SHARES]
    # Each further group has a share of its own, which gains a little by chance.
    best = gains.max(axis=0).clip(0).sum(axis=-1).max(axis=0) - 0.25 * max(groups - 2, 0)
    return dict(zip(classes, best.tolist(), strict=True))


def _likelihood_ratios(mode: Mode, classes: tuple[str, ...]) -> np.ndarray:
    """(chance, class, pattern): of each class to the model as it is."""
    model, patterns = mode.model, mode.integrator.patterns
    of_class = np.zeros((len(_CHANCES), len(classes), len(patterns.cell)), np.float32)
    for batch, features in by_batch(model.items.batches, patterns.features.T):
        has_chance = batch.categories == 2 and "random" in classes
        chance = np.zeros((len(batch.items), int(has_chance)), dtype=int)
        answers = OffScale.of(classes, batch.categories, model.keying[0, batch.items], chance)
        rows = batch.as_rows(answers.log_probabilities(_CHANCES.astype(np.float32)))
        of_class += rows.reshape(len(rows), -1, len(classes)).mT @ np.concatenate(features)
    return np.exp((of_class - mode.integrator.log_likelihood(mode.cells)).clip(-30, 60))


def _score_tests(mode: Mode) -> tuple[float, np.ndarray, np.ndarray]:
    """A rough log Bayes factor for the shape, and the items' scores and information for guessing.

    The persons' scores for these are taken net of their scores for each group's item parameters.
    """
    model = mode.model
    known = mode.cells.shape[1] * model.equations.design.within.shape[1]
    count = sum(len(batch.items) for batch in model.items.batches if batch.name == "2pl")
    sizes = np.bincount(model.design.unit[mode.integrator.patterns.cell])
    shape, score, variance = 0.0, np.zeros(count), np.zeros((count, count))
    for size, products in zip(sizes, reduce(np.add, map(_products, _in_pieces(mode))), strict=True):
        fitted = np.linalg.solve(products[:known, :known] + np.eye(known), products[:known, known:])
        left = products[known:, known:] - products[known:, :known] @ fitted
        squares = (left - fitted.T @ fitted)[:-1, :-1]  # Without the ridge's own part.
        gradient, information = left[-1, :-1], squares / max(1 - known / size, 0.2)
        score, variance = score + gradient[:count], variance + information[:count, :count]
        precision = information[count:, count:] + np.eye(len(gradient) - count)
        shape += 0.5 * gradient[count:] @ np.linalg.solve(precision, gradient[count:])
        shape -= 0.5 * np.linalg.slogdet(precision)[1]
    return float(shape), score, variance


def _products(mode: Mode) -> np.ndarray:
    """Each unit's sums of products of the scores for the items, guessing and the shape, and 1."""
    model, patterns, grid = mode.model, mode.integrator.patterns, mode.integrator.grid
    assert grid is not None
    of_items = curvature(model, patterns, mode.cells, grid, with_scores=True, degree=0).scores
    assert of_items is not None
    design, (of_guessing, of_bumps) = model.equations.design, _added_scores(mode, grid)
    of_shape = (design.within[patterns.cell, :, None] * of_bumps[:, None]).reshape(
        len(of_items), -1
    )
    scores = np.column_stack([of_items, of_guessing, of_shape, np.ones(len(of_items))])
    scores *= np.sqrt(patterns.count)[:, None]
    by_unit = (scores[member[patterns.cell] > 0] for member in design.membership)
    return np.array([own.T @ own for own in by_unit])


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
