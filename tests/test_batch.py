"""Batches, on real Dask workers on loopback."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pyreadstat
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import bayesdif as bd
from bayesdif.batching import dispatch, local, pools, queues, store, work
from bayesdif.batching.jobs import Job, plan
from bayesdif.batching.queues import Submission
from bayesdif.batching.sources import find_sources
from bayesdif.cli import commands
from bayesdif.data.limits import usable_cores

FORMS = ["../x", "=A", "a/b", "B"]
OPTIONS = {"by": "form", "group": "group", "family": "rasch", "device": "cpu"}
FLAGS = [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
TABLES = ["dif.csv", "impact.csv", "dtf.csv"]


def forms(names=FORMS):
    parts = [bd.simulate(150, 4, family="rasch", seed=i) for i in range(len(names))]
    stacked = pd.concat(parts, keys=names, names=["form"]).reset_index(level=0)
    return stacked.rename(columns={"I01": "007"}).reset_index(drop=True)


def planned(data, **options):
    return {job.name: job for job in plan(find_sources(data, options))[0]}


def stamps(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("jobs/*/fit.nc")}


def require_to_end(processes):
    """Waits for them. An orphan stays a zombie where the first process reaps none."""
    deadline = time.monotonic() + 60
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process.cmdline()} outlives its batch."
                time.sleep(0.05)


def answers(address, credentials):
    """Whether a scheduler or worker greets a TLS connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if credentials:
        context.load_cert_chain(credentials)
    host, port = address.removeprefix("tls://").split(":")
    try:
        with context.wrap_socket(socket.create_connection((host, int(port)), 60)) as connection:
            return bool(connection.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False


@contextmanager
def scheduler():
    """A scheduler to join. Its worker is in this process, which has compiled code already."""
    own = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "memory_limit": 0}
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    quiet = {"worker_dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with pytest.MonkeyPatch.context() as patch, Client(**own, **loopback, **quiet) as client:
        patch.setattr(work, "keep_compiled_code", lambda: None)
        patch.setattr(bd.Fit, "report", lambda _, path: path.touch())  # It outlasts these fits.
        yield client


@pytest.fixture
def client():
    with scheduler() as client:
        yield client


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    forms().to_csv(folder / "data.csv", index=False)
    with scheduler() as client:
        address = client.scheduler.address
        return bd.batch(folder / "data.csv", out=folder / "out", scheduler=address, **OPTIONS)


@pytest.fixture
def again(undisturbed, tmp_path):
    """A copy of the finished batch, and its data."""
    shutil.copytree(undisturbed.out.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "data.csv", tmp_path / "out"


def test_a_job_is_the_fit_of_its_part(undisturbed):
    status = undisturbed.status.set_index("job")
    assert list(status["form"]) == FORMS and undisturbed.converged and status["seed"].is_unique
    part = forms().query("form == 'B'").drop(columns="form").reset_index(drop=True)
    fit = bd.fit(part, group="group", family="rasch", seed=status["seed"]["B"], device="cpu")
    assert undisturbed.load("B").draws.identical(fit.draws)
    rows = undisturbed.dif().query("job == 'B'").drop(columns=["job", "form"])
    pd.testing.assert_frame_equal(rows.reset_index(drop=True), fit.dif(), check_dtype=False)
    assert rows["verdict"].dtype == fit.dif()["verdict"].dtype
    written = pd.read_csv(undisturbed.out / "dif.csv", dtype={"item": str})
    assert set(written["form"]) == {"../x", "'=A", "B", "a/b"} and written["item"][0] == "007"
    assert {path.name for path in undisturbed.out.parent.iterdir()} == {"data.csv", "out"}
    assert len(stamps(undisturbed.out)) == len(FORMS)


def test_a_killed_batch_resumes_to_the_same_tables(undisturbed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, out = undisturbed.out.parent / "data.csv", tmp_path / "out"
    # The command, from a script without `if __name__ == "__main__"`, which no worker may run again.
    script = tmp_path / "script.py"
    script.write_text("import runpy; runpy.run_module('bayesdif', run_name='__main__')")
    command = [sys.executable, script, "batch", data, *FLAGS, "--out", out, "--workers", "1"]
    # The process that hands out the jobs would fail here if it opened any device.
    options = {"env": os.environ | {"JAX_PLATFORMS": "none"}, "stderr": subprocess.PIPE}
    with psutil.Popen(command, text=True, **options) as batch:
        try:
            if hasattr(batch, "cpu_affinity"):
                batch.cpu_affinity(usable_cores()[:1])
            ended = (line for line in batch.stderr if line.startswith("["))
            assert next(ended) == "[1/4] ../x: done\n"
            children = batch.children(recursive=True)
            listening = [c for p in (batch, *children) for c in p.net_connections() if not c.raddr]
            assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
            with pytest.raises(bd.DataError, match="Another batch"), store.claimed(out):
                pass
            (nannies,) = batch.children()
            (worker,) = (child for child in nannies.children() if child.net_connections("tcp"))
            worker.terminate()
            assert next(ended) == "[2/4] =A: done\n"
            children = batch.children(recursive=True)
        finally:
            batch.kill()
    require_to_end(children)
    finished = stamps(out)
    assert 2 <= len(finished) < len(FORMS)
    # In another order, and on a worker with more cores.
    frame = pd.read_csv(data).sort_values("form", ascending=False, kind="stable")
    frame.to_csv(tmp_path / "data.csv", index=False)
    with scheduler() as client:
        assert bd.batch(tmp_path / "data.csv", out=out, scheduler=client, **OPTIONS).converged
    assert stamps(out).items() > finished.items() and not list(out.glob(".staging*"))
    assert (out / "index.html").read_text().count('/report.html"') == len(FORMS)
    (report,) = out.glob("jobs/x~*/report.html")
    assert "I02" in report.read_text(encoding="utf-8")
    for name in TABLES:
        assert (out / name).read_bytes() == (undisturbed.out / name).read_bytes()


def test_a_job_that_kills_its_workers_fails_alone(tmp_path, monkeypatch):
    def pretend(job, staging, version):
        with (staging / job.name).open("a") as attempts:
            attempts.write("x")
        first = (staging / job.name).read_text() == "x"
        if job.name == "poison" or (job.name == "unlucky" and first):
            psutil.Process().kill()
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        return os.environ["CUDA_VISIBLE_DEVICES"], cores

    monkeypatch.setattr(dispatch, "run_job", pretend)
    monkeypatch.setattr(local, "visible_gpus", lambda: ["5", "7"])
    jobs = [SimpleNamespace(name=name) for name in ("before", "poison", "unlucky", "after")]
    others = set(psutil.Process().children(recursive=True))
    with local.local_pool(3, len(jobs), {"auto"}, tmp_path, tmp_path) as pool:
        assert str(pool) == "2 workers, each with a GPU"
        results = {job.name: result for job, result in dispatch.dispatch(pool, jobs, tmp_path)}
        # The workers that took the place of the dead ones have their GPUs and cores.
        deadline = time.monotonic() + 60
        while len(pool.connected()) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        places = [
            pool.client.submit(
                pretend, SimpleNamespace(name="probe"), tmp_path, "", workers=[worker], pure=False
            ).result()
            for worker in pool.connected()
        ]
        security = pool.client.security
        (tmp_path / "run.pem").write_text(security.tls_worker_key + security.tls_worker_cert)
        for address in (pools.address_of(pool.client), *pool.connected()):
            assert answers(address, tmp_path / "run.pem") and not answers(address, None)
        children = set(psutil.Process().children(recursive=True)) - others
    require_to_end(children)
    assert "died 3 times" in results.pop("poison").cause
    assert [(tmp_path / job.name).read_text() for job in jobs] == ["x", "xxx", "xx", "x"]
    assert all(result in places for result in results.values())
    gpus, cores = zip(*sorted(places), strict=True)
    assert gpus == ("5", "7")
    if hasattr(os, "sched_getaffinity"):
        assert list(cores) == [local.share(usable_cores(), 2, place) for place in (0, 1)]


def test_workers_that_never_connect_end_the_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_DASK_SPEC", ["-m", "no_such_module"])
    with pytest.raises(bd.DataError, match="end before they connect"):
        bd.batch(forms(), out=tmp_path, workers=1, **OPTIONS)
    assert set(pd.read_csv(tmp_path / "status.csv")["status"]) == {"unfinished"}
    assert "no_such_module" in (tmp_path / "logs" / "workers.log").read_text()


def test_nannies_that_bring_no_worker_are_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_DASK_SPEC", ["-c", "import time; time.sleep(600)"])
    monkeypatch.setattr(local, "_SECONDS_TO_START", 0.1)
    with pytest.raises(bd.DataError, match="end before they connect"):
        bd.batch(forms(["A"]), out=tmp_path, **OPTIONS)


def test_queue_jobs_that_never_connect_are_replaced_twice_and_cancelled(tmp_path, monkeypatch):
    # A queue that takes every job, and lists none.
    for name, answer in (("sbatch", "Submitted batch job 41"), ("squeue", ""), ("scancel", "")):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> calls\necho {answer}')
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    monkeypatch.setattr(queues, "_SECONDS_BETWEEN_LISTINGS", 0)
    with pytest.raises(bd.DataError, match="end before they connect"):
        bd.batch(forms(["A"]), out=tmp_path / "out", submit="slurm", **OPTIONS)
    calls = (tmp_path / "out" / "logs" / "calls").read_text().splitlines()
    assert calls.count("sbatch") == 3 and calls[-1] == "scancel 41 41 41"
    assert not list(tmp_path.rglob("*.pem"))


def test_changed_and_removed_jobs_leave_no_rows(undisturbed, again, client):
    data, out = again
    before, frame = stamps(out), forms()
    frame.loc[frame["form"] == "=A", "group"] = "G1"
    frame.loc[frame["form"] == "B", "I02"] = frame["I03"].shift(fill_value=0)
    frame.loc[frame["form"] == "../x", "form"] = None
    frame.to_csv(changed := data.with_name("changed.csv"), index=False)
    flags = [*FLAGS, "--out", str(out), "--scheduler", client.scheduler.address]
    done = CliRunner().invoke(commands.app, ["batch", str(changed), *flags], catch_exceptions=False)
    assert (
        done.exit_code == commands.JOB_FAILED and "=A: Column 'group' has responses" in done.stdout
    )
    assert "left out 300 rows with a missing form" in done.stdout
    assert list(pd.read_csv(out / "status.csv")["status"]) == ["failed", "done", "done"]
    assert all(set(pd.read_csv(out / name)["job"]) == {"B", "a/b"} for name in TABLES)
    now = stamps(out)
    assert {name: now[name] == before[name] for name in now} == {"B": False, "a+b": True}

    # What was set aside comes back without a fit, so this scheduler is never looked for.
    assert bd.batch(data, out=out, scheduler="nonsense://", **OPTIONS).converged
    assert stamps(out) == before
    assert (out / "dif.csv").read_bytes() == (undisturbed.out / "dif.csv").read_bytes()


def test_a_missing_file_is_made_again_and_a_failure_is_reported(again, client, monkeypatch):
    data, out = again
    (out / "jobs" / "B" / "dtf.csv").unlink()
    (out / "jobs" / "mine").mkdir()
    monkeypatch.setattr("bayesdif.api.sampling.fit_responses", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="B: ZeroDivisionError"):
        batch = bd.batch(data, out=out, scheduler=client, **OPTIONS)
    assert batch.failed == ["B"] and (out / "jobs" / "mine").is_dir()
    with pytest.raises(bd.DataError, match="no results"):
        batch.load("B")


def test_a_fit_that_did_not_converge_is_kept_and_marked(tmp_path, client):
    forms(["A"]).rename(columns={"form": "size"}).to_csv(tmp_path / "data.csv", index=False)
    words = ["batch", str(tmp_path / "data.csv"), "--by", "size", *FLAGS[2:], "--max-draws", "25"]
    words += ["--out", str(tmp_path), "--scheduler", client.scheduler.address]
    assert CliRunner().invoke(commands.app, words).exit_code == commands.NOT_CONVERGED
    table = pd.read_csv(tmp_path / "dif.csv")
    assert not table["converged"].any() and set(table["by_size"]) == {"A"}


def test_a_worker_writes_nowhere_else(tmp_path):
    job = planned(forms(), **OPTIONS)["B"]
    assert "cannot see" in work.run_job(job, tmp_path / "out" / "staging", bd.__version__).cause
    assert "Install 0.0" in work.run_job(job, tmp_path, "0.0").cause
    assert not list(tmp_path.iterdir())


def test_the_fingerprint_follows_data_options_and_version(monkeypatch):
    def fingerprint(frame, **options):
        return planned(frame, **OPTIONS | {"items": "I*"} | options)["B"].fingerprint

    frame = forms().assign(age=np.arange(1200) % 7)
    usual = fingerprint(frame)
    assert usual == fingerprint(frame.assign(name="unused")) == fingerprint(frame, device="auto")
    flipped = frame.copy()
    flipped.loc[1000, "I02"] = 1 - flipped.loc[1000, "I02"]
    older = frame.assign(age=frame["age"].mask(frame.index == 1000, 3))
    others = [
        fingerprint(flipped),
        fingerprint(frame, seed=1),
        fingerprint(frame, priors={"slope": (1, 2)}),
        *(
            fingerprint(each, **{role: "age"})
            for each in (frame, older)
            for role in ("covariates", "cluster")
        ),
    ]
    monkeypatch.setattr("bayesdif.batching.jobs.__version__", "99")
    assert len({usual, *others, fingerprint(frame)}) == len(others) + 2


def test_a_part_is_read_as_its_own_file_would_be(tmp_path):
    def write(frame, name):
        pyreadstat.write_sav(
            frame,
            tmp_path / name,
            variable_value_labels={"form": {1: "Spring", 2: "Autumn"}, "sex": {1: "f", 2: "m"}},
            missing_ranges={"form": [9], "I04": [99]},
        )
        return tmp_path / name

    frame = forms([1, 2, 8, 9]).drop(columns="007").assign(year=2030)
    frame["sex"] = frame.pop("group").map({"G1": 1, "G2": 2})
    frame["I04"] = frame["I04"].mask((frame.index % 9 == 0) | (frame["form"] == 1), 99)
    options = {"group": "sex", "reference": "m", "key": "110"}
    jobs = planned(write(frame, "all.sav"), by=["form", "year"], missing={"form": 8}, **options)
    assert list(jobs) == ["Spring/2030", "Autumn/2030"]
    assert [job.responses().set_aside for job in jobs.values()] == [("I04",), ()]
    for code, job in enumerate(jobs.values(), 1):
        part = frame[frame["form"] == code].drop(columns=["form", "year"])
        alone = bd.audit(write(part, "part.sav"), **options)
        np.testing.assert_array_equal(job.responses().values, alone.values)
        assert repr(job.responses()) == repr(alone) and alone.groups == ("f", "m")


def test_jobs_come_from_files_and_manifests(tmp_path):
    for year in ("2030", "2031"):
        (tmp_path / year).mkdir()
        forms(["A", "B"]).to_csv(tmp_path / year / "maths.csv", index=False)
    files = sorted(tmp_path.glob("*/maths.csv"))
    assert list(planned(files, group="group", items="I*")) == ["2030/maths.csv", "2031/maths.csv"]
    (tmp_path / "model.toml").write_text('family = "rasch"')
    (tmp_path / "jobs.toml").write_text("""
        data = "2030/maths.csv"
        items = "I*"
        group = "group"
        chains = 2
        job = [
            {by = "form"},
            {name = "forms", group = "form", spec = "model.toml"},
            {data = "absent.csv"},
            {name = "typo", famly = "rasch"},
        ]
    """)
    jobs = planned(tmp_path / "jobs.toml", chains=3)
    assert list(jobs) == ["maths/A", "maths/B", "forms", "absent", "typo"]
    assert jobs["forms"].responses().groups == ("A", "B")
    assert (jobs["forms"].spec.family, jobs["forms"].spec.chains) == ("rasch", 3)
    assert "Cannot read" in jobs["absent"].cause and "Try: family" in jobs["typo"].cause


@given(st.text(), st.text("./\\aA+~ -", max_size=4), st.text("./\\aA+~ -", max_size=4))
def test_any_name_gets_its_own_folder_inside(anything, one, other):
    for name in (anything, one, "nul", "é" * 300):
        folder = Job(name, {}).folder
        assert Path(folder).name == folder and folder[0] not in ".-~" and "\\" not in folder
        assert len(os.fsencode(folder)) < 220 and folder != "nul"
    assert (Job(one, {}).folder == Job(other, {}).folder) == (one == other)


@given(st.integers(1, 40), st.integers(1, 40))
def test_workers_share_the_cores_evenly(cores, workers):
    shares = [local.share(list(range(cores)), workers, place) for place in range(workers)]
    load = np.bincount(np.concatenate(shares), minlength=cores)
    assert load.min() >= 1 and load.max() == -(-workers // cores)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "from"}, "Did you mean form"),
        ({"by": "group"}, "both by= and group="),
        ({"group": "grop"}, "No job can be fitted"),
        ({"submit": "lsf"}, "Choose from slurm, pbs"),
        ({"workers": 0}, "from 1 up"),
        ({"walltime": "1:00:00"}, "Add submit="),
        ({"submit": "slurm", "queue": "gpu\nrm x"}, "Option 'queue'"),
        ({"submit": "slurm", "scheduler": "tcp://127.0.0.1:1"}, "its own workers"),
        ({"data": [forms()]}, "name: frame or path"),
        ({"data": {"a": forms(), "A": forms()}}, "Two jobs are called"),
    ],
)
def test_a_mistake_leaves_the_folder_alone(options, message, tmp_path):
    with pytest.raises(bd.DataError, match=message):
        bd.batch(**{"data": forms(), "out": tmp_path / "out"} | OPTIONS | options)
    assert not (tmp_path / "out").exists()


def test_only_submitting_needs_the_cluster_extra(again, tmp_path, monkeypatch):
    data, out = again
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    with pytest.raises(bd.DataError, match=r'a queue needs .* dask_jobqueue.* "\.\[cluster\]"'):
        bd.batch("absent.csv", out=tmp_path / "new", submit="slurm", **OPTIONS)
    assert not (tmp_path / "new").exists()
    assert bd.batch(data, out=out, **OPTIONS).converged


@pytest.mark.parametrize(
    ("submit", "lines"),
    [
        ("slurm", ["#SBATCH -p night", "#SBATCH --gres=gpu:1", "#SBATCH --cpus-per-task=2"]),
        ("pbs", ["#PBS -q night", "#PBS -l select=1:ncpus=2:mem=8192MB:ngpus=1"]),
    ],
)
def test_job_scripts_ask_for_a_gpu_and_keep_paths_as_text(submit, lines, tmp_path, monkeypatch):
    awkward = tmp_path / "my '$(echo results)'"
    awkward.write_text('#!/bin/sh\necho "$DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY"\necho "$@"')
    awkward.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(awkward))
    asked = Submission.parse({"submit": submit, "queue": "night", "cores": 2, "memory": "8GiB"})
    arguments = "tls://127.0.0.1:1", "name", True, pools.worker_environment("c", str(awkward))
    script = asked.script(*arguments)
    assert set(lines) <= set(script.splitlines())
    ran = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    key, command = ran.stdout.splitlines()
    assert key == str(awkward) and "--dashboard-address 127.0.0.1:0" in command
    assert f"--host {socket.gethostname()} " in command
    without = asked.script(*arguments[:2], False, {}).splitlines()
    directives = [line for line in without if line.startswith(("#SBATCH", "#PBS"))]
    assert lines[0] in directives and not any("gpu" in line for line in directives)


def test_importing_dask_jobqueue_leaves_ctrl_c_alone(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("dask_jobqueue")]:
        monkeypatch.delitem(sys.modules, name)
    handler = signal.getsignal(signal.SIGINT)
    queues.import_jobqueue()
    assert signal.getsignal(signal.SIGINT) is handler
