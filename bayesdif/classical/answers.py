"""Standardization of every kind of answer: options, omissions and items not reached."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.classical import flagging
from bayesdif.classical.contingency import standardized_columns
from bayesdif.classical.matching import TOTAL, Matching, MatchingOptions, pairs
from bayesdif.classical.report import Report
from bayesdif.data import labels, limits
from bayesdif.data.covariates import parse_terms
from bayesdif.data.intake import Table, split_table
from bayesdif.data.labels import Label
from bayesdif.data.numbers import among
from bayesdif.errors import DataError, listing

_NO_ANSWER = ("omitted", "not reached")


def distractors(
    data: Table,
    items: Any = None,
    group: Label | None = None,
    reference: Label | None = None,
    *,
    key: Mapping[Any, Label] | Sequence[Label] | None = None,
    **options: Any,
) -> Report:
    """STD P-DIF for each item's every `option`. Positive means that the focal group chose it more.

    `key` gives the right answers, in the items' order or by name; without it the answers are
    scores. A missing response is "not reached" if all the later ones are missing too, and else
    "omitted": items must be in the order given. Booklets need `match=["total", "booklet"]`.
    """
    given = {"items": items, "group": group, "reference": reference, **options}
    if key is None:
        matching = Matching(data, given, booklets=False)
        responses, answers = matching.responses, matching.codes
        names = [
            [labels.plain(k + low) for k in range(int(top) + 1)]
            for top, low in zip(matching.top, responses.lowest, strict=True)
        ]
    else:
        matching, answers, names = _keyed(data, given, key)
        responses = matching.responses
    focal, who = flagging.against_reference(responses)

    def of_scores(anchors: np.ndarray) -> dict[str, Any]:
        tables = pairs(matching.tables(anchors), responses.baseline, focal)
        return standardized_columns(tables, "focal", matching.top)

    _, anchors, history = matching.purify(of_scores)
    width, unreached = max(map(len, names)), np.logical_and.accumulate(answers[::-1] < 0)[::-1]
    answers = np.where(answers < 0, width + unreached, answers)
    scores = (
        matching.score(anchors | (np.arange(len(names)) == i)) * matching.by_score
        for i in range(len(names))
    )
    weights, parts = matching.matchable(anchors), []
    for item, own, codes, score in zip(responses.items, names, answers, scores, strict=True):
        counts = matching.thickened(matching.count(codes[None], score, weights))[0]
        chosen = np.flatnonzero(counts.sum(axis=(0, 1)))
        picked = np.moveaxis(counts[..., chosen], -1, 0)
        tables = pairs(
            np.stack([counts.sum(axis=-1) - picked, picked], axis=-1), responses.baseline, focal
        )
        option = np.array([*own, *[""] * (width - len(own)), *_NO_ANSWER], dtype=object)[chosen]
        with np.errstate(all="ignore"):
            found = standardized_columns(tables, "focal", 1)
        found |= {"item": np.array([item], dtype=object), "option": option, **who}
        parts.append(dict(zip(found, np.broadcast_arrays(*found.values()), strict=True)))
    columns = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    columns = {"option": columns["option"]} | flagging.flag(columns, matching.options)
    return flagging.report(columns, (), matching.options, matching.notes, history)


def _keyed(
    data: Table, given: dict[str, Any], key: Any
) -> tuple[Matching, np.ndarray, list[list[Label]]]:
    """The scored responses, each answer's position (item, person) among its options, and those."""
    options = MatchingOptions.parse(given)
    if options.categories or options.testlets:
        raise DataError(
            "With key= the answers are options, so categories= and testlets= do not apply."
        )
    others = [term[0] for term in parse_terms([name for name in options.match if name != TOTAL])[0]]
    roles = [*dict.fromkeys(filter(None, (options.group, options.weights, *others)))]
    answers, background, _ = split_table(data, options, roles)
    items = [labels.plain(name) for name in answers.columns]
    keys = labels.per_name(key, items, "item") if isinstance(key, Mapping) else list(key)
    if len(keys) != len(items) or None in keys:
        raise DataError(f"key= needs one right answer for each of the {len(items)} items.")
    named = options.missing if isinstance(options.missing, Mapping) else {"*": options.missing}
    missing = labels.per_name({k: v for k, v in named.items() if k not in roles}, items, "item")
    found, scored = {}, {}
    for i, item in enumerate(items):
        codes, names, _ = labels.factorize(answers.iloc[:, i], missing[i] or ())
        limits.require_at_most(
            limits.CATEGORIES, len(names), f"options of '{item}'", "Check items=."
        )
        if not (right := among(names, [keys[i]])).any():  # pyright: ignore[reportArgumentType]
            raise DataError(
                f"Nobody gave the key {keys[i]!r} to '{item}', only {listing(names)}. Check key=."
            )
        found[item], scored[item] = (codes, names), np.append(right, np.nan)[codes]
    layout = dict.fromkeys(("items", "person", "item", "response", "wrong"))
    layout["missing"] = {name: codes for name, codes in named.items() if name in roles} or None  # pyright: ignore
    matching = Matching(background.join(pd.DataFrame(scored)), given | layout, booklets=False)
    codes, names = zip(*(found[item] for item in matching.responses.items), strict=True)
    return matching, np.array(codes)[:, matching.responses.rows], list(names)
