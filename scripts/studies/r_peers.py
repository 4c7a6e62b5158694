"""The peers of `peers.R`. `Rscript` must be on the path, with mirt, sirt, robustDIF and regDIF."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from studies.responses import true_effects
from studies.runs import Case

_TRAITS = ndtri((np.arange(500) + 0.5) / 500)[:, None, None]


@cache
def _r() -> "subprocess.Popen[str]":
    """One process for all data sets, since loading mirt takes as long as a fit."""
    command = ["Rscript", Path(__file__).with_name("peers.R")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def r_peer(name: str, case: Case) -> dict[str, Any]:
    process = _r()
    assert process.stdin and process.stdout
    with tempfile.TemporaryDirectory() as folder:
        data, table = Path(folder, "data.csv"), Path(folder, "table.csv")
        case.frame.to_csv(data, index=False)
        print(name, data, table, sep="\t", file=process.stdin, flush=True)
        seconds, error = process.stdout.readline().rstrip("\n").split("\t")
        if error:
            return {"seconds": float(seconds), "error": error}
        splits = pd.read_csv(table, dtype={"group": str})
    rows = [
        {"group": group, "item": item} | _of_item(own)
        for (group, item), own in splits.groupby(["group", "item"])
    ]
    return {"seconds": float(seconds), "items": pd.DataFrame(rows)}


def _of_item(splits: pd.DataFrame) -> dict[str, Any]:
    """The effect of its estimated curves, and its tests with Bonferroni's correction for splits."""
    own, fair = (
        expit(splits[f"{side}slope"].to_numpy() * _TRAITS + splits[f"{side}intercept"].to_numpy())
        for side in ("", "fair_")
    )
    (effect,), (size,) = true_effects(own, fair)
    row = splits.iloc[0].filter(["flagged", "slope_p"]).to_dict()
    row |= (len(splits) * splits.filter(["p", "intercept_p"]).min()).to_dict()
    return row | {"effect": effect, "size": size}
