"""Camilli's (1992) design with invariant items, beside R's mirt and hand-written NumPyro."""

import argparse
import sys
import tempfile
from pathlib import Path

import bayesdif as bd
from benchmarks import measure
from benchmarks.main import SEED, show_call, show_process, time_bayesdif

OPTIONS = {"group": "group", "nuisance": ["I0[6-9]", "I10"], "anchors": ["all"], "link": "probit"}


def time_all(data: Path, options: argparse.Namespace) -> None:
    for link in ("probit", "logit"):
        print(link, flush=True)
        time_bayesdif(data, OPTIONS | {"link": link}, options.runs)
    if options.rscript:
        peer = measure.PEERS / "r_mirt_traits.R"
        show_process("R mirt, logit", measure.command(options.rscript, peer, data))
    if options.textbook[1]:
        peer = measure.PEERS / "textbook_traits.py"
        figures = measure.command(sys.executable, peer, data, *options.textbook)
        show_call("textbook NumPyro, probit", figures)


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bd.datasets.camilli(SEED).to_csv(path := Path(folder) / "data.csv", index=False)
        time_all(path, options)
