"""What a sampler offers: chains that advance in chunks of draws."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

CHUNK = 25


class Chunk(NamedTuple):
    """Consecutive draws of one chain."""

    position: np.ndarray
    """(draw, free parameter)."""
    statistics: dict[str, np.ndarray]
    """By their names in ArviZ's `sample_stats`."""
    sites: Mapping[str, np.ndarray] = {}
    """Those of a user's own program."""


class Sampler(Protocol):
    """Chains that have been started, and keep their own states."""

    teams: list[range]
    """The chains that advance together. Different teams may do so at the same time."""

    def warm_up(self, report: Callable[[], None]) -> None:
        """Tune, calling `report` after each chunk."""
        ...

    def try_harder(self) -> None:
        """Spend more on each draw from here on, because the chains mix slowly."""
        ...

    def advance(self, team: range) -> list[Chunk]:
        """Each chain's next draws."""
        ...
