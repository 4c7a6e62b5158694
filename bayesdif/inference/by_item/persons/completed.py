"""The data once each person has a trait value, given which the items are independent."""

from typing import NamedTuple, Protocol

import jax
import numpy as np

from bayesdif.model import items
from bayesdif.model.arrays import Array, namespace, take
from bayesdif.model.items import ItemBatch
from bayesdif.model.parameters.equations import Equations


class Completed(NamedTuple):
    """A *tile* has persons of one cell. Its *nodes* are a grid's, or else those persons."""

    z: Array
    """(tile, trait, node)."""
    mass: Array
    """(tile, node + class): the weight of the persons there. Classes are off the scale."""
    counts: Array
    """(tile, item x category, node): of their answers, where the nodes are a grid's."""
    class_counts: Array
    """(tile, item x category, class)."""


class Completion(Protocol):
    """Responses in arrays of fixed shape, and a way to draw their persons' traits."""

    @property
    def cell(self) -> Array:
        """(tile,)."""
        ...

    def start(self, equations: Equations) -> Completed:
        """With no persons yet."""
        ...

    def draw(
        self, equations: Equations, cells: Array, last: Completed, key: jax.Array
    ) -> Completed:
        """At (cell, parameter)."""
        ...

    def on_scale(self, batches: tuple[ItemBatch, ...], own: Array, data: Completed) -> list[Array]:
        """Each batch's log-likelihoods (tile, item) on the scale, at (tile, parameter)."""
        ...


def by_item(completion: Completion, equations: Equations, cells: Array, data: Completed) -> Array:
    """(tile, item): log-likelihoods at (cell, parameter), with the items in the batches' order."""
    own = cells.astype(data.mass.dtype)[completion.cell]
    parts = completion.on_scale(equations.batches, own, data)
    for k, (batch, counts) in enumerate(items.by_batch(equations.batches, data.class_counts)):
        if batch.off_scale and batch.off_scale.chance.shape[-1]:  # Nothing else varies.
            table = batch.off_scale.log_probabilities(own)
            parts[k] = parts[k] + (table[..., -1] * counts[..., -1]).sum(axis=-1)
    return namespace(own).concatenate(parts, axis=-1)


def predictors(batch: ItemBatch, own: Array, z: Array) -> Array:
    """(tile, item, predictor, node). As one product, since XLA's sums in its gradient are slow."""
    xp, slopes, locations = namespace(own, z), take(own, batch.slopes), take(own, batch.locations)
    slopes = slopes.reshape(*locations.shape, batch.traits)
    coefficients = xp.concatenate([slopes, locations[..., None]], axis=-1)
    z = xp.concatenate([z, xp.ones_like(z[:, :1])], axis=1).astype(own.dtype)
    return (coefficients.reshape(len(own), -1, z.shape[1]) @ z).reshape(*locations.shape, -1)


def by_category(batches: tuple[ItemBatch, ...], sums: Array) -> jax.Array:
    """From sums of features (tile, row, node) to counts."""
    parts = (batch.by_category(own) for batch, own in items.by_batch(batches, sums))
    return jax.numpy.hstack([jax.lax.collapse(jax.numpy.asarray(part), 1, 3) for part in parts])


def empty(equations: Equations, z: np.ndarray, counted_nodes: int, kind: type) -> Completed:
    tiles, rows = len(z), sum(len(b.items) * b.categories for b in equations.batches)
    classes = len(equations.traits.density.off_scale)
    shapes = (z.shape[-1] + classes,), (rows, counted_nodes), (rows, classes)
    return Completed(z.astype(float), *(np.zeros((tiles, *shape), kind) for shape in shapes))
