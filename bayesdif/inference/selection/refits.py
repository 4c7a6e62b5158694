"""The mode of a model with other additions, from the mode of one that is at hand."""

from dataclasses import replace

import numpy as np

from bayesdif.inference.mode import Mode, climb
from bayesdif.inference.prior import read_prior
from bayesdif.inference.selection.guessed_items import unguessed_items
from bayesdif.inference.size import AnyExpansion
from bayesdif.model.build import Model, build_model
from bayesdif.model.likelihood.patterns import collapse
from bayesdif.model.parameters.rows import NONE, where
from bayesdif.model.parameters.start import prior_means
from bayesdif.model.spec import Spec

_IDENTITY = ["role", "kind", "owner", "number", "trait", "other_trait", "feature", "column"]


def refitted(
    old: Mode, sd: np.ndarray, spec: Spec, additions: tuple[str, ...]
) -> tuple[Mode, AnyExpansion, np.ndarray]:
    """The sparse differences keep their priors' SDs `sd`, which come back in the new slots."""
    mode, model = old, old.model
    guesses_anew = "guessing" in additions and "guessing" not in model.additions
    unguessed = model.unguessed if "guessing" in additions else ()
    while True:
        new = build_model(
            model.responses, spec, model.keying, model.design.base, additions, unguessed
        )
        mode, sd = _carried_over(mode, sd, new)
        mode, expansion = climb(mode, sd)
        unguessed = unguessed_items(mode, expansion, sd) if guesses_anew else unguessed
        if unguessed == new.unguessed:
            return mode, expansion, sd


def _carried_over(mode: Mode, sd: np.ndarray, model: Model) -> tuple[Mode, np.ndarray]:
    """New parameters start at their priors' means."""
    prior, layout = read_prior(model.table), model.table.layout
    position, sds = prior_means(model.table), np.zeros(layout.size)
    old_sds, old_slots = np.append(np.zeros(mode.model.table.layout.shared), sd), _slots(mode.model)
    for key, slot in _slots(model).items():
        if key in old_slots:
            position[slot], sds[slot] = mode.position[old_slots[key]], old_sds[old_slots[key]]
    sd = layout.split(sds)[1]
    patterns = replace(collapse(model), count=mode.integrator.patterns.count)
    integrator = replace(mode.integrator, model=model, patterns=patterns)
    return Mode(integrator, prior, position), np.where(prior.sparse & (sd > 0), sd, prior.slab)


def _slots(model: Model) -> dict[tuple, int]:
    """By what each parameter is."""
    rows = where(model.table.rows, model.table.rows.slot != NONE)
    return dict(zip(rows[_IDENTITY].tolist(), rows.slot.tolist(), strict=True))
