"""Add the part with the most evidence, and again, until none has enough."""

from dataclasses import replace

import numpy as np

from bayesdif.inference.laplace import Expansion
from bayesdif.inference.mode import Mode, climb, verified_mode
from bayesdif.inference.prior import read_prior
from bayesdif.inference.selection.evidence import Weighed, weigh
from bayesdif.inference.selection.guessed_items import log_prior_of_choice, unguessed_items
from bayesdif.inference.selection.screen import worth_fitting
from bayesdif.inference.survey.sandwich import design_effect
from bayesdif.model.additions.options import ADDITIONS, in_order
from bayesdif.model.additions.suitability import candidates
from bayesdif.model.build import Model, build_model
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.parameters.rows import NONE, where
from bayesdif.model.prior_forms import Normal

_LOG_PRIOR_ODDS = dict.fromkeys(ADDITIONS, -2.0) | {"shape": 2.0}
"""A needless shape only widens the intervals a little, and its prior is far wider than the usual
departure from the normal, which would go unnoticed and still bias the groups' means and SDs."""
_HOPELESS = 4.0
_IDENTITY = ["role", "kind", "owner", "number", "trait", "other_trait", "feature", "column"]


def with_additions(mode: Mode, expansion: Expansion) -> tuple[Mode, Expansion]:
    """From the plain model's mode to that of the model which the spec and the data call for."""
    model, required = mode.model, mode.model.spec.required_additions
    if required:
        mode, expansion = verified_mode(_refitted(mode, mode.prior.slab, required)[0])
    if not (open_ones := candidates(model.responses, model.spec, model.items, model.keying)):
        return mode, expansion
    counts = mode.integrator.patterns.count
    # Persons in one cluster are less evidence than their number.
    worth = 1 if model.responses.clusters is None else 1 / design_effect(mode)
    tempered = Expansion(*(worth * part for part in expansion))
    best = _search(_with_counts(mode, worth * counts), tempered, open_ones)
    if best.model.additions == required:
        return mode, expansion
    return verified_mode(_with_counts(best, counts))


def _search(mode: Mode, expansion: Expansion, open_ones: list[str]) -> Mode:
    def promising(mode: Mode, expansion: Expansion) -> tuple[str, ...]:
        return worth_fitting(mode, expansion, set(open_ones) - set(mode.model.additions))

    if not (names := promising(mode, expansion)):
        return mode
    best, required = weigh(mode, expansion, mode.prior.slab), mode.model.additions
    while names:
        rivals = [_rival(best, in_order(*best.mode.model.additions, name)) for name in names]
        winner = max(rivals, key=_merit)
        if _merit(winner) <= _merit(best):
            break
        # A part that lost clearly to a smaller model will hardly win beside a larger one.
        bar = _merit(best) - _HOPELESS
        lost = [name for name, rival in zip(names, rivals, strict=True) if _merit(rival) < bar]
        open_ones = [name for name in open_ones if name not in lost]
        best = _without_needless(winner, set(best.mode.model.additions) - set(required))
        open_ones = [name for name in open_ones if name not in winner.mode.model.additions]
        names = promising(best.mode, best.expansion)
    return best.mode


def _with_counts(mode: Mode, counts: np.ndarray) -> Mode:
    patterns = replace(mode.integrator.patterns, count=counts)
    return mode._replace(integrator=replace(mode.integrator, patterns=patterns))


def _merit(weighed: Weighed) -> float:
    model = weighed.mode.model
    of_parts = sum(_LOG_PRIOR_ODDS[name] for name in model.additions)
    return weighed.log_evidence + of_parts + log_prior_of_choice(model)


def _without_needless(best: Weighed, earlier: set[str]) -> Weighed:
    """A flexible shape can stand in for other parts, and so be chosen before them."""
    if "shape" not in earlier:
        return best
    simpler = _rival(best, in_order(*set(best.mode.model.additions) - {"shape"}))
    return max(best, simpler, key=_merit)


def _rival(start: Weighed, additions: tuple[str, ...]) -> Weighed:
    return weigh(*_refitted(start.mode, start.sd, additions))


def _refitted(
    old: Mode, sd: np.ndarray, additions: tuple[str, ...]
) -> tuple[Mode, Expansion, np.ndarray]:
    """The mode with other additions, under priors with the SDs `sd` where it has their slots."""
    mode, sd = _carried_over(old, sd, additions, old.model.unguessed)
    mode, expansion = climb(mode, sd)
    while "guessing" in set(additions) - set(old.model.additions):
        if (unguessed := unguessed_items(mode, expansion, sd)) == mode.model.unguessed:
            break
        mode, sd = _carried_over(mode, sd, additions, unguessed)
        mode, expansion = climb(mode, sd)
    return mode, expansion, sd


def _carried_over(
    mode: Mode, sd: np.ndarray, additions: tuple[str, ...], unguessed: tuple[int, ...]
) -> tuple[Mode, np.ndarray]:
    """The model with other additions, and the position and the priors' SDs in its slots."""
    old = mode.model
    model = build_model(old.responses, old.spec, old.keying, old.design.base, additions, unguessed)
    prior, layout = read_prior(model.table), model.table.layout
    position = np.zeros(layout.size)
    for rows in model.table.sites.values():
        if isinstance(rows.prior[0], Normal):
            position[rows.slot] = [each.mean for each in rows.prior]
    sds = np.append(np.zeros(layout.shared), prior.slab)
    old_sds, old_slots = np.append(np.zeros(old.table.layout.shared), sd), _slots(old)
    for key, slot in _slots(model).items():
        if key in old_slots:
            position[slot], sds[slot] = mode.position[old_slots[key]], old_sds[old_slots[key]]
    patterns = replace(collapse(model), count=mode.integrator.patterns.count)
    integrator = replace(mode.integrator, model=model, patterns=patterns)
    return Mode(integrator, prior, position), layout.split(sds)[1]


def _slots(model: Model) -> dict[tuple, int]:
    """By what each parameter is."""
    rows = where(model.table.rows, model.table.rows.slot != NONE)
    return dict(zip(rows[_IDENTITY].tolist(), rows.slot.tolist(), strict=True))
