"""Draws of what a fit is asked about: a user's names for groups, items and traits as arrays."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesdif.data.labels import Label, find
from bayesdif.effects.decisions import Direct
from bayesdif.effects.total import cut_effects
from bayesdif.errors import DataError
from bayesdif.inference.chains import Variables
from bayesdif.model.build import Model
from bayesdif.results.contrasts import SHARED, Contrasts, both_sides, contrasts
from bayesdif.results.direct import Unshrunk
from bayesdif.results.posterior import Posterior
from bayesdif.results.reported import curve_size, effects_of, in_pieces
from bayesdif.results.secondary import explained_draws

_CUT_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Quantities:
    """What was stored with the draws is reused, and the rest comes from the free parameters."""

    posterior: Posterior

    @property
    def model(self) -> Model:
        return self.posterior.model

    def pairs(self, versus: Label | None) -> Contrasts:
        if versus is None:
            return self.posterior.contrasts
        groups = self.model.responses.groups
        if len(groups) < 2:
            raise DataError("This fit has no groups to compare. Fit it with group=.")
        reference = find(
            versus,
            [*groups, SHARED] if len(groups) > 2 and SHARED not in groups else groups,
            "group",
        )
        return contrasts(
            self.model, reference if reference < len(groups) else None, covariates=False
        )

    def target(self, name: str | None) -> int:
        names = self.model.factors.names
        if name is None and len(names) == 1:
            raise DataError("This fit has one trait. Fit it with nuisance= or factors=.")
        return 0 if name is None else find(name, names, "factor")

    def explained(self, pairs: Contrasts, target: int) -> Variables:
        if pairs is self.posterior.contrasts and not target:
            return self._explained_by_default
        return explained_draws(self.model, pairs, self.posterior.positions, target)

    @cached_property
    def _explained_by_default(self) -> Variables:
        return explained_draws(self.model, self.posterior.contrasts, self.posterior.positions, 0)

    def bundle(self, items: Any) -> np.ndarray:
        bundle = self.model.responses.chosen("*" if items is None else items)
        if not bundle.any():
            raise DataError("The bundle has no item that was fitted. Name at least one in items=.")
        return bundle

    def effects(self, pairs: Contrasts, bundle: np.ndarray | None = None) -> Variables:
        bundle = self.bundle(None) if bundle is None else bundle
        if pairs is self.posterior.contrasts and bundle.all():
            names = ("effect", "size", "points", "signed", "unsigned")
            return {name: self.posterior.of_contrasts(name) for name in names}
        work = partial(effects_of, self.model, pairs, bundle)
        return in_pieces(work, self.posterior.positions, curve_size(self.model, pairs))

    def direct(self, pairs: Contrasts, effect: np.ndarray) -> Direct:
        """`effect` has the draws for these contrasts."""
        if pairs is self.posterior.contrasts and self.posterior.direct is not None:
            return self.posterior.direct
        return self._unshrunk.direct(pairs, effect)

    @cached_property
    def _unshrunk(self) -> Unshrunk:
        return Unshrunk.of(self.model, self.posterior.positions, None)

    def at_cut(self, pairs: Contrasts, bundle: np.ndarray, cut: float) -> Variables:
        items, audit = self.model.items, self.model.responses
        offset = sum(audit.lowest) + audit.set_aside_score
        low, high = (
            offset + sum(p[end] if p else sign * np.inf for p in items.points)
            for end, sign in ((0, -1), (-1, 1))
        )
        if not low < cut <= high:
            raise DataError(
                f"The cut {cut} must be above {low:g} and at most {high:g}, the range of totals."
            )

        def work(piece: np.ndarray) -> Variables:
            focal, baseline, latent = both_sides(self.model, piece, pairs)
            fair = np.where(bundle[items.owner], baseline, focal)
            return cut_effects(items, focal, fair, latent, cut - offset)._asdict()

        thinned = self.posterior.positions[:: max(1, len(self.posterior.positions) // _CUT_DRAWS)]
        return in_pieces(work, thinned, 3 * curve_size(self.model, pairs))
