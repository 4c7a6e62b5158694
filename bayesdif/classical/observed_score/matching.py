"""Who is compared with whom: the strata of every observed-score method.

Persons are matched on their score within a *context*: their booklet, and their values of any
other matching variables. A missing response is never scored as wrong. A set of items that many
persons answered is a booklet; anyone else joins the smallest booklet that holds their items, with
their score prorated from the items they did answer.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from bayesdif.classical import flagging
from bayesdif.classical.observed_score import pooling
from bayesdif.classical.observed_score.strata import prorating
from bayesdif.classical.options import Flagging, anchor_mask, refuse_unused, weighting_notes
from bayesdif.data import limits
from bayesdif.data.covariates import Covariate, parse_terms
from bayesdif.data.intake import Table, read_responses
from bayesdif.data.layout import as_frame
from bayesdif.data.options import DataOptions, Names, one_of
from bayesdif.errors import DataError, counted, listing
from bayesdif.results.columns import Columns
from bayesdif.results.noted_table import NotedTable

TOTAL = "total"
THIN = "thin"
NO_STRATA = "no stratum holds both groups and more than one answer"
SEPARATION = "separation: an odds ratio is 0 or infinite"
_FEWEST_IN_BOOKLET = 20
_MOST_BOOKLETS = 200
_MOST_VALUES = 60
_USUAL_BANDS = 20


def _as_strata(value: Any) -> Any:
    if isinstance(value, str) and value == THIN:
        return value
    if np.ndim(value) == 0 and not (str(value).isdecimal() and int(value) > 1):
        raise ValueError(
            f"Give a number of bands, 2 or more, the highest score of each, or '{THIN}'"
        )
    return int(value) if np.ndim(value) == 0 else tuple(sorted(map(float, value)))


class MatchingOptions(DataOptions, Flagging):
    match: Names = (TOTAL,)
    strata: (
        Annotated[int | tuple[float, ...] | Literal["thin"], BeforeValidator(_as_strata)] | None
    ) = None
    incomplete: Annotated[str, one_of(("prorate", "drop"))] = "prorate"


class Matching:
    """Responses, ready to be counted by stratum."""

    def __init__(
        self,
        data: Table,
        given: Mapping[str, Any],
        unused: tuple[str, ...] = ("covariates",),
        booklets: bool = True,
        fewest: int = 0,
    ) -> None:
        """The method uses only the strata with `fewest` persons of both groups."""
        self.fewest = fewest
        refuse_unused(given, ("cluster", *unused))
        options = self.options = MatchingOptions.parse(given)
        if options.group is None or not options.match:
            raise DataError("Name the groups with group=, and something to match on with match=.")
        others = tuple(name for name in options.match if name != TOTAL)
        self.by_score = TOTAL in options.match
        if not self.by_score:
            refuse_unused(given, ("anchors",))
            self.options = options.model_copy(update={"purify": False})
        self.reading = options.model_copy(update={"covariates": (*others, *options.covariates)})
        self.frame = as_frame(data, self.reading)
        responses = self.responses = read_responses(self.frame, self.reading)
        names = [term[0] for term in parse_terms(others)[0]]
        self.variables = [each for each in responses.covariates if each.name in names]
        self.notes = [f"Matched on {listing(options.match)}.", *responses.notes]

        scores = np.ascontiguousarray(responses.scores().T)
        self.given = ~np.isnan(scores)
        self.points = np.where(self.given, scores, 0) if not self.given.all() else scores
        """(item, person), 0 where missing."""
        self.top = np.array([points[-1] for points in responses.points])
        self.weights = responses.frequency.copy()
        self.common = responses.answered.min(axis=0) > 0
        """(item,): which count in the score. Prorating a whole group would set it apart."""
        if 2 * self.common.sum() <= len(self.common):
            self.common[:] = True
        if self.by_score and (
            partial := [responses.items[i] for i in np.flatnonzero(~self.common)]
        ):
            self.notes.append(f"Not in the score, as not given to every group: {listing(partial)}.")
        self.booklet = np.zeros(len(self.weights), dtype=int)
        """(person,)."""
        self.contents = np.ones((len(self.top), 1), dtype=bool)
        """(item, booklet)."""
        if self.by_score and booklets and not self.given.all():
            self._find_booklets()
        for variable in self.variables:
            self._leave_out(np.isnan(variable.values), f"without a '{variable.name}' to match on")
        self.notes += weighting_notes(options.weights)

    def _leave_out(self, persons: np.ndarray, reason: str) -> None:
        if count := np.count_nonzero(self.weights[persons]):
            self.notes.append(f"Left out {counted(count, 'person')} {reason}.")
            self.weights[persons] = 0
        if not self.weights.any():
            raise DataError(
                f"Only persons {reason} are left. Match on a score from elsewhere with match=, "
                "score omissions with wrong=, or use fit."
            )

    def _find_booklets(self) -> None:
        given = self.given | ~self.common[:, None]
        packed = np.ascontiguousarray(np.packbits(given, axis=0).T)
        _, first, pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        groups, sets = len(self.responses.groups), given[:, first]
        sizes = np.bincount(
            pattern * groups + self.responses.group, minlength=len(first) * groups
        ).reshape(-1, groups)
        shared = np.where((sizes > 0).sum(axis=1) > 1, sizes.sum(axis=1), 0)
        common = np.argsort(-shared, kind="stable")[:_MOST_BOOKLETS]
        common = common[(shared[common] >= _FEWEST_IN_BOOKLET) & ~sets[:, common].all(axis=0)]
        contents = np.column_stack([sets[:, common], self.contents])
        outside = sets.T.astype(np.float32) @ ~contents
        best = np.where(outside == 0, contents.sum(axis=0), np.inf).argmin(axis=1)
        used, self.booklet = np.unique(best[pattern], return_inverse=True)
        self.contents = contents[:, used]
        share = given.sum(axis=0) / self.contents.sum(axis=0)[self.booklet]
        if len(used) > 1:
            self.notes.append(
                f"Matched within {len(used)} booklets: sets of items that many answered."
            )
        if self.options.incomplete == "drop":
            self._leave_out(share < 1, "with missing responses")
        self._leave_out(share < 0.5, "who answered under half of the items")
        if prorated := np.count_nonzero(self.weights[share < 1]):
            self.notes.append(
                f"Prorated the scores of {counted(prorated, 'person')} with missing responses."
            )

    def score(self, anchors: np.ndarray, whole: bool = False) -> np.ndarray:
        """(person,): points on the anchors in the person's booklet or, if `whole`, on them all."""
        total = anchors.astype(np.float32) @ self.points
        if not self.given.all():
            mean, spread = self._item_moments
            both = (np.array([mean, spread]) * anchors).astype(np.float32)
            answered = both @ self.given
            wanted = (
                both.sum(axis=1, keepdims=True)
                if whole
                else (both @ self.contents)[:, self.booklet]
            )
            offset, factor = prorating(answered, wanted)
            total = np.round(offset + factor * total).clip(0, self.top @ anchors)
        return total.astype(int)

    def matching_score(self, anchors: np.ndarray, whole: bool = False) -> np.ndarray:
        """`score`, or 0 for everyone where only other variables are matched on."""
        if not self.by_score:
            return np.zeros(len(self.weights), dtype=int)
        return self.score(anchors, whole)

    def matchable(self, anchors: np.ndarray) -> np.ndarray:
        """(person,): weights, 0 for those who answered no anchor."""
        if not self.by_score:
            return self.weights
        return self.weights * self.given[anchors].any(axis=0)

    @cached_property
    def _item_moments(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = ((self.points**k).sum(axis=1) / self.given.sum(axis=1) for k in (1, 2))
        return first, np.sqrt(second - first**2)

    @cached_property
    def context(self) -> np.ndarray:
        """(person,): numbered from 0."""
        context = self.booklet
        for variable in self.variables:
            values = self._banded(variable)
            context = np.unique(context * (values.max() + 1) + values, return_inverse=True)[1]
        return context

    def _banded(self, variable: Covariate) -> np.ndarray:
        values = np.nan_to_num(variable.values, nan=np.nanmin(variable.values))
        distinct, codes = np.unique(values, return_inverse=True)
        strata = None if self.by_score else self.options.strata
        if variable.levels or strata == THIN:
            return codes
        if strata is None and len(distinct) <= _MOST_VALUES:
            if self.by_score or len(self.variables) > 1:
                return codes
            sizes = np.zeros((1, len(distinct), len(self.responses.groups)))
            np.add.at(sizes[0], (codes, self.responses.group), self.weights)
            pooled = self._pooled(distinct, sizes, f"values of '{variable.name}'")
            return codes if pooled is None else pooled[0, codes]
        bands = _bands(distinct, np.bincount(codes, self.weights), strata or _USUAL_BANDS)
        self.notes.append(f"Cut '{variable.name}' into {len(set(bands))} bands; see strata=.")
        return bands[codes]

    @cached_property
    def codes(self) -> np.ndarray:
        """(item, person): points, and -1 where missing."""
        return self.points.astype(np.int16) - ~self.given

    def count(self, codes: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Rows of codes, -1 where missing, to counts (row, context, score, group, code)."""
        shape = (
            self.context.max() + 1,
            score.max() + 1,
            len(self.responses.groups),
            int(codes.max()) + 2,
        )
        limits.require_memory(
            200 * len(codes) * np.prod(shape), "These tables", "Match on fewer variables."
        )
        key = np.ravel_multi_index((self.context, score, self.responses.group, 1), shape)
        size, unequal = math.prod(shape), weights if (weights != 1).any() else None
        counts = np.array([np.bincount(key + row, unequal, size) for row in codes], dtype=float)
        return counts.reshape(-1, *shape)[..., 1:]

    def by_score_and_context(self, anchors: np.ndarray, studied: bool) -> np.ndarray:
        """(item, context, score, group, points), where the score has the `studied` item or not."""
        counts = self.count(self.codes, self.matching_score(anchors), self.matchable(anchors))
        # Adding or removing an item's own points only moves its counts along the scores.
        sign = int(studied) - anchors.astype(int) if self.by_score else np.zeros(len(anchors), int)
        moves = sign[:, None] * np.arange(counts.shape[-1])
        room = counts.shape[-1] - 1
        moved = np.zeros((*counts.shape[:2], counts.shape[2] + 2 * room, *counts.shape[3:]))
        for move in np.unique(moves):
            items, points = np.nonzero(moves == move)
            moved[items, :, room + move : room + move + counts.shape[2], :, points] = counts[
                items, ..., points
            ]
        moved[:, :, room] += moved[:, :, :room].sum(axis=2)  # A prorated score can be that low.
        return moved[:, :, room:]

    def tables(self, anchors: np.ndarray) -> np.ndarray:
        """(item, stratum, group, points). The score includes the studied item."""
        return self.thickened(self.by_score_and_context(anchors, studied=True))

    def thickened(self, counts: np.ndarray) -> np.ndarray:
        """Merge scores into their `bands`, and contexts and scores into one axis."""
        if (bands := self.bands(counts)) is not None:
            counts = pooling.merged(counts, bands)
        return counts.reshape(len(counts), -1, *counts.shape[3:])

    def bands(self, counts: np.ndarray) -> np.ndarray | None:
        """Each score's stratum, for (item, context, score, group, points); None if its own."""
        strata, scores = self.options.strata, np.arange(counts.shape[2])
        if not self.by_score or strata == THIN or (strata is None and not self._pools_scores):
            return None
        if strata is None:
            sizes = counts.sum(axis=-1)
            most_answered = sizes.sum(axis=(2, 3)).argmax(axis=0)
            sizes = sizes[most_answered, np.arange(len(most_answered))]
            return pooling.pooled_bands(scores, sizes, self.responses.baseline)
        lowest = sum(self.responses.lowest) + self.responses.set_aside_score
        bands = [_bands(scores + lowest, each.sum(axis=(0, 2, 3)), strata) for each in counts]
        return np.array(bands)[:, None]

    @cached_property
    def _pools_scores(self) -> bool:
        """Decided once, so that all rounds of purification treat the scores alike."""
        anchors = anchor_mask(self.responses, self.options.anchors) & self.common
        everyone = np.zeros((1, len(self.weights)), dtype=int)
        sizes = self.count(everyone, self.score(anchors), self.matchable(anchors))[0, ..., 0]
        return self._pooled(np.arange(sizes.shape[1]), sizes, "scores") is not None

    def _pooled(self, values: np.ndarray, sizes: np.ndarray, name: str) -> np.ndarray | None:
        """Bands (context, value) with a note, if a stratum for each value would lose too much."""
        reference = self.responses.baseline
        bands = pooling.pooled_bands(values, sizes, reference)
        if (lost := pooling.lost_share(sizes, bands, reference, self.fewest)) <= pooling.MOST_LOST:
            return None
        self.notes.insert(
            0,
            f"Pooled neighbouring {name} into about {(bands.max(axis=1) + 1).sum():,} strata, "
            f"since a stratum for each would discard {lost:.0%} of the information. "
            f"strata='{THIN}' keeps them apart, as R does.",
        )
        return bands

    def purify(self, test: flagging.TestOnAnchors) -> tuple[Columns, np.ndarray, dict[str, Any]]:
        """`flagging.purify`, on the items that count in the score."""
        columns, anchors, history = flagging.purify(
            lambda anchors: test(anchors & self.common), self.responses, self.options
        )
        return columns, anchors & self.common, history if self.by_score else {}

    def run(self, test: flagging.TestOnAnchors, *notes: str) -> NotedTable:
        """Purify and report. Notes that are made on the way are kept."""
        columns, _, history = self.purify(test)
        return flagging.result_table(
            columns, self.responses.items, self.options, [*notes, *self.notes], history
        )


def _bands(values: np.ndarray, mass: np.ndarray, strata: int | tuple[float, ...]) -> np.ndarray:
    """The band of each of some rising values: of about equal mass, or up to given ends."""
    if isinstance(strata, int):
        middle = (np.cumsum(mass) - mass / 2) / max(mass.sum(), 1e-300)
        return (middle * strata).astype(int).clip(max=strata - 1)
    return np.searchsorted(strata, values)


def reference_and_focal(tables: np.ndarray, reference: int, focal: np.ndarray) -> np.ndarray:
    """(..., group, points) to (contrast, ..., 2, points): the reference, then a focal group."""
    return np.stack([tables[..., [reference, each], :] for each in focal])
