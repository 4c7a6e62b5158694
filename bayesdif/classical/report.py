"""The frame that every classical method returns."""

import html
from collections.abc import Iterable
from typing import Any

import pandas as pd


class Report(pd.DataFrame):
    """A frame that shows its notes under it. They are kept in `attrs["notes"]`."""

    @classmethod
    def of(cls, frame: Any, notes: Iterable[str]) -> "Report":
        report = cls(frame)
        report.attrs["notes"] = tuple(dict.fromkeys(notes))
        return report

    @property
    def notes(self) -> tuple[str, ...]:
        """What was compared, what was left out, and what is thin."""
        return self.attrs.get("notes", ())

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *(f"- {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        body = f"{super()._repr_html_() or ''}<ul>{notes}</ul>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
