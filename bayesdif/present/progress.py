"""The progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from bayesdif.inference.run import Report

_WAITING = "{desc} [{elapsed}]"
_SAMPLING = "{desc} |{bar:30}| {n:,} of {total:,} draws per chain [{elapsed}]"


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Report]:
    """A bar on standard error, in terminals and notebooks. It is cleared when done."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with tqdm(
        desc="Starting", bar_format=_WAITING, leave=False, disable=not (wanted and watched)
    ) as bar:

        def report(stage: str, done: int, planned: int | None) -> None:
            bar.n, bar.total, bar.bar_format = done, planned, _SAMPLING if planned else _WAITING
            bar.set_description_str(stage)

        yield report
