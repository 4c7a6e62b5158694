"""The progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from bayesdif.inference.run import Report


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Report]:
    """A bar on standard error, in terminals and notebooks. It leaves no trace when done."""
    console = Console(stderr=True)
    if not (wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda stage, done, planned: None
        return
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[draws]}"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None, draws="")

        def report(stage: str, done: int, planned: int | None) -> None:
            draws = f"{done:,} of {planned:,} draws per chain" if planned else ""
            # One more than planned, so that the clock runs on if the plan grows.
            total = planned and planned + 1
            bar.update(
                task, description=stage, completed=done, total=total, draws=draws, refresh=True
            )

        yield report
