"""Likelihood-ratio DIF with the PyPI package mirt, at its defaults.

python python_mirt.py data.csv [MODEL]
"""

import json
import sys
import time

import pandas as pd
from mirt.diagnostics.dif import compute_dif

frame = pd.read_csv(sys.argv[1])
scores = frame.filter(regex=r"^[IN]\d").fillna(-1).to_numpy(int)
options = {"model": sys.argv[2] if len(sys.argv) > 2 else "2PL" if scores.max() == 1 else "GRM"}
if scores.max() > 1:
    options["n_categories"] = int(scores.max()) + 1
cpu, wall = time.process_time(), time.perf_counter()
compute_dif(scores, frame.iloc[:, 0].to_numpy(), method="likelihood_ratio", **options)
print(json.dumps({"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}))
