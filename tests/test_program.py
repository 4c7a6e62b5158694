"""The NumPyro program is the one model: the tuned sampler aims at its density, and users run it."""

import itertools
import re

import designs
import jax
import numpy as np
import numpyro
import pytest
from helpers import ROOT, disagreement, jit_once, log_likelihood, model_of, pack
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro.infer.util import log_density
from scipy import special, stats
from test_families import TABLE

import bayesdif as bd
from bayesdif.api.sampling import settled
from bayesdif.inference.prepare import prepare
from bayesdif.inference.split_hmc.sampler import TunedSampler
from bayesdif.model import program
from bayesdif.model.build import build_model
from bayesdif.model.likelihood.packed import Observed
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.quadrature import normal_grid
from bayesdif.runtime import devices

CPU = devices.place("cpu")


def target_of(frame, options):
    """The mode, and the tuned sampler's target in double precision."""
    spec = settled(bd.Spec.combine(None, **options, seed=1, chains=2), False)
    mode, expansion = prepare(build_model(bd.audit(frame, spec), spec))
    integrator = mode.integrator
    ((_, responses),) = integrator.pack_alike([integrator], False, lambda _: CPU.capacity(1, 1))
    sampler = TunedSampler(mode, expansion, responses, CPU)
    return mode, sampler.target.on_nodes(sampler.grids[0])


def summed_by_part(first, values, sizes):
    """The log of a sum over several parts at once, where the log-density adds up over them.

    `first` is its value at one point, and `values` has those with one part varied, part by part.
    """
    parts = np.split(np.asarray(values), np.cumsum(sizes)[:-1]) if sizes else []
    return first + sum(special.logsumexp(part - first) for part in parts)


def samplers_density(target, positions, us):
    """Of (position, u), summed over the indicators: q(g) N(x) exp(r) times the Jacobian of x."""
    pool, varied, sizes = np.asarray(target.prior.pool), [], []
    for own in (pool == number for number in np.unique(pool[pool >= 0])):
        indicators = np.ones((3 ** own.sum(), *pool.shape))
        indicators[:, own] = list(itertools.product([1, 0, -1], repeat=own.sum()))
        varied.append(indicators)
        sizes.append(len(indicators))
    # One that differs in every pool shows that the pools do add up.
    picks = [np.random.default_rng(0).integers(size) for size in sizes]
    mixed = 1 + sum(each[k] - 1 for each, k in zip(varied, picks, strict=True))
    indicators = np.concatenate([[np.ones(pool.shape), mixed + 0 * pool], *varied])

    @jit_once
    def densities(target, indicators, position, u):
        def without_residual(indicator):
            choice = target.choice(indicator, u)
            factor = target.whole(choice.factor)
            white, triangles = factor.whiten(position), (factor.shared.lower, factor.blocks.lower)
            diagonals = [each.diagonal(axis1=-2, axis2=-1) for each in (factor.upper, *triangles)]
            jacobian = sum(jax.numpy.log(each).sum() for each in diagonals)
            return target.log_q(choice) - 0.5 * white @ white + jacobian

        factor = target.choice(indicators[1], u).factor
        point = target.point(factor, target.whole(factor).whiten(position))
        return jax.lax.map(without_residual, indicators) + point.residual

    for position, u in zip(positions, us, strict=True):
        first, of_mixed, *values = np.asarray(densities(target, indicators, position, u))
        apart = [
            values[start + k] - first
            for start, k in zip(np.cumsum([0, *sizes]), picks, strict=False)
        ]
        assert of_mixed - first == pytest.approx(sum(apart), abs=1e-6)
        yield summed_by_part(first, values, sizes)


def programs_density(table, observed, positions, us):
    """Of the same, with the shares, the centres and the variances integrated out exactly."""
    nodes, weights = special.roots_sh_legendre(10)
    proportions = [n for n, rows in table.sites.items() if rows.role[0] in ("share", "upper")]
    centre = {name: np.full(len(table.sites[name]), 0.5) for name in proportions}
    points, log_weights, sizes = [centre], [0], []
    for kind in table.sparse_sites:
        names = [name for name in (f"{kind}_share", f"{kind}_upper") if name in centre]
        for column in range(len(centre[names[0]])):
            for picked in itertools.product(range(len(nodes)), repeat=len(names)):
                points.append({name: values.copy() for name, values in centre.items()})
                log_weights.append(np.log(weights[list(picked)]).sum())
                for name, k in zip(names, picked, strict=True):
                    points[-1][name][column] = nodes[k]
            sizes.append(len(nodes) ** len(names))
    stacked = {name: np.array([point[name] for point in points]) for name in centre}

    @jit_once
    def densities(observed, values, stacked):
        def one(own):
            return log_density(program.program, (table, observed), {}, values | own)[0]

        return jax.vmap(one, axis_size=len(points))(stacked)

    learned = [name.removesuffix("_centre") for name in table.sites if name.endswith("_centre")]

    def by_bayes_rule(values):
        """Any centres and variances, and their log posterior density, which is conjugate."""
        found, log_posterior = {}, 0
        for name in learned:
            rows, centres = table.sites[name], table.sites[f"{name}_centre"]
            (df, scale), (mean, ratio) = table.sites[f"{name}_variance"].prior[0], centres.prior[0]
            centre, variance = np.random.default_rng(len(values)).uniform(0.3, 1, (2, len(centres)))
            for k, trait in enumerate(centres.trait):
                own = np.append(mean, values[name][rows.trait == trait])
                weights = np.append(ratio**-2, np.ones(len(own) - 1))
                middle = np.average(own, weights=weights)
                squares = df * scale**2 + weights @ (own - middle) ** 2
                shape, sd = (df + len(own) - 1) / 2, np.sqrt(variance[k] / weights.sum())
                log_posterior += stats.invgamma.logpdf(variance[k], shape, scale=squares / 2)
                log_posterior += stats.norm.logpdf(centre[k], middle, sd)
            found |= {f"{name}_centre": centre, f"{name}_variance": variance}
        return found, log_posterior

    kinds = sorted(set(table.rows.kind) - {""})
    for position, u in zip(positions, us, strict=True):
        values, jacobian = {name: position[slots] for name, slots in table.slots.items()}, 0
        for rows in (rows for rows in table.sites.values() if rows.role[0] == "spike"):
            median, upper, sd = rows.prior[0]
            part = special.expit(special.logit(median / upper) + sd * u[kinds.index(rows.kind[0])])
            values[rows.name[0]] = np.array([upper * part])
            jacobian += np.log(part * (1 - part))
        found, log_posterior = by_bayes_rule(values)
        first, *others = np.asarray(densities(observed, values | found, stacked)) + log_weights
        yield summed_by_part(first, others, sizes) + jacobian - log_posterior


def assert_one_density(frame, options):
    with CPU.active():
        mode, target = target_of(frame, options)
        table, generator = mode.model.table, np.random.default_rng(2)
        # Fixed slots and unused spikes are independent standard normals to the sampler.
        free = table.position({name: np.ones(len(slots)) for name, slots in table.slots.items()})
        learned = [f"{kind}_spike" in table.sites for kind in sorted(set(table.rows.kind) - {""})]
        positions = free * (mode.position + generator.normal(0, 0.15, (4, len(free))))
        positions[0] *= ~np.append(0 * mode.prior.shared_mean, mode.prior.sparse).astype(bool)
        us = learned * generator.normal(size=(4, len(learned)))
        ours = np.array(list(samplers_density(target, positions, us)))
        programs = np.array(list(programs_density(table, target.observed, positions, us)))
    assert np.ptp(programs) > 1 and np.ptp(ours - programs) < 1e-6


@pytest.mark.parametrize(("family", "link", "categories"), TABLE)
def test_the_samplers_density_is_the_programs_for_every_family(family, link, categories):
    frame = bd.simulate(60, 3, family=family, link=link, categories=categories, dif=[-1], seed=1)
    differ = ["shift", "slope", "steps", "residual", "guessing"]
    assert_one_density(frame, {"group": "group", "family": family, "link": link, "differ": differ})


@pytest.mark.parametrize("name", designs.NAMES)
def test_the_samplers_density_is_the_programs_for_every_design(name):
    assert_one_density(*designs.design(name))


@pytest.mark.parametrize(
    ("categories", "additions"),
    [(2, ["shape", "random", "guessing"]), (3, ["floor", "ceiling", "random", "style"])],
)
def test_the_samplers_density_is_the_programs_for_every_addition(categories, additions):
    frame = bd.simulate(60, 3, categories=categories, dif=[-1], seed=1)
    assert_one_density(frame, {"group": "group", "additions": additions})


def test_the_program_is_the_manuals_prior_times_the_likelihood(double_precision):
    model, generator = model_of(bd.simulate(40, 3, seed=5)), np.random.default_rng(6)
    slope, location, tilt, shift = generator.normal(0.3, 0.2, (4, 3))
    mean, log_sd = 0.4, -0.2
    values = {"slope": slope, "location": location, "slope_difference": tilt}
    values |= {"shift_difference": shift, "group_mean": [mean], "group_log_sd": [log_sd]}
    values |= {
        "shift_share": [0.2],
        "slope_share": [0.4],
        "shift_upper": [0.3],
        "slope_upper": [0.9],
        "shift_spike": [0.15],
        "slope_spike": [0.06],
        "slope_centre": [0.8],
        "slope_variance": [0.36],
        "location_centre": [-0.2],
        "location_variance": [1.44],
    }
    observed = Observed(model.equations, normal_grid(121, 8), pack(collapse(model), False))
    found = jit_once(lambda at: log_density(program.program, (model.table, observed), {}, at)[0])(
        {name: np.array(each) for name, each in values.items()}
    )
    focal = [*(slope * np.exp(log_sd) + tilt), *(location + slope * mean + shift)]
    normal = stats.norm.pdf
    width, median, upper = np.array([[0.15, 0.06], [0.1, 0.05], [0.45, 0.3]])
    prior = [
        normal(slope, 0.8, 0.6),
        normal(location, -0.2, 1.2),
        normal([0.8, -0.2], [1, 0], [0.6 * 1.5 / 0.35, 1.2 * 3 / 1.25]),
        stats.invgamma.pdf([0.36, 1.44], 2, scale=[2 * 0.35**2, 2 * 1.25**2]),
        normal(special.logit(width / upper), special.logit(median / upper), 1.25)
        / (width * (1 - width / upper)),
        0.8 * normal(shift, 0, 0.15) + [0.06, 0.14] @ normal(shift, [[0.72], [-0.72]], 0.54),
        0.6 * normal(tilt, 0, 0.06) + [0.36, 0.04] @ normal(tilt, [[0.48], [-0.48]], 0.36),
        [normal(mean, 0, 1.5), normal(log_sd, 0, 0.5)],
        stats.beta.pdf([0.2, 0.4], 1, 3),
        stats.beta.pdf([0.3, 0.9], 3, 3),
    ]
    likelihood = log_likelihood(model, np.array([[*slope, *location], focal]))
    assert float(found) == pytest.approx(np.log(np.concatenate(prior)).sum() + likelihood)


def test_every_site_is_named_in_the_manual():
    manual = set(
        re.findall(r"`([\w{}]+)`", (ROOT / "docs" / "model.md").read_text(encoding="utf-8"))
    )
    everything = {"additions": ["shape", "floor", "ceiling", "random", "style"]}
    with_additions = designs.design("mixed families")[0], {"items": "I*", **everything}
    for frame, options in [*map(designs.design, designs.NAMES), with_additions]:
        for site, rows in model_of(frame, **options).table.sites.items():
            hyperparameter = rows.role[0] in ("share", "upper", "spike")
            if rows.role[0] in ("centre", "variance"):
                site = f"{{name}}_{rows.role[0]}"
            assert (f"{{kind}}_{rows.role[0]}" if hyperparameter else site) in manual


def test_a_change_to_the_program_changes_the_default_fit(planted, monkeypatch):
    sample = numpyro.sample

    def with_a_firm_mean(name, distribution):
        firm = numpyro.distributions.Normal(np.array([0.25]), np.array([1e-4])).to_event()
        return sample(name, firm if name == "group_mean" else distribution)

    monkeypatch.setattr(numpyro, "sample", with_a_firm_mean)
    fit = bd.fit(planted, group="group", anchors="average", seed=1)
    np.testing.assert_allclose(fit.draws["parameters"]["group_mean"], 0.25, atol=1e-3)


def test_the_tuned_sampler_refuses_a_site_that_it_cannot_move(planted, monkeypatch):
    prior = program.prior

    def with_another_site(table):
        numpyro.sample("another", numpyro.distributions.Normal().to_event(), obs=0.0)
        return prior(table)

    monkeypatch.setattr(program, "prior", with_another_site)
    with pytest.raises(NotImplementedError, match="another"):
        bd.fit(planted, group="group")


def test_the_draws_keep_the_indicators_and_hyperparameters(planted_fit, many_groups_fit):
    sites = planted_fit.draws["parameters"]
    in_slab = (sites["shift_indicator"] != 0).mean(["chain", "draw"]).to_series()
    assert list(in_slab.index[in_slab > 0.9].str[:3]) == ["I01", "I02", "I03"]
    # Given the indicators, the share is beta-distributed.
    expected = (1 + in_slab.sum()) / (1 + 3 + 12)
    assert sites["shift_share"].mean() == pytest.approx(expected, abs=0.015)
    trivial = sites["shift_difference"].where(sites["shift_indicator"] == 0)
    assert trivial.std() == pytest.approx((sites["shift_spike"] ** 2).mean() ** 0.5, rel=0.25)
    many = many_groups_fit.draws["parameters"]
    assert many["shift_share"].shape[2] == 6 and 0 < many["shift_spike"].mean() < 0.15


def test_users_run_the_program_under_their_own_inference():
    frame = bd.simulate(200, 4, dif=[-1.0], seed=1)
    options = {"group": "group", "differ": "shift", "anchors": "I0[34]", "seed": 1}
    own = bd.numpyro_program(frame, **options)
    with pytest.raises(bd.DataError, match="enable_x64"):
        numpyro.handlers.seed(own, 0)()
    kernel = NUTS(own, dense_mass=True, init_strategy=init_to_value(values=own.start))
    mcmc = MCMC(kernel, num_warmup=400, num_samples=3000, progress_bar=False)
    with jax.enable_x64(True):
        mcmc.run(jax.random.key(0))
    fit = own.to_fit(mcmc)
    assert disagreement(fit, bd.fit(frame, **options)) < 4.5
    assert "from your own sampler" in " ".join(repr(fit).split())
    free = own.parameter_table().query("status == 'free'")["name"].value_counts().to_dict()
    assert free == {name: values.shape[2] for name, values in fit.draws["parameters"].items()}
    with pytest.raises(bd.DataError, match="group_by_chain"):
        own.to_fit(mcmc.get_samples())
