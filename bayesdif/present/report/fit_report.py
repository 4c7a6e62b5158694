"""`fit.report`: gathers a fit's sentences, tables and figures for `templates/report.html`."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayesdif.checks.table import check_posterior
from bayesdif.data.covariates import parse_terms
from bayesdif.errors import DataError, listing
from bayesdif.present.plots import canvas
from bayesdif.present.plots.figures import FEW_GROUPS, Plots, largest
from bayesdif.present.plots.row_figures import ROWS
from bayesdif.present.plots.score_curves import FEWEST_PERSONS
from bayesdif.present.report import report_tables
from bayesdif.present.report.pages import write_page
from bayesdif.present.text import summary
from bayesdif.present.text.additions import about_additions
from bayesdif.present.text.findings import Findings
from bayesdif.present.text.headline import headline
from bayesdif.present.text.methods import methods
from bayesdif.results.relinking import relink
from bayesdif.results.sensitivity import Sensitivity
from bayesdif.results.tables.fit_tables import Tables

_PANELS = 30
"""As many as fit on a printed page."""


class Picture(NamedTuple):
    """A figure as the template takes it."""

    source: str
    title: str
    caption: str

    @classmethod
    def of(cls, figure: canvas.Figure, caption: str) -> "Picture":
        source = "data:image/svg+xml;base64," + base64.b64encode(canvas.as_svg(figure)).decode()
        return cls(source, figure.get_suptitle(), caption)


def write_report(
    tables: Tables,
    findings: Findings,
    path: Path,
    title: str,
    sensitivity: Sensitivity | None,
    checks: pd.DataFrame | bool,
) -> None:
    """Write the page whole, or leave what was there."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise DataError(
            f"The report is a web page, so its name must end in .html, unlike '{path.name}'. "
            "For a PDF, print it from a browser."
        )
    findings, model = report_tables.without_small_gaps(findings), tables.model
    refits = [] if sensitivity is None else [_refits(tables, sensitivity)]
    items, item_note = report_tables.items(findings)
    relinks = not model.anchors.all()
    write_page(
        path,
        "report.html",
        title=title,
        findings=findings,
        text=summary,
        headline=headline(findings),
        additions=" ".join(about_additions(findings)),
        fewest=FEWEST_PERSONS,
        audit=report_tables.audit(findings),
        items=items,
        item_note=item_note,
        figures=list(_figures(tables, findings)),
        totals=report_tables.totals(findings),
        traits=report_tables.traits(findings),
        latent=Picture.of(*_latent(tables)),
        linking=report_tables.linking(findings, relink(tables.posterior)) if relinks else None,
        linkings=[*([Picture.of(*_linking(tables, findings))] if relinks else []), *refits],
        methods=methods(findings),
        **_checks(tables, checks),
    )


def _figures(tables: Tables, findings: Findings) -> Iterator[Picture]:
    """Long tests and many groups are cut down to what fits on a page, the largest DIF first."""
    plot, audit, dtf = Plots(tables), tables.model.responses, findings.dtf
    size = findings.dif["size"].fillna(0).to_numpy().reshape(len(dtf), -1)

    def some_items(most: int) -> tuple[list[Any], str]:
        return largest(audit.items, size.max(axis=0), most, "items")

    groups, cut = largest(list(dtf["group"]), size.max(axis=1), _PANELS, "groups")
    if not tables.model.anchors.all():
        items, said = some_items(4 * ROWS if len(dtf) == 1 else len(audit.items))
        reading = "A flag goes by the size of the difference, so an item whose curves cross can be"
        yield Picture.of(plot.effects(items), f"{reading} flagged with an effect near 0. {said}")
    if len(dtf) > 2 and not tables.model.anchors.all():
        items, said = some_items(ROWS)
        yield Picture.of(plot.heat_map(items, groups), f"{said} {cut}")
    items, said = some_items(_PANELS)
    reading = (
        f"A point is an observed mean in a slice of the trait, of {FEWEST_PERSONS} or more persons."
    )
    if tables.model.items.traits > 1:
        reading += " The other traits vary as they do in each group, so a gap can come from them."
    yield Picture.of(plot.curves(items), f"{reading} {said}")
    reading = "Were there DIF in opposite directions, it would cancel here."
    yield Picture.of(plot.total(groups=groups), f"{reading} {cut}")
    for name in (each.name for each in audit.covariates if not each.levels):
        manner = (
            "smoothly" if name in parse_terms(tables.model.spec.covariates).smooth else "steadily"
        )
        reading = f"The model takes DIF to change {manner} with {name}."
        if not tables.model.anchors.all():
            yield Picture.of(plot.covariate(name, items), f"{reading} {said}")
    if tables.model.items.traits == 2:
        reading = "The reference composite is what a model with one trait would measure."
        yield Picture.of(plot.vectors(), reading)


def _latent(tables: Tables) -> tuple[canvas.Figure, str]:
    audit = tables.model.responses
    most = max(4, ROWS // -(-tables.model.items.traits // 4))
    groups, cut = largest(audit.groups, audit.sizes, most, "groups", "size")
    return Plots(tables).latent(groups if cut else None), f"DIF is allowed for. {cut}"


def _linking(tables: Tables, findings: Findings) -> tuple[canvas.Figure, str]:
    count = len(tables.model.responses.groups) - (
        tables.model.responses.reference is not None
    ) or len(findings.dtf)
    cut = f"Shown are the {FEW_GROUPS} whose flags change most." if count > FEW_GROUPS else ""
    return Plots(tables).linking(), f"The responses fit equally well all along each panel. {cut}"


def _refits(tables: Tables, sensitivity: Sensitivity) -> Picture:
    figure, stable = Plots(tables).linking(sensitivity), sensitivity.verdicts["stable"]
    changes = f"Under these refits, {(~stable).sum():,} of {len(stable):,} flags change."
    anchors = (f"{name}: {listing(items, 12)}." for name, items in sensitivity.anchors.items())
    return Picture.of(figure, " ".join([changes, *anchors, *sensitivity.notes]))


def _checks(tables: Tables, checks: pd.DataFrame | bool) -> dict[str, Any]:
    if checks is False:
        return {"check_notes": ["No predictive checks were made."], "checks": None}
    try:
        table = check_posterior(tables.posterior) if checks is True else checks
    except DataError as error:
        return {"check_notes": [f"No predictive checks could be made. {error}"], "checks": None}
    reading = "Each dot sets a feature of the data beside data simulated from the fitted model."
    return {
        "check_notes": table.attrs.get("notes", ()),
        "checks": Picture.of(Plots(tables).checks(table), reading),
        "alarms": report_tables.alarms(table),
    }
