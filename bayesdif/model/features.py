"""Properties of the items as columns that may explain their DIF."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdif.data.labels import Label, factorize, per_name
from bayesdif.data.numbers import number
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, listing
from bayesdif.model.spec import Spec


class Feature(NamedTuple):
    """One column, and what a unit of it means."""

    name: str
    contrast: str
    values: np.ndarray
    """(item,)."""
    levels: tuple[tuple[Label, np.ndarray], ...]
    """For a feature with categories, each one's label and its items as a mask."""


def item_features(responses: Responses, spec: Spec) -> list[Feature]:
    """Columns centred on the median item, which the sparsity prior takes to be free of DIF."""
    features = []
    for name, given in spec.item_features.items():
        known = [*responses.items, *responses.set_aside]
        values = per_name(given, known, "item")[: len(responses.items)]
        if absent := [i for i, value in zip(responses.items, values, strict=True) if value is None]:
            raise DataError(
                f"The item feature '{name}' has no value for {listing(absent)}. Add it."
            )
        codes, levels, _ = factorize(pd.Series(values, dtype=object))
        if len(levels) < 2:
            raise DataError(f"The item feature '{name}' is the same for all items. Leave it out.")
        if len(levels) > 2 and None not in map(number, levels):
            numbers = np.array([number(value) for value in values], dtype=float)
            columns = {f"+{numbers.std():.4g} (1 SD)": numbers / numbers.std()}
            levels = []
        else:
            base = int(np.bincount(codes).argmax())
            others = (code for code in range(len(levels)) if code != base)
            columns = {f"{levels[c]} - {levels[base]}": (codes == c) * 1.0 for c in others}
        masks = tuple((level, codes == code) for code, level in enumerate(levels))
        features += [Feature(name, text, x - np.median(x), masks) for text, x in columns.items()]
    columns = np.column_stack([np.ones(len(responses.items)), *(f.values for f in features)])
    if np.linalg.matrix_rank(columns) < columns.shape[1]:
        raise DataError(
            f"The item features {listing(spec.item_features)} determine one another. Leave one out."
        )
    return features
