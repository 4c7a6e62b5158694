"""Where each person's own nodes go, and how a chain renews them.

Nodes are drawn around a normal approximation to the person's traits: the corners of a randomly
turned simplex, on shells of stratified radius. Each is normal, so their average is unbiased;
together they integrate nearly every quadratic exactly, so a dozen do the work of hundreds.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.special import expit, gammainccinv, gammaincinv

from bayesdif.model.arrays import STATIC, Array, namespace
from bayesdif.model.items import Items, by_batch
from bayesdif.model.likelihood import on_person_nodes
from bayesdif.model.likelihood.on_person_nodes import Persons
from bayesdif.model.likelihood.packed import Observed
from bayesdif.model.likelihood.quadrature import Grid

_WIDENING = 1.05


class Normals(NamedTuple):
    """Approximate posteriors of the persons' standardized traits."""

    mean: np.ndarray
    """(step, tile, person, trait)."""
    covariance: np.ndarray


def approximate(
    items: Items, cells: np.ndarray, persons: Persons, start: Normals | None = None
) -> Normals:
    """Newton steps, with each item's derivatives averaged over the current approximation."""
    shape = (*persons.counts.shape, items.traits)
    mean, covariance = start or (np.zeros(shape), np.zeros((*shape, 1)) + 0.5 * np.eye(shape[-1]))
    mean, covariance = mean.copy(), covariance.copy()
    features, cell = np.asarray(persons.features), np.asarray(persons.cell)
    for own in (slice(first, first + 4) for first in range(0, len(mean), 4)):
        for _ in range(25):
            pull, precision = _smoothed(
                items, cells[cell[own]], features[own], mean[own], covariance[own]
            )
            covariance[own] = np.linalg.inv(precision)
            step = (covariance[own] @ pull[..., None])[..., 0]
            mean[own] += step / np.maximum(np.linalg.norm(step, axis=-1, keepdims=True), 1)
            if (step * pull).sum(axis=-1).mean() < (0.003 if start is None else 0.1):
                break
    return Normals(mean, covariance)


def _smoothed(
    items: Items,
    parameters: np.ndarray,
    features: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The log posterior's gradient and curvature, by the three-point Gauss-Hermite rule."""
    pull, precision = -mean, np.eye(items.traits)
    for batch, answers in by_batch(items.batches, features):
        slopes = parameters[..., None, batch.slopes]
        reach = np.sqrt(3 * ((slopes @ covariance) * slopes).sum(axis=-1) + 1e-4)
        centre = np.matvec(slopes, mean) + parameters[..., None, batch.locations[:, 0]]
        points = np.stack([centre - reach, centre, centre + reach]).transpose(1, 2, 4, 0, 3)
        values = batch.of_answers(parameters, np.ascontiguousarray(points), answers)
        low, middle, high = values.transpose(3, 0, 1, 4, 2)
        pull = pull + ((high - low) / (2 * reach)) @ slopes[..., 0, :, :]
        bend = np.maximum(2 * middle - low - high, 0) / reach**2
        precision = precision + (slopes * bend[..., None]).swapaxes(-1, -2) @ slopes
    return pull, precision


def usual_pairs(items: Items, persons: Persons) -> int:
    """Pairs of shells. Small samples can afford more, and need them: their items move further."""
    return int(np.clip(1e5 / (persons.counts.size * len(items.points) * (items.traits + 1)), 1, 4))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NodeSource:
    """`draw`, in a form that compiled code can take."""

    normals: Normals
    pairs: int = field(metadata=STATIC)

    def __call__(self, generator: Any) -> Grid:
        return draw(self.normals, self.pairs, generator)


def draw(normals: Normals, pairs: int, generator: Any) -> Grid:
    """New nodes for everyone, 2 * pairs * (traits + 1) each, in NumPy or under JAX."""
    xp, (*shape, traits) = namespace(normals.mean), normals.mean.shape
    corners = scipy.linalg.helmert(traits + 1) * np.sqrt((traits + 1) / traits)
    directions = _orthonormal(generator.normal(size=(*shape, pairs, traits, traits))) @ corners
    inner = (np.arange(pairs) + generator.uniform(1e-12, 1, (*shape, pairs))) / (2 * pairs)
    signs = np.array([1, -1])
    radii = (
        xp.exp(xp.interp(xp.log(inner / (1 - inner))[..., None] * signs, *_log_radii(traits)))
        * signs
    )
    white = xp.moveaxis(directions[..., None] * radii[..., None, None, :], -3, -4)
    white = white.reshape(*shape, traits, -1)
    root = _WIDENING * xp.linalg.cholesky(normals.covariance)
    nodes = normals.mean[..., None] + root @ white
    volume = xp.log(xp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    log_weights = 0.5 * (white**2 - nodes**2).sum(axis=-2) + volume - np.log(nodes.shape[-1])
    return Grid(*(xp.moveaxis(each, 2, -1).copy() for each in (nodes, log_weights)))


@cache
def _log_radii(traits: int) -> tuple[np.ndarray, np.ndarray]:
    """Logits of shares of the normal, and the logs of the radii that hold them.

    JAX has no inverse gamma function. Interpolating these is right to about six digits.
    """
    logits, half = np.linspace(-36, 36, 8000), traits / 2
    lower, upper = expit(logits[logits < 0]), expit(-logits[logits > 0])
    return logits, 0.5 * np.log(2 * np.append(gammaincinv(half, lower), gammainccinv(half, upper)))


def _orthonormal(rows: Array) -> Array:
    """Gram-Schmidt for a stack. Normal entries give uniformly distributed rotations."""
    xp, found = namespace(rows), []
    for _ in range(rows.shape[-2]):
        first, rows = rows[..., 0, :], rows[..., 1:, :]
        found.append(unit := first / xp.sqrt(xp.einsum("...t,...t", first, first))[..., None])
        rows = rows - xp.einsum("...kt,...t->...k", rows, unit)[..., None] * unit[..., None, :]
    return xp.stack(found, axis=-2)


def renew(observed: Observed, position: Array, new: Grid, log_uniform: Array) -> Grid:
    """Each person takes the new nodes or keeps the old, by Metropolis' rule."""
    equations, old, persons = observed
    assert old is not None and isinstance(persons, Persons)
    batches, cells = equations.batches, equations.cells(position)
    before, after = (
        on_person_nodes.log_marginal(batches, cells, grid, persons) for grid in (old, new)
    )
    taken = (log_uniform < persons.counts * (after - before))[:, :, None]
    return Grid(
        jnp.where(taken[:, :, None], new.nodes, old.nodes),
        jnp.where(taken, new.log_weights, old.log_weights),
    )
