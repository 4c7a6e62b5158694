"""How much of the answer hangs on what identifies the scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.special import chdtrc

from bayesdif.api import sampling
from bayesdif.errors import DataError, counted, listing
from bayesdif.model.build import build_model
from bayesdif.model.prior_forms import Sparse
from bayesdif.model.priors import Priors
from bayesdif.model.spec import Spec
from bayesdif.present.text.summary import warn_unless_converged
from bayesdif.results.columns import interval, labels, table
from bayesdif.results.contrasts import both_sides
from bayesdif.results.posterior import Posterior
from bayesdif.results.sensitivity import Sensitivity
from bayesdif.results.tables import one_trait
from bayesdif.results.tables.fit_tables import Tables

AS_FITTED, NO_DIF, AVERAGE = "as fitted", "no DIF", "average item"
_UNLIKE = 0.01
"""The level at which a cluster's effects count as different."""
_FEWEST_SHARE = 0.25
"""Of the items: a smaller set is hard to defend as the only fair ones."""


def analyse(fit: Tables, own_anchors: Mapping[str, Any], progress: bool) -> Sensitivity:
    """Refit and compare. Each refit is summarized at once, so only one is held at a time."""
    responses, priors = fit.model.responses, fit.model.spec.priors

    def variant(**changes: Any) -> Spec:
        alike = {"anchors": (), "sampler": "tuned", "additions": fit.model.additions or "none"}
        return Spec.combine(fit.model.spec, **alike | changes)

    def refit(spec: Spec) -> Tables:
        posterior = sampling.fit_responses(responses, spec, progress)
        warn_unless_converged(posterior)
        return Tables(posterior)

    def members(names: Any) -> list[Any]:
        chosen = build_model(responses, variant(anchors=names, item_features={})).anchors
        return list(labels(responses.items)[chosen])

    asked = {f"anchor: {name}": members(names) for name, names in own_anchors.items()}
    free = refit(variant(anchors="average", item_features={}))
    summaries = {AS_FITTED: _summarize(fit), AVERAGE: _summarize(free)}
    pairs, anchors, notes = _pair_contrasts(free.posterior), {}, []
    clusters, outlying = _rival_clusters(free)
    if outlying:
        notes.append(
            f"Not tried as the anchor, since too few items are like them: {listing(outlying, 12)}. "
            "anchors= tries any set."
        )
    levels = _feature_levels(fit)
    for name, items in (clusters | levels).items():
        try:
            anchors[name] = members(items)
        except DataError as error:
            notes.append(f"Not tried, {name}: {error}")
    anchors |= asked
    specs = {NO_DIF: variant(anchors="all")}
    specs |= {
        name: variant(priors=_scaled(priors, by))
        for name, by in (("wider prior", 2), ("narrower prior", 0.5))
    }
    specs |= {name: variant(anchors=items, item_features={}) for name, items in anchors.items()}
    summaries |= {name: _summarize(refit(spec)) for name, spec in specs.items()}
    doubtful = {}
    if summaries[AS_FITTED][1]["flagged"].to_numpy().any():
        doubtful[NO_DIF] = "the fit flags DIF"
    for name, items in anchors.items():
        if len(items) < 2 or (name in levels and len(items) < _FEWEST_SHARE * len(responses.items)):
            doubtful[name] = f"it rests on {counted(len(items), 'item')}"
    order = sorted(summaries, key=lambda name: name in doubtful)
    groups, items = (
        pd.concat({name: summaries[name][i] for name in order}, names=["identification"])
        .reset_index(level=0)
        .reset_index(drop=True)
        for i in range(2)
    )
    return Sensitivity(groups, items, pairs, anchors, tuple(notes), doubtful)


def _summarize(fit: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    dif, dtf, impact = fit.dif(), fit.dtf(), fit.impact()
    flagged = dif["flagged"].to_numpy().reshape(len(dtf), -1).sum(axis=1)
    totals = dtf[["group", "signed", "signed_low", "signed_high"]].assign(flagged=flagged)
    means = impact[["group", "factor", "mean", "mean_low", "mean_high"]]
    groups = means.astype({"group": object}).merge(totals.astype({"group": object})).infer_objects()
    wanted = [
        "item",
        "group",
        "effect",
        "effect_low",
        "effect_high",
        "p_dif",
        "flagged",
        "kind",
        "verdict",
        "converged",
    ]
    return groups.assign(converged=fit.posterior.convergence.converged), dif.loc[:, wanted]


def _scaled(priors: Priors, by: float) -> Priors:
    wider = {
        name: prior.model_copy(update={"spike": prior.spike * by, "slab": prior.slab * by})
        for name, prior in priors
        if isinstance(prior, Sparse)
    }
    return priors.model_copy(update=wider)


def _rival_clusters(free: Tables) -> tuple[dict[str, list[Any]], list[Any]]:
    """The clusters of items that could be the fair ones, and the items in the others."""
    items = labels(free.model.responses.items)
    effects = free.dif()["effect"].to_numpy().reshape(-1, len(items))
    draws = (
        np.nan_to_num(free.posterior.of_contrasts("effect")).swapaxes(0, 1)
        * ~np.isnan(effects)[:, None]
    )
    centred = draws - draws.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.mT @ centred / centred.shape[1])
    # The largest components are the linkings, which move all effects together.
    own = np.s_[..., : -free.model.items.traits]
    errors = np.sqrt(np.matvec(vectors[own] ** 2, values[own].clip(min=1e-9)))
    rivals = rival_clusters(effects.T, np.where(np.isnan(effects), np.nan, errors).T)
    named = {f"anchor: cluster {k}": list(items[each]) for k, each in enumerate(rivals, start=1)}
    return named, list(np.delete(items, np.concatenate(rivals))) if rivals else []


def rival_clusters(effects: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
    """Ward's clusters of (item, contrast), from least to most favourable; none if all are alike.

    A cluster is split only if its effects differ by more than their errors, since an anchor that
    was chosen by its noise would make DIF of the rest. One with under half as many items as the
    largest is no rival to it.
    """
    weights, effects = np.nan_to_num(errors**-2.0), np.nan_to_num(effects)

    def varies(node: ClusterNode) -> bool:
        """By Cochran's Q."""
        own, weight = effects[node.pre_order()], weights[node.pre_order()]
        mean = (weight * own).sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-12)
        df = np.maximum((weight > 0).sum(axis=0) - 1, 0).sum()
        return df > 0 and chdtrc(df, (weight * (own - mean) ** 2).sum()) < _UNLIKE

    def rivals(nodes: list[ClusterNode]) -> list[ClusterNode]:
        return [node for node in nodes if node.count >= max(2, max(n.count for n in nodes) / 2)]

    nodes: list[Any] = [to_tree(linkage(effects, "ward"))]
    most = 2 if len(effects) < 12 else 3
    while len(rivals(nodes)) < most and (mixed := [node for node in rivals(nodes) if varies(node)]):
        widest = max(mixed, key=lambda node: node.dist)
        split = [*(node for node in nodes if node is not widest), widest.left, widest.right]
        if max(node.count for node in split) < _FEWEST_SHARE * len(effects):
            break
        nodes = split
    found = [np.sort(node.pre_order()) for node in rivals(nodes)] if len(nodes) > 1 else []
    return sorted(found, key=lambda own: effects[own, 0].mean())


def _feature_levels(fit: Tables) -> dict[str, list[Any]]:
    items = labels(fit.model.responses.items)
    return {
        f"anchor: {f.name}={level}": list(items[own])
        for f in fit.model.features
        for level, own in f.levels
    }


def _pair_contrasts(free: Posterior) -> pd.DataFrame:
    """Relinking adds a multiple of each item's slope to its effect, which this cancels."""
    model, pairs = free.model, free.contrasts
    ownership = model.items.predictor_owner[:, None] == np.arange(len(model.anchors))
    slopes = model.items.slopes(both_sides(model, free.positions, pairs).baseline) @ (
        ownership / ownership.sum(axis=0)
    )
    # Items on one and the same trait have slopes in one direction of z.
    pattern = model.factors.pattern
    alone = np.where(pattern.sum(axis=0) == 1, pattern.argmax(axis=0), np.nan)
    slope = np.linalg.norm(slopes, axis=-2)
    effect = free.of_contrasts("effect")
    items = labels(free.model.responses.items)
    parts = []
    for i in range(len(items) - 1):
        own, later = np.s_[..., i : i + 1], np.s_[..., i + 1 :]
        alike = np.sign((slopes[own] * slopes[later]).sum(axis=-2))
        crossed = effect[own] * slope[later] - effect[later] * slope[own] * alike
        contrast = np.where(
            alone[own] == alone[later], 2 * crossed / (slope[own] + slope[later]), np.nan
        )
        columns = {
            "item": items[i : i + 1],
            "other": items[i + 1 :],
            **one_trait.contrast_columns(model, pairs, 1),
        }
        parts.append(table(columns | interval("contrast", contrast)))
    return (
        pd.concat(parts)
        .dropna(subset="contrast")
        .reset_index(drop=True)
        .assign(converged=free.convergence.converged)
    )
