"""Workers on this machine, each with its own cores and, if there are GPUs, one of them.

They are commands rather than children of `multiprocessing`, which would run a user's script
again in each of them.
"""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from distributed import Client

from bayesdif.batching import pools
from bayesdif.data.limits import usable_cores
from bayesdif.errors import DataError, counted

_WORKER = "bayesdif.batching.local_worker"


class LocalPool(pools.OwnPool):
    """Worker processes, each in a place that its replacement takes over."""

    def __init__(self, client: Client, size: int, logs: Path, gpus: list[str]) -> None:
        super().__init__(client, size, logs)
        self._gpus = gpus
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def __str__(self) -> str:
        return counted(self.size, "worker") + (", each with a GPU" if self._gpus else "")

    def count(self, connected: int) -> int:
        self._processes = {k: each for k, each in self._processes.items() if each.poll() is None}
        return len(self._processes)

    def start_one(self) -> None:
        place = min(set(range(self.size)) - set(self._processes))
        security = self.client.security
        environment = {
            **os.environ,
            **pools.worker_environment(security.tls_worker_cert, security.tls_worker_key),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "CUDA_VISIBLE_DEVICES": self._gpus[place] if self._gpus else "",
        }
        if not self._gpus:
            environment["JAX_PLATFORMS"] = "cpu"
        command = [sys.executable, "-P", "-m", _WORKER, self.address]
        with (self.logs / f"worker-{place + 1}.log").open("ab") as log:
            process = self._processes[place] = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        # The chains and XLA size their thread pools by this, long after the process has begun.
        if hasattr(os, "sched_setaffinity"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(process.pid, share(usable_cores(), self.size, place))

    def stop_all(self) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()


@contextmanager
def local_pool(
    workers: int | None, jobs: int, devices: set[str], logs: Path
) -> Iterator[LocalPool]:
    """By default a worker per GPU or else per core, and never more than there are jobs or GPUs."""
    gpus = [] if devices == {"cpu"} else visible_gpus()
    if devices == {"gpu"} and not gpus:
        raise DataError(
            "device='gpu', but JAX finds no GPU here. Install bayesdif[cuda], submit the workers "
            "to nodes that have one, or use device='cpu'."
        )
    size = min(jobs, workers or len(gpus or usable_cores()), len(gpus) or jobs)
    with pools.own_scheduler(pools.LOOPBACK) as client:
        pool = LocalPool(client, size, logs, gpus)
        try:
            yield pool
        finally:
            pool.stop_all()


def share(cores: list[int], workers: int, place: int) -> list[int]:
    """A worker's part of the cores. They overlap only if there are more workers than cores."""
    parts = np.array_split(cores, min(workers, len(cores)))
    return parts[place % len(parts)].tolist()


def visible_gpus() -> list[str]:
    """The names for CUDA_VISIBLE_DEVICES of the GPUs that JAX can use."""
    if importlib.util.find_spec("jax_plugins") is None:
        return []
    # Asking JAX here would hold memory on every GPU for as long as this process lives.
    asked = subprocess.run(
        [sys.executable, "-P", "-c", "import jax; print(jax.device_count('gpu'))"],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
    )
    count = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else list(map(str, range(count)))
