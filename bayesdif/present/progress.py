"""The progress bar, and the notice that a job will be long."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from bayesdif.errors import counted
from bayesdif.inference.run import Progress

_WAITING = "{desc} [{elapsed}]"
_SAMPLING = "{desc} |{bar:30}| {n:,} of {total:,} draws per chain [{elapsed}]"
_LONG = 60
_LONG_ENOUGH_FOR_A_PACE = 20
"""Seconds."""
_FAR_LONGER = 2.5


class Forecast:
    """Says on standard error, watched or not, that a job will be long, or far longer than said."""

    def __init__(self, job: str, wanted: bool, on_gpu: bool) -> None:
        self.job, self.wanted, self.on_gpu = job, wanted, on_gpu
        self.started, self.said = time.monotonic(), 0.0
        self.first: float | None = None
        self.done = self.worked = 0

    def expect(self, seconds: float, why: str = "") -> None:
        """From an estimate of the time that is left on the CPU."""
        message = f"{self.job} will take roughly {_in_words(seconds)}"
        if self.on_gpu:
            message = message.replace("will", "would") + " on the CPU, but runs on the GPU"
        self._say(seconds, f"{message}{why}.")

    def pace(self, done: int, planned: int) -> None:
        """From the work done so far. A count that starts again adds to it."""
        now = time.monotonic()
        if self.first is None:
            self.first = now
        else:
            self.worked += max(done - self.done, 0)
        self.done = done
        if self.worked and now - self.first > _LONG_ENOUGH_FOR_A_PACE:
            left = (now - self.first) / self.worked * (planned - done)
            self._say(
                left, f"{self.job} needs roughly {_in_words(left)} more at this pace, or longer."
            )

    def _say(self, left: float, message: str) -> None:
        total = time.monotonic() - self.started + left
        if self.wanted and sys.stderr and left >= _LONG and total > _FAR_LONGER * self.said:
            self.said = total
            tqdm.write(message, file=sys.stderr)


def _in_words(seconds: float) -> str:
    minutes = seconds / 60
    amount, unit = (minutes, "minute") if minutes < 90 else (minutes / 60, "hour")
    return counted(round(amount) if amount < 13 else 5 * round(amount / 5), unit)


@contextmanager
def progress_bar(wanted: bool, forecast: Forecast) -> Iterator[Progress]:
    """A bar on standard error, in terminals and notebooks. It is cleared when done."""
    with tqdm(desc="Starting", bar_format=_WAITING, leave=False, disable=_hidden(wanted)) as bar:

        def report(stage: str, done: int, planned: int | None) -> None:
            bar.n, bar.total, bar.bar_format = done, planned, _SAMPLING if planned else _WAITING
            bar.set_description_str(stage)
            if planned:
                forecast.pace(done, planned)

        yield report


@contextmanager
def counter(
    what: str, total: int, wanted: bool, forecast: Forecast | None = None
) -> Iterator[Callable[[], object]]:
    """The same for jobs that are counted. Call what it gives after each."""
    with tqdm(desc=what, total=total, leave=False, disable=_hidden(wanted)) as bar:
        finished = itertools.count(1)  # A hidden bar does not count.

        def count() -> None:
            bar.update()
            if forecast:
                forecast.pace(next(finished), total)

        yield count


def _hidden(wanted: bool) -> bool:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return not (wanted and watched)
