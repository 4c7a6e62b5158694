"""The log-likelihood's gradient and observed information, without autodiff over persons.

Louis' (1982) identity: the information is the complete-data information, which needs only the
expected counts, minus the posterior covariance of each person's complete-data score. That
score is smooth in the trait, so a few orthogonal polynomials carry its covariance. The small
table of log-probabilities is differenced numerically, which serves every family alike.
"""

import itertools
from functools import partial

import numpy as np
import scipy.linalg

from bayesdif.inference.finite_differences import item_derivatives_and_hessians
from bayesdif.inference.integration.integrator import Curvature, positive
from bayesdif.model.build import Model
from bayesdif.model.likelihood.marginal import pattern_posteriors
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid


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
    for unit, positions, counts in patterns.chunks(model.design.unit):
        present, first, tile_cell = np.unique(
            patterns.cell[positions[:, 0]], return_index=True, return_inverse=True
        )
        posterior = pattern_posteriors(model, patterns, cells, grid, positions)[1]
        features = patterns.features[positions].astype(float)
        expected = np.add.reduceat((posterior * counts[:, None]) @ features, first)
        weights = _polynomial_weights(posterior, np.asarray(grid.nodes), degree)[
            :, 1 - with_scores :
        ]
        projected = np.empty((*weights.shape[:-1], size))
        x, row = design[present], 0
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
            answers = features[..., rows].reshape(*positions.shape, *shape)
            projected[..., own.T] = _project(first_order, tile_cell, answers, weights)
        spread = projected[..., None, :] * x[tile_cell][:, None, None, :, None]
        spread = spread.reshape(*projected.shape[:-1], -1)
        if scores is not None:
            scores[positions], spread = spread[:, 0], spread[:, 1:]
        stacked = (spread * np.sqrt(counts)[:, None, :, None]).reshape(-1, columns * size)
        hidden[unit] += stacked.T @ stacked
    information = complete.transpose(0, 3, 1, 4, 2).reshape(hidden.shape) - hidden
    movable = np.tile(equations.movable(), columns)
    return Curvature(
        gradient.reshape(units, -1) * movable,
        positive(information * movable * movable[:, None]),
        None if scores is None else scores * movable,
    )


def _polynomial_weights(posterior: np.ndarray, nodes: np.ndarray, degree: int) -> np.ndarray:
    """The posterior times its orthonormal polynomials, the constant first.

    (tile, node, pattern) to (tile, polynomial, pattern, node). A class off the scale has its
    indicator among them.
    """
    nodes, posterior = np.atleast_2d(nodes), posterior.transpose(0, 2, 1)
    powers = itertools.product(range(degree + 1), repeat=len(nodes))
    powers = np.array([each for each in powers if sum(each) <= degree])
    monomials = ((nodes / np.abs(nodes).max()) ** powers[..., None]).prod(axis=1)
    classes = posterior.shape[-1] - nodes.shape[1]
    indicators = np.eye(classes * (degree > 0), classes)
    monomials = np.asarray(scipy.linalg.block_diag(monomials, indicators))
    monomials[0] = 1
    products = (monomials[:, None] * monomials).reshape(-1, monomials.shape[1])
    gram = (posterior @ products.T).reshape(*posterior.shape[:2], len(monomials), -1)
    gram += 1e-13 * np.eye(len(monomials))
    mixing = np.linalg.inv(np.linalg.cholesky(gram)).transpose(0, 2, 1, 3)
    return (mixing @ monomials) * posterior[:, None]


def _project(
    derivatives: np.ndarray, tile_cell: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Complete-data scores summed with the weights: (tile, degree, pattern, parameter, item)."""
    count, _, items, rows, nodes = derivatives.shape
    by_row = derivatives.transpose(3, 1, 4, 0, 2).reshape(rows, -1, 1, nodes, count * items)
    total = np.zeros((*weights.shape[:-1], count, items))
    for row in range(rows):
        summed = (weights @ by_row[row][tile_cell]).reshape(total.shape)
        total += summed * np.ascontiguousarray(features[..., row])[:, None, :, None, :]
    return total
