"""The integrator with a few nodes for each person, by importance sampling.

For the likelihood and its curvature the nodes follow the parameters but keep their random numbers,
so that those are smooth functions, and a mode can be found.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import jax
import numpy as np
from scipy.special import logsumexp, softmax

from bayesdif.inference.finite_differences import forward_difference
from bayesdif.inference.integration import node_placement
from bayesdif.inference.integration.integrator import (
    CellsOfDraws,
    Curvature,
    Integrator,
    PersonPosteriors,
    PointwiseJob,
    positive,
)
from bayesdif.inference.integration.node_placement import Normals
from bayesdif.model.build import Model
from bayesdif.model.likelihood import on_person_nodes
from bayesdif.model.likelihood.on_person_nodes import Persons, line_up
from bayesdif.model.likelihood.packed import Capacity, PackedResponses
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.likelihood.tiles import allows_single_precision
from bayesdif.model.parameters.equations import register_with_jax

_MOST_NODES = 64
_NODES_PER_POSTERIOR = 32
_NODES_FOR_POINTWISE = 48
_STEPS_AT_ONCE = 8
_DRAWS_AT_ONCE = 50
_DIFFERENCE_STEP = 2e-3
"""Large, since the gradient is in single precision."""


@dataclass(frozen=True, eq=False)
class PersonNodes(Integrator):
    start: Normals | None = None
    """Where the search for each person's posterior begins."""
    times: int = 1
    """The usual number of nodes."""

    def __post_init__(self) -> None:
        register_with_jax()

    @classmethod
    def near(cls, model: Model, cells: np.ndarray) -> Self:
        """One that finds the posteriors quickly under parameters like these."""
        made = cls(model, collapse(model, apart=True), None)
        return replace(made, start=node_placement.approximate(model.items, cells, made.persons))

    @cached_property
    def persons(self) -> Persons:
        return line_up(self.patterns)

    def finer(self, times: int) -> Self:
        return replace(self, times=times * self.times)

    def log_likelihood(self, cells: np.ndarray) -> np.ndarray:
        terms = self._joint(cells, self._smooth_nodes(cells, self.persons))
        return self.persons.unpacked(np.asarray(logsumexp(terms, axis=2)))

    def curvature(self, cells: np.ndarray, with_scores: bool = False) -> Curvature:
        """By differences of the compiled gradient. All cells move at once."""
        persons, equations = self.persons, self.model.equations
        grid, tile_cell = self._smooth_nodes(cells, persons), persons.cell.ravel()
        design = equations.design.within[tile_cell]
        # (unit, design column, tile)
        regression = equations.design.membership[:, None, tile_cell] * design.T

        def gradient(at: np.ndarray) -> np.ndarray:
            by_tile = on_person_nodes.derivatives(equations.batches, at, grid, persons)[1]
            return np.asarray(by_tile, dtype=float).reshape(len(design), -1)

        (units, columns, _), size = regression.shape, cells.shape[1]
        centre, movable = gradient(cells), equations.movable()
        information = np.zeros((units, columns, size, columns, size))
        for place, axis in zip(np.flatnonzero(movable), np.eye(size)[movable], strict=True):
            change = -forward_difference(gradient, cells, axis, centre, _DIFFERENCE_STEP)
            information[:, :, place] = (regression[:, :, None] * design.T) @ (change * movable)
        information = information.reshape(units, columns * size, -1)
        return Curvature(
            (regression @ (centre * movable)).reshape(units, -1),
            positive((information + information.transpose(0, 2, 1)) / 2),
            self._scores(cells) if with_scores else None,
        )

    def posteriors(
        self, cells: np.ndarray, generator: np.random.Generator
    ) -> Iterator[PersonPosteriors]:
        items, persons = self.model.items, self.persons
        pairs = self.times * (1 + _NODES_PER_POSTERIOR // (2 * items.traits + 2))
        normals = node_placement.approximate(items, cells, persons, self.start)
        grid = node_placement.draw(normals, pairs, generator)
        nodes, terms = (
            persons.unpacked(np.moveaxis(np.asarray(each), -1, 2))
            for each in (grid.nodes, self._joint(cells, grid))
        )
        for own in np.array_split(np.arange(len(nodes)), 1 + len(nodes) // 500):
            yield PersonPosteriors(own, nodes[own], softmax(terms[own], axis=-1))

    def draw_z(self, cells: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Each person takes one of their nodes, by its weight."""
        z = np.empty((len(self.patterns.cell), self.model.items.traits))
        for own, nodes, weights in self.finer(3).posteriors(cells, generator):
            picked = (weights / generator.exponential(size=weights.shape)).argmax(axis=-1)
            z[own] = nodes[np.arange(len(own)), :, picked]
        return z[self.patterns.of_person]

    def pointwise(self, centre: np.ndarray, cells: CellsOfDraws, draws: int) -> list[PointwiseJob]:
        """On nodes that stay in place over the draws."""
        items, persons = self.model.items, self.persons
        pairs = -(-_NODES_FOR_POINTWISE // (2 * items.traits + 2))
        normals = node_placement.approximate(items, centre, persons)
        ends = np.append(0, np.cumsum((persons.counts > 0).sum(axis=(1, 2))))

        def job(first: int) -> tuple[np.ndarray, np.ndarray]:
            # The last few steps are taken again, so that all jobs share compiled code.
            last = min(first + _STEPS_AT_ONCE, len(ends) - 1)
            steps = np.s_[max(last - _STEPS_AT_ONCE, 0) : last]
            own, around = jax.tree.map(lambda array: array[steps], (persons, normals))
            by_tile = replace(own, cell=np.arange(own.cell.size).reshape(own.cell.shape))
            grid = node_placement.draw(around, pairs, np.random.default_rng(first))
            with jax.enable_x64(True):
                on_device = jax.device_put((grid, by_tile))
                values = [
                    own.unpacked(on_person_nodes.log_marginal(items.batches, at, *on_device))
                    for start in range(0, draws, _DRAWS_AT_ONCE)
                    for at in cells(own.cell.ravel(), np.s_[start : start + _DRAWS_AT_ONCE])
                ]
            patterns = np.arange(ends[first], ends[last])
            return patterns, np.array(values)[:, -len(patterns) :]

        return [partial(job, first) for first in range(0, len(ends) - 1, _STEPS_AT_ONCE)]

    def padding_cost(self) -> tuple[Hashable, int]:
        """Persons are not padded, so the cells must be of the same sizes."""
        return np.bincount(self.patterns.cell).tobytes(), len(self.patterns.cell)

    @classmethod
    def pack_alike(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls, integrators: Sequence[Self], single: bool, capacity: Callable[[int], Capacity]
    ) -> list[tuple[Self, PackedResponses]]:
        single = single and all(allows_single_precision(each.patterns) for each in integrators)
        room = capacity(_MOST_NODES)
        return [(each, line_up(each.patterns, single, capacity=room)) for each in integrators]

    def node_source(
        self, cells: np.ndarray, responses: PackedResponses
    ) -> Callable[[np.random.Generator], Grid]:
        assert isinstance(responses, Persons)
        normals = node_placement.approximate(self.model.items, cells, responses)
        pairs = self.times * node_placement.usual_pairs(self.model.items, responses)
        return node_placement.NodeSource(normals, pairs)

    def starting_sites(
        self, cells: np.ndarray, responses: PackedResponses
    ) -> dict[str, np.ndarray]:
        assert isinstance(responses, Persons)
        return {"traits": node_placement.approximate(self.model.items, cells, responses).mean}

    def _smooth_nodes(self, cells: np.ndarray, persons: Persons) -> Grid:
        return self.node_source(cells, persons)(np.random.default_rng(0))

    def _joint(self, cells: np.ndarray, grid: Grid) -> np.ndarray:
        with jax.enable_x64(True):
            terms = on_person_nodes.joint(self.model.items.batches, cells, grid, self.persons)
        return np.asarray(terms, dtype=float)

    def _scores(self, cells: np.ndarray) -> np.ndarray:
        patterns, equations = self.patterns, self.model.equations
        persons = line_up(patterns, height=1)
        grid = self.finer(4)._smooth_nodes(cells, persons)
        by_tile = on_person_nodes.derivatives(equations.batches, cells, grid, persons)[1]
        scores = (
            persons.unpacked(by_tile[:, :, None]) * equations.movable() / patterns.count[:, None]
        )
        by_term = equations.design.within[patterns.cell, :, None] * scores[:, None]
        return by_term.reshape(len(scores), -1)
