"""Separate calibrations from tables of item parameters that were estimated elsewhere."""

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesdif.classical.irt.calibration import Calibration, CalibrationOptions, model_of
from bayesdif.classical.irt.delta_method import error_directions
from bayesdif.data.labels import plain
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, listing

_NEEDED = ["a", "b", "se_a", "se_b", "cov_ab"]


def from_parameters(
    reference: pd.DataFrame, focal: pd.DataFrame, scaling: float = 1.0
) -> Calibration:
    """For `link`, `lord`, `raju`, `areas` and `bands`, in place of data.

    Each frame has a row per binary item, named by a column `item` or by the index, and the columns
    a, b, se_a, se_b, cov_ab and perhaps c, which counts as known. `scaling` is the D by which
    a was divided, such as 1.7.

    A higher b is a harder item, so a positive `effect` means a lower focal b. Source: the model is
    Eq 18-19 of Millsap and Everson (1993).
    """
    frames = [
        each.set_index("item") if "item" in each.columns else each for each in (reference, focal)
    ]
    wanted = list(_NEEDED)
    if any("c" in frame.columns for frame in frames):
        wanted.append("c")
    if absent := [name for name in wanted if any(name not in frame.columns for frame in frames)]:
        raise DataError(f"Both tables of parameters need the columns {listing(absent)}.")
    names = frames[0].index
    if len(odd := names.symmetric_difference(frames[1].index)) or any(
        f.index.has_duplicates for f in frames
    ):
        raise DataError(
            f"Both tables need one row for each item. Check {listing(odd) or 'duplicates'}."
        )
    numbers = [frame.loc[names, wanted].apply(pd.to_numeric, errors="coerce") for frame in frames]
    a, b, se_a, se_b, both, *c = np.array(numbers, dtype=float).transpose(2, 0, 1)
    usable = np.isfinite([a, b, se_a, se_b]).all(axis=0) & (np.abs(both) < se_a * se_b) & (a != 0)
    if c:
        usable &= (c[0] >= 0) & (c[0] < 1)
    if (bad := ~usable.all(axis=0)).any():
        raise DataError(
            f"The parameters of {listing(names[bad])} are not usable: they must be numbers, with a "
            "not 0, c from 0 to under 1, and cov_ab smaller than se_a times se_b."
        )
    count = len(names)
    stand_in = Responses(
        stored=np.tile([[0.0], [1.0]], (2, count)),
        items=tuple(map(plain, names)),
        points=((0.0, 1.0),) * count,
        lowest=(0.0,) * count,
        group=np.repeat([0, 1], 2),
        groups=("reference", "focal"),
        reference=0,
        rows=np.arange(4),
        index=pd.RangeIndex(4),
    )
    model = model_of(stand_in, CalibrationOptions(family="3pl" if c else "2pl"))
    estimates = np.hstack(
        [scaling * a, -scaling * a * b, *(logit(np.maximum(each, 1e-12)) for each in c)]
    )
    jacobian = scaling * np.array([[np.ones_like(a), 0 * a], [-b, -a]]).transpose(3, 2, 0, 1)
    own = (
        jacobian @ np.array([[se_a**2, both], [both, se_b**2]]).transpose(3, 2, 0, 1) @ jacobian.mT
    )
    own = np.pad(own, ((0, 0), (0, 0), (0, len(c)), (0, len(c))))
    covariance = np.einsum("igpq,gh->igphq", own, np.eye(2)).reshape(count, 2 * own.shape[-1], -1)
    errors, latent = error_directions(model.items, [covariance]), np.tile([0.0, 1.0], (2, 1))
    return Calibration(model, estimates, errors, latent, 0 * latent, False, (), has_persons=False)
