"""Timing a command, or one fit, in a process of its own. The benchmarks share this.

    python scripts/benchmarks/measure.py DATA OPTIONS_AS_JSON CALLS

prints the figures of the last of CALLS calls of `bayesdif.fit`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parent / "peers"


def chosen(names: Iterable[str], options: argparse.Namespace) -> list[str]:
    return [name for name in names if any(fnmatch(name, glob) for glob in options.only)]


def command(
    *arguments: object, environment: dict[str, str] | None = None, patience: float = 86_400
) -> dict[str, float]:
    """Whole-process wall and CPU seconds and peak GB, and what it prints last if that is JSON."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, arguments)), stdout=output, env=os.environ | (environment or {})
        )
        timer = threading.Timer(patience, process.kill)
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
        if (wall := time.perf_counter() - start) >= patience:
            raise subprocess.TimeoutExpired(str(arguments), patience)
        if status:
            raise RuntimeError(f"{arguments} ended with status {status}")
        output.seek(0)
        last = ["", *output.read().splitlines()][-1]
    figures = {
        "process_wall": wall,
        "process_cpu": usage.ru_utime + usage.ru_stime,
        "gb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }
    return figures | (json.loads(last) if last.startswith("{") else {})


def fit(path: Path, options: dict[str, Any], calls: int) -> dict[str, float]:
    return command(sys.executable, __file__, path, json.dumps(options), calls)


def _last_call(path: str, options: dict[str, Any], calls: int) -> dict[str, float]:
    import bayesdif as bd

    figures = {}
    for call in range(calls):
        cpu, wall = time.process_time(), time.perf_counter()
        result = bd.fit(path, **{"seed": call, **options})
        result.dif()
        figures = {
            "cpu": time.process_time() - cpu,
            "wall": time.perf_counter() - wall,
            "ess": result.convergence.ess,
            "converged": result.converged,
        }
        del result
    return figures


if __name__ == "__main__":
    print(json.dumps(_last_call(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]))))
