"""Many data sets in one call, which compiles once for all that are alike."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from bayesdif.api import sampling
from bayesdif.api.cost import waiting_seconds
from bayesdif.api.fit_result import Fit
from bayesdif.api.placing import placement_for
from bayesdif.data.intake import Table, read_responses
from bayesdif.errors import ConvergenceWarning, DataError, listing
from bayesdif.inference import padding
from bayesdif.inference.by_item.sampler import ItemSampler
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.inference.mode import Mode
from bayesdif.inference.prepare import prepare
from bayesdif.inference.size import AnyExpansion
from bayesdif.inference.split_hmc.sampler import TunedSampler
from bayesdif.model.build import Model, build_model
from bayesdif.model.spec import Spec
from bayesdif.present.progress import Forecast, counter
from bayesdif.runtime.devices import Placement
from bayesdif.runtime.engines import Lockstep
from bayesdif.runtime.threads import in_threads

_MOST_SIDE_BY_SIDE = 256
_MOST_CURVATURES = 2e7
"""Entries of the fits' precision matrices, of which each chain on a GPU holds several."""

AnySpec = Spec | str | os.PathLike[str] | None


@overload
def fit_many(  # pyright: ignore[reportOverlappingOverload]
    data_sets: Mapping[Any, Table], *, spec: AnySpec = None, progress: bool = True, **options: Any
) -> dict[Any, Fit]: ...
@overload
def fit_many(
    data_sets: Iterable[Table], *, spec: AnySpec = None, progress: bool = True, **options: Any
) -> list[Fit]: ...
def fit_many(
    data_sets: Any, *, spec: AnySpec = None, progress: bool = True, **options: Any
) -> list[Fit] | dict[Any, Fit]:
    """Fit each data set with the same options of `fit`. A list gives a list, a mapping a dict.

    Those of like shape are padded to one, and share compiled code. A GPU runs them side by side,
    and a CPU one on each core. Each is sampled until it has converged, with a seed of its own that
    comes from `seed` and its position. Positive effects favour the focal group.

    Raises:
        DataError: Before any sampling, naming the first data set that is unusable.

    Warns:
        ConvergenceWarning: Naming the fits that reached the cap first.
    """
    if isinstance(data_sets, pd.DataFrame | str | os.PathLike):
        raise DataError("fit_many takes a list or a dict of data sets. For one, use fit.")
    named = dict(data_sets if isinstance(data_sets, Mapping) else enumerate(data_sets))
    chosen = Spec.combine(spec, **options)
    if chosen.sampler != "tuned":
        raise DataError("fit_many uses the tuned sampler. For another, call fit on each data set.")
    seeds = np.random.default_rng(chosen.seed).integers(2**31, size=len(named))
    models = {}
    for (name, data), seed in zip(named.items(), seeds, strict=True):
        with _blaming(name):
            own = sampling.settled(chosen.model_copy(update={"seed": int(seed)}), False)
            models[name] = build_model(read_responses(data, own), own)
    placement = placement_for(chosen.device, models.values()).for_persons(0)
    forecast = Forecast("Fitting these data sets", progress, placement.side_by_side)
    forecast.expect(waiting_seconds(models.values()))
    with placement.active(), counter("data sets", len(models), progress, forecast) as count:
        fits = dict(zip(models, _fit_models(models, placement, count), strict=True))
    if unsettled := [name for name, fit in fits.items() if not fit.converged]:
        warnings.warn(
            f"NOT CONVERGED: the fits of data sets {listing(unsettled)}. Do not rely on their "
            "numbers. Raise max_draws.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return fits if isinstance(data_sets, Mapping) else list(fits.values())


@contextmanager
def _blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"Data set {name!r}: {error}") from None


def _fit_models(
    models: Mapping[Any, Model], placement: Placement, count: Callable[[], Any]
) -> list[Fit]:
    def start(name: Any) -> tuple[int, Mode, AnyExpansion]:
        with _blaming(name):
            return sampling.most_draws(models[name]), *prepare(models[name])

    def finish(engine_of: Any, job: tuple[int, tuple[int, Any]]) -> None:
        place, (position, (mode, packed)) = job
        with engine_of(place) as engine:
            most, _, expansion = starts[position]
            sampler = TunedSampler(mode, expansion, packed, placement, engine)
            fits[position] = Fit(sampling.run(mode, sampler, most, placement, lambda *_: None))
            count()

    starts, fits = in_threads(start, models), dict[int, Fit]()
    small = [k for k, (_, mode, _) in enumerate(starts) if not is_by_item(mode.model)]
    # A large one keeps a device busy by itself.
    for position in sorted(set(range(len(starts))) - set(small)):
        most, mode, _ = starts[position]
        sampler = ItemSampler(mode, placement)
        fits[position] = Fit(sampling.run(mode, sampler, most, placement, lambda *_: None))
        count()
    for alike in padding.like_sets([starts[k][1] for k in small], placement.side_by_side):
        positions = [small[k] for k in alike]
        modes = [starts[position][1] for position in positions]
        layout, chains = modes[0].model.table.layout, modes[0].model.spec.chains or 0
        most = np.clip(_MOST_CURVATURES // (layout.size * layout.outer_size), 1, _MOST_SIDE_BY_SIDE)
        waves = -(-len(modes) // int(most)) if placement.side_by_side else 1
        width = -(-len(modes) // waves)
        jobs = list(zip(positions, padding.padded(modes, placement, width * chains), strict=True))
        for wave in (jobs[first : first + width] for first in range(0, len(jobs), width)):
            if placement.side_by_side:
                engine_of, threads = Lockstep(len(wave), width, chains).engine, len(wave)
            else:
                engine_of, threads = lambda _: nullcontext(), None
            in_threads(partial(finish, engine_of), enumerate(wave), threads)
    return [fits[position] for position in range(len(starts))]
