"""What an analyst should know about usable data, and the check that groups are linked."""

from collections.abc import Iterator

import numpy as np

from bayesdif.data.keying.rivals import CLEAR, keyings
from bayesdif.data.labels import Label
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, counted, listing

SMALL_GROUP = 50


def observations(responses: Responses) -> Iterator[str]:
    """Sentences about thin spots in the data. None of them stops a fit."""
    items = responses.items
    if absent := int(responses.possible - responses.answered.sum()):
        yield (
            f"{counted(absent, 'response')} ({absent / responses.possible:.1%}) missing; "
            "they are skipped, not scored as wrong."
        )
    gapped = [
        item
        for item, points in zip(items, responses.points, strict=True)
        if points and points[-1] - points[0] >= len(points)
    ]
    if gapped:
        yield f"Nobody chose a middle category of {listing(gapped)}; the others keep their scores."
    yield from _group_by_group(responses)
    negative = keyings(responses)[0].z < -CLEAR
    if negative.any():
        yield (
            f"Reverse-keyed? {listing(items[i] for i in np.flatnonzero(negative))}: negatively "
            "correlated with the rest of the test. Effects refer to the scores as coded."
        )


def _group_by_group(responses: Responses) -> Iterator[str]:
    small = [
        f"{group} ({counted(size, 'person')})"
        for group, size in zip(responses.groups, responses.sizes.tolist(), strict=True)
        if size < SMALL_GROUP
    ]
    distinct = _distinct_values(responses)
    categories = np.array([len(points) for points in responses.points])
    never, constant, unused = (
        [f"{responses.items[i]} in {responses.groups[g]}" for g, i in np.argwhere(mask).tolist()]
        for mask in (distinct == 0, distinct == 1, (distinct > 1) & (distinct < categories))
    )
    for found, sentence in (
        (small, "Small group: {}. Expect wide intervals and inconclusive verdicts."),
        (never, "Not given: {}."),
        (constant, "Constant in one group: {}. The size of such an effect leans on the prior."),
        (unused, "A category is unused in one group: {}. Its threshold leans on the others."),
    ):
        if found:
            yield sentence.format(listing(found))


def _distinct_values(responses: Responses) -> np.ndarray:
    """(group, item): how many occur."""
    groups, counts = len(responses.groups), []
    for (persons, values), points in zip(responses.columns(), responses.points, strict=True):
        group, width = responses.group[persons], len(points) or 2
        if not points:  # All that matters is whether any differs from one of its group's.
            example = np.zeros(groups, values.dtype)
            example[group] = values
            values = values != example[group]
        chosen = np.bincount(group * width + values.astype(int), minlength=groups * width)
        counts.append(np.count_nonzero(chosen.reshape(groups, width), axis=1))
    return np.column_stack(counts)


def require_anchors(responses: Responses, anchors: np.ndarray) -> None:
    """Refuse a mask of anchors that is empty, or does not tie all groups together."""
    if not anchors.any():
        raise DataError("Every anchor is constant or unanswered. Choose others, or drop anchors=.")
    require_linked(responses.groups, responses.answered[:, anchors] > 0, "anchor item")


def require_linked(groups: tuple[Label, ...], given: np.ndarray, kind: str) -> None:
    """Refuse groups that no chain of common items ties to the others. `given` is (group, item)."""
    linked = np.arange(len(groups)) == given.sum(axis=1).argmax()
    while (grown := linked | given[:, given[linked].any(axis=0)].any(axis=1)).sum() > linked.sum():
        linked = grown
    if not linked.all():
        apart, rest = (
            [repr(groups[g]) for g in np.flatnonzero(side)] for side in (~linked, linked)
        )
        raise DataError(
            f"Group {listing(apart)} shares no {kind} with {listing(rest)}, so they cannot be put "
            f"on one scale. Add {kind}s that both answered, or analyse them apart."
        )
