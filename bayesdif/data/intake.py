"""From a user's frame or file to `Responses`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bayesdif.data import audit, files, labels, limits, long, scoring
from bayesdif.data.covariates import Covariate, parse_terms, read_covariate
from bayesdif.data.labels import Label
from bayesdif.data.numbers import among, measurements, refuse_outlying_codes
from bayesdif.data.options import DataOptions
from bayesdif.data.responses import Responses
from bayesdif.data.testlets import sum_testlets
from bayesdif.errors import DataError, counted, listing

Table = pd.DataFrame | str | os.PathLike[str]


def read_responses(data: Table, options: DataOptions) -> Responses:
    """Validate, score and audit a table. Raises `DataError` for what cannot be used."""
    terms, categorical = parse_terms(options.covariates)
    covariate_names = [term[0] for term in terms if len(term) == 1 and term[0] != options.group]
    roles = (options.group, options.weights, options.cluster, *covariate_names)
    answers, background, notes = split_table(data, options, [*dict.fromkeys(filter(None, roles))])
    items = [labels.plain(name) for name in answers.columns]
    missing, background_missing = _missing_codes(options, items, list(background.columns))

    group, groups = np.zeros(len(answers), dtype=int), ["all"]
    if options.group is not None:
        column = background.loc[:, options.group]
        group, groups, merges = labels.factorize(column, background_missing[options.group])
        notes += [f"Read the group labels {merge}." for merge in merges]
    keep = _rows_to_keep(answers, missing, group >= 0, options, notes)
    weights = None
    if options.weights is not None:
        weights = _weights(
            background.loc[keep, options.weights], background_missing[options.weights]
        )
        if zero := int((weights == 0).sum()):
            notes.append(f"Left out {counted(zero, 'row')} with weight 0.")
        keep, weights = keep[weights > 0], weights[weights > 0]
    group, groups = _occupied_groups(group[keep], groups, options, notes)

    scored = _score_items(
        answers.iloc[keep] if len(keep) < len(answers) else answers, items, missing, options
    )
    items, scored, summing = sum_testlets(items, scored, options.testlets)
    notes += summing
    varies = [len(entry.points) > 1 or _spread(entry) for entry in scored]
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
    for name in covariate_names:
        column = background.loc[keep, name]
        covariate, merges = read_covariate(
            column, name, background_missing[name], name in categorical
        )
        covariates.append(covariate)
        notes += merges
    responses = Responses(
        values=np.array([scored[i].values for i in used]).T,
        items=tuple(items[i] for i in used),
        points=tuple(scored[i].points for i in used),
        lowest=tuple(scored[i].lowest for i in used),
        group=group,
        groups=tuple(groups),
        reference=_reference(group, groups, options),
        rows=keep,
        index=answers.index,
        covariates=tuple(covariates),
        weights=weights,
        clusters=_clusters(background.loc[keep, options.cluster]) if options.cluster else None,
        set_aside=set_aside,
        set_aside_score=sum(
            entry.lowest + entry.points[0] for entry in scored if len(entry.points) == 1
        ),
    )
    audit.require_linked(responses.groups, responses.answered > 0, "item")
    return dataclasses.replace(responses, notes=(*notes, *audit.observations(responses)))


def split_table(
    data: Table, options: DataOptions, roles: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Item columns under the input's index, background columns by position, and notes."""
    if isinstance(data, str | os.PathLike):
        layout = filter(None, (options.person, options.item, options.response))
        data = files.read_table(Path(data).expanduser(), [*roles, *layout])
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"Pass a pandas DataFrame or the path of a CSV, not {type(data).__name__}.")
    if data.attrs:
        data = data.copy(deep=False)
        data.attrs = {}  # pandas would copy them along with every column.
    if options.item is not None:
        answers, background, notes = long.widen(data, options, roles)
        return answers, background.reset_index(drop=True), notes

    limits.require_at_most(limits.PERSONS, len(data), "rows", "Take a sample of the persons.")
    columns = [labels.plain(name) for name in data.columns]
    taken = {
        name: labels.find(name, columns, "column") for name in (*roles, options.person) if name
    }
    free = [i for i in range(len(columns)) if i not in taken.values()]
    names = [columns[i] for i in free]
    if clash := [name for name in options.wanted_items or () if name in taken]:
        raise DataError(f"Column '{clash[0]}' is in items= and has another role. Keep one of them.")
    chosen = (
        labels.select(options.wanted_items, names, "column")
        if options.wanted_items
        else range(len(free))
    )
    limits.require_at_most(
        limits.ITEMS, len(chosen), "items", "Check items=, or fit them in parts."
    )
    texts = [str(name) for name in names]
    if twice := [texts[i] for i in chosen if texts.count(texts[i]) > 1]:
        raise DataError(f"The column '{twice[0]}' occurs more than once. Give each its own name.")
    globs = [pattern for pattern in options.wanted_items or () if pattern not in texts]
    near = {i for pattern in globs for i in labels.loosely_matching(pattern, names)} - set(chosen)
    notes = [f"Not taken as items, as the letter case differs: {listing(names[i] for i in near)}."]
    answers = data.iloc[:, [free[i] for i in chosen]]
    if options.person is not None:
        answers = answers.set_axis(pd.Index(data.iloc[:, taken[options.person]]))
    background = data.iloc[:, [taken[name] for name in roles]].set_axis(roles, axis=1)
    return answers, background.reset_index(drop=True), notes if near else []


def _missing_codes(
    options: DataOptions, items: list[Label], background: list[str]
) -> tuple[list[Sequence[Label]], dict[str, Sequence[Label]]]:
    """Codes per item, and per background column. The latter must be named: 9 can be a grade."""
    codes = options.missing
    named: dict[str, Sequence[Label]] = dict.fromkeys(background, ())
    if isinstance(codes, Mapping):
        named |= {name: codes[name] for name in background if name in codes}
        codes = {pattern: value for pattern, value in codes.items() if pattern not in named}
    return [value or () for value in labels.per_name(codes, items, "item")], named


def _rows_to_keep(
    answers: pd.DataFrame,
    missing: list[Sequence[Label]],
    labelled: np.ndarray,
    options: DataOptions,
    notes: list[str],
) -> np.ndarray:
    responded = np.zeros(len(answers), dtype=bool)
    for i, absent in enumerate(missing):
        if responded.all():
            break
        codes, values = pd.factorize(answers.iloc[:, i])
        responded |= np.append(~among(list(values), ["", *absent]), False)[codes]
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
    occupied, group = np.unique(group, return_inverse=True)
    where = f"groups in '{options.group}'"
    limits.require_at_most(limits.GROUPS, len(occupied), where, "Is it an ID or a measurement?")
    if gone := [groups[g] for g in np.setdiff1d(np.arange(len(groups)), occupied)]:
        notes.append(f"Left out the group {listing(gone)}, which has no usable rows.")
    if options.group is not None and len(occupied) < 2:
        raise DataError(
            f"Column '{options.group}' has responses from one group only, "
            f"{groups[occupied[0]]!r}. DIF needs at least two: check group=."
        )
    return group, [groups[g] for g in occupied]


def _reference(group: np.ndarray, groups: list[Label], options: DataOptions) -> int | None:
    if options.reference is not None:
        return labels.find(options.reference, groups, "group")
    return int(np.bincount(group).argmax()) if len(groups) <= 2 else None


def _score_items(
    answers: pd.DataFrame, items: list[Label], missing: list[Sequence[Label]], options: DataOptions
) -> list[scoring.Scored]:
    wrong = labels.per_name(options.wrong, items, "item")
    categories = labels.per_name(options.categories, items, "item")
    scored = []
    continuous = options.is_continuous([*items, *options.testlets])
    for i, (item, (_, column)) in enumerate(zip(items, answers.items(), strict=True)):
        if among(missing[i], wrong[i] or ()).any():
            raise DataError(f"A code of item '{item}' is in both missing= and wrong=. Keep one.")
        if not continuous[i]:
            scored.append(scoring.score(column, item, missing[i], wrong[i] or (), categories[i]))
            continue
        values = measurements(column, missing[i], f"Item '{item}'")
        refuse_outlying_codes(values, item, f"Item '{item}'")
        scored.append(scoring.Scored(values, ()))
    scoring.refuse_top_nine(items, scored)
    return scored


def _spread(entry: scoring.Scored) -> bool:
    """Whether a continuous item takes more than one value."""
    return not entry.points and len(np.unique(entry.values[~np.isnan(entry.values)])) > 1


def _weights(column: pd.Series, missing: Sequence[Label]) -> np.ndarray:
    weights = measurements(column, missing, f"The weight column '{column.name}'")
    if (bad := ~(weights >= 0)).any() or not weights.any():
        raise DataError(
            f"The weight '{column.name}' is missing or negative in {counted(bad.sum(), 'row')}, "
            "or 0 in all. Correct it; a weight of 0 leaves a row out."
        )
    return weights


def _clusters(column: pd.Series) -> np.ndarray:
    codes = labels.factorize(column)[0]
    if (codes < 0).any():
        raise DataError(
            f"The cluster '{column.name}' is missing in {counted((codes < 0).sum(), 'row')}. "
            "Fill it in (a person on their own is a cluster of one), or remove those rows."
        )
    return codes
