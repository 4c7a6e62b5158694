"""The parameter table: a row for each parameter, with what it belongs to and its prior.

It is the one description of what is free, fixed and tied. The equations, the NumPyro program and
the labels of saved draws are all made from it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesdif.model.arrays import Array, namespace, take
from bayesdif.model.parameters.difference_rows import Coefficients
from bayesdif.model.parameters.layout import Layout, Span
from bayesdif.model.parameters.rows import FREE, NONE, Rows, SpikeAndSlab, joined, where


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """`rows.py` describes the columns."""

    rows: Rows
    layout: Layout

    def select(self, **values: object) -> Rows:
        """The rows with these values in these columns."""
        chosen = np.all([self.rows[name] == value for name, value in values.items()], axis=0)
        return where(self.rows, chosen)

    @cached_property
    def sites(self) -> dict[str, Rows]:
        """The free rows by name. A site of the program has a value for each of its rows."""
        free = self.select(status=FREE)
        return {name: where(free, free.name == name) for name in dict.fromkeys(free.name)}

    @cached_property
    def slots(self) -> dict[str, np.ndarray]:
        """Of the sites that make up a position: all but the hyperparameters."""
        return {name: rows.slot for name, rows in self.sites.items() if rows.slot[0] != NONE}

    @cached_property
    def sparse_sites(self) -> dict[str, Rows]:
        """Those with a spike and slab, by their kind."""
        sites = self.sites.values()
        return {rows.kind[0]: rows for rows in sites if isinstance(rows.prior[0], SpikeAndSlab)}

    @cached_property
    def sole_owners(self) -> np.ndarray:
        """(slot,): the item that it belongs to, or NONE if it belongs to none or to several."""
        placed = self.rows.slot != NONE
        slot, owner = self.rows.slot[placed], self.rows.owner[placed]
        owners = np.full(self.layout.size, NONE)
        owners[slot] = owner
        owners[slot[owner != owners[slot]]] = NONE
        return owners

    def with_shared(self, added: Rows) -> "ParameterTable":
        """With more shared parameters, which belong to no item."""
        rows, added, first = self.rows.copy(), added.copy(), self.layout.shared
        rows.slot[rows.slot >= first] += len(added)
        added.slot = first + np.arange(len(added))
        spans = (*self.layout.spans, *_spans(added, added.slot))
        layout = replace(self.layout, shared=first + len(added), spans=spans)
        return ParameterTable(joined([rows, added]), layout)

    def position(self, values: Mapping[str, Array]) -> Array:
        """From each site's (..., row) to (..., slot). Slots without a given site hold 0."""
        names = [name for name in self.slots if name in values]
        parts = [values[name] for name in names]
        xp, leading = namespace(*parts), parts[0].shape[:-1] if parts else ()
        flat = xp.concatenate([xp.zeros((*leading, 1)), *parts], axis=-1)
        source = np.zeros(self.layout.size, dtype=int)
        filled = np.concatenate([np.zeros(0, dtype=int), *(self.slots[name] for name in names)])
        source[filled] = 1 + np.arange(len(filled))
        return take(flat, source)


def with_slots(
    of_items: Rows, of_base: Rows, template: Coefficients, columns: list[Rows], blocks: int
) -> ParameterTable:
    """Give the rows their slots, which decides a position's order."""
    shared = joined([of_items, of_base])
    first = of_items.slot.max() + 1
    shared.slot[len(of_items) :] = first + np.arange(len(of_base))
    row, loadings = joined(template), template.loadings.copy()
    spans = [
        *_spans(shared, shared.slot),
        *_spans(row, np.arange(len(row))),
    ]
    loading_rows = 1 if len(loadings) else 0
    terms = loading_rows + len(columns) - blocks
    layout = Layout(int(first + len(of_base)), terms, blocks, len(row), loading_rows, tuple(spans))
    slots, is_loading = layout.split(np.arange(layout.size))[1], row.kind == "loading"
    loadings.slot = slots[:loading_rows, is_loading].ravel()
    differences = joined(columns)
    differences.slot = layout.of_columns(slots)[:, ~is_loading].ravel()
    # A loading that is searched for takes the place of its shared row.
    shared = where(shared, ~np.isin(shared.place, loadings.place))
    return ParameterTable(joined([shared, loadings, differences]), layout)


def _spans(rows: Rows, order: np.ndarray) -> list[Span]:
    spans = []
    for role in dict.fromkeys(rows.role[rows.owner == NONE]):
        own = order[rows.role == role]
        spans.append(Span(role, int(own[0]), int(own[-1]) + 1))
    return spans
