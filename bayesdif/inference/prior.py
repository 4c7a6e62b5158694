"""The prior as the mode search and the tuned sampler need it, read from the NumPyro program.

No number or formula of the prior is written here. The program is run once, and each site's
distribution is copied into arrays with a position's layout.

An *indicator* is 0 for a difference in the spike, and 1 or -1 in the upper or lower half of the
slab. Given the indicators and the spikes' widths, the differences' prior is normal.
"""

import threading
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from bayesdif.inference.hierarchy import Hierarchy
from bayesdif.inference.laplace import NormalPrior
from bayesdif.model import program
from bayesdif.model.arrays import Array, Either, namespace
from bayesdif.model.parameters.rows import NONE, Rows, where
from bayesdif.model.parameters.table import ParameterTable

_NEVER = 1e-30
"""A prior count for the lower half of a slab that has none."""
_HELD = 0.01
_handlers_in_use = threading.Lock()
"""NumPyro has one stack of handlers for all threads."""


class LearnedSpikes(NamedTuple):
    """A kind's spike has the SD upper * logistic(centre + scale * u), for a standard normal u."""

    used: np.ndarray
    """(row, coefficient)."""
    centre: np.ndarray
    scale: np.ndarray
    upper: np.ndarray
    """(kind,)."""

    def widths(self, u: Array) -> Array:
        return self.upper / (1 + namespace(u, self.scale).exp(-self.centre - self.scale * u))


class Prior(NamedTuple):
    """Unless it says otherwise, an array is (row, coefficient). Fixed slots are standard normal."""

    shared_mean: np.ndarray
    """(shared,)."""
    shared_sd: np.ndarray
    """(shared,). It does not apply to the members of the `hierarchy`."""
    hierarchy: Hierarchy
    sparse: np.ndarray
    """Which have a spike and slab. The others are normal, and keep the indicator 1."""
    centre: np.ndarray
    half_sd: np.ndarray
    """Of the slab's upper half, or of the plain normal."""
    spike: np.ndarray
    """Its SD, where that is not learned."""
    learned: LearnedSpikes | None
    kind: np.ndarray
    """(coefficient, kind): one-hot, in the order of `kinds`."""
    pool: np.ndarray
    """A number for each set of differences with one share; else -1."""
    concentration: np.ndarray
    """(4, kind): the prior counts in the spike, the upper and the lower half, and the slab. The
    middle two are the beta prior of `upper`, and the outer two that of `share`."""

    @property
    def slab(self) -> np.ndarray:
        """The SD of the whole slab, or of the plain normal."""
        return (self.half_sd**2 + self.sparse * self.centre**2) ** 0.5

    def spike_sd(self, u: Either) -> Either:
        """`u` (kind,) sets the learned spikes. At 0 they have their median width."""
        if self.learned is None:
            return cast(Either, self.spike)
        widths = self.kind @ self.learned.widths(u)
        return namespace(widths).where(self.learned.used, widths, self.spike)

    def given(self, indicator: Array, u: Array) -> NormalPrior:
        """For indicators (..., row, coefficient)."""
        xp = namespace(indicator, u, self.centre)
        sd = xp.where(indicator == 0, self.spike_sd(u), self.half_sd)
        return self._normal(indicator * self.centre, sd)

    def with_sd(self, sd: Array) -> NormalPrior:
        """A normal stand-in, in which the sparse differences have mean 0."""
        return self._normal(~self.sparse * self.centre, sd)

    def all_in_slab(self) -> NormalPrior:
        return self.with_sd(self.slab)

    def suited_to(self, shared: np.ndarray, variances: np.ndarray) -> "Prior":
        """With the stand-in that suits a posterior whose shared parameters have these moments."""
        return self._replace(hierarchy=self.hierarchy.fitted(shared - self.shared_mean, variances))

    def _normal(self, mean: Array, sd: Array) -> NormalPrior:
        """With the `hierarchy`'s normal stand-in."""
        diagonal, pooling = self.hierarchy.precision()
        outside = (1 - self.hierarchy.members.sum(axis=0)) / self.shared_sd**2
        return NormalPrior(self.shared_mean, diagonal + outside, pooling, mean, sd)


def kinds(table: ParameterTable) -> list[str]:
    """Also those whose differences are all fixed or normal, so that the shapes stay the same."""
    return sorted(set(table.rows.kind) - {""})


def learned_sets(table: ParameterTable) -> list[tuple[str, int, Rows]]:
    """In the order of `Hierarchy`: each one's site, its place in that site's centre, its rows."""
    return [
        (name, k, where(rows, rows.trait == trait))
        for name, rows in table.sites.items()
        if f"{name}_centre" in table.sites
        for k, trait in enumerate(table.sites[f"{name}_centre"].trait)
    ]


def draw_centres_and_variances(
    table: ParameterTable, prior: Prior, position: np.ndarray, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Their sites, given positions (..., slot)."""
    deviations, sets = table.layout.split(position)[0] - prior.shared_mean, learned_sets(table)
    centres, variances = prior.hierarchy.draw(deviations, generator)
    centres = centres + np.array([prior.shared_mean[rows.slot[0]] for _, _, rows in sets])
    names, sites = np.array([name for name, _, _ in sets]), {}
    for name in dict.fromkeys(names.tolist()):
        sites[f"{name}_variance"] = variances[..., names == name]
        sites[f"{name}_centre"] = centres[..., names == name]
    return sites


def read_prior(table: ParameterTable) -> Prior:
    """Run the program's prior, and note what each site was drawn from."""
    layout, names, sites = table.layout, kinds(table), _distributions(table)
    mean, sd, spike = np.zeros(layout.size), np.ones(layout.size), np.ones(layout.size)
    sparse, learned = np.zeros((2, layout.size), dtype=bool)
    concentration, of_spikes = np.ones((4, len(names))), np.ones((3, len(names)))
    for name, slots in table.slots.items():
        if isinstance(site := sites.pop(name), dist.Normal):
            mean[slots], sd[slots] = site.loc, site.scale
            continue
        # The components are the spike, the upper half and perhaps the lower half.
        parts, rows = site.component_distribution, table.sites[name]
        kind, sparse[slots] = rows.kind[0], True
        spike[slots], mean[slots], sd[slots] = parts.scale[:, 0], parts.loc[:, 1], parts.scale[:, 1]
        trivial, real = _beta_counts(sites.pop(f"{kind}_share"))
        lower, upper = _NEVER, 1.0
        if site.mixture_size == 3:
            lower, upper = _beta_counts(sites.pop(f"{kind}_upper"))
        concentration[:, names.index(kind)] = trivial, upper, lower, real
        if width := sites.pop(f"{kind}_spike", None):
            learned[slots] = [prior.spike is None for prior in rows.prior]
            logit, scaling = width.base_dist, width.transforms[-1]
            of_spikes[:, names.index(kind)] = logit.loc[0], logit.scale[0], scaling.scale
    hierarchy = _read_hierarchy(table, sites, mean)
    if sites:
        raise NotImplementedError(f"The tuned sampler has no move for the sites {list(sites)}.")
    (shared_mean, centre), (shared_sd, half_sd) = layout.split(mean), layout.split(sd)
    sparse, learned, spike = (layout.split(each)[1] for each in (sparse, learned, spike))
    kind = _one_hot_kinds(table, names)
    pool = kind.argmax(axis=1) + len(names) * np.arange(len(sparse))[:, None]
    return Prior(
        shared_mean=shared_mean,
        shared_sd=shared_sd,
        hierarchy=hierarchy,
        sparse=sparse,
        centre=centre,
        half_sd=half_sd,
        spike=np.where(sparse, spike, half_sd),
        learned=LearnedSpikes(learned, *of_spikes) if layout.blocks or learned.any() else None,
        kind=kind,
        pool=np.where(sparse, pool, -1),
        concentration=concentration,
    )


def _read_hierarchy(table: ParameterTable, sites: dict[str, Any], mean: np.ndarray) -> Hierarchy:
    """It takes its sites out of `sites`, and puts the means of the centres into `mean`."""
    sets = learned_sets(table)
    members, (weight, df, squares) = (
        np.zeros((len(sets), table.layout.shared)),
        np.ones((3, len(sets))),
    )
    for k, (name, place, rows) in enumerate(sets):
        centre, variance = sites[f"{name}_centre"], sites[f"{name}_variance"]
        members[k, rows.slot], mean[rows.slot] = 1, centre.loc[place]
        weight[k] = _HELD / centre.scale[place] ** 2
        df[k], squares[k] = 2 * variance.concentration[place], 2 * variance.rate[place]
    for name in {name for name, _, _ in sets}:
        del sites[f"{name}_centre"], sites[f"{name}_variance"]
    # Until the mode is known, the stand-in is as wide as the centre's prior.
    return Hierarchy(members, weight, df, squares, squares / df / weight)


def _distributions(table: ParameterTable) -> dict[str, Any]:
    """Each site's. Only their parameters matter, so every site is held at an arbitrary value."""
    held: dict[str, Any] = {name: np.full(len(rows), _HELD) for name, rows in table.sites.items()}
    tracer = handlers.trace(handlers.substitute(program.prior, held))
    with _handlers_in_use, handlers.block():
        # Abstractly, since JAX would compile the few operations that NumPyro does not do in NumPy.
        jax.eval_shape(lambda: tracer(table))
    found = {name: site["fn"] for name, site in tracer.trace.items()}
    return {k: v.base_dist if isinstance(v, dist.Independent) else v for k, v in found.items()}


def _beta_counts(site: dist.Beta) -> tuple[float, float]:
    """Of failures and of successes, which are the same for every column."""
    return np.ravel(site.concentration0)[0], np.ravel(site.concentration1)[0]


def _one_hot_kinds(table: ParameterTable, names: list[str]) -> np.ndarray:
    rows = where(table.rows, (table.rows.kind != "") & (table.rows.slot != NONE))
    kind = np.zeros((table.layout.width, len(names)))
    kind[table.layout.locate(rows.slot)[1]] = rows.kind[:, None] == np.array(names, dtype=object)
    return kind
