"""Simulated responses with known DIF."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdif.data import limits
from bayesdif.data.labels import per_name
from bayesdif.errors import DataError, listing
from bayesdif.model.families import FAMILIES, continuous, draw_answers
from bayesdif.model.families.base import LINKS, Family

PerItem = float | Sequence[Any] | Mapping[str, Any]
PerTrait = float | Sequence[float] | Mapping[str, float | Sequence[float]]


def simulate(
    n: int | Sequence[int] | Mapping[Any, int] = 1000,
    items: int | None = None,
    *,
    dif: PerItem | None = None,
    slope_dif: PerItem = 0.0,
    slopes: Mapping[str, Sequence[float]] | Sequence[float] | None = None,
    intercepts: float | Sequence[float] | None = None,
    mean: PerTrait = -0.5,
    sd: PerTrait = 1.0,
    correlation: ArrayLike = 0.0,
    family: str | None = None,
    categories: int | None = None,
    link: str = "logit",
    missing: float = 0.0,
    seed: int | None = None,
) -> pd.DataFrame:
    """A wide frame with the column `group` and items `I01`, `I02`, ...

    The groups are `G1`, `G2`, ... The first is the reference, with standard normal traits.
    The truth is in `frame.attrs["truth"]`, as columns for `pandas.DataFrame`.

    Args:
        n: Persons in each of two groups, a size for each group, or {label: size}.
        items: How many. By default 20, or as many as `slopes` has.
        dif: What is added to the items' predictor at the focal mean; positive favours the focal
            group. For logit binary and graded items without `slope_dif`, this is `effect`.
            One value for all items, values for the first few, or {item or glob: value}; a value
            may be a list, with one for each focal group. By default the first fifth of the items
            have -0.7, unless `slopes` is given.
        slope_dif: Likewise what is added to the slopes, per SD of the first focal trait.
        slopes: One for each item, or {trait: such a list}, in the link's own metric. By default
            there is one trait, and its slopes are drawn at random.
        intercepts: One for all items, or one for each. By default they are drawn at random.
        mean, sd: The focal groups' trait distribution: one value, or one for each. With several
            traits, {trait: such values}; those left out are as in the reference.
        correlation: Of the traits: a number or a matrix, or a list with one for every group.
        family: As in `fit`. By default "2pl", or "graded" if there are more categories.
        categories: By default 2, or 4 for a family of ordered items.
        link: "logit" or "probit".
        missing: The share of responses that are removed at random.
        seed: The same seed gives the same frame.
    """
    sizes = _sizes(n)
    slopes = slopes if slopes is None or isinstance(slopes, Mapping) else {"trait": slopes}
    name = (family or ("2pl" if categories in (None, 2) else "graded")).lower()
    chosen = _checked_family(name, link)
    categories = (2 if chosen.binary else 4) if categories is None else categories
    given = None if slopes is None else _given_slopes(slopes, items, chosen)
    items = (20 if items is None else items) if given is None else len(given)
    _check_shape(sum(sizes.values()), items, categories, missing, chosen)
    names = [f"I{i + 1:0{max(2, len(str(items)))}}" for i in range(items)]
    if dif is None:
        dif = [-0.7] * (items // 5) if given is None else []
    shift, tilt = (_per_group_and_item(x, len(sizes), names) for x in (dif, slope_dif))
    traits = list(slopes or ["trait"])
    means, sds = (
        np.column_stack(
            [
                _per_group(usual if v is None else v, len(sizes), usual, what)
                for v in per_name(x, traits, "trait")
            ]
        )
        for x, usual, what in ((mean, 0, "mean"), (sd, 1, "sd"))
    )
    if (sds <= 0).any():
        raise DataError(f"sd must be positive, not {sd}.")

    generator = np.random.default_rng(seed)
    slope, location, shapes = _draw_items(chosen, items, categories, generator)
    slope = np.full_like(slope, LINKS[link].scale) if chosen.slopes == "unit" else slope
    scale = continuous.SCALE if chosen.continuous else LINKS[link].scale
    slope = slope[..., None] if given is None else scale * given[:, None]
    if intercepts is not None:
        if np.size(intercepts) not in (1, items):
            raise DataError(f"intercepts takes one number, or one for each of the {items} items.")
        location = np.zeros_like(location) + scale * np.reshape(intercepts, (-1, 1))
    group = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    roots = _correlation_roots(correlation, len(sizes), len(traits))
    z = np.matvec(roots[group], generator.normal(size=(len(group), len(traits))))
    trait, columns = means[group] + sds[group] * z, {}
    for i, item in enumerate(names):
        predictors = (
            slope[i] @ trait.T + location[i, :, None] + shift[group, i] + tilt[group, i] * z[:, 0]
        )
        table = chosen.log_probabilities(predictors[None], shapes[i : i + 1], LINKS[link])
        answers = pd.Series(draw_answers(chosen, table, generator)[0])
        answers = answers if chosen.continuous else answers.astype(int)
        columns[item] = answers.mask(generator.random(len(z)) < missing) if missing else answers

    labels = np.array(list(sizes), dtype=object)
    frame = pd.DataFrame({"group": labels[group], **columns}).infer_objects()
    steeper = tilt / sds[:, :1]
    intercept = (location + chosen.offsets(shapes)).mean(axis=1) + shift - steeper * means[:, :1]
    truth = {
        "group": labels[:, None],
        "item": np.array(names),
        "dif": shift,
        "slope_dif": tilt,
        "intercept": intercept / scale,
    }
    for k, ending in enumerate([f"_{name}" for name in traits] if len(traits) > 1 else [""]):
        truth[f"slope{ending}"] = (slope[..., k].mean(axis=1) + (steeper if k == 0 else 0)) / scale
        truth |= {f"mean{ending}": means[:, k, None], f"sd{ending}": sds[:, k, None]}
    frame.attrs["truth"] = {
        k: np.broadcast_to(v, shift.shape).ravel().tolist() for k, v in truth.items()
    }
    return frame


def _sizes(n: Any) -> dict[Any, int]:
    if not isinstance(n, Mapping):
        counts = [n, n] if np.ndim(n) == 0 else list(n)
        n = {f"G{g + 1:0{len(str(len(counts)))}}": count for g, count in enumerate(counts)}
    if len(n) < 2 or not all(
        isinstance(size, int | np.integer) and size > 0 for size in n.values()
    ):
        raise DataError(
            f"n must give two or more groups a whole, positive size, not {listing(n.values())}."
        )
    limits.require_at_most(limits.GROUPS, len(n), "groups", "Ask for fewer.")
    return dict(n)


def _checked_family(name: str, link: str) -> Family:
    for value, choices, what in ((name, FAMILIES, "family"), (link, LINKS, "link")):
        if value not in choices:
            raise DataError(f"There is no {what} '{value}'. Choose from {listing(choices, 20)}.")
    if FAMILIES[name].logit_only and link != "logit":
        raise DataError(f"Family '{name}' has no {link} form. Use link='logit'.")
    return FAMILIES[name]


def _check_shape(persons: int, items: int, categories: int, missing: float, family: Family) -> None:
    most = 2 if family.binary else limits.CATEGORIES
    for name, value, low, high in (
        ("The sum of n", persons, 2, limits.PERSONS),
        ("items", items, 2, limits.ITEMS),
        ("For this family, categories", categories, 2, most),
        ("missing", missing, 0, 0.99),
    ):
        if not low <= value <= high:
            raise DataError(f"{name} must be from {low} to {high:,}, not {value:,}.")
    limits.require_memory(
        24 * persons * items, "This simulation", "Ask for fewer persons or items."
    )


def _given_slopes(slopes: Any, items: int | None, family: Family) -> np.ndarray:
    """(item, trait)."""
    shapes = {np.shape(each) for each in slopes.values()} if isinstance(slopes, Mapping) else set()
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or items not in (None, *shape):
        raise DataError("slopes takes a list with a slope for every item, or {trait: such a list}.")
    given = np.array(list(slopes.values()), dtype=float).T
    if family.slopes == "per step" or not np.isfinite(given).all():
        raise DataError("slopes must be finite numbers, and cannot be given for nominal items.")
    return given


def _correlation_roots(correlation: ArrayLike, groups: int, traits: int) -> np.ndarray:
    """(group, trait, trait)."""
    try:
        given = np.asarray(correlation, dtype=float)
        given = np.where(np.eye(traits), 1, given[..., None, None]) if given.ndim < 2 else given
        given = np.broadcast_to(given, (groups, traits, traits))
        if np.allclose(given, given.mT) and np.allclose(given.diagonal(axis1=1, axis2=2), 1):
            return np.linalg.cholesky(given)
    except ValueError:
        pass
    raise DataError(
        f"correlation takes a number or a positive definite {traits} x {traits} correlation "
        f"matrix, or a list with one for each of the {groups} groups."
    )


def _per_group(values: Any, groups: int, reference: float, name: str) -> np.ndarray:
    focal = np.ravel(values).astype(float)
    if len(focal) not in (1, groups - 1) or not np.isfinite(focal).all():
        raise DataError(
            f"{name} takes one number, or one for each of the {groups - 1} focal groups."
        )
    return np.append(reference, np.broadcast_to(focal, groups - 1))


def _per_group_and_item(values: Any, groups: int, names: list[str]) -> np.ndarray:
    if not isinstance(values, Mapping) and np.iterable(values):
        values = list(values)
        if len(values) > len(names):
            raise DataError(f"There are {len(values)} DIF values for {len(names)} items.")
        values = dict(zip(names, values, strict=False))
    each = per_name(values, names, "item")
    return np.column_stack(
        [_per_group(0 if v is None else v, groups, 0, "An item's DIF") for v in each]
    )


def _draw_items(
    family: Family, items: int, categories: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes and locations (item, predictor), and shapes (item, shape), of a usual test."""
    location, shapes = family.start(np.full(categories, 1 / categories))
    slope = generator.lognormal(0.25, 0.25, (items, len(location)))
    slope = np.full_like(slope, 1.3) if family.slopes == "common" else slope
    location = location + generator.uniform(-1.3, 1.3, slope.shape) / (1 + family.logit_only)
    spread = generator.normal(0, 0.2, (1 if family.shared_shape else items, len(shapes)))
    return (
        slope,
        location,
        np.broadcast_to(shapes + 0.5 * family.logit_only + spread, (items, len(shapes))),
    )
