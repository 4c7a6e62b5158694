"""Marginal maximum likelihood for one trait, under equality constraints across groups.

The values are (group, item parameters on the common trait + its mean and log SD). A *numbering*
gives each a number: equal numbers are one parameter, and -1 is fixed. Shape parameters such as
guessing keep their priors, without which they are often not estimable.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdif.inference.finite_differences import item_derivatives
from bayesdif.inference.integration.grid_choice import choose_grid
from bayesdif.inference.integration.grid_information import curvature
from bayesdif.inference.newton import halve_step, shortened
from bayesdif.model import items as item_tables
from bayesdif.model.build import Model
from bayesdif.model.families import SHAPE_PARAMETERS
from bayesdif.model.items import rescale
from bayesdif.model.likelihood.marginal import integrate
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.pieces import ROWS_PER_STEP
from bayesdif.model.parameters.start import rough_position

MEAN, LOG_SD = -2, -1
_MOST_STEPS = 100
_STEEPEST = 8


class Solution(NamedTuple):
    """Values, and what is known there."""

    values: np.ndarray
    log_likelihood: float
    height: float
    """The log-likelihood plus the log priors."""
    gradient: np.ndarray
    information: np.ndarray | None = None
    """(group, value, value), perhaps from nearby values."""
    converged: bool = False


class Problem:
    """Responses under a model without covariates."""

    def __init__(self, model: Model) -> None:
        groups, equations = len(model.responses.groups), model.equations
        # Each group as a unit of its own puts the curvature in the groups' own parameters.
        by_group = equations.design._replace(within=np.ones((groups, 1)), membership=np.eye(groups))
        self.model = dataclasses.replace(
            model,
            equations=dataclasses.replace(equations, design=by_group),
            design=dataclasses.replace(model.design, unit=np.arange(groups)),
        )
        patterns = self.patterns = collapse(model)
        self.pieces = [
            (cell, patterns.features[rows].T.astype(float), patterns.count[rows])
            for cell in range(groups)
            for own in [np.flatnonzero(patterns.cell == cell)]
            for rows in np.array_split(own, -(-len(own) // ROWS_PER_STEP))
        ]
        start, shared = equations.common(rough_position(model)), equations.shared
        self.multiplier = np.append(shared.multiplier, [1, 1])
        self.unit = shared.source == model.unit_slopes.get(0, -1)
        self.start = np.tile(
            np.append(np.where(self.unit, shared.multiplier, start), [0, 0]), (groups, 1)
        )
        self.prior_mean, self.prior_precision = np.zeros((2, self.start.shape[1]))
        for name, rows in model.table.sites.items():
            if name in SHAPE_PARAMETERS and SHAPE_PARAMETERS[name].needs_prior:
                self.prior_mean[rows.place] = [prior.mean for prior in rows.prior]
                self.prior_precision[rows.place] = [prior.sd**-2 / groups for prior in rows.prior]
        self.grid = choose_grid(model, patterns, self.cells(self.start), None, 1.0)

    def numbering(self, free: np.ndarray) -> np.ndarray:
        """The items of the mask `free` differ. If all do, every group has its own scale."""
        model, items = self.model, self.model.items
        own = np.arange(self.start.size).reshape(self.start.shape) + self.start.shape[1]
        differs = (model.equations.differences.multiplier != 0) & free[items.owner]
        for batch in items.batches:
            differs[batch.shapes] &= not batch.family.shared_shape
        own[:, :MEAN] = np.where(
            differs, own[:, :MEAN], np.where(self.unit, -1, model.equations.shared.source)
        )
        scaled = np.full(len(own), free.all())
        scaled[model.responses.baseline] = True
        own[scaled, MEAN] = -1
        if not self.unit.any():
            own[model.responses.baseline if items.tied.size else scaled, LOG_SD] = -1
        return np.unique(np.append(own, -1), return_inverse=True)[1][:-1].reshape(own.shape) - 1

    def cells(self, values: np.ndarray) -> np.ndarray:
        """(group, parameter): on each group's standardized trait."""
        sd = np.exp(values[:, LOG_SD, None, None])
        return rescale(values[:, :MEAN], self.model.items.predictors, values[:, MEAN, None], sd)

    def solve(self, numbering: np.ndarray) -> Solution:
        """From the rough start, ending on a grid that is fine enough for tests."""
        rough = self.maximize(numbering, self._evaluate(self.start), 0.5)
        cells, n = self.cells(rough.values), self.model.items.predictors
        cells[:, :n] = cells[:, :n].clip(-_STEEPEST, _STEEPEST)
        tolerance = 3e-4 * max(1, self.patterns.count.sum() / 3000)
        self.grid = choose_grid(self.model, self.patterns, cells, self.grid, tolerance)
        return self.maximize(
            numbering, self._evaluate(rough.values)._replace(information=rough.information)
        )

    def maximize(self, numbering: np.ndarray, at: Solution, tolerance: float = 1e-6) -> Solution:
        """Newton steps from a solution of any numbering, renewing the information if they slow."""
        design, tied = self._design(numbering), self._tied(numbering, at.values)
        inverse, last, fresh = None, np.inf, False
        for _ in range(_MOST_STEPS):
            if at.information is None:
                at, inverse, fresh = at._replace(information=self.information(at)), None, True
            assert at.information is not None
            inverse = _inverse(design, at.information) if inverse is None else inverse
            # Values that break the constraints are mended in the first step, at least cost.
            gap = tied - at.values
            gradient = np.einsum("gvp,gv->p", design, at.gradient - np.matvec(at.information, gap))
            step, mending = inverse @ gradient, bool(gap.any())
            if (gain := step @ gradient) < tolerance and not mending:
                return at._replace(converged=True)
            if gain > 0.2 * last and not fresh:
                at = at._replace(information=None)
                continue
            step = shortened(step, 1.5 + np.abs(gap).max())
            floor = -np.inf if mending else at.height - 1e-9
            _, found, rose = halve_step(
                lambda step, tied=tied: self._evaluate(tied + design @ step),
                0 * step,
                step,
                floor,
                tries=10,
            )
            if not rose:
                if fresh:
                    break
                at = at._replace(information=None)
                continue
            at, tied = found._replace(information=at.information), found.values
            last, fresh = np.inf if mending else gain, False
        return at._replace(converged=bool(last < 1e-3))

    def covariance(
        self, numbering: np.ndarray, information: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The design (group, value, parameter), and the parameters' covariance."""
        design = self._design(numbering)
        return design, _inverse(design, information)

    def count(self, numbering: np.ndarray) -> int:
        """The parameters that some responses bear on."""
        given = np.pad(
            self.model.responses.answered[:, self.model.items.owner] > 0,
            ((0, 0), (0, 2)),
            constant_values=True,
        )
        return len(np.unique(numbering[given & (numbering >= 0)]))

    def information(self, at: Solution, degree: int = 2) -> np.ndarray:
        """(group, value, value): the observed information, by the chain rule."""
        n, cells = self.model.items.predictors, self.cells(at.values)
        found = curvature(self.model, self.patterns, cells, self.grid, degree=degree)
        jacobian, slopes, locations = self._jacobian(at.values), np.arange(n), n + np.arange(n)
        bending = np.zeros((*at.values.shape, at.values.shape[1]))
        bending[:, MEAN, slopes] = found.gradient[:, locations]
        bending[:, LOG_SD, slopes] = found.gradient[:, slopes] * np.exp(at.values[:, LOG_SD, None])
        bending[:, LOG_SD, LOG_SD] = np.vecdot(found.gradient[:, slopes], cells[:, slopes]) / 2
        return (
            jacobian.mT @ found.information @ jacobian
            - bending
            - bending.mT
            + np.diag(self.prior_precision)
        )

    def _design(self, numbering: np.ndarray) -> np.ndarray:
        return (numbering[..., None] == np.arange(numbering.max() + 1)) * self.multiplier[:, None]

    def _tied(self, numbering: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Values that keep the constraints: of those that are to be equal, the largest group's."""
        order = np.argsort(self.model.responses.sizes)
        chosen = np.zeros(numbering.max() + 2)
        chosen[numbering[order]] = (values / self.multiplier)[order]
        tied = np.where(numbering < 0, values, chosen[numbering] * self.multiplier)
        return np.where(np.abs(tied - values) < 1e-9, values, tied)

    def _jacobian(self, values: np.ndarray) -> np.ndarray:
        """(group, standardized parameter, value)."""
        n, size = self.model.items.predictors, values.shape[1]
        jacobian, own = np.tile(np.eye(size - 2, size), (len(values), 1, 1)), np.arange(n)
        jacobian[:, own, own] = sd = np.exp(values[:, LOG_SD, None])
        jacobian[:, own, LOG_SD], jacobian[:, n + own, MEAN] = values[:, :n] * sd, values[:, :n]
        jacobian[:, n + own, own] = values[:, MEAN, None]
        return jacobian

    def _evaluate(self, values: np.ndarray) -> Solution:
        batches = self.model.items.batches
        cells = self.cells(values)
        (nodes, log_weights) = self.grid
        table = item_tables.table(batches, cells, nodes)
        expected, total, gradient = np.zeros_like(table), 0.0, np.zeros_like(cells)
        for cell, features, counts in self.pieces:
            log_probability, posterior = integrate(table[cell], log_weights, features)
            total += float(counts @ log_probability)
            expected[cell] += features @ (posterior * counts).T
        for batch, counts in item_tables.by_batch(batches, expected):
            rows = partial(batch.rows, trait=nodes)
            by_row = item_derivatives(rows, cells, batch.positions)
            gradient[:, batch.positions] = np.einsum("pgikq,gikq->gip", by_row, counts)
        pull = (values - self.prior_mean) * self.prior_precision
        height = total - 0.5 * (pull * (values - self.prior_mean)).sum()
        return Solution(values, total, height, np.vecmat(gradient, self._jacobian(values)) - pull)


def _inverse(design: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Negative curvature counts by its size, and none gives a huge variance."""
    values, vectors = np.linalg.eigh((design.mT @ information @ design).sum(axis=0))
    return (vectors / np.maximum(np.abs(values), 1e-7)) @ vectors.T
