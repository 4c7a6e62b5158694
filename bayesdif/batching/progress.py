"""A batch's progress: a line for each job that ends, which suits a log, and a bar if watched."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from bayesdif.errors import counted
from bayesdif.present.progress import counter


@contextmanager
def job_progress(jobs: int, workers: str, wanted: bool) -> Iterator[Callable[[str, str], None]]:
    """Gives a function to call with the name and status of each job that ends."""
    ended = 0

    def say(line: str) -> None:
        if wanted:
            tqdm.write(line, file=sys.stderr)

    def report(name: str, status: str) -> None:
        nonlocal ended
        ended += 1
        advance()
        say(f"[{ended}/{jobs}] {name}: {status}")

    say(f"Fitting {counted(jobs, 'job')} on {workers}.")
    with counter("Jobs", jobs, wanted) as advance:
        yield report
