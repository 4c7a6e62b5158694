"""The log-likelihood's gradient and observed information, without autodiff over persons.

Louis' (1982) identity: the information is the complete-data information, which needs only the
expected counts, minus the posterior covariance of each person's complete-data score. That
score is smooth in the trait, so a few orthogonal polynomials carry its covariance. The small
table of log-probabilities is differenced numerically, which serves every family alike.

The sums over persons run in NumPy, or compiled on a GPU. The table's differences stay in NumPy.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from bayesdif.inference.finite_differences import item_derivatives_and_hessians
from bayesdif.inference.integration.integrator import Curvature, positive
from bayesdif.model import items
from bayesdif.model.arrays import Array, namespace
from bayesdif.model.build import Model
from bayesdif.model.likelihood.marginal import integrate, pattern_log_probabilities
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.runtime import offload

_VALUES_ON_DEVICE = 50_000_000
"""In the largest array of one call."""


def log_likelihood(model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid) -> np.ndarray:
    """(pattern,), at (cell, parameter). A GPU takes it if the patterns are many and not sparse."""
    if not (_goes_to_device(patterns, grid) and isinstance(patterns.stored, np.ndarray)):
        return pattern_log_probabilities(model, patterns, cells, grid)
    found = np.empty(len(patterns.cell))
    for _, positions, _ in _even_chunks(model, patterns, len(grid.log_weights)):
        given = *_tables(model, patterns, cells, grid, positions), patterns.features[positions].mT
        found[positions] = offload.compiled(_log_probabilities)(*given)
    return found


def curvature(
    model: Model,
    patterns: Patterns,
    cells: np.ndarray,
    grid: Grid,
    with_scores: bool = False,
    degree: int | None = None,
) -> Curvature:
    """At the parameters `cells`, (cell, parameter). A higher `degree` than usual is more exact."""
    equations = model.equations
    if degree is None:
        # The data may say little about a second trait, or about the shape of the first, which
        # leaves a small difference of large terms.
        degree = 5 if equations.traits.density.tilting else 2 * model.items.traits
    design = equations.design.within
    units, columns, size = len(equations.design.membership), design.shape[1], cells.shape[1]
    gradient = np.zeros((units, columns, size))
    complete = np.zeros((units, size, size, columns, columns))
    hidden = np.zeros((units, columns * size, columns * size))
    scores = np.zeros((len(patterns.cell), columns * size)) if with_scores else None
    monomials = _monomials(np.asarray(grid.nodes), degree, len(equations.traits.density.off_scale))
    chunks, on_device = patterns.chunks(model.design.unit), _goes_to_device(patterns, grid)
    expect: Callable[..., Any] = _expected_counts
    spread: Callable[..., Any] = _score_products
    if on_device:
        chunks = _even_chunks(
            model, patterns, len(monomials) * max(columns * size, monomials.shape[1])
        )
        expect, spread = offload.compiled(expect), offload.compiled(spread, "with_scores")
    # The sums have the parameters by part of the table, then by kind, then by item.
    order = np.argsort(np.concatenate([part.positions.T.ravel() for part in equations.table_parts]))
    order = (size * np.arange(columns)[:, None] + order).ravel()
    # A shape's many polynomials are most of the cost. Its prior outweighs their rounding.
    rough = equations.traits.density.tilting and not (with_scores or on_device)
    kind = np.float32 if rough and patterns.features.dtype == np.int8 else float
    most_cells = np.bincount(model.design.unit).max()
    for unit, positions, counts in chunks:
        present, first, tile_cell = np.unique(
            patterns.cell[positions[:, 0]], return_index=True, return_inverse=True
        )
        features, tables = (
            patterns.features[positions],
            _tables(model, patterns, cells, grid, positions),
        )
        posterior, features, expected = expect(*tables, features, counts)
        expected = np.add.reduceat(np.asarray(expected), first)
        x, row, derivatives = design[present], 0, []
        for part in equations.table_parts:
            own, shape = part.positions, (len(part.positions), part.categories)
            rows = slice(row, row := row + shape[0] * shape[1])
            totals = expected[..., rows].transpose(0, 2, 1).reshape(len(present), *shape, -1)
            first_order, second_order = item_derivatives_and_hessians(
                partial(part.rows, trait=grid.nodes), cells[present], own, totals
            )
            gradient[unit][:, own] += np.einsum(
                "ct,mcnkq,cnkq->tnm", x, first_order, totals, optimize=True
            )
            complete[unit][own[:, :, None], own[:, None, :]] -= np.tensordot(
                second_order, x[:, :, None] * x[:, None, :], axes=(0, 0)
            )
            # Compiled code has one shape, so the last cell is repeated to fill it.
            filled = np.arange(min(len(positions), most_cells)).clip(max=len(x) - 1)
            derivatives.append(first_order[:, filled] if on_device else first_order.astype(kind))
        given = derivatives, tile_cell, x[tile_cell], features, counts, posterior, monomials
        products, own_scores = spread(*given, with_scores=with_scores)
        hidden[unit] += np.asarray(products)
        if scores is not None:
            scores[positions] = np.asarray(own_scores)[..., order]
    hidden = hidden[:, order[:, None], order]
    information = complete.transpose(0, 3, 1, 4, 2).reshape(hidden.shape) - hidden
    movable = np.tile(equations.movable(), columns)
    return Curvature(
        gradient.reshape(units, -1) * movable,
        positive(information * movable * movable[:, None]),
        None if scores is None else scores * movable,
    )


def _goes_to_device(patterns: Patterns, grid: Grid) -> bool:
    return offload.takes(len(patterns.cell) * len(grid.log_weights))


def _even_chunks(
    model: Model, patterns: Patterns, per_pattern: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """`Patterns.chunks`, but large and of one shape. The padding has counts of 0."""
    by_unit = itertools.groupby(patterns.chunks(model.design.unit), lambda chunk: chunk[0])
    whole = {
        unit: [np.vstack(each) for each in list(zip(*own, strict=True))[1:]]
        for unit, own in by_unit
    }
    tiles, height = np.mean([positions.shape for positions, _ in whole.values()], axis=0)
    step = int(np.clip(_VALUES_ON_DEVICE // (height * per_pattern), 1, np.ceil(tiles)))
    for unit, (positions, counts) in whole.items():
        for first in range(0, len(positions), step):
            wanted = np.arange(first, first + step)
            own = wanted.clip(max=len(positions) - 1)
            yield unit, positions[own], counts[own] * (own == wanted)[:, None]


def _tables(
    model: Model, patterns: Patterns, cells: np.ndarray, grid: Grid, positions: np.ndarray
) -> tuple[np.ndarray, Array]:
    """Each tile's table, and the nodes' log-weights."""
    present, tile_cell = np.unique(patterns.cell[positions[:, 0]], return_inverse=True)
    table = items.table(model.equations.table_parts, cells[present], grid.nodes)
    return table[tile_cell], grid.log_weights_for(table)


def _log_probabilities(table: Array, log_weights: Array, features: Array) -> Array:
    return integrate(table, log_weights, features)[0]


def _expected_counts(
    table: Array, log_weights: Array, features: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """The posterior (tile, node, pattern), the features as doubles, and (tile, node, row)."""
    features = features.astype(float)
    posterior = integrate(table, log_weights, features.mT)[1]
    return posterior, features, (posterior * counts[:, None]) @ features


def _score_products(
    derivatives: list[Array],
    tile_cell: Array,
    design: Array,
    features: Array,
    counts: Array,
    posterior: Array,
    monomials: Array,
    with_scores: bool,
) -> tuple[Array, Array | None]:
    """The summed posterior covariance of the complete-data scores, and each pattern's mean."""
    xp, parts, row = namespace(posterior), [], 0
    weights = _polynomial_weights(posterior, monomials)[:, 1 - with_scores :]
    weights, features, design, counts = (
        each.astype(derivatives[0].dtype) for each in (weights, features, design, counts)
    )
    for each in derivatives:
        shape = each.shape[2:4]
        answers = features[..., row : (row := row + shape[0] * shape[1])]
        parts.append(_project(each, tile_cell, answers.reshape(*counts.shape, *shape), weights))
    spread = xp.concatenate(parts, axis=-1)
    if design.shape[-1] > 1:
        spread = spread[..., None, :] * design[:, None, None, :, None]
        spread = spread.reshape(*spread.shape[:3], spread.shape[3] * spread.shape[4])
    stacked = spread[:, int(with_scores) :] * xp.sqrt(counts)[:, None, :, None]
    stacked = stacked.reshape(-1, spread.shape[-1])
    return stacked.T @ stacked, spread[:, 0] if with_scores else None


def _monomials(nodes: np.ndarray, degree: int, classes: int) -> np.ndarray:
    """(monomial, node), the constant first. A class off the scale has its indicator among them."""
    nodes = np.atleast_2d(nodes)
    powers = itertools.product(range(degree + 1), repeat=len(nodes))
    powers = np.array([each for each in powers if sum(each) <= degree])
    monomials = ((nodes / np.abs(nodes).max()) ** powers[..., None]).prod(axis=1)
    indicators = np.eye(classes * (degree > 0), classes)
    monomials = np.asarray(scipy.linalg.block_diag(monomials, indicators))
    monomials[0] = 1
    return monomials


def _polynomial_weights(posterior: Array, monomials: Array) -> Array:
    """The posterior times its orthonormal polynomials.

    (tile, node, pattern) to (tile, polynomial, pattern, node).
    """
    xp, posterior = namespace(posterior), posterior.transpose(0, 2, 1)
    products = (monomials[:, None] * monomials).reshape(-1, monomials.shape[1])
    gram = (posterior @ products.T).reshape(*posterior.shape[:2], len(monomials), -1)
    gram += 1e-13 * np.eye(len(monomials))
    mixing = xp.linalg.inv(xp.linalg.cholesky(gram)).transpose(0, 2, 1, 3)
    return (mixing @ monomials) * posterior[:, None]


def _project(derivatives: Array, tile_cell: Array, features: Array, weights: Array) -> Array:
    """Complete-data scores summed with the weights: (tile, degree, pattern, parameter x item)."""
    count, _, size, rows, nodes = derivatives.shape
    by_row = derivatives.transpose(3, 1, 4, 0, 2).reshape(rows, -1, 1, nodes, count * size)
    total = namespace(weights).zeros((*weights.shape[:-1], count, size), weights.dtype)
    for row in range(rows):
        summed = (weights @ by_row[row][tile_cell]).reshape(total.shape)
        total += summed * features[..., row].copy()[:, None, :, None, :]
    return total.reshape(*total.shape[:-2], count * size)
