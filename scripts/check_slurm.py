"""Run a batch on a real one-node SLURM, on loopback, and compare it with a local run.

    sudo apt-get install slurm-wlm munge
    sudo .venv/bin/python scripts/check_slurm.py

It starts daemons of its own in a temporary folder, and stops them. On the way it cancels a worker,
and then kills the whole batch.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import psutil

import bayesdif as bd

JOBS = 8
CONFIGURATION = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=night Nodes={host} State=UP
"""


def ask(*command: object) -> list[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    return done.stdout.split()


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.1)


def require_loopback(*processes: psutil.Process) -> None:
    for process in processes:
        for connection in process.net_connections("tcp"):
            if connection.status == "LISTEN" and not connection.laddr.ip.startswith("127."):
                sys.exit(f"{process.name()} listens on {connection.laddr.ip}.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(*command: object, log: Path) -> Iterator[psutil.Popen]:
    with log.open("a") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait()


@contextmanager
def one_node_slurm(folder: Path) -> Iterator[None]:
    host = socket.gethostname().split(".")[0]
    if socket.gethostbyname(host) != "127.0.0.1":
        sys.exit(f"SLURM listens at this machine's name. Map {host} to 127.0.0.1 in /etc/hosts.")
    ports = free_port(), free_port()
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, ports=ports))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    ask("mungekey", "--keyfile", folder / "munge.key-file")
    kinds = ("socket", "key-file", "pid-file", "seed-file")
    munge = ["munged", "--foreground", "--force", *(f"--{k}={folder}/munge.{k}" for k in kinds)]
    log = folder / "daemons.log"
    with ExitStack() as stack:
        stack.enter_context(running(*munge, log=log))
        wait_until((folder / "munge.socket").exists, "munged")
        daemons = [stack.enter_context(running(d, "-D", log=log)) for d in ("slurmctld", "slurmd")]
        try:
            wait_until(lambda: ask("sinfo", "-h", "-o", "%t") == ["idle"], "an idle node")
            require_loopback(*daemons)
            yield
        except SystemExit:
            print(log.read_text()[-1000:])
            raise
        finally:
            ask("scancel", "--user", "root")
            wait_until(lambda: not workers("all"), "the queue to empty")


def workers(state: str = "running") -> list[str]:
    listed = ask("squeue", "-h", "-o", "%i:%T")
    return [job.split(":")[0] for job in listed if state == "all" or job.endswith(state.upper())]


def check(folder: Path) -> None:
    parts = {f"form {i}": bd.simulate(300, 6, seed=i) for i in range(JOBS)}
    pd.concat(parts, names=["form"]).reset_index(level=0).to_csv(folder / "data.csv", index=False)
    batch = [sys.executable, "-m", "bayesdif", "batch", folder / "data.csv"]
    batch += ["--by", "form", "--group", "group", "--device", "cpu"]
    out = folder / "the queue's $results"
    submitted = [*batch, "--out", out, "--submit", "slurm", "--queue", "night", "--workers", "1"]
    submitted += ["--cores", "1", "--memory", "2GB", "--walltime", "00:20:00"]

    def finished() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in out.glob("jobs/*/fit.nc")}

    subprocess.run([*batch, "--out", folder / "local"], check=True)
    with one_node_slurm(folder):
        with running(*submitted, log=folder / "batch.log") as process:
            wait_until(finished, "a first job")
            (first,) = workers()
            pids = ask("scontrol", "listpids", first)[5::5]
            require_loopback(process, *(psutil.Process(int(pid)) for pid in pids))
            ask("scancel", first)
            wait_until(lambda: set(workers()) - {first}, "a new worker")
            count = len(finished())
            wait_until(lambda: len(finished()) > count, "a job from the new worker")
            process.kill()
        wait_until(lambda: not workers("all"), "the worker to follow its batch")
        before = finished()
        print(f"Cancelled a worker, and killed the batch after {len(before)} of {JOBS} jobs.")
        subprocess.run([*submitted, "--workers", "2"], check=True)
        wait_until(lambda: not workers("all"), "the workers to leave the queue")
    if not before.items() < finished().items():
        sys.exit("The rerun repeated a finished job, or had nothing to do.")
    for name in ("dif.csv", "impact.csv", "dtf.csv"):
        if (out / name).read_bytes() != (folder / "local" / name).read_bytes():
            sys.exit(f"{name} differs from that of the local run.")
    print("SLURM gave the tables of the local run, and repeated no finished job.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
