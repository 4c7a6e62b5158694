"""From responses to a mode that a sampler can start from."""

import dataclasses

import numpy as np

from bayesdif.data import limits
from bayesdif.data.audit import item_rest_correlations
from bayesdif.inference import sandwich
from bayesdif.inference.gaussian import Expansion
from bayesdif.inference.mode import Mode, climb, find_mode
from bayesdif.model.build import Model, build_model
from bayesdif.model.patterns import collapse

_LEAST_DRAWS = 2000


def prepare(model: Model) -> tuple[Mode, Expansion]:
    """Find the items' keying, the grid and the mode, and adjust for the sampling design."""
    responses, spec = model.responses, model.spec
    sandwich.cluster_counts(model)
    if model.items.tied.size and (item_rest_correlations(responses) < 0).any():
        # A tied slope cannot turn for one item, so free slopes have to show which need to.
        families = dict.fromkeys(
            map(str, np.array(responses.items)[model.items.is_continuous]), "continuous"
        )
        free = build_model(
            responses, spec.model_copy(update={"family": families, "anchors": ("all",)})
        )
        model = build_model(responses, spec, _keying(find_mode(free, collapse(free))[0]))
    mode, expansion = find_mode(model, collapse(model))
    mode = mode._replace(model=dataclasses.replace(model, keying=_keying(mode)))
    if sandwich.needs_adjustment(model):
        return climb(mode.with_structure(adjustment=sandwich.adjustment(mode)))
    return mode, expansion


def _keying(mode: Mode) -> np.ndarray:
    """-1 for the items that clearly run against the majority."""
    model = mode.model
    n, structure = model.items.predictors, model.structure
    slopes = (mode.position[structure.source] * structure.multiplier)[:n]
    slopes = np.bincount(model.items.owner[:n], slopes)
    slopes *= np.sign(np.sign(slopes).sum()) or 1
    # A slope's standard error is about 2.5 / sqrt(responses).
    keying = np.where(slopes * np.sqrt(model.responses.answered.sum(axis=0)) < -5, -1.0, 1.0)
    keying[model.items.tied] = model.keying[model.items.tied]
    return keying


def affordable_draws(model: Model) -> int:
    """The most draws per chain that fit in memory. Raises `DataError` if too few do."""
    structure, items, chains = model.structure, model.items, model.spec.chains
    persons, rows = (
        len(model.responses.group),
        sum(b.categories * len(b.items) for b in items.batches),
    )
    local = structure.outer_size + structure.active.shape[1] * bool(structure.blocks)
    coordinates = structure.unit_design.shape[1] * len(items.roles)
    fixed = persons * rows * (40 if items.is_continuous.any() else 12)
    fixed += 8 * len(structure.membership) * (max(local, coordinates) ** 2) * (14 + chains)
    fixed += 8 * len(structure.design) * rows * 40 * 6 * chains
    fixed += 24 * persons * coordinates * sandwich.needs_adjustment(model)
    fixed += 8 * structure.size**2 * 6 * chains * (model.spec.sampler == "nuts")
    width = max(batch.positions.shape[1] for batch in items.batches)
    per_draw = (
        2 * 8 * (structure.size + len(model.population.labels) * len(items.points) * (width + 3))
    )
    limits.require_memory(
        fixed + per_draw * min(_LEAST_DRAWS, chains * model.spec.max_draws),
        "This fit",
        "Use fewer items, groups, persons or covariate values.",
    )
    return int((limits.free_memory() - fixed) / per_draw / chains)
