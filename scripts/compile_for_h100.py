"""Compile each GPU configuration for an H100, without one, and count the bytes of each call.

    python scripts/compile_for_h100.py [CONFIGURATION ...]

It needs the extra `cuda`, but no GPU and no driver. A fit runs on the CPU as it would on a GPU, up
to its first chunk of draws. Each function that the GPU would be given on the way goes through
XLA's GPU compiler. Nothing is executed for the GPU, so this shows neither speed nor correctness.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest import mock

os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

import jax
import numpy as np
from jax._src import xla_bridge
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import bayesdif as bd
from bayesdif.api import many, sampling
from bayesdif.inference.diagnostics import assess
from bayesdif.model.build import build_model
from bayesdif.results.contrasts import contrasts
from bayesdif.results.reported import reported
from bayesdif.runtime import devices, engines, offload

H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 85049802752 memory_bandwidth: 3352320000000
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 22 patch: 0 }
"""
USABLE_MEMORY = 60 * 2**30
FETCH_ONLY_THE_LAST = ("sampler", "_expected_counts")
"""The other results of these functions stay on the device."""
OPTIONS: dict[str, Any] = {"group": "group", "items": "I*", "seed": 1, "progress": False}


class Compiled(Exception):
    """The sampler's function has been compiled, which ends a fit."""


class Compiler:
    """Stands in for the package's compiled functions, and prints a row for each."""

    def __init__(self) -> None:
        xla_bridge._discover_and_register_pjrt_plugins()
        self.gpus = topologies.get_topology_desc(
            "h100", "cuda", target_config=H100, topology="1x1x2"
        ).devices
        jax.config.update("jax_platforms", "cpu")
        self.placement = devices.Placement(tuple(jax.devices("cpu")), True, USABLE_MEMORY)
        self.configuration, self.seen = "", set()

    def report(self, function: Any, name: str, *arguments: Any, **options: Any) -> None:
        leaves = jax.tree.leaves(arguments)
        count = max((len(x.devices()) for x in leaves if isinstance(x, jax.Array)), default=1)
        mesh = Mesh(np.array(self.gpus[:count]), ("tiles",), axis_types=(AxisType.Auto,))

        def on_gpus(array: Any) -> jax.ShapeDtypeStruct:
            kind, sharding = jax.typeof(array), getattr(array, "sharding", None)
            axes = sharding.spec if isinstance(sharding, NamedSharding) else PartitionSpec()
            where = NamedSharding(mesh, axes)
            return jax.ShapeDtypeStruct(
                kind.shape, kind.dtype, sharding=where, weak_type=kind.weak_type
            )

        start = time.process_time()
        lowered = function.lower(*jax.tree.map(on_gpus, arguments), **options)
        compiled = lowered.compile({"xla_gpu_autotune_level": 0})  # Tuning would run kernels.
        seconds = time.process_time() - start
        if re.search(r"callback|infeed|outfeed|is_host_transfer", compiled.as_text()):
            sys.exit(f"{name} of {self.configuration} calls back to the host.")
        memory = compiled.memory_analysis()
        held = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        sent = sum(np.asarray(x).nbytes for x in leaves if not isinstance(x, jax.Array))
        results = lowered.out_info
        fetched = jax.tree.leaves(results[-1] if name in FETCH_ONLY_THE_LAST else results)
        received = sum(x.size * x.dtype.itemsize for x in fetched)
        figures = f"{seconds:.1f} | {held / 1e6:,.0f} | {sent / 1e6:.2f} | {received / 1e6:.2f}"
        print(f"| {self.configuration} | {name} | {figures} |", flush=True)

    def up_to_sampling(
        self, engine: str, call: Callable[..., Any], *data: Any, **options: Any
    ) -> None:
        def stop(function: Callable[..., Any], *arguments: Any) -> None:
            self.report(usual(function), "sampler", *arguments)
            raise Compiled

        usual = getattr(engines, engine)
        with mock.patch.object(engines, engine, lambda f: partial(stop, f)), suppress(Compiled):
            call(*data, **OPTIONS, **options)
            sys.exit(f"{self.configuration} never reached the GPU's sampler.")

    def of_formula(
        self, usual: Callable[..., Any], formula: Callable[..., Any], *static: str
    ) -> Any:
        def once(*arguments: Any, **options: Any) -> Any:
            if (key := (self.configuration, formula)) not in self.seen:
                self.seen.add(key)
                self.report(usual(formula, *static), formula.__name__, *arguments, **options)
            return usual(formula, *static)(*arguments, **options)

        return once


def fit(compiler: Compiler, *sizes: Any, options: Any = None, **truth: Any) -> None:
    frame = bd.simulate(*sizes, seed=1, **truth)
    frame["age"] = np.arange(len(frame)) % 30
    compiler.up_to_sampling("of_chains", bd.fit, frame, **options or {})


def fit_many(compiler: Compiler, count: int, *sizes: int) -> None:
    frames = [bd.simulate(*sizes, seed=seed) for seed in range(count)]
    compiler.up_to_sampling("of_fits", bd.fit_many, frames)


def summaries(compiler: Compiler, *sizes: Any) -> None:
    """Of 16 chains of 100 made-up draws."""
    spec = bd.Spec.combine(None, group="group")
    model = build_model(bd.audit(bd.simulate(*sizes, seed=1), spec), spec)
    position = np.random.default_rng(1).normal(0, 0.1, (16, 100, model.table.layout.size))
    with compiler.placement.active():
        effects = [reported(model, contrasts(model, 0), each)["effect"] for each in position]
        assess({"effect": np.array(effects)}, spec.min_ess, {})


FOUR_TRAITS = {f"T{k}": np.repeat(np.eye(4)[k] * 1.5, 4) for k in range(4)}
FOUR_FACTORS = {f"T{k}": [f"I{4 * k + i:02}" for i in range(1, 5)] for k in range(4)}
CONFIGURATIONS: dict[str, Callable[[Compiler], None]] = {
    "two-groups": lambda c: fit(c, 2000, 30),
    "26-groups": lambda c: fit(c, [1000] * 26, 28),
    "covariate": lambda c: fit(c, 1500, 20, options={"covariates": "age"}),
    "two-traits": lambda c: fit(c, 2000, 20, options={"nuisance": "I1*"}),
    "four-traits": lambda c: fit(c, 500, slopes=FOUR_TRAITS, options={"factors": FOUR_FACTORS}),
    "two-gpus": lambda c: fit(c, 50_000, 30),
    "220-items": lambda c: fit(c, 1500, 220),
    "1000-items": lambda c: fit(c, 10_000, 1000, missing=0.96),
    "long-with-a-covariate": lambda c: fit(c, 150, 100, options={"covariates": "age"}),
    "16-data-sets": lambda c: fit_many(c, 16, 500, 20),
    "summaries": lambda c: summaries(c, [100] * 26, 28),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configurations", nargs="*", help=f"Of {', '.join(CONFIGURATIONS)}.")
    names = parser.parse_args().configurations or list(CONFIGURATIONS)
    if unknown := set(names) - set(CONFIGURATIONS):
        parser.error(f"There is no configuration {min(unknown)}.")
    compiler = Compiler()
    sampling.placement_for = many.placement_for = lambda *_: compiler.placement
    offload.compiled = partial(compiler.of_formula, offload.compiled)
    print("| Configuration | Function | Compilation, CPU s | MB held | MB sent | MB fetched |")
    for compiler.configuration in names:
        CONFIGURATIONS[compiler.configuration](compiler)


if __name__ == "__main__":
    main()
