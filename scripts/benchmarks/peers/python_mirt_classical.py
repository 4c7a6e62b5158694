"""One classical job with the PyPI package mirt, at its defaults: the second call in a process.

python python_mirt_classical.py data.csv JOB
"""

import json
import sys
import time

import pandas as pd
from mirt.diagnostics.dif import compute_dif
from mirt.diagnostics.sibtest import sibtest_items
from mirt.multigroup import fit_multigroup
from mirt.utils.empirical import mantel_haenszel

frame = pd.read_csv(sys.argv[1])
scores, groups = frame.iloc[:, 1:].to_numpy(int), pd.factorize(frame.iloc[:, 0])[0]
total, items = scores.sum(axis=1), range(scores.shape[1])
job = {
    "mantel_haenszel": lambda: [mantel_haenszel(scores, groups, total, i) for i in items],
    "sibtest": lambda: sibtest_items(scores, groups),
    "calibrate": lambda: fit_multigroup(scores, groups, invariance="scalar"),
    "likelihood_ratio": lambda: compute_dif(scores, groups, method="likelihood_ratio"),
}[sys.argv[2]]
for _ in range(2):
    cpu, wall = time.process_time(), time.perf_counter()
    job()
    figures = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    if figures["wall"] > 20:
        break
print(json.dumps(figures))
