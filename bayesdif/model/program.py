"""The multi-group item response model as a NumPyro program: the equations of `docs/model.md`.

Its sites are the names in the parameter table, each with a value for every free row of that name.
Stock NUTS runs it as it is, and the tuned sampler reads its prior from these same sites.
"""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from scipy.special import logit

from bayesdif.model.arrays import Array, namespace
from bayesdif.model.likelihood.packed import Observed
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.rows import Rows
from bayesdif.model.parameters.table import ParameterTable


def program(table: ParameterTable, observed: Observed) -> None:
    """The prior, and then the responses given the parameters."""
    observe(observed, table.position(prior(table)))


def prior(table: ParameterTable, without: Collection[str] = ()) -> dict[str, Array]:
    """Sample the parameters' sites, but for those named in `without`."""
    values = {}
    for name in table.slots:
        if name in without:
            continue
        rows = table.sites[name]
        if rows.kind[0] in table.sparse_sites:
            values[name] = _sample(name, spike_and_slab(table, rows))
        elif f"{name}_centre" in table.sites:
            values[name] = _sample(name, learned_normal(table, rows))
        else:
            values[name] = _sample(name, dist.Normal(_each(rows, "mean"), _each(rows, "sd")))
    return values


def learned_normal(table: ParameterTable, rows: Rows) -> dist.Normal:
    """The prior of one kind of item parameter, after sampling its variance and its centre."""
    variances, centres = (table.sites[f"{rows.name[0]}_{role}"] for role in ("variance", "centre"))
    half_df, scale = _each(variances, "df") / 2, _each(variances, "scale")
    sd = _sample(variances.name[0], dist.InverseGamma(half_df, half_df * scale**2)) ** 0.5
    around = dist.Normal(_each(centres, "mean"), _each(centres, "ratio") * sd)
    centre, trait = _sample(centres.name[0], around), np.searchsorted(centres.trait, rows.trait)
    return dist.Normal(centre[trait], sd[trait])


def spike_and_slab(table: ParameterTable, rows: Rows) -> dist.MixtureSameFamily:
    """The prior of one kind of difference d, after sampling its hyperparameters:

        d ~ (1 - share) Normal(0, spike) + share [upper Normal(+c, s) + (1 - upper) Normal(-c, s)]
        c = lean * slab,   s = sqrt(1 - lean^2) * slab

    Each column of the design has its own share. The indicators are summed out, so that any
    gradient-based sampler can run it.
    """
    kind, slab, lean = rows.kind[0], _each(rows, "slab"), _each(rows, "lean")
    spike, learned = _each(rows, "spike"), np.isnan(_each(rows, "spike"))
    if learned.any():
        width = _learned_spike(table.sites[f"{kind}_spike"])
        spike = namespace(width).where(learned, width, np.nan_to_num(spike))
    c, s = lean * slab, np.sqrt(1 - lean**2) * slab
    share = _proportion(table.sites[f"{kind}_share"], rows)
    if lean.any():
        upper = _proportion(table.sites[f"{kind}_upper"], rows)
        parts = [(1 - share, 0 * c, spike), (share * upper, c, s), (share * (1 - upper), -c, s)]
    else:
        parts = [(1 - share, 0 * c, spike), (share, c, s)]
    weights, means, sds = (namespace(*each).stack(each, -1) for each in zip(*parts, strict=True))
    return dist.MixtureSameFamily(dist.CategoricalProbs(weights), dist.Normal(means, sds))


def _proportion(own: Rows, differences: Rows) -> Array:
    """A beta site with a value for each column, as the value for each of the differences."""
    values = _sample(own.name[0], dist.Beta(_each(own, "a"), _each(own, "b")))
    return values[np.searchsorted(own.column, differences.column)]


def _learned_spike(own: Rows) -> Array:
    upper = own.prior[0].upper
    logits = dist.Normal(logit(_each(own, "median") / upper), _each(own, "logit_sd"))
    scaling = transforms.AffineTransform(0.0, upper, domain=constraints.unit_interval)
    steps = [transforms.SigmoidTransform(), scaling]
    return _sample(own.name[0], dist.TransformedDistribution(logits, steps))


def observe(observed: Observed, position: Array) -> None:
    """The site `responses`. Where there is no grid, the standardized `traits` are a site too."""
    equations, grid, responses = observed
    numpyro.deterministic("position", position)
    if grid is None:
        places = responses.counts.shape
        z = _sample("traits", dist.Normal().expand((*places, equations.traits.count)))
        grid = Grid(jnp.moveaxis(z, 2, -1)[..., None, :], jnp.zeros(places)[:, :, None])
    given = MarginalResponses(observed._replace(grid=grid), equations.cells(position))
    numpyro.sample("responses", given, obs=responses.counts)


class MarginalResponses(dist.Distribution):
    """The counts of the response patterns at (cell, parameter), with the traits integrated out.

    `log_prob` is that of the persons' responses, without the multinomial coefficient.
    """

    support = constraints.nonnegative  # pyright: ignore[reportIncompatibleMethodOverride, reportAssignmentType]
    pytree_data_fields = ("observed", "cells")

    def __init__(self, observed: Observed, cells: Array) -> None:
        self.observed, self.cells = observed, cells
        super().__init__(event_shape=observed.responses.counts.shape, validate_args=False)

    def log_prob(self, value: Array, intermediates: object = None) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.observed.by_cell(self.cells, value).sum()


def prior_draws(table: ParameterTable, count: int, seed: int | None) -> np.ndarray:
    """(draw, slot)."""

    def one(key: jax.Array) -> Array:
        with numpyro.handlers.seed(rng_seed=key):
            return table.position(prior(table))

    keys = np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)
    return np.asarray(jax.jit(jax.vmap(one))(keys))


def _each(rows: Rows, field: str) -> np.ndarray:
    """One number of the rows' priors; NaN where it is None."""
    return np.array([getattr(prior, field) for prior in rows.prior], dtype=float)


def _sample(name: str, distribution: dist.Distribution) -> Array:
    return numpyro.sample(name, distribution.to_event())  # pyright: ignore[reportReturnType]
