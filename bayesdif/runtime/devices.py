"""Where a fit runs: the CPU, or one or more GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from bayesdif.errors import DataError
from bayesdif.model.likelihood.packed import Capacity, Observed, PackedResponses
from bayesdif.model.likelihood.quadrature import Grid
from bayesdif.model.parameters.equations import Equations, register_with_jax
from bayesdif.runtime import offload
from bayesdif.runtime.threads import also_in_threads, without_blas_threads

_PERSONS_PER_DEVICE = 50_000
"""With fewer, a further device costs more in communication than it saves."""


class Placement(NamedTuple):
    """Devices, and how to use them."""

    devices: tuple[Any, ...]
    side_by_side: bool = False
    """Whether chains and data sets are vectorised. A CPU is faster with a thread for each."""
    memory: int | None = None
    """Bytes on each device. None for a CPU, whose steps are sized to its cache."""

    def __str__(self) -> str:
        first = self.devices[0]
        if first.platform == "cpu":
            return "cpu"
        return f"gpu ({len(self.devices)} x {first.device_kind})"

    def for_persons(self, persons: int) -> "Placement":
        return self._replace(devices=self.devices[: max(1, persons // _PERSONS_PER_DEVICE)])

    def capacity(self, chains: int, nodes: int) -> Capacity:
        """For so many chains at once. A step takes up to a quarter of the memory."""
        columns = self.memory and self.memory * len(self.devices) // (4 * 8 * chains * nodes)
        return Capacity(columns, len(self.devices))

    def put(self, tree: Any) -> Any:
        """A copy on every device."""
        return jax.device_put(tree, self._sharding())

    def observed(
        self, equations: Equations, grid: Grid | None, responses: PackedResponses
    ) -> Observed:
        """On the devices, each with its share of every step's tiles."""
        register_with_jax()
        shared_out = partial(jax.device_put, device=self._sharding(None, "tiles"))
        return Observed(self.put(equations), self.put(grid), responses.put(shared_out, self.put))

    @contextmanager
    def active(self) -> Iterator[None]:
        """The settings that a fit runs under. The user's own come back afterwards."""
        register_with_jax()
        with also_in_threads(self._jax_settings), without_blas_threads():
            yield

    @contextmanager
    def _jax_settings(self) -> Iterator[None]:
        with (
            jax.enable_x64(True),
            jax.default_device(self.devices[0]),
            offload.to_default_device(self.side_by_side),
        ):
            yield

    def _sharding(self, *axes: str | None) -> NamedSharding | None:
        if len(self.devices) == 1:
            return None  # The default device, as `active` sets it.
        mesh = Mesh(np.array(self.devices), ("tiles",), axis_types=(AxisType.Auto,))
        return NamedSharding(mesh, PartitionSpec(*axes))


def place(device: str) -> Placement:
    """For "cpu", "gpu", or "auto", which takes the GPUs if JAX sees any, whatever the job."""
    if device != "cpu":
        try:
            gpus = tuple(jax.local_devices(backend="gpu"))
        except RuntimeError as error:
            if device == "gpu":
                raise DataError(
                    "device='gpu' was asked for, but JAX sees no GPU. Install 'bayesdif[cuda]' on "
                    f"a machine with an NVIDIA GPU, or use device='cpu'. JAX says: {error}"
                ) from None
        else:
            # JAX reports no limit under its `platform` allocator.
            memory = (gpus[0].memory_stats() or {}).get("bytes_limit", 4 * 2**30)
            return Placement(gpus, side_by_side=True, memory=memory)
    # JAX opens the CPU first and then every GPU. If one of those fails it raises, but only once.
    with suppress(RuntimeError):
        jax.local_devices(backend="cpu")
    return Placement(tuple(jax.local_devices(backend="cpu")[:1]))
