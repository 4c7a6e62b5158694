"""Which additions are worth a fit of their own, from the mode of the model without them.

It spares clean data those fits. It is liberal, since the evidence decides afterwards.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.inference.integration.grid_information import curvature
from bayesdif.inference.long_tests.scores import (
    direction_scores,
    guessing_scores,
    raised_by_guessing,
)
from bayesdif.inference.mode import Mode
from bayesdif.inference.size import AnyExpansion, is_long
from bayesdif.model.additions.flexible import curves
from bayesdif.model.additions.off_scale import OffScale
from bayesdif.model.additions.options import OF_LATENT, OFF_SCALE, in_order
from bayesdif.model.build import Model
from bayesdif.model.items import by_batch
from bayesdif.model.likelihood.marginal import pattern_pieces, pattern_posteriors
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid

_PATTERNS_AT_ONCE = 50_000
_STYLE_Z = 2.0
_ITEM_Z = 4.0
_CLEAR_Z = 3.5
_LEAST_GAIN = 4.0
_SHARES = np.geomspace(0.002, 0.4, 8)
_CHANCES = np.array([[-1.1], [0.0]])
"""Logits of the chance on four options, and on two."""


class _Tests(NamedTuple):
    """Score tests."""

    shape: float
    """A rough log Bayes factor."""
    guessing: float
    variance: float
    """The score for guessing on all items, and its variance."""
    item_z: np.ndarray
    """The same for each item, standardized."""


def worth_fitting(mode: Mode, expansion: AnyExpansion, names: Collection[str]) -> tuple[str, ...]:
    """Those of `names` for which the data give some sign."""
    found = set()
    if "style" in names and _style_z(mode, expansion) > _STYLE_Z:
        found.add("style")
    if set(names) - {"style"}:
        tests = (_tests_of_long if is_long(mode.model) else _tests_of_short)(mode)
        gains = _off_scale_gains(mode, in_order(*(name for name in names if name in OFF_SCALE)))
        found |= {name for name, gain in gains.items() if gain > _LEAST_GAIN}
        # Guessing can hide most of a skew.
        if tests.shape > (-1.5 if "guessing" in mode.model.additions else 0.5):
            # A normal trait that has stretched to take such persons in leaves them little to gain.
            found |= {"shape", *(name for name, gain in gains.items() if gain > 0)}
        hinted = bool(found.union(mode.model.additions) & set(OF_LATENT))
        if _suggests_guessing(tests, hinted, mode.model):
            found.add("guessing")
    return in_order(*found.intersection(names))


def _suggests_guessing(tests: _Tests, hinted: bool, model: Model) -> bool:
    least_gain, clear_z, item_z = 1.0, _CLEAR_Z, _ITEM_Z
    if is_long(model):
        # Many items' learned prior can favour guessing where the likelihood is indifferent. One of
        # them stands out by chance, and guessing on a few shows in their total.
        least_gain, clear_z, item_z = -0.1 * len(model.anchors), 2.0, 5.5
    total, variance = tests.guessing, tests.variance + 1e-9
    # The usual guessing is about 4 units along the scores' direction.
    gain, z = 4 * total - 8 * variance, total / variance**0.5
    return bool(gain > least_gain or z > (1 if hinted else clear_z) or any(tests.item_z > item_z))


def _style_z(mode: Mode, expansion: AnyExpansion) -> float:
    """How clearly the gaps of all items differ one way, in the column where they do so most."""
    table = mode.model.table
    if (rows := table.sparse_sites.get("steps")) is None:
        return 0.0
    factor = expansion.under(mode.prior.all_in_slab())
    means, variances = factor.mean()[rows.slot], factor.variances()[rows.slot]
    slab = mode.prior.slab.ravel()[rows.slot - table.layout.shared]
    weights = np.maximum(1 / variances - slab**-2, 0)
    sums, total = (np.bincount(rows.column, x) for x in (means / variances, weights))
    return float(np.max(np.abs(sums) / np.sqrt(total + 1e-9)))


def _in_pieces(mode: Mode) -> Iterator[Mode]:
    """With some of the patterns each, so that their scores fit in memory."""
    whole = mode.integrator.patterns
    for first in range(0, len(whole.cell), _PATTERNS_AT_ONCE):
        own = np.s_[first : first + _PATTERNS_AT_ONCE]
        piece = Patterns(whole.stored[own], whole.cell[own], whole.count[own], np.zeros(0, int))
        yield mode._replace(integrator=replace(mode.integrator, patterns=piece))


def _off_scale_gains(mode: Mode, classes: tuple[str, ...]) -> dict[str, float]:
    """The log-likelihood that each class gains by the best share in each group, all else held."""
    if not classes:
        return {}
    model, groups = mode.model, len(mode.model.responses.groups)
    group_of_cell = np.empty(len(model.design.matrix), dtype=int)
    group_of_cell[model.design.cell] = model.responses.group
    patterns, excess = mode.integrator.patterns, _likelihood_ratios(mode, classes) - 1
    group = group_of_cell[patterns.cell]
    places = np.arange(len(group)), group
    counts = scipy.sparse.csr_array((patterns.count, places), (len(group), groups))
    gains = np.array([np.log1p(share * excess) @ counts for share in _SHARES])
    gains = gains.reshape(len(_SHARES), len(_CHANCES), len(classes), groups)
    # Each further group has a share of its own, which gains a little by chance.
    best = gains.max(axis=0).clip(0).sum(axis=-1).max(axis=0) - 0.25 * max(groups - 2, 0)
    return dict(zip(classes, best.tolist(), strict=True))


def _likelihood_ratios(mode: Mode, classes: tuple[str, ...]) -> np.ndarray:
    """(chance x class, pattern): of each class to the model as it is."""
    model, patterns, rows = mode.model, mode.integrator.patterns, []
    for batch in model.items.batches:
        has_chance = batch.categories == 2 and "random" in classes
        chance = np.zeros((len(batch.items), int(has_chance)), dtype=int)
        answers = OffScale.of(classes, batch.categories, model.keying[0, batch.items], chance)
        own = batch.as_rows(answers.log_probabilities(_CHANCES.astype(np.float32)))
        rows.append(own.transpose(1, 2, 0, 3).reshape(-1, len(_CHANCES) * len(classes)))
    table = np.concatenate(rows)
    of_class = (patterns.stored[:, : len(table)] @ table).T
    return np.exp((of_class - mode.integrator.log_likelihood(mode.cells)).clip(-30, 60))


def _tests_of_short(mode: Mode) -> _Tests:
    """The persons' scores are taken net of their scores for each group's item parameters."""
    model = mode.model
    known = mode.cells.shape[1] * model.equations.design.within.shape[1]
    count = sum(len(batch.items) for batch in model.items.batches if batch.name == "2pl")
    products = reduce(np.add, map(_products, _in_pieces(mode)))
    shape, score, variance = _net_tests(mode, products, known, count)
    return _Tests(shape, score.sum(), variance.sum(), score / np.sqrt(np.diag(variance) + 1e-9))


def _tests_of_long(mode: Mode) -> _Tests:
    """Guessing is taken net of each item's own parameters, and all net of the trait's warps."""
    patterns, grid = mode.integrator.patterns, mode.integrator.grid
    assert grid is not None
    at, (bumps, usual) = (mode.model, patterns, mode.cells, grid), _bumps(mode, grid)
    known = patterns.along_columns(mode.model, direction_scores(*at))
    of_guessing, item_z = guessing_scores(*at)
    of_bumps = np.empty((len(patterns.cell), len(bumps)))
    for own, _, posterior in pattern_pieces(*at):
        on_scale = posterior[: bumps.shape[1]].T
        of_bumps[own] = on_scale @ bumps.T - usual[patterns.cell[own]] * on_scale.sum(1)[:, None]
    products = _unit_products(mode, known, of_guessing, of_bumps)
    shape, score, variance = _net_tests(mode, products, known.shape[1], 1)
    return _Tests(shape, score.item(), variance.item(), item_z)


def _net_tests(
    mode: Mode, of_units: np.ndarray, known: int, count: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """The shape's log Bayes factor, and the `count` scores for guessing with their information."""
    sizes = np.bincount(mode.model.design.unit[mode.integrator.patterns.cell])
    shape, score, variance = 0.0, np.zeros(count), np.zeros((count, count))
    for size, products in zip(sizes, of_units, strict=True):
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
    """`_unit_products` with the scores for all items."""
    model, patterns, grid = mode.model, mode.integrator.patterns, mode.integrator.grid
    assert grid is not None
    of_items = curvature(model, patterns, mode.cells, grid, with_scores=True, degree=0).scores
    assert of_items is not None
    return _unit_products(mode, of_items, *_added_scores(mode, grid))


def _unit_products(
    mode: Mode, known: np.ndarray, of_guessing: np.ndarray, of_bumps: np.ndarray
) -> np.ndarray:
    """Each unit's sums of products of these scores (pattern, any), and 1."""
    model, patterns = mode.model, mode.integrator.patterns
    of_shape = patterns.along_columns(model, of_bumps)
    scores = np.column_stack([known, of_guessing, of_shape, np.ones(len(known))])
    scores *= np.sqrt(patterns.count)[:, None]
    by_unit = (scores[member[patterns.cell] > 0] for member in model.equations.design.membership)
    return np.array([own.T @ own for own in by_unit])


def _bumps(mode: Mode, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The shape's (bump, node), and their means (cell, bump)."""
    bumps = np.asarray(curves(grid.nodes)[1])
    latent = mode.model.equations.standardize(mode.position).latent
    usual = latent.on_grid(grid).weights @ bumps.T
    return bumps, np.broadcast_to(usual, (len(latent.location), len(bumps)))


def _added_scores(mode: Mode, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(pattern, item) for guessing on each two-parameter item, and (pattern, bump)."""
    model, cells, patterns = mode.model, mode.cells, mode.integrator.patterns
    nodes = np.asarray(grid.nodes)
    right, answers = np.zeros((len(cells), 0, len(nodes))), np.zeros((0, 2, len(patterns.cell)))
    for batch, features in by_batch(model.items.batches, patterns.features.T):
        if batch.name == "2pl":
            chance = np.exp(batch.log_probabilities(cells, nodes)[..., 1, :])
            right, answers = np.hstack([right, chance]), np.vstack([answers, features])
    raised, (bumps, usual) = raised_by_guessing(right).mT, _bumps(mode, grid)
    of_guessing, of_bumps = (np.empty((len(patterns.cell), len(each))) for each in (answers, bumps))
    for _, positions, _ in patterns.chunks(model.design.unit):
        cell, (given, correct) = patterns.cell[positions[:, 0]], answers.transpose(1, 2, 0)
        posterior = pattern_posteriors(model, patterns, cells, grid, positions)[1].mT
        posterior = posterior[..., : len(nodes)]
        expected = given[positions] * (posterior @ (raised[cell] * right[cell].mT))
        of_guessing[positions] = correct[positions] * (posterior @ raised[cell]) - expected
        of_bumps[positions] = posterior @ (bumps - usual[cell, :, None]).mT
    return of_guessing, of_bumps
