"""The tables that every fit has."""

import numpy as np
import pandas as pd

from bayesdif.effects import decisions
from bayesdif.effects.items import step_effects
from bayesdif.effects.parameters import LETTERS, difficulties
from bayesdif.inference.chains import Variables
from bayesdif.model.build import Model
from bayesdif.model.items import ItemBatch
from bayesdif.results.columns import Z_95, Columns, interval, labels, table, with_ordered_verdicts
from bayesdif.results.contrasts import SHARED, Contrasts, both_sides
from bayesdif.results.reported import curve_size, in_pieces


def contrast_columns(model: Model, pairs: Contrasts, axes: int = 0) -> Columns:
    """What each row compares, with `axes` more axes to broadcast along."""
    groups, terms = len(model.responses.groups), model.design.covariates
    columns = {
        "group": labels(model.design.labels)[pairs.profiles],
        "versus": labels(pairs.versus),
    }
    if terms:
        columns["term"] = labels([model.spec.group] * groups + [t.variable for t in terms])[
            pairs.profiles
        ]
        columns["unit"] = labels([""] * groups + [t.unit for t in terms])[pairs.profiles]
    return {name: values.reshape(-1, *[1] * axes) for name, values in columns.items()}


def item_bounds(model: Model) -> np.ndarray:
    """(2, item): where moderate and large begin."""
    return np.where(
        model.items.is_continuous[:, None], model.spec.dmacs_bounds, model.spec.bounds
    ).T


def dif_table(
    model: Model,
    pairs: Contrasts,
    draws: Variables,
    direct: decisions.Direct,
    position: np.ndarray,
    bent: np.ndarray,
) -> pd.DataFrame:
    """`draws` holds effect, size and points, (draw, contrast, item). `bent` are not cleared."""
    decided = decisions.decide(
        draws["effect"], draws["size"], direct, item_bounds(model), model.spec.certainty, ~bent
    )
    for name in (name for name in decided if name.startswith("p_")):
        defined = ~model.anchors & ~(model.items.is_continuous & name.startswith("p_ets"))
        decided[name] = np.where(pairs.given & defined, decided[name], np.nan)
    decided["kind"] = np.where(model.anchors, "anchor", decided["kind"])
    decided["verdict"] = np.where(model.anchors, decisions.NOT_TESTED, decided["verdict"])
    decided["verdict"] = np.where(pairs.given, decided["verdict"], decisions.NOT_GIVEN)
    who = contrast_columns(model, pairs, axes=1)
    against = np.where(who["versus"] == SHARED, "others", who["versus"])
    side = np.where(draws["effect"].mean(axis=0) > 0, who["group"], against)
    # Curves that cross favour nobody throughout.
    clear = decided["flagged"] & (np.abs(decided["p_positive"] - 0.5) > 0.25)
    clear &= (decided["kind"] == "uniform") | (
        np.abs(draws["effect"].mean(axis=0)) > item_bounds(model)[0]
    )
    columns = {"item": labels(model.responses.items), **who, "n": pairs.n}
    for name in ("effect", "points", "size"):
        columns |= interval(name, draws[name])
    leading = {name: decided.pop(name) for name in ("p_dif", "flagged", "kind", "verdict")}
    columns |= leading | {"favours": np.where(clear, side, "")} | decided
    for end, z in ("", 0), ("_low", -Z_95), ("_high", Z_95):
        columns[f"direct{end}"] = direct.estimate + z * direct.sd
    if model.items.is_continuous.any():
        columns |= interval("residual_ratio", _residual_ratios(model, pairs, position))
    return with_ordered_verdicts(table(columns))


def _residual_ratios(model: Model, pairs: Contrasts, position: np.ndarray) -> np.ndarray:
    """(draw, contrast, item): the focal residual SD over the baseline's, where there is one."""
    own = model.items.roles == "log_residual"
    ratios = np.full((len(position), *pairs.given.shape), np.nan)
    focal, baseline, _ = both_sides(model, position, pairs)
    ratios[..., model.items.owner[own]] = np.exp((focal - baseline)[..., own])
    return np.where(pairs.given, ratios, np.nan)


def steps_table(model: Model, pairs: Contrasts, position: np.ndarray) -> pd.DataFrame:
    """A row for each contrast, item and step."""
    items, parts = model.items, []
    for batch in items.batches:

        def work(piece: np.ndarray, batch: ItemBatch = batch) -> Variables:
            sides = both_sides(model, piece, pairs)
            return step_effects(items, batch, *sides, model.spec.weighting)._asdict()

        draws = in_pieces(work, position, curve_size(model, pairs))
        steps = draws["effect"].shape[-1]
        p_dif = (draws["size"] > item_bounds(model)[0, batch.items, None]).mean(axis=0)
        codes = [
            np.add(items.points[i] or np.nan, model.responses.lowest[i]).ravel()[-steps:]
            for i in batch.items
        ]
        columns = {
            "contrast": np.arange(len(pairs.profiles))[:, None, None],
            "position": batch.items[:, None],
            "given": pairs.given[:, batch.items, None],
            "item": labels(model.responses.items)[batch.items, None],
            **contrast_columns(model, pairs, axes=2),
            "score": np.array(codes),
            **interval("effect", draws["effect"]),
            "p_dif": np.where(model.anchors[batch.items, None], np.nan, p_dif),
            "flagged": p_dif > 0.5,
            **interval("beyond_shift", draws["beyond_shift"]),
        }
        parts.append(table(columns))
    rows = pd.concat(parts).sort_values(["contrast", "position"], kind="stable")
    return (
        rows.loc[rows["given"]]
        .drop(columns=["contrast", "position", "given"])
        .reset_index(drop=True)
    )


def impact_table(model: Model, mean: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """From (draw, profile, factor)."""
    responses, terms = model.responses, model.design.covariates
    groups = len(responses.groups)
    rank = np.argsort(np.argsort(-mean[:, :groups], axis=1), axis=1) + 1
    ranks = np.quantile(rank, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
    columns = {
        "group": labels(model.design.labels)[:, None],
        "factor": labels(model.factors.names),
        "n": np.array([*responses.sizes, *(term.concerns.sum() for term in terms)])[:, None],
        **interval("mean", mean),
        **interval("sd", sd),
    }
    if terms:
        ranks = np.pad(ranks * 1.0, ((0, 0), (0, len(terms)), (0, 0)), constant_values=np.nan)
    columns |= dict(zip(("rank", "rank_low", "rank_high"), ranks, strict=True))
    if terms:
        columns["unit"] = labels([""] * groups + [term.unit for term in terms])[:, None]
    return table(columns)


def dtf_table(model: Model, pairs: Contrasts, bundle: np.ndarray, draws: Variables) -> pd.DataFrame:
    """`draws` holds signed and unsigned, (draw, contrast), and perhaps further effects."""
    counted = pairs.given & bundle
    gap, due = _observed_gaps(model, pairs, counted), draws["signed"]
    if pairs.reference is None:
        # The gap is to all persons, whose mean has the average group's DIF in it.
        groups = np.flatnonzero(pairs.profiles < len(model.responses.groups))
        sizes = np.bincount(model.responses.group, model.responses.frequency)[
            pairs.profiles[groups]
        ]
        due = due - np.average(due[:, groups], axis=1, weights=sizes)[:, None]
    columns = {**contrast_columns(model, pairs), "items": counted.sum(axis=1)}
    columns |= interval("signed", draws["signed"]) | interval("unsigned", draws["unsigned"])
    columns |= {"gap": gap} | interval("share", due / np.where(np.abs(gap) > 1e-9, gap, np.nan))
    for name in ("secondary", "style", "at_cut", "pass_change", "reclassified"):
        columns |= interval(name, draws[name]) if name in draws else {}
    return table(columns)


def _observed_gaps(model: Model, pairs: Contrasts, counted: np.ndarray) -> np.ndarray:
    """(contrast,): the sum over items of the differences in mean score. NaN for covariates."""
    responses = model.responses
    totals, mass = np.zeros((2, len(responses.groups), len(responses.items)))
    for i in range(len(responses.items)):
        given, scores = responses.scored(i)
        weights = responses.frequency[given]
        for sums, each in ((totals, weights * scores), (mass, weights)):
            sums[:, i] = np.bincount(responses.group[given], each, len(sums))
    means, gaps = totals / np.maximum(mass, 1e-300), np.full(len(pairs.profiles), np.nan)
    for row in np.flatnonzero(pairs.profiles < len(responses.groups)):
        other = (
            totals.sum(axis=0) / mass.sum(axis=0)
            if pairs.reference is None
            else means[pairs.reference]
        )
        gaps[row] = (means[pairs.profiles[row]] - other)[counted[row]].sum()
    return gaps


def spread_table(model: Model, effect: np.ndarray) -> pd.DataFrame:
    """From (draw, group, item) effects against one baseline, NaN where not given."""
    given = ~np.isnan(effect[0])
    count, filled = given.sum(axis=0), np.nan_to_num(effect)
    deviations = (filled - filled.sum(axis=1, keepdims=True) / np.maximum(count, 1)) * given
    sd = np.sqrt((deviations**2).sum(axis=1) / np.where(count > 1, count - 1, np.nan))
    return table({"item": labels(model.responses.items), "groups": count, **interval("sd", sd)})


def features_table(model: Model, pairs: Contrasts, effect: np.ndarray) -> pd.DataFrame:
    """From (draw, contrast, feature)."""
    columns = {
        "feature": labels(feature.name for feature in model.features),
        "contrast": labels(feature.contrast for feature in model.features),
        **contrast_columns(model, pairs, axes=1),
    }
    return table(columns | interval("effect", effect) | {"p_positive": (effect > 0).mean(axis=0)})


def parameters_table(model: Model, draws: Variables, form: str) -> pd.DataFrame:
    """A row for each profile, item and parameter. Medians, since a ratio can have no mean."""
    by_factor = model.items.traits > 1
    if form == "abc":
        draws = draws | {"intercept": difficulties(draws, by_factor)}
    if by_factor:
        draws = draws | {"slope": np.where(model.factors.pattern.T, draws["slope"], np.nan)}
    parts = []
    for variable, values in draws.items():
        name = LETTERS.get(variable, variable) if form == "abc" else variable.removeprefix("step_")
        values = values if values.ndim == 4 else values[..., None]
        several = (~np.isnan(values[0])).sum(axis=-1, keepdims=True) > 1
        numbered = np.array([f"{name}{k + 1}" for k in range(values.shape[-1])])
        if by_factor and variable == "slope":
            several, numbered = True, np.array([f"{name}_{each}" for each in model.factors.names])
        columns = {
            "order": np.arange(values[0, ..., 0].size).reshape(*values.shape[1:3], 1),
            "item": labels(model.responses.items)[:, None],
            "group": labels(model.design.labels)[:, None, None],
            "parameter": np.where(several, numbered, name),
        }
        parts.append(table(columns | interval("estimate", values, median=True)))
    rows = pd.concat(parts).dropna(subset="estimate").sort_values("order", kind="stable")
    rows = rows.drop_duplicates(["order", "parameter"])
    return rows.drop(columns="order").reset_index(drop=True)
