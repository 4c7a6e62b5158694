"""The options that the tests of single items share."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bayesdif.data.audit import require_anchors
from bayesdif.data.options import Names, Options, one_of
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, listing

FACTOR_OPTIONS = ("factors", "nuisance", "structure", "rotation")


class Flagging(Options):
    """When an item is flagged, and what the others are then compared on."""

    anchors: Names = ()
    purify: bool = True
    rounds: int = Field(default=20, ge=1, le=1000)
    alpha: float = Field(default=0.05, gt=0, lt=1)
    adjust: Annotated[str, one_of(("none", "bonferroni", "holm", "bh"))] = "none"


def refuse_unused(given: Mapping[str, Any], unused: Iterable[str]) -> None:
    """An option that would change nothing must not look as if it had been applied."""
    if extra := sorted(name for name in unused if given.get(name) is not None):
        raise DataError(f"This method does not use {listing(extra)}. Leave it out, or use fit.")


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | int) or value not in choices:
        raise DataError(f"There is no {name} {value!r}. Choose from {listing(choices, 20)}.")


def require_groups(responses: Responses) -> None:
    if len(responses.groups) < 2:
        raise DataError("There are no groups to compare. Name them with group=.")


def weighting_notes(column: str | None) -> list[str]:
    return [f"Weighted by '{column}', scaled to each group's effective size."] if column else []


def anchor_mask(responses: Responses, anchors: tuple[str, ...]) -> np.ndarray:
    """(item,): the anchors that were named, or else all items."""
    if anchors in ((), ("all",)):
        return np.ones(len(responses.items), dtype=bool)
    require_anchors(responses, mask := responses.chosen(anchors))
    return mask
