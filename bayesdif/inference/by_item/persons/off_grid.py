"""Each person has trait values of their own: for several traits, or cells of few persons.

A person chooses between their last values and a few new ones by the importance weights, which is
exact (Andrieu, Doucet and Holenstein, 2010).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from bayesdif.inference.by_item.dice import normal, pick, uniforms
from bayesdif.inference.by_item.persons.completed import Completed, by_category, empty, predictors
from bayesdif.inference.integration import node_placement
from bayesdif.model import items
from bayesdif.model.arrays import Array, namespace, row_sums
from bayesdif.model.build import Model
from bayesdif.model.items import ItemBatch
from bayesdif.model.likelihood.on_person_nodes import line_up
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.equations import Equations

_CANDIDATES = 3
_WIDENING = 1.1
_FROM_PRIOR = 0.05
"""The share of the candidates. It bounds the weights, so that nobody sticks in a tail."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OffGrid:
    """A `Completion`."""

    grid: Grid | None
    """On which a density that is not normal is normalized."""
    features: Array
    """(tile, row, person)."""
    cell: Array
    weight: Array
    """(tile, person); 0 for padding."""
    mean: Array
    """(tile, trait, person)."""
    root: Array
    """(tile, trait, trait, person): of the normals that the candidates come from."""

    @classmethod
    def of(cls, model: Model, grid: Grid | None, kind: type, cells: np.ndarray) -> "OffGrid":
        persons = line_up(collapse(model, apart=True))
        mean, covariance = node_placement.approximate(model.items, cells, persons)
        root = _WIDENING * np.linalg.cholesky(covariance)
        normals = (np.moveaxis(each, 2, -1).astype(kind) for each in (mean, root))
        stepped = persons.features, persons.cell, persons.counts.astype(kind), *normals
        return cls(grid, *(each.reshape(-1, *each.shape[2:]) for each in stepped))

    def start(self, equations: Equations) -> Completed:
        return empty(equations, np.asarray(self.mean), 0, self.weight.dtype.type)

    def draw(
        self, equations: Equations, cells: Array, last: Completed, key: jax.Array
    ) -> Completed:
        (tiles, traits, persons), density = last.z.shape, equations.traits.density
        own = cells.astype(self.weight.dtype)[self.cell]
        shape = tiles, _CANDIDATES, persons
        white, source, uniform = uniforms(
            key, (tiles, traits, *shape[1:]), shape, self.weight.shape
        )
        mean, root, white = self.mean[:, :, None], self.root[..., None, :], normal(white)
        z = jnp.where(
            source[:, None] < _FROM_PRIOR, white, mean + (root * white[:, None]).sum(axis=2)
        )
        # Whoever was off the scale has no last values.
        kept = (last.mass[:, :persons] > 0)[:, None, None] & (np.arange(_CANDIDATES) == 0)[:, None]
        z = jnp.where(kept, last.z[:, :, None].astype(z.dtype), z).astype(own.dtype)
        near = -0.5 * (solve_small(root, z - mean) ** 2).sum(axis=1) - log_volume(root)
        proposal = jnp.logaddexp(
            near + np.log1p(-_FROM_PRIOR).item(),
            -0.5 * (z**2).sum(axis=1) + np.log(_FROM_PRIOR).item(),
        )
        values = own[:, len(equations.shared.source) :]
        prior = log_density(equations, self.grid, z.reshape(tiles, traits, -1), values)
        on, off = jnp.split(prior, [_CANDIDATES * persons], axis=-1)
        on = on.reshape(shape) - proposal - np.log(_CANDIDATES).item()
        on += sum(part.sum(axis=1) for part in self._of_answers(equations.batches, own, z))
        off = off[..., None] + jnp.zeros(persons, own.dtype)
        for batch, features in items.by_batch(equations.batches, self.features):
            if batch.off_scale:
                table = batch.as_rows(batch.off_scale.log_probabilities(own))
                off += jnp.einsum("tirc,tirp->tcp", table, features.astype(own.dtype))
        chosen = pick(jnp.concatenate([on, off], axis=1), uniform)[:, None]
        z = (z * (chosen == np.arange(_CANDIDATES)[:, None])[:, None]).sum(axis=2)
        classes = _CANDIDATES + np.arange(len(density.off_scale))
        of_classes = (chosen == classes[:, None]) * self.weight[:, None]
        mass = jnp.hstack([self.weight * (chosen[:, 0] < _CANDIDATES), of_classes.sum(axis=-1)])
        class_counts = by_category(
            equations.batches, self.features.astype(own.dtype) @ of_classes.mT
        )
        return Completed(z.astype(float), mass, last.counts, class_counts)

    def on_scale(self, batches: tuple[ItemBatch, ...], own: Array, data: Completed) -> list[Array]:
        mass = data.mass[:, None, : data.z.shape[-1]]
        parts = self._of_answers(batches, own, data.z[:, :, None].astype(own.dtype))
        return [row_sums(part[:, :, 0] * mass) for part in parts]

    def _of_answers(self, batches: tuple[ItemBatch, ...], own: Array, z: Array) -> list[Array]:
        """From z (tile, trait, candidate, person) to (tile, item, candidate, person)."""
        parts = []
        for batch, features in items.by_batch(batches, self.features):
            found = predictors(batch, own, z.reshape(*z.shape[:2], -1))
            parts.append(batch.of_answers(own, found.reshape(len(z), -1, *z.shape[2:]), features))
        return parts


def log_density(equations: Equations, grid: Grid | None, z: Array, values: Array) -> Array:
    """(tile, node + class), at z (tile, trait, node). `values` has the density's parameters."""
    xp, density = namespace(z, values), equations.traits.density
    heights = -0.5 * (z**2).sum(axis=1)
    if density.tilting:
        assert grid is not None
        nodes = xp.broadcast_to(grid.nodes.astype(z.dtype), (len(z), len(grid.nodes)))
        tilt = xp.vectorize(density.log_tilt, signature="(n),(k)->(n)")
        at_z, at_nodes = xp.split(tilt(xp.hstack([z[:, 0], nodes]), values), [z.shape[-1]], axis=1)
        total = xp.exp(at_nodes + grid.log_weights.astype(z.dtype)).sum(axis=1, keepdims=True)
        heights = heights + at_z - xp.log(total)
    if not density.off_scale:
        return heights
    shares = density.log_shares(values)
    return xp.hstack([heights + shares[:, :1], shares[:, 1:]])


def solve_small(lower: Array, right: Array) -> Array:
    """L x = right for (tile, trait, trait, ...) and (tile, trait, ...), written out."""
    found: list[Array] = []
    for k in range(lower.shape[1]):
        known = sum(lower[:, k, j] * each for j, each in enumerate(found))
        found.append((right[:, k] - known) / lower[:, k, k])
    return namespace(lower, right).stack(found, axis=1)


def log_volume(lower: Array) -> Array:
    """The log-determinant of the same."""
    xp = namespace(lower)
    return xp.log(xp.stack([lower[:, k, k] for k in range(lower.shape[1])])).sum(axis=0)
