"""Add the part with the most evidence, and again, until none has enough."""

from dataclasses import replace

from bayesdif.inference.mode import Mode, verified_mode
from bayesdif.inference.selection.evidence import Weighed, weigh
from bayesdif.inference.selection.guessed_items import log_prior_of_choice
from bayesdif.inference.selection.refits import refitted
from bayesdif.inference.selection.screen import worth_fitting
from bayesdif.inference.size import AnyExpansion
from bayesdif.inference.survey.sandwich import design_effect
from bayesdif.model.additions.options import ADDITIONS, OFF_SCALE, in_order
from bayesdif.model.additions.suitability import candidates
from bayesdif.model.priors import WIDE_SHAPE, Priors

_LOG_PRIOR_ODDS = dict.fromkeys(ADDITIONS, -2.0) | {"shape": 0.0}
"""A needless shape only widens the intervals a little, and a missed one biases the groups' SDs."""
_CLEAR = 4.0
"""A clear difference in log evidence."""
_CLEARLY_NARROW = 3.0


def with_additions(mode: Mode, expansion: AnyExpansion) -> tuple[Mode, AnyExpansion]:
    """From the plain model's mode to that of the model which the spec and the data call for."""
    model, required = mode.model, mode.model.spec.required_additions
    open_ones = candidates(model.responses, model.spec, model.items, model.keying)
    if not (required or open_ones):
        return mode, expansion
    # Persons in one cluster are less evidence than their number.
    worth, start = 1.0, (mode, expansion)
    if model.responses.clusters is not None:
        worth = 1 / design_effect(mode)
        start = (weakened := _with_counts(mode, worth)), weakened.expansion()
    if not (required or worth_fitting(*start, open_ones)):
        return mode, expansion
    best = weigh(*start, mode.prior.slab)
    best = _search(_rival(best, required) if required else best, set(open_ones) - set(required))
    if not best.mode.model.additions:
        return mode, expansion
    return verified_mode(_with_counts(best.mode, 1 / worth))


def _search(best: Weighed, open_ones: set[str]) -> Weighed:
    chosen: list[str] = []
    while names := worth_fitting(best.mode, best.expansion, open_ones):
        rivals = {name: _rival(best, in_order(*best.mode.model.additions, name)) for name in names}
        gains = {name: _merit(rival) - _merit(best) for name, rival in rivals.items()}
        winner = max(gains, key=gains.__getitem__)
        if gains[winner] <= 0:
            break
        # A part that lost clearly to a smaller model will hardly win beside a larger one.
        open_ones -= {winner, *(name for name, gain in gains.items() if gain < -_CLEAR)}
        best = rivals[winner]
        # One part can stand in for another, and so be chosen before it.
        for name in in_order(*set(chosen).intersection(best.mode.model.additions)):
            simpler = _rival(best, in_order(*set(best.mode.model.additions) - {name}))
            best = max(best, simpler, key=_merit)
        chosen.append(winner)
    return best


def _rival(start: Weighed, additions: tuple[str, ...]) -> Weighed:
    """A shape keeps its narrow prior, which samples faster, only if that is clearly the better."""
    model = start.mode.model
    found = weigh(*refitted(start.mode, start.sd, model.spec, additions))
    new = set(additions) - set(model.additions)
    if "shape" in additions and "shape" not in new and new & set(OFF_SCALE):
        # A hump far out has stood in for these persons, and stays as a mode of its own.
        normal = refitted(found.mode, found.sd, model.spec, in_order(*set(additions) - {"shape"}))
        anew = weigh(*refitted(normal[0], normal[2], model.spec, additions))
        return max(found, anew, key=_merit)
    by_default = all(getattr(model.spec.priors, n) == getattr(Priors(), n) for n in WIDE_SHAPE)
    if "shape" not in new or not by_default:
        return found
    if found.log_evidence < start.log_evidence:
        return found
    spec = model.spec.model_copy(update={"priors": model.spec.priors.model_copy(update=WIDE_SHAPE)})
    wide = weigh(*refitted(found.mode, found.sd, spec, additions))
    if found.log_evidence > wide.log_evidence + _CLEARLY_NARROW:
        return found
    return wide._replace(log_evidence=max(wide.log_evidence, found.log_evidence))


def _merit(weighed: Weighed) -> float:
    model = weighed.mode.model
    of_parts = sum(_LOG_PRIOR_ODDS[name] for name in model.additions)
    return weighed.log_evidence + of_parts + log_prior_of_choice(model)


def _with_counts(mode: Mode, factor: float) -> Mode:
    patterns = replace(mode.integrator.patterns, count=factor * mode.integrator.patterns.count)
    return mode._replace(integrator=replace(mode.integrator, patterns=patterns))
