"""What a GPU would run, on a CPU: chains and data sets side by side, sharding and lowering."""

import os
import re
import subprocess
import sys
import warnings
from functools import partial

import jax
import numpy as np
import pytest
from designs import design
from helpers import disagreement, jit_once, model_of, pack
from scipy import stats

import bayesdif as bd
from bayesdif.api import placing, sampling
from bayesdif.inference import padding
from bayesdif.inference.integration.node_placement import NodeSource, Normals
from bayesdif.inference.prepare import prepare
from bayesdif.inference.split_hmc import calls
from bayesdif.inference.split_hmc.sampler import TunedSampler
from bayesdif.model.build import build_model
from bayesdif.model.jax_arrays import DeviceGenerator
from bayesdif.model.likelihood import on_grid
from bayesdif.model.likelihood.packed import Capacity, Observed
from bayesdif.model.likelihood.tiles import pack_alike
from bayesdif.model.parameters.equations import register_with_jax
from bayesdif.runtime import devices, engines
from bayesdif.runtime.threads import in_threads

HAS_GPU = devices.place("auto").side_by_side
LIKE_A_GPU = devices.place("cpu")._replace(side_by_side=True, memory=2**30)
SMALL = [bd.simulate(n, 5, dif=[-1.0], seed=n) for n in (500, 600, 700)]


def start(frame, **options):
    spec = sampling.settled(bd.Spec.combine(None, group="group", seed=1, **options), False)
    return prepare(build_model(bd.audit(frame, spec), spec))


def uploads(monkeypatch, name):
    """For each compiled call, the bytes that the host sends: of data and states, and of plans."""
    compile_for, sent = getattr(engines, name), []

    def on_host(tree):
        return sum(
            np.asarray(x).nbytes for x in jax.tree.leaves(tree) if not isinstance(x, jax.Array)
        )

    def counted(function, *given):
        sent.append((on_host(given[:2]), on_host(given[2:])))
        return compile_for(function)(*given)

    monkeypatch.setattr(engines, name, lambda function: partial(counted, function))
    return sent


@pytest.fixture(scope="module")
def many():
    return bd.fit_many(dict(zip("abc", SMALL, strict=True)), group="group", seed=1, device="cpu")


@pytest.mark.skipif(HAS_GPU, reason="There is a GPU.")
def test_a_missing_gpu_is_an_error_and_the_device_is_recorded(planted_fit):
    with pytest.raises(bd.DataError, match=r"sees no GPU.*bayesdif\[cuda\]"):
        bd.fit(SMALL[0], group="group", device="GPU")
    assert planted_fit.device == "cpu"


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_GPU, reason="There is no GPU.")
def test_a_gpu_gives_the_posterior_of_a_cpu(many):
    fit = bd.fit(SMALL[0], group="group", seed=1, device="gpu")
    assert fit.device.startswith("gpu") and disagreement(fit, many["a"]) < 4.5


@pytest.fixture
def beside_a_gpu(monkeypatch):
    cpu = devices.place("cpu")
    monkeypatch.setattr(devices, "place", lambda name: cpu if name == "cpu" else LIKE_A_GPU)
    placing.fault_of.cache_clear()
    yield
    placing.fault_of.cache_clear()


def test_auto_takes_a_gpu_only_for_long_jobs(beside_a_gpu):
    small, large = model_of(SMALL[0]), model_of(bd.simulate([3000] * 26, 28, seed=1))
    jobs = [small], [small] * 1000, [large]
    assert [placing.placement_for("auto", job).side_by_side for job in jobs] == [False, True, True]
    assert placing.placement_for("gpu", [small]).side_by_side
    assert not placing.placement_for("cpu", [large]).side_by_side


def test_a_gpu_that_rounds_to_tf32_is_refused(beside_a_gpu, monkeypatch):
    def rounded(table, *others):
        return integrate(jax.lax.reduce_precision(table, 8, 10), *others)

    integrate, function = on_grid.integrate, placing._value_and_gradient.__wrapped__
    monkeypatch.setattr(on_grid, "integrate", rounded)
    monkeypatch.setattr(placing, "_value_and_gradient", jit_once(lambda *given: function(*given)))
    with pytest.raises(bd.DataError, match=r"differs from the CPU's.*device='cpu'"):
        bd.fit(SMALL[0], group="group", device="gpu")
    with pytest.warns(RuntimeWarning, match="The CPU is used instead"):
        assert not placing.placement_for("auto", [model_of(SMALL[0])] * 1000).side_by_side


def test_each_of_many_is_the_fit_that_its_spec_gives_alone(many):
    assert list(many) == ["a", "b", "c"] and len({fit.spec.seed for fit in many.values()}) == 3
    assert [len(fit.audit.group) for fit in many.values()] == [1000, 1200, 1400]
    assert disagreement(bd.fit(SMALL[2], spec=many["c"].spec), many["c"]) < 4.5


def test_data_sets_side_by_side_share_one_compilation(many, monkeypatch):
    monkeypatch.setattr(devices, "place", lambda name: LIKE_A_GPU)
    monkeypatch.setattr("bayesdif.api.many._MOST_SIDE_BY_SIDE", 2)
    compiled = engines.of_fits(calls.WITH_OWN_NUMBERS.function)
    before, sent = compiled._cache_size(), uploads(monkeypatch, "of_fits")
    fits = bd.fit_many(SMALL, group="group", seed=2, device="gpu")
    assert compiled._cache_size() == before + 1 and not any(resident for resident, _ in sent)
    assert all(disagreement(*both) < 4.5 for both in zip(fits, many.values(), strict=True))


@pytest.mark.long
@pytest.mark.parametrize("name", ["many groups", "three traits"])
def test_chains_that_make_their_own_numbers_agree_and_stay_on_the_device(name, monkeypatch):
    frame, options = design(name, 300)
    options |= {"seed": 1, "chains": 4, "max_draws": 400, "additions": "none"}
    with warnings.catch_warnings(action="ignore", category=bd.ConvergenceWarning):
        usual, sent = bd.fit(frame, device="cpu", **options), uploads(monkeypatch, "of_chains")
        monkeypatch.setattr(sampling, "placement_for", lambda *_: LIKE_A_GPU)
        fit = bd.fit(frame, **options)
    assert disagreement(fit, usual) < 4.5
    # At most 50 moves of 4 chains, each with less than its momentum alone would take.
    assert {resident for resident, _ in sent} == {0}
    assert max(plans for _, plans in sent) < 200 * 8 * fit.posterior.position.shape[-1]


@pytest.mark.long
def test_a_long_tests_chains_side_by_side_agree_and_stay_on_the_device(monkeypatch):
    frame = bd.simulate(300, 110, dif=[-1.0], seed=1)
    options = {"group": "group", "seed": 1, "chains": 4, "additions": "none"}
    usual, sent = bd.fit(frame, device="cpu", **options), uploads(monkeypatch, "of_chains")
    monkeypatch.setattr(sampling, "placement_for", lambda *_: LIKE_A_GPU)
    assert disagreement(bd.fit(frame, **options), usual) < 5
    assert max(map(sum, sent)) < 1000


def test_persons_nodes_drawn_on_the_device_are_normal(double_precision):
    covariance = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]) * 0.8
    normals = Normals(np.full((1, 1, 20_000, 3), 0.2), np.tile(covariance, (1, 1, 20_000, 1, 1)))
    draw = jit_once(lambda source, key: source(DeviceGenerator(key)))
    nodes, log_weights = jax.device_get(draw(NodeSource(normals, 1), np.uint32([0, 1])))
    first = nodes[0, 0, :, 0] - 0.2
    distances = (first * np.linalg.solve(1.05**2 * covariance, first)).sum(axis=0)
    # A person's first node is on the inner of two shells, and the weights restore N(0, I).
    assert stats.kstest(2 * stats.chi2(3).cdf(distances), "uniform").pvalue > 0.01
    assert np.exp(log_weights).sum(axis=2).mean() == pytest.approx(1, abs=0.01)


def test_a_failure_ends_the_fits_that_wait_for_it():
    lockstep = engines.Lockstep(2, 2, 4)

    def work(place):
        with lockstep.engine(place):
            if place:
                raise MemoryError
            lockstep.barrier.wait(timeout=60)

    with pytest.raises(MemoryError):
        in_threads(work, range(2), 2)
    assert lockstep.barrier.broken


def test_trouble_names_its_data_set():
    with pytest.raises(bd.DataError, match=r"Data set 1: .*'group'"):
        bd.fit_many([SMALL[0], SMALL[1].drop(columns="group")], group="group")
    with pytest.raises(bd.DataError, match="For one, use fit"):
        bd.fit_many(SMALL[0], group="group")
    with pytest.warns(bd.ConvergenceWarning, match="data sets 0, 1, 2"):
        assert not bd.fit_many(SMALL, group="group", max_draws=25, device="cpu")[0].converged


@pytest.mark.parametrize("capacity", [Capacity(3000, 1), Capacity(10**9, 4)])
def test_padding_and_chunking_leave_the_likelihood_alone(capacity, double_precision):
    frames = [bd.simulate(n, 12, missing=m, seed=1) for n, m in ((300, 0), (500, 0.7), (90, 0.2))]
    modes = [start(frame)[0] for frame in frames]
    packed = pack_alike([mode.integrator.patterns for mode in modes], False, capacity)
    assert len({tuple(map(np.shape, jax.tree.leaves(tiles))) for tiles in packed}) == 1
    assert all(stack.cell.shape[1] % capacity.devices == 0 for stack in packed[0].stacks)
    assert (len(packed[0].stacks[0].cell) > 1) == (capacity.columns == 3000)

    @jit_once
    def total(observed, cells):
        return observed.by_cell(cells).sum()

    register_with_jax()
    for (mode, _), tiles in zip(padding.padded(modes, LIKE_A_GPU, 1), packed, strict=True):
        found = total(Observed(mode.model.equations, mode.integrator.grid, tiles), mode.cells)
        assert found == pytest.approx(mode.log_likelihood(), abs=1e-6)


def test_only_data_sets_of_one_model_and_like_size_go_together():
    frames = [bd.simulate(n, k, seed=1) for n, k in ((200, 14), (200, 5), (300, 14), (4000, 14))]
    modes = [start(frame)[0] for frame in frames]
    assert sorted(padding.like_sets(modes, False)) == [[0, 2], [1], [3]]
    # A CPU would rather compile again than pad a hundred data sets.
    crowd = [modes[0]] * 100 + [modes[2]]
    assert [len(padding.like_sets(crowd, together)) for together in (True, False)] == [1, 2]


def test_the_step_lowers_for_cuda_without_callbacks_or_tf32(double_precision, monkeypatch):
    frame = bd.simulate([200] * 3, 5, categories=3, seed=1)
    mode, expansion = start(frame)

    def lower(function, *given):
        traced = of_chains(function).trace(*given)
        raise StopIteration(traced.lower(lowering_platforms=("cuda",)).as_text())

    of_chains = engines.of_chains
    monkeypatch.setattr(engines, "of_chains", lambda function: partial(lower, function))
    sampler = TunedSampler(mode, expansion, pack(mode.integrator.patterns), LIKE_A_GPU)
    with pytest.raises(StopIteration) as stopped:
        sampler.advance(sampler.chain_sets[0])
    text = stopped.value.value
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert any("f32" in line for line in products) and all("HIGHEST" in line for line in products)
    assert not re.search("callback|infeed|outfeed|stablehlo.send|lapack", text)


SHARDED = """
import jax, numpy as np, bayesdif as bd
from bayesdif.api import sampling
from bayesdif.runtime import devices
frame, fits = bd.simulate(400, 8, seed=1), []
devices._PERSONS_PER_DEVICE = 1
for count in (1, 2):
    placement = devices.Placement(tuple(jax.devices("cpu")[:count]), True, 2**30)
    sampling.placement_for = lambda *_: placement
    fits.append(bd.fit(frame, group="group", seed=1, chains=2, max_draws=25))
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.likelihood.tiles import pack_alike
(tiles,) = pack_alike([collapse(fits[1].model)], True, placement.capacity(2, 24))
features = placement.observed(fits[1].model.equations, None, tiles).responses.stacks[0].features
print(features.size // features.addressable_shards[0].data.size)
print(np.abs(np.subtract(*(fit.draws["posterior"]["effect"].to_numpy() for fit in fits))).max())
"""


def test_persons_sharded_over_two_devices_give_the_same_chains():
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", SHARDED], env=settings, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    shares, difference = map(float, done.stdout.split())
    assert shares == 2 and difference < 0.01


UNOPENABLE = """
from jax.extend.backend import register_backend_factory
from bayesdif.runtime import devices
def refuse():
    raise RuntimeError("The device is busy.")
register_backend_factory("accelerator", refuse, priority=400, fail_quietly=False)
print(devices.place("cpu"))
"""


def test_the_cpu_serves_beside_a_device_that_cannot_be_opened():
    settings = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    done = subprocess.run(
        [sys.executable, "-c", UNOPENABLE], env=settings, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.strip() == "cpu", done.stderr
