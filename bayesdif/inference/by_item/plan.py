"""Which moves a sweep makes, and how the warm-up adapts them."""

from typing import NamedTuple

import numpy as np

from bayesdif.inference.by_item.moves.rescaling import MOST_STEPS
from bayesdif.inference.by_item.slots import Slots
from bayesdif.inference.prior import Prior
from bayesdif.model.arrays import Array
from bayesdif.model.build import Model

STAY, LATENT, SHARED, LINKING, ITEMS, COMMON, GLIDE = range(7)
_SPIKE_SHARE = 0.35
_RARE_GLIDES = 0.15
_GOOD_ACCEPTANCE = 0.75


class Move(NamedTuple):
    """The plan has these along a first axis, in their order."""

    sort: Array
    of_blocks: Array
    """Whether it moves the blocks, each accepted by itself."""
    slots: Array
    """(slot,): those whose new values the quadratic proposes."""
    exact: Array
    """Whether the quadratic takes its slope near the move's reference, and not at its centre."""
    rate: Array
    """The share of the sweeps that make it."""
    leaps: Array
    """Of a glide, or the steps of a rescaling."""
    kind: Array
    """Of a linking's differences, or of a rescaling."""
    rows: Array
    spike_share: Array
    """Of a linking."""


def first_plan(model: Model, prior: Prior, slots: Slots) -> Move:
    """The first move only finds the likelihood. Those that rescale the nodes come last."""
    layout, moves = model.table.layout, []
    is_block = np.arange(layout.rectangle[0]) >= layout.terms
    leaps = 10 if model.items.is_bent else 4
    plain = Move(STAY, False, np.zeros(layout.size, bool), False, 1.0, leaps, 0, is_block, 0.0)  # pyright: ignore[reportArgumentType]

    def add(sort: int, level: int, own: np.ndarray | tuple = (), **fields: object) -> None:
        chosen = np.isin(np.arange(layout.size), own)
        moves.append(plain._replace(sort=sort, of_blocks=level == 1, slots=chosen, **fields))

    add(STAY, 0)
    for level, (own, common, _) in enumerate(slots.levels):
        add(ITEMS, level, own)
        add(GLIDE, level, rate=0.5)
        if slots.has_others(slots.levels[level]):
            add(COMMON, level, common, exact=True)
    for kind, (differences, handles) in enumerate(
        zip(slots.differences, slots.handles, strict=True)
    ):
        learned = prior.learned is not None and (prior.learned.used @ prior.kind[:, kind]).any()
        both, share = (
            np.hstack([differences, handles]),
            _SPIKE_SHARE * (learned and not layout.blocks),
        )
        if layout.terms:
            add(LINKING, 0, both[~is_block], kind=kind, rows=~is_block, spike_share=share)
        if layout.blocks:
            add(LINKING, 1, both[is_block], kind=kind, rows=is_block)
        if layout.blocks and learned:
            # The spike is all blocks', so they are accepted together.
            add(LINKING, 0, differences, kind=kind, rows=is_block | True, spike_share=1.0, rate=0.5)
    if layout.blocks:
        add(SHARED, 0)
    for level, (_, _, latent) in enumerate(slots.levels):
        add(LATENT, level, kind=level, leaps=np.clip(latent.shape[1] // 2, 2, MOST_STEPS))
    if layout.blocks and not model.spec.anchors:
        add(LATENT, 0, kind=len(slots.levels), leaps=1)
    return Move(*map(np.array, zip(*moves, strict=True)))


def adapted(plan: Move, acceptance: np.ndarray) -> Move:
    """Spend more where the quadratic proved poor. `acceptance` is (move,)."""
    poor = acceptance < _GOOD_ACCEPTANCE
    # A glide follows the draw that it stands in for.
    glides = np.where(np.roll(poor & plan.exact, 1), 1, _RARE_GLIDES)
    rate = np.where(plan.sort == GLIDE, glides, plan.rate)
    return plan._replace(exact=plan.exact | (poor & plan.slots.any(axis=1)), rate=rate)
