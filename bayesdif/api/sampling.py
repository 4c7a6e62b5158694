"""From responses that have been read to a posterior: the mode, a sampler and its draws."""

import secrets
from dataclasses import replace
from functools import partial

from bayesdif.api.cost import waiting_seconds
from bayesdif.api.placing import placement_for
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.inference import padding
from bayesdif.inference.by_item.sampler import ItemSampler
from bayesdif.inference.by_item.suitability import is_by_item
from bayesdif.inference.chains import Sampler
from bayesdif.inference.memory import affordable_draws
from bayesdif.inference.mode import Mode
from bayesdif.inference.nuts import StockSampler
from bayesdif.inference.prepare import prepare
from bayesdif.inference.run import Progress, sample
from bayesdif.inference.split_hmc.sampler import TunedSampler
from bayesdif.model.build import Model, build_model
from bayesdif.model.custom_program import CustomProgram
from bayesdif.model.spec import Spec
from bayesdif.present.progress import Forecast, progress_bar
from bayesdif.results.contrasts import contrasts
from bayesdif.results.direct import Unshrunk
from bayesdif.results.posterior import Posterior
from bayesdif.results.reported import reported
from bayesdif.runtime.devices import Placement


def fit_responses(
    responses: Responses, spec: Spec, progress: bool, program: CustomProgram | None = None
) -> Posterior:
    """Fit responses that have been read already."""
    if program is not None:
        if not callable(program):
            raise DataError(f"program= takes a function, not {program!r}. Import it first.")
        spec = spec.model_copy(update={"sampler": "program"})
    elif spec.sampler == "program":
        raise DataError("This spec belongs to a program of your own. Pass that as program=.")
    model = build_model(responses, spec)
    placement = placement_for(spec.device, [model]).for_persons(len(responses.group))
    spec = settled(spec, placement.side_by_side and spec.sampler == "tuned")
    model = replace(model, spec=spec)
    most, forecast = most_draws(model), Forecast("This fit", progress, placement.side_by_side)
    forecast.expect(waiting_seconds([model]))
    with placement.active(), progress_bar(progress, forecast) as report:
        report("Finding the mode", 0, None)
        mode, expansion = prepare(model)
        if mode.model.additions != model.additions:
            forecast.expect(waiting_seconds([mode.model]), ", with the additions that it chose")
        report("Compiling", 0, None)
        if is_by_item(mode.model):
            one = placement.for_persons(0)  # It does not share its persons out among devices.
            with one.active():
                return run(mode, ItemSampler(mode, one), most, one, report)
        ((mode, packed),) = padding.padded([mode], placement, spec.chains or 0)
        if spec.sampler == "tuned":
            sampler = TunedSampler(mode, expansion, packed, placement)
        else:
            sampler = StockSampler(mode, expansion, packed, placement, program)
        return run(mode, sampler, most, placement, report)


def settled(spec: Spec, side_by_side: bool) -> Spec:
    """With the seed and the number of chains that will be used."""
    seed = secrets.randbelow(2**31) if spec.seed is None else spec.seed
    chains = spec.chains or (16 if side_by_side else 4)
    return spec.model_copy(update={"seed": seed, "chains": chains})


def most_draws(model: Model) -> int:
    """Per chain. Raises `DataError` if too few fit in memory."""
    return min(model.spec.max_draws, affordable_draws(model))


def run(
    mode: Mode, sampler: Sampler, most: int, placement: Placement, report: Progress
) -> Posterior:
    """Sample until the reported quantities have converged, or `most` draws per chain."""
    model = mode.model
    derive = partial(reported, model, contrasts(model, model.responses.reference))
    draws = sample(sampler, derive, most, model.spec.min_ess, report)
    posterior = Posterior(model, **draws._asdict(), device=str(placement))
    unshrunk = Unshrunk.of(model, posterior.positions, mode.integrator)
    direct = unshrunk.direct(posterior.contrasts, posterior.of_contrasts("effect"))
    return replace(posterior, direct=direct)
