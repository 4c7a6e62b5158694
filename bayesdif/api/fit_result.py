"""`Fit`: a thin, immutable front for the posterior."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bayesdif.data import limits
from bayesdif.data.labels import Label
from bayesdif.data.responses import Responses
from bayesdif.inference.diagnostics import Convergence
from bayesdif.model.build import Model
from bayesdif.model.priors import Priors
from bayesdif.model.spec import Spec
from bayesdif.present.text import summary
from bayesdif.present.text.findings import Findings
from bayesdif.results import labelled
from bayesdif.results.noted_table import NotedTable
from bayesdif.results.parameter_labels import parameter_frame
from bayesdif.results.posterior import Fitted
from bayesdif.results.sensitivity import Sensitivity
from bayesdif.results.storage import saving
from bayesdif.results.tables.fit_tables import Tables

if TYPE_CHECKING:
    import xarray as xr

    from bayesdif.checks.custom import Given
    from bayesdif.checks.table import Checks
    from bayesdif.present.plots.figures import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Fitted):
    """A fitted model. Positive effects favour the focal group, and intervals are 95%.

    Every table has a `converged` column. `docs/results.md` describes the others.
    """

    @property
    def model(self) -> Model:
        return self.posterior.model

    @cached_property
    def draws(self) -> "xr.DataTree":
        """In ArviZ's schema. `parameters` has the program's sites and the indicators."""
        return labelled.as_tree(labelled.groups_of(self.posterior))

    @property
    def spec(self) -> Spec:
        """The options, with the seed that was used."""
        return self.model.spec

    @property
    def additions(self) -> tuple[str, ...]:
        """What the model allowed for besides DIF, such as "guessing". See `docs/model.md`."""
        return self.model.additions

    @property
    def priors(self) -> Priors:
        return self.model.spec.priors

    @property
    def audit(self) -> Responses:
        """The data as analysed. Printing it lists what was left out and what is thin."""
        return self.model.responses

    @property
    def device(self) -> str:
        """What it ran on, such as "cpu" or "gpu (1 x NVIDIA H100)"."""
        return self.posterior.device

    @property
    def convergence(self) -> Convergence:
        """The largest R-hat and the smallest bulk ESS among the reported quantities."""
        return self.posterior.convergence

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    def dif(self, versus: Label | None = None) -> pd.DataFrame:
        """A row per item and focal group or covariate term.

        `effect` is the difference in log-odds at equal trait, averaged over where the focal group
        answers; `size` is its root mean square; `points` is the difference in expected
        score. `p_dif` is the probability that `size` is past the negligible bound.
        `verdict` is an ordered category, and an item is `flagged` from "probable" upward. `direct`
        is the effect without shrinkage, linked by the other items.

        `versus` compares the other groups with any one group, or with "shared".
        """
        return self._tables.dif(versus)

    def steps(self, versus: Label | None = None) -> pd.DataFrame:
        """Which steps of the ordered items differ: `effect` for reaching each `score`.

        `beyond_shift` is the step's effect minus the mean over the item's steps.
        """
        return self._tables.steps(versus)

    def impact(self) -> pd.DataFrame:
        """Each group's trait mean, SD and rank (1 is highest), with the linking's uncertainty.

        The reference, or else the average group, has mean 0. A covariate term's row gives
        the mean and SD one unit of it away from there.
        """
        return self._tables.impact()

    def latent(
        self, target: str | None = None, versus: Label | None = None, margin: float = 0.1
    ) -> pd.DataFrame:
        """How the groups' trait distributions differ: a row for each `quantity`.

        They are each `mean`, `sd` and `correlation`, and the `intercept`, `slope` and
        `residual_sd` of each trait given the `target` (by default the first). `p_differs` is the
        probability of a difference beyond `margin`, in its likelier direction.
        """
        return self._tables.latent(target, versus, margin)

    def loadings(self) -> pd.DataFrame:
        """With several traits, the reference's `slope` and standardized `loading` on each.

        `p_loads` is the probability that it is more than trivial, and `ratio` is Camilli's a2 / a1.
        """
        return self._tables.loadings()

    def explained(self, target: str | None = None, versus: Label | None = None) -> pd.DataFrame:
        """With several traits, each item's DIF among persons of equal `target` trait, in log-odds.

        The `total` is `explained` by the other traits, or `unique` to the item.
        """
        return self._tables.explained(target, versus)

    def projection(
        self, matching: str = "pooled", target: str | None = None, versus: Label | None = None
    ) -> pd.DataFrame:
        """With several traits, the DIF that they would lead a one-dimensional method to report.

        `matching` is as in `bayesdif.projection.apparent_dif`. The items' own DIF is left out.
        """
        return self._tables.projection(matching, target, versus)

    def dtf(
        self, items: Any = None, cut: float | None = None, versus: Label | None = None
    ) -> pd.DataFrame:
        """What the DIF of all items, or of a bundle (names or globs), does to the total score.

        `signed` and `unsigned` are the mean and the mean absolute difference in expected total
        at equal trait, in points. `gap` is the observed difference in mean total, and `share`
        the part of it that is DIF. With `cut`, the lowest passing total on the whole test in the
        data's own codes, it adds the effect there and the share of the focal group reclassified.
        Where there is a target trait, `secondary` is what the others add at equal target.
        """
        return self._tables.dtf(items, cut, versus)

    def between_groups(self) -> pd.DataFrame:
        """Each item's SD of `effect` over the groups."""
        return self._tables.between_groups()

    def feature_effects(self) -> pd.DataFrame:
        """How much `effect` changes with each item feature, in log-odds."""
        return self._tables.feature_effects()

    def parameters(
        self, form: Literal["slope-intercept", "abc"] = "slope-intercept"
    ) -> pd.DataFrame:
        """Each group's item parameters. In "abc" form, b = -intercept / slope."""
        return self._tables.parameters(form)

    def parameter_table(self) -> NotedTable:
        """What was free, fixed and tied, and each prior. It labels `draws["parameters"]`."""
        return parameter_frame(self.model)

    def scores(self, plausible_values: int = 5, seed: int | None = None) -> pd.DataFrame:
        """Each person's `eap`, its `sd`, and plausible values `pv1`, ..., in the input's row order.

        They use the person's own group's items and trait distribution. Rows that were left out
        are NaN. With several traits, each column's name ends in its trait's: `eap_target`.
        """
        return self._tables.scores(plausible_values, seed)

    def sensitivity(
        self, anchors: dict[str, Any] | None = None, progress: bool = True
    ) -> Sensitivity:
        """Refit under other defensible identifications, and compare: see `Sensitivity`.

        `anchors` adds named anchor sets of your own, each a list of names or globs.
        """
        from bayesdif.api.sensitivity import analyse  # It imports JAX.

        return analyse(self._tables, anchors or {}, progress)

    def check(
        self, replicates: int = 500, discrepancies: "Given" = None, seed: int | None = None
    ) -> "Checks":
        """Posterior predictive checks of DIF and of the model, with sentences on what misfits.

        `p` is two-sided, and `p_adjusted` allows for the number of checks. A positive DIF check
        favours the row's group. `discrepancies` adds functions of a frame of responses.
        """
        from bayesdif.checks.table import check_posterior  # It imports SciPy's sparse arrays.

        return check_posterior(self.posterior, replicates, discrepancies, seed)

    @property
    def plot(self) -> "Plots":
        """The figures, such as `fit.plot.effects()`."""
        from bayesdif.present.plots.figures import Plots  # It imports matplotlib.

        return Plots(self._tables)

    def report(
        self,
        path: str | os.PathLike[str],
        title: str = "Differential item functioning",
        sensitivity: Sensitivity | None = None,
        checks: pd.DataFrame | bool = True,
    ) -> None:
        """Write one self-contained, printable HTML page, which holds no person's row.

        It refits nothing. Pass the result of `Fit.sensitivity` to have that shown too. `checks`
        takes a result of `Fit.check` that you have already, or False to leave them out.
        """
        from bayesdif.present.report.fit_report import write_report  # It imports matplotlib.

        write_report(
            self._tables, self._findings, Path(path).expanduser(), title, sensitivity, checks
        )

    def to_arviz(self, log_likelihood: bool = False) -> Any:
        """The draws as the installed ArviZ takes them, with each person's marginal
        `log_likelihood` if it is asked for."""
        import arviz  # Slow to import, and needed nowhere else.

        from bayesdif.checks.pointwise import by_pattern

        groups, position = labelled.groups_of(self.posterior), self.posterior.positions
        if log_likelihood:
            way_out = "Use bayesdif.compare, which holds a few persons at a time."
            needed = 32 * len(position) * len(self.audit.rows)
            limits.require_memory(needed, "The log-likelihoods", way_out)
            values = by_pattern(self.model, position, lambda values: values)
            groups["log_likelihood"] = labelled.log_likelihood_group(self.posterior, values)
        tree = labelled.as_tree(groups)
        return tree if int(arviz.__version__.split(".")[0]) else arviz.from_datatree(tree)  # pyright: ignore

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `bayesdif.load`. It holds the persons' responses."""
        saving.save(Path(path).expanduser(), self.posterior)

    def __repr__(self) -> str:
        return summary.as_text(self._findings)

    def _repr_html_(self) -> str:
        return summary.as_html(self._findings)

    @cached_property
    def _findings(self) -> Findings:
        return Findings.of(self._tables)

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.posterior)


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote, with this release or any earlier one."""
    posterior = saving.load(Path(path).expanduser())
    summary.warn_unless_converged(posterior)
    return Fit(posterior)
