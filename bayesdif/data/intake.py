"""From a user's frame or file to `Responses`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesdif.data import audit, coding, labels, layout, limits, scoring
from bayesdif.data.covariates import Covariate, parse_terms, read_covariate
from bayesdif.data.labels import Label
from bayesdif.data.layout import Table
from bayesdif.data.numbers import measurements
from bayesdif.data.options import DataOptions
from bayesdif.data.responses import Column, Responses, gathered
from bayesdif.data.testlets import sum_testlets
from bayesdif.errors import DataError, counted, listing


def read_responses(data: Table, options: DataOptions) -> Responses:
    """Validate, score and audit a table. Raises `DataError` for what cannot be used."""
    responses = _scored(layout.split(data, options), options)
    audit.require_linked(responses.groups, responses.answered > 0, "item")
    # In place, since a copy would have to find the keying and the counts again.
    object.__setattr__(responses, "notes", (*responses.notes, *audit.observations(responses)))
    return responses


def _scored(table: layout.Split, options: DataOptions) -> Responses:
    codings, notes = coding.of_items(table, options)
    notes = [*table.notes, *notes]
    background = {name: coding.of_background(table, options, name) for name in table.background}
    cells = table.columns

    group, groups, reference = np.zeros(len(table.rows), dtype=int), ["all"], options.reference
    if options.group is not None:
        group, groups, merges = labels.factorize(*background[options.group])
        notes += [f"Read the group labels {merge}." for merge in merges]
        if reference is not None:
            reference = table.of_background[options.group].name(reference)
    keep = _rows_to_keep(scoring.responded(cells, codings, len(group)), group >= 0, options, notes)

    def kept(name: str) -> tuple[pd.Series, list[Label]]:
        return background[name][0].iloc[keep], background[name][1]

    weights = None
    if options.weights is not None:
        weights = _weights(*kept(options.weights))
        if zero := int((weights == 0).sum()):
            notes.append(f"Left out {counted(zero, 'row')} with weight 0.")
        keep, weights = keep[weights > 0], weights[weights > 0]
    if len(keep) < len(group):
        cells = _of_rows(cells, keep, len(group))
    group, groups = _occupied_groups(group[keep], groups, options, notes)

    continuous = options.is_continuous([*table.items, *options.testlets])
    scored = scoring.score_all(cells, table.items, codings, continuous)
    items, scored, summing = sum_testlets(table.items, scored, options.testlets)
    notes += summing
    varies = [entry.varies for entry in scored]
    set_aside = tuple(item for item, used in zip(items, varies, strict=True) if not used)
    if set_aside:
        notes.append(f"Set aside, being constant or unanswered: {listing(set_aside, 30)}.")
    if sum(varies) < 2:
        raise DataError(
            f"Fewer than two items vary (of {listing(items)}), so there is no trait to match "
            "persons on. Check items= and missing=."
        )
    used = np.flatnonzero(varies)
    covariates: list[Covariate] = []
    categorical = parse_terms(options.covariates)[1]
    for name in options.covariate_columns:
        covariate, merges = read_covariate(*kept(name), name, name in categorical)
        covariates.append(covariate)
        notes += merges
    return Responses(
        stored=gathered([Column(scored[i].persons, scored[i].values) for i in used], len(keep)),
        items=tuple(items[i] for i in used),
        points=tuple(scored[i].points for i in used),
        lowest=tuple(scored[i].lowest for i in used),
        group=group,
        groups=tuple(groups),
        reference=_reference(group, groups, reference),
        rows=keep,
        index=table.rows,
        covariates=tuple(covariates),
        weights=weights,
        clusters=_clusters(*kept(options.cluster)) if options.cluster else None,
        set_aside=set_aside,
        set_aside_score=sum(
            entry.lowest + entry.points[0] for entry in scored if len(entry.points) == 1
        ),
        notes=tuple(notes),
    )


def read_choices(data: Table, options: DataOptions) -> dict[Label, tuple[np.ndarray, list[Label]]]:
    """Per item and before scoring: each row's choice (-1 for none), and the options' names."""
    table = layout.split(data, options)
    choices = {}
    for i, own in enumerate(coding.of_items(table, options)[0]):
        rows, cells = table.columns[i]
        column = pd.Series(cells, dtype=cells.dtype)
        column = table.of_items[i]._replace(missing=()).labelled(column, own.missing)
        codes, names, _ = labels.factorize(column, own.missing)
        choice = np.full(len(table.rows), -1)
        choice[rows] = codes
        choices[table.items[i]] = choice, names
    return choices


def _of_rows(columns: list[Column], keep: np.ndarray, rows: int) -> list[Column]:
    """With only some of the rows, which are numbered anew."""
    everyone, position, kept = np.arange(len(keep)), np.full(rows, -1), []
    position[keep] = everyone
    for persons, cells in columns:
        if len(persons) == rows:
            kept.append(Column(everyone, cells[keep]))
        else:
            stays = position[persons] >= 0
            kept.append(Column(position[persons[stays]], cells[stays]))
    return kept


def _rows_to_keep(
    responded: np.ndarray, labelled: np.ndarray, options: DataOptions, notes: list[str]
) -> np.ndarray:
    if empty := int((~responded).sum()):
        notes.append(f"Left out {counted(empty, 'row')} with no responses.")
    if unlabelled := int((responded & ~labelled).sum()):
        notes.append(f"Left out {counted(unlabelled, 'row')} with a missing '{options.group}'.")
    if not (responded & labelled).any():
        raise DataError(
            "No row has both a group and a response. Check group=, items= and missing=."
        )
    return np.flatnonzero(responded & labelled)


def _occupied_groups(
    group: np.ndarray, groups: Sequence[Label], options: DataOptions, notes: list[str]
) -> tuple[np.ndarray, list[Label]]:
    occupied = np.bincount(group, minlength=len(groups)) > 0
    names = [name for name, used in zip(groups, occupied, strict=True) if used]
    where = f"groups in '{options.group}'"
    limits.require_at_most(limits.GROUPS, len(names), where, "Is it an ID or a measurement?")
    if gone := [name for name, used in zip(groups, occupied, strict=True) if not used]:
        notes.append(f"Left out the group {listing(gone)}, which has no usable rows.")
    if options.group is not None and len(names) < 2:
        raise DataError(
            f"Column '{options.group}' has responses from one group only, "
            f"{names[0]!r}. DIF needs at least two: check group=."
        )
    return (np.cumsum(occupied) - 1).take(group), names


def _reference(group: np.ndarray, groups: list[Label], named: Label | None) -> int | None:
    if named is not None:
        return labels.find(named, groups, "group")
    return int(np.bincount(group).argmax()) if len(groups) <= 2 else None


def _weights(column: pd.Series, missing: Sequence[Label]) -> np.ndarray:
    weights = measurements(column, missing, f"The weight column '{column.name}'")
    if (bad := ~(weights >= 0)).any() or not weights.any():
        raise DataError(
            f"The weight '{column.name}' is missing or negative in {counted(bad.sum(), 'row')}, "
            "or 0 in all. Correct it; a weight of 0 leaves a row out."
        )
    return weights


def _clusters(column: pd.Series, missing: Sequence[Label]) -> np.ndarray:
    codes = labels.factorize(column, missing)[0]
    if (codes < 0).any():
        raise DataError(
            f"The cluster '{column.name}' is missing in {counted((codes < 0).sum(), 'row')}. "
            "Fill it in (a person on their own is a cluster of one), or remove those rows."
        )
    return codes
