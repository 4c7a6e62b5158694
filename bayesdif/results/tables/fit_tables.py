"""Each table of a posterior, from the names that a user gives. `Fit` documents them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.data.labels import Label
from bayesdif.effects.parameters import PARAMETER_NAMES
from bayesdif.errors import DataError
from bayesdif.model.build import Model
from bayesdif.results.columns import interval
from bayesdif.results.contrasts import Contrasts, contrasts
from bayesdif.results.person_scores import person_scores
from bayesdif.results.posterior import Posterior
from bayesdif.results.quantities import Quantities
from bayesdif.results.reported import curve_size, in_pieces
from bayesdif.results.residuals.bending import Bends, bends
from bayesdif.results.tables import additions, one_trait, several_traits


@dataclass(frozen=True, eq=False)
class Tables:
    """Every table has a `converged` column. Those that many callers need are made once."""

    posterior: Posterior

    @property
    def model(self) -> Model:
        return self.posterior.model

    def dif(self, versus: Label | None = None) -> pd.DataFrame:
        return self._default_dif.copy() if versus is None else self._dif(self._of.pairs(versus))

    def steps(self, versus: Label | None = None) -> pd.DataFrame:
        pairs = self._of.pairs(versus)
        return self._marked(one_trait.steps_table(self.model, pairs, self.posterior.positions))

    def impact(self) -> pd.DataFrame:
        mean, sd = (np.atleast_3d(self.posterior.pooled(name)) for name in ("mean", "sd"))
        table = one_trait.impact_table(self.model, mean, sd)
        for name in (name for name in additions.OF_GROUPS if name in self.posterior.reported):
            table = table.assign(**interval(name, self.posterior.pooled(name)))
        return self._marked(table)

    def latent(
        self, target: str | None = None, versus: Label | None = None, margin: float = 0.1
    ) -> pd.DataFrame:
        pairs, position = self._of.pairs(versus), self.posterior.positions
        index = self._of.target(target or self.model.factors.names[0])
        return self._marked(several_traits.latent_table(self.model, pairs, position, index, margin))

    def loadings(self) -> pd.DataFrame:
        self._of.target(None)
        return self._marked(several_traits.loadings_table(self.model, self.posterior.positions))

    def explained(self, target: str | None = None, versus: Label | None = None) -> pd.DataFrame:
        pairs = self._of.pairs(versus)
        draws = self._of.explained(pairs, self._of.target(target))
        return self._marked(several_traits.explained_table(self.model, pairs, draws))

    def projection(self, matching: str, target: str | None, versus: Label | None) -> pd.DataFrame:
        pairs, index = self._of.pairs(versus), self._of.target(target)
        position = self.posterior.positions
        return self._marked(
            several_traits.projection_table(self.model, pairs, position, index, matching)
        )

    def dtf(
        self, items: Any = None, cut: float | None = None, versus: Label | None = None
    ) -> pd.DataFrame:
        pairs, bundle = self._of.pairs(versus), self._of.bundle(items)
        draws = self._of.effects(pairs, bundle)
        if self.model.factors.has_target:
            points = self._of.explained(pairs, 0)["explained_points"]
            draws["secondary"] = np.nansum(points[..., bundle], axis=-1)
        if "style" in self.model.additions:
            work = partial(additions.style_points, self.model, pairs, bundle)
            draws |= in_pieces(work, self.posterior.positions, curve_size(self.model, pairs))
        if cut is not None:
            draws |= self._of.at_cut(pairs, bundle, cut)
        return self._marked(one_trait.dtf_table(self.model, pairs, bundle, draws))

    def between_groups(self) -> pd.DataFrame:
        groups = len(self.model.responses.groups)
        if groups < 2:
            raise DataError("This fit has no groups. Fit it with group=.")
        if groups > 2 and self.model.responses.reference is not None:
            effect = self._of.effects(contrasts(self.model, None, covariates=False))["effect"]
        else:
            effect = self.posterior.pooled("effect")[:, :groups]
        return self._marked(one_trait.spread_table(self.model, effect))

    def feature_effects(self) -> pd.DataFrame:
        if not self.model.features:
            raise DataError("This fit has no item features. Fit it with item_features=.")
        effect = self.posterior.of_contrasts("feature_effect")
        return self._marked(one_trait.features_table(self.model, self.posterior.contrasts, effect))

    def parameters(self, form: str) -> pd.DataFrame:
        if form not in ("slope-intercept", "abc"):
            raise DataError(f"There is no form '{form}'. Choose 'slope-intercept' or 'abc'.")
        names = (name for name in PARAMETER_NAMES if name in self.posterior.reported)
        draws = {name: self.posterior.pooled(name) for name in names}
        return self._marked(one_trait.parameters_table(self.model, draws, form))

    def scores(self, plausible_values: int, seed: int | None) -> pd.DataFrame:
        if not 0 <= plausible_values <= 1000:
            raise DataError(f"plausible_values is {plausible_values}; choose from 0 to 1000.")
        generator = np.random.default_rng(self.model.spec.seed if seed is None else seed)
        scores = person_scores(self.model, self.posterior.positions, plausible_values, generator)
        names = ["eap", "sd", *(f"pv{k + 1}" for k in range(plausible_values))]
        if len(traits := self.model.factors.names) > 1:
            names = [f"{name}_{trait}" for trait in traits for name in names]
        values = np.dstack(scores[:3]).reshape(-1, len(names))
        names += [f"p_{name}" for name in self.model.equations.traits.density.off_scale]
        values = np.hstack([values, scores.off_scale])
        return self._marked(self.model.responses.by_input_row(values, names))

    @cached_property
    def bends(self) -> Bends:
        """Of the items' DIF along the covariates that were fitted as straight lines."""
        if not self.posterior.chains_agree:
            return Bends.untested(self.model)
        return bends(self.model, self.posterior.positions, one_trait.item_bounds(self.model)[0])

    def _dif(self, pairs: Contrasts) -> pd.DataFrame:
        effects, position = self._of.effects(pairs), self.posterior.positions
        direct = self._of.direct(pairs, effects["effect"])
        bent = self.bends.of_contrasts(self.model, pairs)
        return self._marked(one_trait.dif_table(self.model, pairs, effects, direct, position, bent))

    @cached_property
    def _default_dif(self) -> pd.DataFrame:
        return self._dif(self.posterior.contrasts)

    @cached_property
    def _of(self) -> Quantities:
        return Quantities(self.posterior)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(converged=self.posterior.convergence.converged)
