"""This checkout's posteriors under the model of release 0.3.0, against those of a release.

    python scripts/study_release.py CHECKOUT_OF_A_RELEASE [DESIGN ...]

The release fits each design with another seed, and saves it. Prints the largest difference in any
reported quantity's mean or mean deviation, in Monte Carlo errors: up to about 4 is agreement.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import bayesdif as bd

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
import designs  # noqa: E402
from helpers import disagreement  # noqa: E402

PERSONS = 600
LONG = {"min_ess": 3000, "max_draws": 40_000}
SPIKES = {"shift": 0.05, "slope": 0.05, "steps": 0.03, "residual": 0.02}
AS_IN_0_3_0 = {
    "additions": "none",
    "weighting": "equal",
    "priors": {"slope": (1, 1.5), "location": (0, 3)}
    | {f"{kind}_difference": {"spike": spike} for kind, spike in SPIKES.items()},
}
USUAL = ["two groups", "many groups", "covariates", "weights", "two traits"]
IN_RELEASE = f"""
import sys, designs, bayesdif as bd
frame, options = designs.design(sys.argv[1], {PERSONS})
bd.fit(frame, **options, **{LONG}, seed=1).save("fit.nc")
"""

release, *names = sys.argv[1:]
environment = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(Path(release).resolve()), str(TESTS)])
}
for name in names or USUAL:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", IN_RELEASE, name]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        theirs = bd.load(Path(folder, "fit.nc"))
    frame, options = designs.design(name, PERSONS)
    ours = bd.fit(frame, **options, **LONG, **AS_IN_0_3_0, seed=2)
    print(f"{name:24} {disagreement(ours, theirs):.1f}", flush=True)
