"""The items of a test as one flat parameter vector, and the table that it implies.

The vector holds every predictor's slope on each trait in turn, their locations, then the shapes.
Items of one family, link and category count form a batch that is computed together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from bayesdif.data.labels import per_name
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.additions.off_scale import OffScale
from bayesdif.model.additions.options import OFF_SCALE
from bayesdif.model.arrays import STATIC, Array, Either, namespace, take
from bayesdif.model.families import FAMILIES, NEEDING_A_PRIOR, SHAPE_PARAMETERS, continuous
from bayesdif.model.families.base import LINKS, STEPS, Family
from bayesdif.model.latent import Tilt
from bayesdif.model.spec import ItemOptions


@dataclass(frozen=True, eq=False)
class ItemBatch:
    """Items that share a response function. The arrays are positions in the vector."""

    items: Array
    slopes: Array
    """(item, predictor) for one trait, and (item, trait) for several."""
    locations: Array
    shapes: Array
    name: str = field(metadata=STATIC)
    link: str = field(metadata=STATIC)
    categories: int = field(metadata=STATIC)
    traits: int = field(metadata=STATIC)
    off_scale: OffScale | None = None

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @property
    def scale(self) -> float:
        """Internal units per customary unit of the slope and the intercepts."""
        return continuous.SCALE if self.family.continuous else LINKS[self.link].scale

    @property
    def positions(self) -> np.ndarray:
        """(item, parameter): all of each item's positions."""
        chance = [self.off_scale.chance] if self.off_scale else []
        return np.concatenate([self.slopes, self.locations, self.shapes, *chance], axis=1)

    def log_probabilities(
        self, parameters: Either, trait: Array, added: Array | None = None
    ) -> Either:
        """(..., parameter) to (..., item, category, node).

        `trait` is (node,), or (..., trait, node) if there are several. `added` (..., item, node)
        goes into the predictors.
        """
        slope, location = take(parameters, self.slopes), take(parameters, self.locations)
        predictors = slope[..., None] * trait if self.traits == 1 else (slope @ trait)[..., None, :]
        predictors = predictors + location[..., None]
        if added is not None:
            predictors = predictors + added[..., None, :]
        shapes = take(parameters, self.shapes)
        return cast(Either, self.family.log_probabilities(predictors, shapes, LINKS[self.link]))

    def for_each(self, item: np.ndarray, start: np.ndarray) -> "ItemBatch":
        """With a leading axis of responses, each to one `item`, by its position in this batch.

        It takes several parameter vectors end to end, and each response's begins at its `start`.
        """

        def own(positions: Array) -> Array:
            return (positions[item] + start[:, None])[:, None]

        off = self.off_scale
        return replace(
            self,
            items=self.items[item, None],
            slopes=own(self.slopes),
            locations=own(self.locations),
            shapes=own(self.shapes),
            off_scale=off and OffScale(off.fixed[item, None], own(off.chance)),
        )

    def of_answers(self, parameters: Array, predictors: Array, features: Array) -> Array:
        """The log-probabilities of the answers given, at predictors (..., item, node, person).

        `features` is this batch's part of `Items.features`, (..., item, row, person).
        """
        link, shapes = LINKS[self.link], take(parameters, self.shapes)
        chosen = self.by_category(features.astype(predictors.dtype))
        if self.family.of_answers:
            return self.family.of_answers(predictors, shapes, chosen, link)
        flat = predictors.reshape(*predictors.shape[:-2], 1, -1)
        table = self.family.log_probabilities(flat, shapes, link)
        # Row by row, which XLA fuses, where a product and a sum would store the whole table.
        first, *others = (
            table[..., k, :].reshape(predictors.shape) * chosen[..., k, None, :]
            for k in range(self.categories)
        )
        return sum(others, first)

    def by_category(self, features: Array) -> Array:
        """From `Items.features` (..., row, person), or their sums, to counts of each category."""
        if self.family.continuous:
            return features
        lowest = features[..., :1, :] - features[..., 1:, :].sum(axis=-2, keepdims=True)
        return namespace(features).concatenate([lowest, features[..., 1:, :]], axis=-2)

    def rows(self, parameters: Either, trait: Array) -> Either:
        """The coefficients of `Items.features` in the log-likelihood: (..., item, row, node).

        The classes off the scale follow the nodes.
        """
        table = self.log_probabilities(parameters, trait)
        if self.off_scale:
            of_classes = self.off_scale.log_probabilities(parameters)
            table = namespace(table).concatenate([table, of_classes], axis=-1)
        return cast(Either, self.as_rows(table))

    def as_rows(self, table: Array) -> Array:
        """From log-probabilities (..., category, node).

        A categorical item has the lowest category's log-probability, then each other
        category's excess over it, so that complete data need one feature less per item.
        """
        if self.family.continuous:
            return table
        return table - table[..., :1, :] * (np.arange(self.categories) > 0)[:, None]


def table(batches: Sequence[ItemBatch | Tilt], parameters: Either, trait: Array) -> Either:
    """All batches' rows: (..., parameter) to (..., row, node)."""
    parts = [batch.rows(parameters, trait) for batch in batches]
    flat = [part.reshape(*part.shape[:-3], -1, part.shape[-1]) for part in parts]
    return namespace(parameters).concatenate(flat, axis=-2)


def by_batch(batches: Sequence[ItemBatch], features: Array) -> Iterator[tuple[ItemBatch, Array]]:
    """Each batch with its part of (..., row, person), as (..., item, row, person)."""
    row = 0
    for batch in batches:
        own = features[..., row : (row := row + len(batch.items) * batch.categories), :]
        yield batch, own.reshape(*own.shape[:-2], len(batch.items), batch.categories, own.shape[-1])


def unpack(parameters: Either, predictors: int, traits: int) -> tuple[Either, Either, Either]:
    """Slopes (..., trait, predictor), locations and shapes."""
    first, last = traits * predictors, (traits + 1) * predictors
    slopes = parameters[..., :first].reshape(*parameters.shape[:-1], traits, predictors)
    parts = slopes, parameters[..., first:last], parameters[..., last:]
    return cast(tuple[Either, Either, Either], parts)


def rescale(
    parameters: np.ndarray, predictors: int, mean: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """Item parameters on z as parameters on u, where z = mean + root @ u."""
    slopes, locations, shapes = unpack(parameters, predictors, mean.shape[-1])
    locations = locations + (slopes * mean[..., None]).sum(axis=-2)
    slopes = np.einsum("...ku,...kp->...up", root, slopes).reshape(*locations.shape[:-1], -1)
    shapes = np.broadcast_to(shapes, (*locations.shape[:-1], shapes.shape[-1]))
    return np.concatenate([slopes, locations, shapes], axis=-1)


@dataclass(frozen=True, eq=False)
class Items:
    """Where each item's parameters are."""

    batches: tuple[ItemBatch, ...]
    predictors: int
    traits: int
    roles: np.ndarray
    """(parameter,): "slope", "location", a shape parameter's name, or "chance"."""
    owner: np.ndarray
    """(parameter,): its item."""
    points: tuple[tuple[float, ...], ...]
    centre: np.ndarray
    spread: np.ndarray
    """(item,): what continuous items are standardized by; 0 and 1 for the others."""
    pooled_sd: np.ndarray
    """(item,): a continuous item's SD within groups."""

    @property
    def tied(self) -> np.ndarray:
        """The items whose slope is a common or unit one."""
        tied = [b.items for b in self.batches if b.family.slopes in ("unit", "common")]
        return np.concatenate([np.zeros(0, dtype=int), *tied])

    @property
    def trait_of(self) -> np.ndarray:
        """(parameter,): the trait of a slope, and -1 for the others."""
        trait = np.full(len(self.roles), -1)
        trait[self.slopes(np.arange(len(trait)))] = np.arange(self.traits)[:, None]
        return trait

    @property
    def predictor_owner(self) -> np.ndarray:
        """(predictor,): its item."""
        return self.owner[self.roles == "location"]

    @property
    def gaps(self) -> np.ndarray:
        """(parameter,): whether it sets a gap between thresholds."""
        return np.isin(
            self.roles, [n for n, s in SHAPE_PARAMETERS.items() if s.difference is STEPS]
        )

    @property
    def is_bent(self) -> bool:
        """Whether some parameter, such as guessing, lies along a curved ridge with the others."""
        return bool(np.isin(self.roles, NEEDING_A_PRIOR).any())

    @property
    def is_continuous(self) -> np.ndarray:
        """(item,)."""
        return np.array([not points for points in self.points])

    def slopes(self, parameters: np.ndarray) -> np.ndarray:
        """(..., parameter) to (..., trait, predictor)."""
        return unpack(parameters, self.predictors, self.traits)[0]

    def features(self, values: np.ndarray) -> np.ndarray:
        """(person, item) to (person, row): the factor of each table row; 0 where missing."""
        parts = []
        for batch in self.batches:
            answers = values[:, batch.items, None]
            if batch.family.continuous:
                standard = (answers - self.centre[batch.items, None]) / self.spread[
                    batch.items, None
                ]
                part = np.where(np.isnan(answers), 0, standard ** np.arange(3))
            else:
                part = (answers == np.arange(batch.categories, dtype=np.float32)).view(np.int8)
                part[..., :1] = ~np.isnan(answers)
            parts.append(part.reshape(len(values), -1))
        return np.concatenate(parts, axis=1)

    def in_batches(self, item: np.ndarray) -> Iterator[tuple[ItemBatch, np.ndarray, np.ndarray]]:
        """From each response's item: a batch, its responses, and their items' positions in it."""
        for batch in self.batches:
            position = np.full(len(self.points), -1)
            position[batch.items] = np.arange(len(batch.items))
            if (own := np.flatnonzero((position >= 0)[item])).size:
                yield batch, own, position[item[own]]

    def in_item_order(self, parts: Sequence[Array], axis: int = -1) -> np.ndarray:
        """Join one array per batch along their item axis, in the items' own order."""
        order = np.argsort(np.concatenate([batch.items for batch in self.batches]))
        return np.concatenate(parts, axis=axis).take(order, axis=axis)


def lay_out_items(
    responses: Responses,
    spec: ItemOptions,
    keying: np.ndarray,
    additions: tuple[str, ...],
    unguessed: tuple[int, ...],
) -> Items:
    """Give each item its family and link, and its places in the parameter vector."""
    guessed = (
        set(range(len(responses.items))) - set(unguessed) if "guessing" in additions else set()
    )
    kinds, traits = _kinds(responses, spec, guessed), len(keying)
    classes = tuple(name for name in additions if name in OFF_SCALE)
    has_chance = np.array([k == 2 and "random" in classes for _, _, k in kinds], dtype=int)
    widths = [k - 1 if FAMILIES[name].slopes == "per step" else 1 for name, _, k in kinds]
    shape_roles = [[each.name for each in FAMILIES[name].shapes(k)] for name, _, k in kinds]
    shape_counts = [len(roles) for roles in shape_roles]
    predictors = sum(widths)
    first_slope = np.cumsum([0, *widths])
    first_shape = (traits + 1) * predictors + np.cumsum([0, *shape_counts])
    first_chance = first_shape[-1] + np.cumsum([0, *has_chance])
    batches = []
    for kind in dict.fromkeys(kinds):
        items = np.array([i for i, other in enumerate(kinds) if other == kind])
        own = first_slope[items, None] + np.arange(widths[items[0]])
        slopes = np.hstack([own + k * predictors for k in range(traits)])
        shapes = first_shape[items, None] + np.arange(shape_counts[items[0]])
        chance = first_chance[items, None] + np.arange(has_chance[items].max())
        off_scale = OffScale.of(classes, kind[2], keying[0, items], chance) if classes else None
        locations = own + traits * predictors
        batches.append(ItemBatch(items, slopes, locations, shapes, *kind, traits, off_scale))
    everyone = np.arange(len(kinds))
    centre, spread, pooled_sd = np.zeros(len(kinds)), np.ones(len(kinds)), np.ones(len(kinds))
    for i in (i for i, points in enumerate(responses.points) if not points):
        centre[i], spread[i], pooled_sd[i] = _measurement_scale(responses, i)
    shapes = [role for roles in shape_roles for role in roles] + ["chance"] * has_chance.sum()
    return Items(
        batches=tuple(batches),
        predictors=predictors,
        traits=traits,
        roles=np.array(["slope"] * traits * predictors + ["location"] * predictors + shapes),
        owner=np.concatenate(
            [np.repeat(everyone, n) for n in (*[widths] * (traits + 1), shape_counts, has_chance)]
        ),
        points=responses.points,
        centre=centre,
        spread=spread,
        pooled_sd=pooled_sd,
    )


def _measurement_scale(responses: Responses, item: int) -> tuple[float, float, float]:
    given, values = responses.column(item)
    group = responses.group[given]
    weights = responses.frequency[given]
    means = np.bincount(group, weights * values) / np.maximum(np.bincount(group, weights), 1e-300)
    within = np.sqrt(np.average((values - means[group]) ** 2, weights=weights))
    if within < 1e-9 * values.std():
        raise DataError(
            f"Item '{responses.items[item]}' varies only between groups. Leave it out of items=."
        )
    return values.mean(), values.std(), within


def _kinds(
    responses: Responses, spec: ItemOptions, guessed: set[int]
) -> list[tuple[str, str, int]]:
    """Each item's family, link and number of table rows."""
    known = [*responses.items, *responses.set_aside]
    families, links = per_name(spec.family, known, "item"), per_name(spec.link, known, "item")
    kinds = []
    for i, (item, points) in enumerate(zip(responses.items, responses.points, strict=True)):
        binary = "3pl" if i in guessed else "2pl"
        name, link = families[i] or (binary if len(points) == 2 else "graded"), links[i] or "logit"
        family = FAMILIES[name]
        if family.binary and len(points) > 2:
            raise DataError(
                f"Item '{item}' has {len(points)} categories, but family '{name}' is for binary "
                "items. Use 'graded', 'pcm' or 'gpcm' for it, or declare stray codes with missing=."
            )
        if family.continuous and points:
            raise DataError(f"The testlet '{item}' cannot be continuous. Use 'graded' or 'gpcm'.")
        if family.logit_only and link != "logit":
            raise DataError(
                f"Family '{name}' of item '{item}' has no {link} form. Use link='logit'."
            )
        kinds.append((name, link, 3 if family.continuous else len(points)))
    rated = {
        responses.points[i]: responses.items[i]
        for i, (name, _, _) in enumerate(kinds)
        if FAMILIES[name].shared_shape
    }
    if len(rated) > 1:
        first, second = list(rated.values())[:2]
        raise DataError(
            f"Items '{first}' and '{second}' use different categories, so they cannot share a "
            "rating scale. Use family='pcm'."
        )
    return kinds
