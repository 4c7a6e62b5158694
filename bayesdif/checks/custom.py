"""Users' own discrepancies, which see the responses as a frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.build import Model

Own = Callable[[pd.DataFrame], Any]
"""From a frame of responses to a number, or to a Series or dict of numbers."""
Given = Mapping[str, Own] | Sequence[Own] | Own | None


def by_name(given: Any) -> dict[str, Own]:
    """From anything that is `Given`."""
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        names = [getattr(each, "__name__", "<") for each in listed]
        if len(set(names)) < len(names) or any("<" in name for name in names):
            names = [f"own_{k + 1}" for k in range(len(names))]
        given = dict(zip(names, listed, strict=True))
    if wrong := [name for name, each in given.items() if not callable(each)]:
        raise DataError(
            f"The discrepancy '{wrong[0]}' is not a function. Pass it without calling it."
        )
    return dict(given)


class OwnDiscrepancies:
    """The frames have the items in the data's own codes, the group, covariates and weights."""

    def __init__(self, model: Model, functions: Mapping[str, Own], observed: np.ndarray) -> None:
        self.model, self.functions, self._absent = model, functions, np.isnan(observed.T)
        self.observed = self._evaluate(observed)

    def __call__(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """At (item, person), in the order of the observed entries."""
        found = {
            name: each.reindex(self.observed[name].index).to_numpy()
            for name, each in self._evaluate(values).items()
        }
        if wrong := [name for name, each in found.items() if not np.isfinite(each).all()]:
            raise DataError(
                f"The discrepancy '{wrong[0]}' has to give the same entries, all finite, for the "
                "data and for every replicate."
            )
        return found

    def _evaluate(self, values: np.ndarray) -> dict[str, pd.Series]:
        responses = self.model.responses
        masked = np.where(self._absent, np.nan, values.T)
        frame = as_frame(self.model, replace(responses, stored=masked))
        return {name: _as_series(name, own(frame.copy())) for name, own in self.functions.items()}


def _as_series(name: str, found: Any) -> pd.Series:
    try:
        series = pd.Series(found if np.iterable(found) else {None: float(found)}, dtype=float)
        if series.index.is_unique and len(series):
            return series
    except (TypeError, ValueError):
        pass
    raise DataError(
        f"The discrepancy '{name}' gave a {type(found).__name__}. Return a number, or a Series or "
        "dict with a number for each label."
    )


def as_frame(model: Model, responses: Responses) -> pd.DataFrame:
    spec, frame = model.spec, pd.DataFrame(responses.scores() + responses.lowest)
    frame.columns = list(responses.items)
    if spec.group is not None:
        frame[spec.group] = np.array(responses.groups, object)[responses.group]
    for each in responses.covariates:
        values = pd.Series(each.values)
        frame[each.name] = values.map(dict(enumerate(each.levels))) if each.levels else values
    if responses.weights is not None:
        frame[spec.weights] = responses.weights
    return frame.set_index(responses.index[responses.rows])
