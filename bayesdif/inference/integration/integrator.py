"""What every way of integrating the traits out offers. `choice.py` picks one for a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesdif.model.build import Model
from bayesdif.model.latent import Latent
from bayesdif.model.likelihood.packed import Capacity, PackedResponses
from bayesdif.model.likelihood.patterns import Patterns
from bayesdif.model.likelihood.quadrature import Grid

CellsOfDraws = Callable[[np.ndarray, slice], np.ndarray]
"""Some cells' parameters under some draws: (draw, cell, parameter)."""
PointwiseJob = Callable[[], tuple[np.ndarray, np.ndarray]]
"""Gives some patterns, and their log-likelihoods (draw, pattern)."""


class Curvature(NamedTuple):
    """Of the log-likelihood, in each unit's `CellDesign.coordinates`."""

    gradient: np.ndarray
    """(unit, coordinate)."""
    information: np.ndarray
    """(unit, coordinate, coordinate), positive semi-definite."""
    scores: np.ndarray | None
    """(pattern, coordinate): the gradient of each pattern's log-probability, if asked for."""


class PersonPosteriors(NamedTuple):
    """The posteriors of z for some patterns, as weighted nodes."""

    patterns: np.ndarray
    nodes: np.ndarray
    """(pattern, trait, node), or (trait, node) if they have the same."""
    weights: np.ndarray
    """(pattern, node), summing to 1."""

    def trait_moments(self, latent: Latent) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance (pattern, trait), under each pattern's latent distribution."""
        *leading, traits, count = self.nodes.shape
        products = self.nodes[..., None, :] * self.nodes[..., None, :, :]
        mean = self._mean(self.nodes)
        square = self._mean(products.reshape(*leading, -1, count)).reshape(-1, traits, traits)
        covariance = square - mean[:, None] * mean[..., None]
        return (
            latent.location + np.einsum("ptu,pu->pt", latent.root, mean),
            np.einsum("ptu,puv,ptv->pt", latent.root, covariance, latent.root),
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ values.T if values.ndim == 2 else np.matvec(values, self.weights)


@dataclass(frozen=True, eq=False)
class Integrator(ABC):
    """A model's patterns, and how their traits are integrated out.

    Throughout, `cells` holds the parameters of each cell of the design: (cell, parameter).
    """

    model: Model
    patterns: Patterns
    grid: Grid | None
    """None where the nodes are random, so that a sampler has to renew them."""

    def verified(self, cells: np.ndarray) -> tuple[Self, bool]:
        """One that is accurate there, and whether this one was nearly so."""
        return self, True

    @abstractmethod
    def finer(self, times: int) -> Self:
        """With about so many times the nodes."""

    @abstractmethod
    def log_likelihood(self, cells: np.ndarray) -> np.ndarray:
        """(pattern,)."""

    @abstractmethod
    def curvature(self, cells: np.ndarray, with_scores: bool = False) -> Curvature: ...

    @abstractmethod
    def posteriors(
        self, cells: np.ndarray, generator: np.random.Generator
    ) -> Iterator[PersonPosteriors]:
        """All patterns, a few at a time, given that their persons are on the scale."""

    def off_scale(self, cells: np.ndarray) -> np.ndarray:
        """(pattern, class): the posterior probability of being in each class off the scale."""
        return np.zeros(
            (len(self.patterns.cell), len(self.model.equations.traits.density.off_scale))
        )

    @abstractmethod
    def draw_z(self, cells: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """(person, trait): a draw from each person's posterior."""

    @abstractmethod
    def pointwise(self, centre: np.ndarray, cells: CellsOfDraws, draws: int) -> list[PointwiseJob]:
        """Jobs that cover all patterns under many draws, which lie around `centre`."""

    @abstractmethod
    def padding_cost(self) -> tuple[Hashable, int]:
        """What data sets must have in common to be packed alike, and the work for this one."""

    @classmethod
    @abstractmethod
    def pack_alike(
        cls, integrators: Sequence[Self], single: bool, capacity: Callable[[int], Capacity]
    ) -> list[tuple[Self, PackedResponses]]:
        """For compiled code, padded to one shape. `capacity` takes the number of nodes.

        `single` allows single precision, which is then used if it loses nothing.
        """

    def node_source(
        self, cells: np.ndarray, responses: PackedResponses
    ) -> Callable[[np.random.Generator], Grid]:
        """What gives a chain its nodes for the packed responses."""
        grid = self.grid
        assert grid is not None
        return lambda _: grid

    def starting_sites(
        self, cells: np.ndarray, responses: PackedResponses
    ) -> dict[str, np.ndarray]:
        """For the sites that the program has beside the parameters."""
        return {}


def nodes_at_shares(weights: np.ndarray, row: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(..., person): the nodes at which each person's `row` of (row, node) reaches the shares."""
    # One search serves all rows, since row r's distribution runs from r to r + 1.
    node = np.searchsorted(np.cumsum(weights), row + shares)
    return (node - row * weights.shape[1]).clip(0, weights.shape[1] - 1)


def positive(information: np.ndarray) -> np.ndarray:
    """Away from the mode some curvature is negative; its size is still the right scale."""
    values, vectors = np.linalg.eigh(information)
    return (vectors * np.abs(values)[:, None]) @ vectors.transpose(0, 2, 1)
