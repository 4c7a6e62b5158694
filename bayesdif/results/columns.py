"""Arrays and draws as the columns of a table. Intervals are central and 95%."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdif.effects.decisions import VERDICTS

Columns = dict[str, Any]
Z_95 = 1.959964


def interval(name: str, draws: np.ndarray, median: bool = False) -> Columns:
    """The posterior mean and interval of (draw, ...)."""
    low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    return {
        name: middle if median else draws.mean(axis=0),
        f"{name}_low": low,
        f"{name}_high": high,
    }


def table(columns: Columns) -> pd.DataFrame:
    """A row for each entry of columns that broadcast against one another."""
    arrays = np.broadcast_arrays(*columns.values())
    flat = {name: values.ravel() for name, values in zip(columns, arrays, strict=True)}
    return pd.DataFrame(flat).infer_objects()


def with_ordered_verdicts(frame: pd.DataFrame) -> pd.DataFrame:
    """So that any column `verdict` sorts and compares by the scale, and not by the alphabet."""
    scale = pd.CategoricalDtype(VERDICTS, ordered=True)
    return frame.astype({"verdict": scale}) if "verdict" in frame else frame


def labels(values: Any) -> np.ndarray:
    """Labels as an array that keeps their types."""
    return np.array(list(values), dtype=object)
