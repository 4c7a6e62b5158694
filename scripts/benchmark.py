"""Time bayesdif, beside its peers where there are some. Run it on an idle machine.

    python scripts/benchmark.py [SUITE ...] [--only NAME ...] [--rscript R] [--mirt-python PYTHON]

Without a suite it runs them all, which takes hours. A peer is left out unless its interpreter
is named.
"""

import argparse
import compileall
import os
from pathlib import Path

from benchmarks import batch, classical, designs, features, main, release, traits

import bayesdif

SUITES = {
    each.__name__.split(".")[-1]: each
    for each in (main, features, classical, designs, traits, batch, release)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {str(s.__doc__).splitlines()[0]}" for name, s in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", help=", ".join(SUITES))
    parser.add_argument("--only", nargs="+", default=["*"], help="names or globs of jobs")
    parser.add_argument("--sizes", nargs="+", choices=features.SIZES, default=list(features.SIZES))
    parser.add_argument("--rscript", help="an Rscript that has mirt and TAM")
    parser.add_argument("--mirt-python", help="a Python that has mirt and pandas")
    parser.add_argument("--release", type=Path, help="a checkout of another release")
    parser.add_argument("--pisa", type=Path, help="sirt's data.pisa2006Read, saved as CSV")
    parser.add_argument("--llm", type=Path, help="the MATH500 results of Xu et al. (2025), as CSV")
    parser.add_argument(
        "--textbook", nargs=2, type=int, default=[500, 1000], metavar=("WARMUP", "DRAWS")
    )
    parser.add_argument("--runs", type=int, default=3, help="of a main job, or beside a release")
    parser.add_argument("--patience", type=int, default=600, help="seconds for a feature or a peer")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"There is no suite {unknown.pop()}.")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    compileall.compile_dir(Path(bayesdif.__file__).parent, quiet=1)  # As an installation does.
    if options.release:
        compileall.compile_dir(options.release / "bayesdif", quiet=1)
    for name in options.suites or SUITES:
        print(f"== {name}", flush=True)
        SUITES[name].run(options)
