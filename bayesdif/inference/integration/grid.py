"""The integrator with one grid for everyone."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bayesdif.inference.integration.grid_choice import choose_grid, extent
from bayesdif.inference.integration.grid_information import curvature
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
    integrate,
    pattern_log_probabilities,
    pattern_posteriors,
)
from bayesdif.model.likelihood.packed import Capacity, PackedResponses
from bayesdif.model.likelihood.patterns import collapse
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
        return pattern_log_probabilities(self.model, self.patterns, cells, self.grid)

    def curvature(self, cells: np.ndarray, with_scores: bool = False) -> Curvature:
        return curvature(self.model, self.patterns, cells, self.grid, with_scores)

    def posteriors(
        self, cells: np.ndarray, generator: np.random.Generator
    ) -> Iterator[PersonPosteriors]:
        nodes = np.atleast_2d(self.grid.nodes)
        for _, positions, counts in self.patterns.chunks(self.model.design.unit):
            weights = self._posteriors(cells, positions, on_scale=True)
            yield PersonPosteriors(positions[counts > 0], nodes, weights[counts > 0])

    def off_scale(self, cells: np.ndarray) -> np.ndarray:
        found = super().off_scale(cells)
        for _, positions, _ in self.patterns.chunks(self.model.design.unit) if found.size else ():
            found[positions] = self._posteriors(cells, positions, False)[..., -found.shape[1] :]
        return found

    def draw_z(self, cells: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """For one trait. A draw is spread evenly around its node, so it needs a finer grid."""
        of_person = self.patterns.of_person
        order, starts = self.patterns.persons_in_order()
        z = np.empty((len(of_person), 1))
        for own, (nodes,), weights in self.finer(6).posteriors(cells, generator):
            persons = order[starts[own[0]] : starts[own[-1] + 1]]
            row = of_person[persons] - own[0]
            node = nodes_at_shares(weights, row, generator.random(len(row)))
            jitter = (generator.random(len(row)) - 0.5) * (nodes[1] - nodes[0])
            z[persons, 0] = nodes[node] + jitter
        return z

    def pointwise(self, centre: np.ndarray, cells: CellsOfDraws, draws: int) -> list[PointwiseJob]:
        model, patterns = self.model, self.patterns
        kind = float if model.items.is_continuous.any() else np.float32
        nodes = self.grid.nodes.astype(kind)

        def job(positions: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            present, tile_cell = np.unique(patterns.cell[positions[:, 0]], return_inverse=True)
            features = patterns.features[positions].mT.astype(kind)
            size = self.grid.log_weights.size * max(positions.size, features[..., 0].size)
            step, values = max(1, _VALUES_AT_ONCE // size), np.empty((draws, *positions.shape))
            for first in range(0, draws, 8 * step):
                own = cells(present, np.s_[first : first + 8 * step]).astype(kind)
                tables = items.table(model.equations.table_parts, own, nodes)
                log_weights = self.grid.log_weights_for(tables)
                for k in range(0, len(tables), step):
                    found = integrate(tables[k : k + step, tile_cell], log_weights, features)[0]
                    values[first + k : first + k + len(found)] = found
            return positions[counts > 0], values[:, counts > 0]

        chunks = patterns.chunks(model.design.unit)
        return [partial(job, positions, counts) for _, positions, counts in chunks]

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

    def _posteriors(self, cells: np.ndarray, positions: np.ndarray, on_scale: bool) -> np.ndarray:
        """(tile, pattern, node)."""
        model, grid = self.model, self.grid
        return pattern_posteriors(model, self.patterns, cells, grid, positions, on_scale)[1].mT

    def _with_side(self, side: int) -> Self:
        return replace(self, grid=normal_grid(side, extent(self.grid)[1], self.model.items.traits))
