"""A fit's findings in a few sentences, for terminals, notebooks and the report."""

import html
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesdif.checks.dependence import MOST_ITEMS
from bayesdif.effects.decisions import FLAGGED, VERDICTS
from bayesdif.errors import ConvergenceWarning, counted, listing, wrapped
from bayesdif.inference.diagnostics import RHAT_BOUND, Convergence
from bayesdif.inference.survey.clusters import cluster_counts
from bayesdif.model.build import Model
from bayesdif.present.text.additions import about_additions
from bayesdif.present.text.findings import Findings
from bayesdif.results.posterior import Posterior

_MOST_ROWS = 60
_MOST_CONTRASTS = 3
_MOST_TRAITS = 6


def not_converged(convergence: Convergence) -> str:
    return (
        f"NOT CONVERGED: R-hat is up to {convergence.rhat:.3f} (for {convergence.worst}; it must "
        f"be under {RHAT_BOUND}) and bulk ESS as low as {convergence.ess:,.0f}. Do not rely on "
        "these numbers. Raise max_draws, or give anchors if the answer hangs on the linking."
    )


def warn_unless_converged(posterior: Posterior) -> None:
    """From the line that called this function's caller."""
    if not posterior.convergence.converged:
        warnings.warn(not_converged(posterior.convergence), ConvergenceWarning, stacklevel=3)


def as_text(findings: Findings) -> str:
    caption, table = _table(findings)
    notes = [wrapped(f"- {note}", "  ") for note in data_notes(findings.model)]
    parts = [
        *map(wrapped, _paragraphs(findings)),
        *(part for each in findings.misfits for part in (wrapped(each.text), each.call)),
        "\n".join(notes),
        caption,
        table.to_string(index=False),
    ]
    return "\n\n".join(filter(None, parts))


def as_html(findings: Findings) -> str:
    caption, table = _table(findings)
    tagged = [("p", text) for text in _paragraphs(findings)]
    tagged += [part for each in findings.misfits for part in (("p", each.text), ("pre", each.call))]
    paragraphs = "".join(
        f"<{tag}>{html.escape(text)}</{tag}>" for tag, text in (*tagged, ("p", caption)) if text
    )
    notes = "".join(f"<li>{html.escape(note)}</li>" for note in data_notes(findings.model))
    # The classes keep notebooks from reading a $ in a label as mathematics.
    body = f"{paragraphs}<ul>{notes}</ul>{table.to_html(index=False, escape=True, border=0)}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _paragraphs(findings: Findings) -> Iterator[str]:
    if not findings.convergence.converged:
        yield not_converged(findings.convergence)
    for sentences in (
        setting(findings.model),
        about_additions(findings),
        about_other_traits(findings),
        about_items(findings),
        about_groups(findings),
        [*about_scale(findings), *about_sampling(findings)],
    ):
        if paragraph := " ".join(sentences):
            yield paragraph


def setting(model: Model) -> Iterator[str]:
    """What was compared with what, and the sign."""
    responses, column, terms = model.responses, model.spec.group, model.design.covariates
    families = dict.fromkeys(
        f"{b.name} probit" if b.link == "probit" else b.name for b in model.items.batches
    )
    persons = counted(len(responses.group), "person")
    yield f"{counted(len(responses.items), 'item')} ({listing(families)}), {persons}."
    if model.items.traits > 1:
        rotated = (
            f", rotated by {model.spec.rotation}" if model.factors.form == "exploratory" else ""
        )
        yield f"Traits: {listing(model.factors.names)}{rotated}."
    named = [f"{group} ({n:,})" for group, n in zip(responses.groups, responses.sizes, strict=True)]
    if responses.reference is None:
        yield f"Each of {len(named)} groups in '{column}' is compared with the shared parameters."
    elif len(named) > 1:
        reference = named.pop(responses.reference)
        yield f"By '{column}': {listing(named)} against the reference, {reference}."
    if terms:
        units = (f"{term.label} (per {term.unit})" if term.unit else term.label for term in terms)
        yield f"Covariate terms: {listing(units, 12)}. Each holds the others at their averages."
    one_focal = len(responses.groups) == 2 and not terms
    focal = responses.groups[responses.reference == 0] if one_focal else "the row's group"
    yield f"Positive effects favour {focal}."


def about_other_traits(findings: Findings) -> Iterator[str]:
    """DIF at equal target trait, where there is one."""
    if findings.latent is None or findings.explained is None:
        return
    target, single = findings.model.factors.names[0], len(findings.dtf) == 1
    if (loadings := findings.loadings) is not None:
        found = loadings.loc[(loadings["factor"] != target) & (loadings["p_loads"] > 0.5), "item"]
        yield f"More likely than not to load on the nuisance trait: {listing(found, 20) or 'none'}."
    given = findings.latent.loc[findings.latent["quantity"] == "intercept"]
    for _, row in given.nlargest(_MOST_CONTRASTS, "p_differs", keep="first").iterrows():
        yield f"Among persons at 0 on {target}, {row['group']} differs on {row['factor']} by"
        yield f"{ranged(row, 'difference')}."
    flagged = findings.explained.loc[findings.explained["flagged"]].sort_values("size")[::-1]
    names = [
        f"{row['item']}{'' if single else ' in ' + str(row['group'])} "
        f"({row['total']:+z.2f}, of which the other traits explain {row['explained']:+z.2f})"
        for _, row in flagged.iterrows()
    ]
    yield f"Flagged for DIF at equal {target}: {listing(names, 5) or 'none'}. See fit.explained()."


def about_items(findings: Findings) -> Iterator[str]:
    """Flags and verdicts."""
    tested = findings.tested
    several = findings.model.items.traits > 1
    single = len(findings.dtf) == 1
    if tested.empty:
        kind = "DIF of their own" if several else "DIF"
        yield f"Every item is an anchor, so no {kind} was looked for."
        yield from _about_anchors(findings, single)
        return
    if several:
        yield "The items' own DIF is what remains among persons who are equal on every trait."
    total = counted(len(findings.dif), "item" if single else "item comparison")
    names = [
        f"{row['item']}{'' if single else ' in ' + str(row['group'])} "
        f"({row['effect']:+z.2f}{', nonuniform' if row['kind'] == 'nonuniform' else ''})"
        for _, row in tested.loc[tested["flagged"]].sort_values("size", ascending=False).iterrows()
    ]
    counts = findings.dif["verdict"].value_counts().to_dict()
    present = [name for name in reversed(VERDICTS) if counts[name]]
    flagged, others = (
        ", ".join(f"{counts[name]:,} {name}" for name in present if (name in FLAGGED) == wanted)
        for wanted in (True, False)
    )
    if names:
        yield f"Flagged, as more likely than not to have DIF that matters, {len(names):,} of"
        yield f"{total} ({flagged}): {listing(names)}."
        if others:
            yield f"Not flagged: {others}."
    else:
        yield f"None of {total} is flagged for DIF: {others}."
    certainty = f"{findings.model.spec.certainty:.0%}"
    meanings = {
        "probable": f"Probable means under {certainty} certain.",
        "small": "Small means that there is DIF, but probably too little to matter.",
        "inconclusive": "Inconclusive means that DIF is neither certain nor ruled out.",
    }
    yield from (meanings[name] for name in present if name in meanings)
    yield from _about_anchors(findings, single)
    if findings.features is not None:
        for _, row in findings.features.head(_MOST_CONTRASTS).iterrows():
            feature = f"{row['feature']} ({row['contrast']})"
            yield f"For {row['group']}, {feature} adds {ranged(row, 'effect')} to the effect."


def _about_anchors(findings: Findings, single: bool) -> Iterator[str]:
    names = [
        f"{row['item']}{'' if single else ' in ' + str(row['group'])} at {ranged(row, 'direct')}"
        for _, row in findings.doubtful_anchors.iterrows()
    ]
    if names:
        yield "The anchors disagree. Linked by the others, the direct estimate puts"
        yield f"{listing(names, 5)}. An anchor with DIF moves every effect, so refit without the"
        yield "worst of them."


def about_groups(findings: Findings) -> Iterator[str]:
    """The groups' means, and what DIF does to the total score."""
    responses, impact, dtf = findings.model.responses, findings.impact, findings.dtf
    names = findings.model.factors.names
    if len(dtf) > _MOST_CONTRASTS:
        for name in names[:_MOST_TRAITS] if len(responses.groups) > 1 else ():
            groups = impact.loc[impact["factor"] == name].head(len(responses.groups))
            ends = groups.loc[groups["mean"].idxmin()], groups.loc[groups["mean"].idxmax()]
            low, high = (f"{ranged(row, 'mean')} for {row['group']}" for row in ends)
            yield f"The {name} means run from {low} to {high}."
        row = dtf.iloc[int(np.abs(dtf["signed"].to_numpy()).argmax())]
        yield f"DIF moves the total score most for {row['group']}: {ranged(row, 'signed')} points."
        return
    for _, total in dtf.iterrows():
        for _, row in impact.loc[impact["group"] == total["group"]].head(_MOST_TRAITS).iterrows():
            yield f"The {row['factor']} mean for {row['group']} is {ranged(row, 'mean')}."
        gap = "" if np.isnan(total["gap"]) else f"; the observed gap is {total['gap']:+.2f}"
        equal = "At equal trait," if len(names) == 1 else "The items' own"
        yield f"{equal} DIF moves the total by {ranged(total, 'signed')} points{gap}."
        if "secondary" in total:
            yield f"At equal {names[0]}, the other traits move it by {ranged(total, 'secondary')}."


def about_scale(findings: Findings) -> Iterator[str]:
    """What identifies the scale, and whether the answer hangs on it."""
    model = findings.model
    if model.anchors.any():
        anchors = listing(model.responses.items[i] for i in np.flatnonzero(model.anchors))
        yield f"The scale is set by the anchors ({anchors}), assumed free of DIF and not tested."
    elif model.spec.sampler == "program":
        yield "The scale is set by the priors in the fit's own program."
    elif model.spec.anchors:
        yield "The scale is set by assuming that DIF is about zero on average."
    else:
        yield "The scale is set by assuming that most items have only trivial DIF."
        if (loose := findings.dtf.loc[findings.hangs_on_linking, "group"]).size:
            yield f"The answer hangs on the linking for {listing(loose)}: taking other items as the"
            yield "fair ones would move all effects together. See fit.sensitivity()."
    if model.factors.lacks_pure_items:
        yield f"No item measures {model.factors.names[0]} alone, so its mean rests on most of the"
        yield "other traits' means differing only trivially."


def about_sampling(findings: Findings) -> Iterator[str]:
    """The sampler's diagnostics. Failure to converge has its own paragraph."""
    convergence, seed = findings.convergence, findings.model.spec.seed
    if convergence.converged:
        chains, draws = findings.posterior.position.shape[:2]
        yield f"Converged: R-hat at most {convergence.rhat:.4f}, bulk ESS at least"
        source = "from your own sampler" if findings.posterior.own_inference else f"seed {seed}"
        yield f"{convergence.ess:,.0f} ({counted(chains, 'chain')} of {draws:,}, {source})."
    if findings.divergences:
        yield f"NUTS had {counted(findings.divergences, 'divergent transition')}."


def data_notes(model: Model) -> Iterator[str]:
    """What was left out, and what is thin."""
    responses = model.responses
    yield from model.notes
    if len(responses.items) > MOST_ITEMS:
        yield f"Only the {MOST_ITEMS} items with the most responses were searched for dependence."
    if responses.weights is not None:
        worth = f"{responses.frequency.sum():,.0f} equally weighted persons"
        yield f"Weighted by '{model.spec.weights}' within groups: worth about {worth}."
    if responses.clusters is not None:
        fewest = cluster_counts(model).min()
        rough = f" With only {fewest} in a group, they are rough." if fewest < 20 else ""
        yield f"Intervals allow for the clusters in '{model.spec.cluster}'.{rough}"


def _table(findings: Findings) -> tuple[str, pd.DataFrame]:
    caption, table = "", item_table(findings)
    if len(table) > _MOST_ROWS:
        caption = f"The {_MOST_ROWS // 2} largest of {len(table):,} rows; fit.dif() has them all."
        table = table.loc[findings.dif.nlargest(_MOST_ROWS // 2, "size").index]
    if findings.explained is not None:
        caption = f"The items' own DIF, beside what the other traits explain. {caption}".strip()
    return caption, table


def item_table(findings: Findings) -> pd.DataFrame:
    """The main columns of `Findings.dif`, as text."""
    dif = findings.dif
    if findings.explained is not None:
        dif = dif.assign(explained=findings.explained["explained"])

    def shown(name: str, form: str) -> list[str]:
        return ["" if np.isnan(value) else format(value, form) for value in dif[name]]

    ends = zip(shown("effect_low", "+z.2f"), shown("effect_high", "+z.2f"), strict=True)
    table = dif.loc[:, ["item", "group", "n"]].assign(
        effect=shown("effect", "+z.2f"),
        interval=[low and f"{low} to {high}" for low, high in ends],
        points=shown("points", "+z.3f"),
        size=shown("size", ".2f"),
        p_dif=shown("p_dif", ".2f"),
        verdict=dif["verdict"].astype(str),
        kind=dif["kind"].replace("none", ""),
        favours=dif["favours"],
    )
    if "explained" in dif:
        table.insert(3, "explained", shown("explained", "+z.2f"))
    return table.rename(columns={"interval": "95% interval"})


def ranged(row: Any, name: str) -> str:
    """A column's value, with its interval unless it is fixed."""
    value, low, high = (row[name + end] for end in ("", "_low", "_high"))
    if high - low > 1e-9:
        return f"{value:+z.2f} ({low:+z.2f} to {high:+z.2f})"
    return f"{value:+z.2f}"
