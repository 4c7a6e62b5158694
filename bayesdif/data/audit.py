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
    if absent := int(responses.values.size - responses.answered.sum()):
        yield (
            f"{counted(absent, 'response')} ({absent / responses.values.size:.1%}) missing; "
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
    small, never, constant, unused = [], [], [], []
    several = np.array([len(points) > 2 for points in responses.points])
    for group, rows, answered in zip(
        responses.groups, responses.members, responses.answered, strict=True
    ):
        if len(rows) < SMALL_GROUP:
            small.append(f"{group} ({counted(len(rows), 'person')})")
        own = responses.values.T.take(rows, axis=1)
        distinct = 1 + (np.fmax.reduce(own, axis=1) > np.fmin.reduce(own, axis=1))
        ordered = np.sort(own[several], axis=1)
        distinct[several] = np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1) + 1
        for i, item in enumerate(responses.items):
            if not answered[i]:
                never.append(f"{item} in {group}")
            elif distinct[i] == 1:
                constant.append(f"{item} in {group}")
            elif distinct[i] < len(responses.points[i]):
                unused.append(f"{item} in {group}")
    for found, sentence in (
        (small, "Small group: {}. Expect wide intervals and inconclusive verdicts."),
        (never, "Not given: {}."),
        (constant, "Constant in one group: {}. The size of such an effect leans on the prior."),
        (unused, "A category is unused in one group: {}. Its threshold leans on the others."),
    ):
        if found:
            yield sentence.format(listing(found))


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
