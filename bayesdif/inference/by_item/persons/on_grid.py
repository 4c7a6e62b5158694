"""Each person takes a node of the grid, from their exact posterior. The items then see counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import pick, uniforms
from bayesdif.inference.by_item.persons.completed import Completed, by_category, empty, predictors
from bayesdif.model import items
from bayesdif.model.arrays import STATIC, Array, inner, row_sums, take
from bayesdif.model.build import Model
from bayesdif.model.families.base import LINKS
from bayesdif.model.items import ItemBatch
from bayesdif.model.likelihood.packed import Capacity, round_up
from bayesdif.model.likelihood.patterns import runs
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.equations import Equations

_PERSONS_PER_STEP = 512
_LOOKUPS = 8
"""For each person at a time. XLA adds so many without storing them."""
_MOSTLY_ANSWERED = 0.25
_INSIDE = "promise_in_bounds"


class Matrices(NamedTuple):
    """For persons who answered much of the test, so that matrix products pay."""

    features: Array
    """(step, tile, row, person). The last row is 1, and stands for all that are always 1."""
    cell: Array
    weight: Array
    """(step, tile, person); 0 for padding."""
    source: Array
    """(table row + 1,): where each is in `features`, and last the weights' place."""

    def tally(
        self,
        batches: tuple[ItemBatch, ...],
        table: jax.Array,
        log_weights: jax.Array,
        key: jax.Array,
    ) -> tuple[Array, Array]:
        """From (cell, row, node) and (cell, node) to the counts and masses, with those shapes."""
        whole = jnp.concatenate([table, log_weights[:, None]], axis=1)
        merged = jnp.zeros((len(table), self.features.shape[2], table.shape[2]), table.dtype)
        merged = merged.at[:, self.source].add(whole, mode=_INSIDE)

        def step(sums: jax.Array, tiles: tuple) -> tuple[jax.Array, None]:
            features, cell, weight, uniform = tiles
            features = features.astype(table.dtype)
            node = pick(inner(merged.at[cell].get(mode=_INSIDE), features), uniform)
            placed = (node[..., None] == jnp.arange(table.shape[2], dtype="u4")) * weight[..., None]
            return sums.at[cell].add(features @ placed, mode=_INSIDE), None

        steps = self.features, self.cell, self.weight, *uniforms(key, self.weight.shape)
        sums = jax.lax.scan(step, jnp.zeros_like(merged), steps)[0]
        return by_category(batches, sums.at[:, self.source[:-1]].get(mode=_INSIDE)), sums[:, -1]


class Lists(NamedTuple):
    """For persons who answered few of the items: the places of their answers in the table."""

    places: Array
    """(chunk, lookup, person), among all cells' rows. Padding points past the last."""
    step: Array
    """(chunk,)."""
    bounds: Array
    """(step + 1,): where each step's chunks begin."""
    cell: Array
    weight: Array
    """(step, person); 0 for padding."""
    first_row: Array
    """(row,): of the same item."""

    def tally(
        self,
        batches: tuple[ItemBatch, ...],
        table: jax.Array,
        log_weights: jax.Array,
        key: jax.Array,
    ) -> tuple[Array, Array]:
        """As for `Matrices`."""
        places, bounds, nodes = jnp.asarray(self.places), jnp.asarray(self.bounds), table.shape[-1]
        later = (self.first_row != jnp.arange(table.shape[1]))[:, None]
        of_answers = table + later * table.at[:, self.first_row].get(mode=_INSIDE)
        flat = jnp.pad(of_answers.reshape(-1, nodes), ((0, 1), (0, 0)))

        def add(chunk: jax.Array, joint: jax.Array) -> jax.Array:
            return sum((flat.at[own].get(mode=_INSIDE) for own in places[chunk]), joint)

        def step(persons: tuple[jax.Array, ...]) -> jax.Array:
            first, last, cell, uniform = persons
            joint = jax.lax.fori_loop(first, last, add, log_weights.at[cell].get(mode=_INSIDE))
            return pick(joint.T, uniform)

        node = jax.lax.map(
            step, (bounds[:-1], bounds[1:], self.cell, *uniforms(key, self.cell.shape))
        )
        own, weight = (jnp.asarray(each)[self.step][:, None] for each in (node, self.weight))
        counts = (
            jnp.zeros(flat.size, table.dtype).at[places * nodes + own].add(weight, mode=_INSIDE)
        )
        counts = counts[:-nodes].reshape(table.shape)
        return counts, jnp.zeros_like(log_weights).at[self.cell, node].add(
            self.weight, mode=_INSIDE
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OnGrid:
    """A `Completion` whose tiles are the cells."""

    grid: Grid
    responses: Matrices | Lists
    cells: int = field(metadata=STATIC)

    @classmethod
    def of(cls, model: Model, grid: Grid, kind: type, capacity: Capacity) -> "OnGrid":
        responses = model.responses
        answered = responses.answered.sum() / len(responses.group) / len(responses.items)
        dense = answered > _MOSTLY_ANSWERED or model.items.is_continuous.any()
        packed = (_matrices if dense else _lists)(model, responses.frequency.astype(kind), capacity)
        return cls(grid, packed, len(model.design.matrix))

    @property
    def cell(self) -> Array:
        return np.arange(self.cells)

    def start(self, equations: Equations) -> Completed:
        nodes = np.atleast_2d(self.grid.nodes)
        z = np.tile(nodes, (self.cells, 1, 1))
        return empty(equations, z, nodes.shape[1], self.responses.weight.dtype.type)

    def draw(
        self, equations: Equations, cells: Array, last: Completed, key: jax.Array
    ) -> Completed:
        kind, (_, rows, nodes) = last.mass.dtype, last.counts.shape
        table = items.table(equations.table_parts, cells.astype(kind), self.grid.nodes.astype(kind))
        table = jnp.asarray(table)
        log_weights = table[:, rows:].sum(axis=1) + self.grid.log_weights_for(table)
        counts, mass = self.responses.tally(equations.batches, table[:, :rows], log_weights, key)
        z = jnp.broadcast_to(self.grid.nodes, last.z.shape)
        return Completed(z, mass, counts[..., :nodes], counts[..., nodes:])

    def on_scale(self, batches: tuple[ItemBatch, ...], own: Array, data: Completed) -> list[Array]:
        parts = []
        for batch, counts in items.by_batch(batches, data.counts):
            given = predictors(batch, own, data.z), take(own, batch.shapes), LINKS[batch.link]
            terms = batch.family.log_probabilities(*given) * counts
            parts.append(row_sums(terms.reshape(*terms.shape[:2], -1)))
        return parts


def _matrices(model: Model, weight: np.ndarray, capacity: Capacity) -> Matrices:
    cell, responses = model.design.cell, model.responses
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    heights = range(16, _PERSONS_PER_STEP + 1, 16)
    height = min(heights, key=lambda h: (-(-sizes // h)).sum() * (h + 32))
    positions, real = runs(cell[order], height)
    # An item's first row says that it was answered.
    first = _first_rows(model)
    always = (first == np.arange(len(first))) & np.concatenate(
        [
            np.repeat(responses.answered.sum(axis=0)[b.items] == len(cell), b.categories)
            for b in model.items.batches
        ]
    )
    shape = capacity.steps(len(positions), height, len(first), _PERSONS_PER_STEP)
    padding = (0, shape[0] * shape[1] - len(positions)), (0, 0)
    persons = np.pad(order[positions], padding, mode="edge").reshape(*shape, height)

    def features(persons: np.ndarray) -> np.ndarray:
        own = model.items.features(responses.block(persons.ravel()))[:, ~always]
        return np.pad(own, ((0, 0), (0, 1)), constant_values=1).reshape(*persons.shape, -1).mT

    return Matrices(
        features=np.array([features(step) for step in persons]),
        cell=cell[persons[..., 0]].astype(np.uint32),
        weight=weight[persons] * np.pad(real, padding).reshape(persons.shape),
        source=np.append(
            np.where(always, (~always).sum(), np.cumsum(~always) - 1), (~always).sum()
        ),
    )


def _lists(model: Model, weight: np.ndarray, capacity: Capacity) -> Lists:
    """Persons with as many answers share a step, so that little is padding."""
    (person, item, value), cell, first = (
        model.responses.answers,
        model.design.cell,
        _first_rows(model),
    )
    lengths = np.bincount(person, minlength=len(cell))
    height = min(capacity.columns or _PERSONS_PER_STEP, len(cell))
    order = np.lexsort((cell, -(-lengths // _LOOKUPS)))[::-1]
    step, column = np.divmod(np.argsort(order), height)
    chunks = -(-lengths[order[::height]] // _LOOKUPS)
    bounds, row_of_item = (
        np.append(0, np.cumsum(chunks)),
        model.items.in_item_order([np.unique(first)]),
    )
    past = len(model.design.matrix) * len(first)
    places = np.full((round_up(int(bounds[-1])) * _LOOKUPS, height), past, np.uint32)
    line = np.arange(len(person)) + (_LOOKUPS * bounds[step] - np.cumsum(lengths) + lengths)[person]
    places[line, column[person]] = cell[person] * len(first) + row_of_item[item] + value.astype(int)
    cell, weight = (np.pad(each[order], (0, -len(cell) % height)) for each in (cell, weight))
    return Lists(
        places=places.reshape(-1, _LOOKUPS, height),
        step=np.searchsorted(bounds[1:-1], np.arange(len(places) // _LOOKUPS), side="right"),
        bounds=bounds,
        cell=cell.reshape(-1, height).astype(np.uint32),
        weight=weight.reshape(-1, height),
        first_row=first,
    )


def _first_rows(model: Model) -> np.ndarray:
    """(table row,): the first of its item's."""
    rows = np.concatenate([np.full(len(b.items), b.categories) for b in model.items.batches])
    return np.repeat(np.cumsum(rows) - rows, rows)
