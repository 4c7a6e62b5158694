"""What a summary and a report are written from."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdif.checks.dependence import dependent_sets
from bayesdif.effects.decisions import NOT_TESTED, Direct, hangs_on_linking
from bayesdif.inference.diagnostics import Convergence
from bayesdif.model.build import Model
from bayesdif.present.text.misfit import Misfit, misfits
from bayesdif.results.columns import Z_95
from bayesdif.results.posterior import Posterior
from bayesdif.results.tables.fit_tables import Tables
from bayesdif.results.tables.one_trait import item_bounds


class Findings(NamedTuple):
    """A posterior with its main tables. Those that its model does not have are None."""

    posterior: Posterior
    dif: pd.DataFrame
    impact: pd.DataFrame
    dtf: pd.DataFrame
    features: pd.DataFrame | None
    latent: pd.DataFrame | None
    explained: pd.DataFrame | None
    loadings: pd.DataFrame | None
    hangs_on_linking: np.ndarray
    """(contrast,)."""
    misfits: list[Misfit]

    @classmethod
    def of(cls, tables: Tables) -> "Findings":
        posterior, model = tables.posterior, tables.model
        bound = item_bounds(model)[0]
        effect, size = (posterior.of_contrasts(name) / bound for name in ("effect", "size"))
        sets = dependent_sets(model, posterior.positions) if posterior.chains_agree else []
        return cls(
            posterior=posterior,
            dif=tables.dif(),
            impact=tables.impact(),
            dtf=tables.dtf(),
            features=tables.feature_effects() if model.features else None,
            latent=tables.latent() if model.factors.has_target else None,
            explained=tables.explained() if model.factors.has_target else None,
            loadings=tables.loadings() if model.factors.searched else None,
            hangs_on_linking=hangs_on_linking(effect, size, posterior.contrasts.given),
            misfits=misfits(model, sets, tables.bends),
        )

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def convergence(self) -> Convergence:
        return self.posterior.convergence

    @property
    def divergences(self) -> int:
        return int(np.sum(self.posterior.statistics.get("diverging", 0)))

    @property
    def tested(self) -> Any:
        """The rows of `dif` in which DIF was looked for."""
        return self.dif.loc[self.dif["verdict"] > NOT_TESTED]

    @property
    def doubtful_anchors(self) -> Any:
        """The anchors' rows whose direct estimate is past the bound with the fit's certainty."""
        estimate, high = (self.dif[name].to_numpy() for name in ("direct", "direct_high"))
        bound = np.resize(item_bounds(self.model)[0], len(self.dif))
        far = Direct(estimate, (high - estimate) / Z_95).beyond(bound) >= self.model.spec.certainty
        rows = self.dif.loc[far & (self.dif["verdict"] == NOT_TESTED)]
        return rows.sort_values("direct", key=abs, ascending=False)
