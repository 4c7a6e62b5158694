"""The integrator with one grid for everyone."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bayesdif.inference.integration.grid_choice import choose_grid, extent
from bayesdif.inference.integration.grid_information import curvature, log_likelihood
from bayesdif.inference.integration.integrator import (
    CellsOfDraws,
    Curvature,
    Integrator,
    PersonPosteriors,
    PointwiseJob,
    nodes_at_shares,
)
from bayesdif.model import items
from bayesdif.model.build import Model
from bayesdif.model.likelihood.marginal import (
    pattern_pieces,
    piece_posteriors,
)
from bayesdif.model.likelihood.packed import Capacity, PackedResponses
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.pieces import ROWS_PER_STEP, Piece
from bayesdif.model.likelihood.quadrature import Grid, normal_grid

_VALUES_AT_ONCE = 200_000


@dataclass(frozen=True, eq=False)
class GridIntegrator(Integrator):
    grid: Grid  # pyright: ignore[reportIncompatibleVariableOverride]

    @classmethod
    def at(cls, model: Model, cells: np.ndarray) -> Self:
        """On the coarsest grid that is accurate there."""
        patterns = collapse(model)
        return cls(model, patterns, choose_grid(model, patterns, cells, None))

    def verified(self, cells: np.ndarray) -> tuple[Self, bool]:
        grid = choose_grid(self.model, self.patterns, cells, self.grid)
        return replace(self, grid=grid), extent(grid)[0] <= 1.5 * extent(self.grid)[0]

    def finer(self, times: int) -> Self:
        return self._with_side(round(extent(self.grid)[0] * times ** (1 / self.model.items.traits)))

    def log_likelihood(self, cells: np.ndarray) -> np.ndarray:
        return log_likelihood(self.model, self.patterns, cells, self.grid)

    def curvature(self, cells: np.ndarray, with_scores: bool = False) -> Curvature:
        return curvature(self.model, self.patterns, cells, self.grid, with_scores)

    def posteriors(
        self, cells: np.ndarray, generator: np.random.Generator
    ) -> Iterator[PersonPosteriors]:
        nodes, numbers = np.atleast_2d(self.grid.nodes), np.arange(len(self.patterns.cell))
        for own, _, weights in pattern_pieces(self.model, self.patterns, cells, self.grid, True):
            for first in range(0, weights.shape[1], ROWS_PER_STEP):
                few = np.s_[first : first + ROWS_PER_STEP]
                yield PersonPosteriors(numbers[own][few], nodes, weights.T[few])

    def off_scale(self, cells: np.ndarray) -> np.ndarray:
        found = super().off_scale(cells)
        if found.size:
            for own, _, weights in pattern_pieces(self.model, self.patterns, cells, self.grid):
                found[own] = weights[-found.shape[1] :].T
        return found

    def draw_z(self, cells: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """For one trait. A draw is spread evenly around its node, so it needs a finer grid."""
        of_person = self.patterns.of_person
        order, starts = self.patterns.persons_in_order()
        z, uniform = np.empty((len(of_person), 1)), np.empty((2, len(of_person)))
        # In this order a saved fit gives the same plausible values in every release.
        for _, positions, _ in self.patterns.chunks(self.model.design.unit):
            persons = order[starts[positions.min()] : starts[positions.max() + 1]]
            uniform[:, persons] = generator.random((2, len(persons)))
        for own, (nodes,), weights in self.finer(6).posteriors(cells, generator):
            persons = order[starts[own[0]] : starts[own[-1] + 1]]
            row = of_person[persons] - own[0]
            node = nodes_at_shares(weights, row, uniform[0, persons])
            jitter = (uniform[1, persons] - 0.5) * (nodes[1] - nodes[0])
            z[persons, 0] = nodes[node] + jitter
        return z

    def pointwise(self, centre: np.ndarray, cells: CellsOfDraws, draws: int) -> list[PointwiseJob]:
        model, patterns = self.model, self.patterns
        kind = float if model.items.is_continuous.any() else np.float32
        nodes = self.grid.nodes.astype(kind)

        def job(present: np.ndarray, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
            size = self.grid.log_weights.size * max(piece.features.shape)
            step, values = max(1, _VALUES_AT_ONCE // size), np.empty((draws, len(piece.cell)))
            for first in range(0, draws, 8 * step):
                own = cells(present, np.s_[first : first + 8 * step]).astype(kind)
                tables = items.table(model.equations.table_parts, own, nodes)
                for k in range(0, len(tables), step):
                    found = piece_posteriors(piece, tables[k : k + step], self.grid)[0]
                    values[first + k : first + k + len(found)] = found
            return np.arange(piece.patterns.start, piece.patterns.stop), values

        return [partial(job, run.cells, piece) for run in patterns.runs for piece in run.pieces]

    def padding_cost(self) -> tuple[Hashable, int]:
        return None, len(self.patterns.cell) * len(self.grid.log_weights)

    @classmethod
    def pack_alike(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls, integrators: Sequence[Self], single: bool, capacity: Callable[[int], Capacity]
    ) -> list[tuple[Self, PackedResponses]]:
        from bayesdif.model.likelihood import tiles  # It imports JAX.

        side = max(extent(each.grid)[0] for each in integrators)
        finest = [each._with_side(side) for each in integrators]
        room = capacity(len(finest[0].grid.log_weights))
        packed = tiles.pack_alike([each.patterns for each in finest], single, room)
        return list(zip(finest, packed, strict=True))

    def _with_side(self, side: int) -> Self:
        return replace(self, grid=normal_grid(side, extent(self.grid)[1], self.model.items.traits))
