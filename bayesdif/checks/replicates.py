"""New persons and responses from a model, in the observed design."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesdif.data.responses import Answers
from bayesdif.model.build import Model
from bayesdif.model.families import draw_answers
from bayesdif.model.items import ItemBatch, Items
from bayesdif.model.likelihood.patterns import runs
from bayesdif.model.parameters.equations import Standardized

_VALUES_PER_BLOCK = 300_000


class Blocks:
    """The persons in blocks that fit a processor's cache. Each is made of tiles from one cell.

    A block's responses are an array (item, place). Those that are missing hold anything.
    """

    def __init__(self, model: Model) -> None:
        self.model, cell = model, model.design.cell
        sizes, order = np.bincount(cell), np.argsort(cell, kind="stable")
        width = sum(len(b.items) * b.categories for b in model.items.batches) * self._share()
        most = max(256, int(_VALUES_PER_BLOCK / width))
        # NumPy spends about as long on starting a row as on 30 of its values.
        heights = [-(-size // -(-size // most)) for size in (sizes.max(), 1, 8, 32, 128)]
        height = min(heights, key=lambda h: (-(-sizes // h)).sum() * (h + 30))
        positions, real = runs(cell[order], height)
        tiles = np.array_split(np.arange(len(positions)), -(-positions.size // max(most, height)))
        self.persons = [order[positions[own]] for own in tiles]
        """Per block, (tile, place). A short tile repeats its last person."""
        self.real = [real[own].ravel() for own in tiles]

    def of(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """(..., person) to each block's (..., place)."""
        return (values.take(persons.ravel(), axis=-1) for persons in self.persons)

    def observed(self) -> Iterator[np.ndarray]:
        """Each block's responses, with NaN where missing."""
        return (self.model.responses.block(persons.ravel()).T for persons in self.persons)

    def joined(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """Each block's responses as one (item, person)."""
        whole = np.empty((len(self.model.anchors), len(self.model.design.cell)))
        for persons, real, values in zip(self.persons, self.real, blocks, strict=True):
            whole[:, persons.ravel()[real]] = values[:, real]
        return whole

    def replicate(
        self, cells: Standardized, generator: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Each block's responses under one draw."""
        parameters = cells.parameters.astype(np.float32)
        for block, persons in enumerate(self.persons):
            latent = cells.latent[self.model.design.cell[persons[:, 0]]]
            z = latent.draw_z(persons.shape[1], generator)
            classes = latent.draw_classes(persons.shape[1], generator)
            yield self._responses(block, parameters, z, classes, generator)

    def _share(self) -> float:
        """Of all the persons' responses to all the items, those that the blocks hold."""
        return 1

    def _responses(
        self,
        block: int,
        parameters: np.ndarray,
        z: np.ndarray,
        classes: np.ndarray,
        generator: np.random.Generator,
    ) -> np.ndarray:
        """From (cell, parameter), (tile, trait, place) and (tile, place)."""
        items, persons = self.model.items, self.persons[block]
        own = parameters[self.model.design.cell[persons[:, 0]]]
        values = np.empty((len(items.points), *persons.shape), np.float32)
        for batch in items.batches:
            values[batch.items] = _answers(items, batch, own, z, classes, generator).swapaxes(0, 1)
        return values.reshape(len(values), -1)


class SparseBlocks(Blocks):
    """A block's responses are only those that were given, (response,), as in its `answers`."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.answers: list[Answers] = []
        """Per block, with places for the persons."""
        self._batches: list[list[tuple[ItemBatch, np.ndarray]]] = []
        for persons, real in zip(self.persons, self.real, strict=True):
            row, item, value = model.responses.answers_of(persons.ravel()[real])
            self.answers.append(Answers(place := np.flatnonzero(real)[row], item, value))
            start = model.design.cell[persons.ravel()[place]] * len(model.items.roles)
            self._batches.append(
                [
                    (batch.for_each(position, start[own]), own)
                    for batch, own, position in model.items.in_batches(item)
                ]
            )

    def observed(self) -> Iterator[np.ndarray]:
        return (each.value for each in self.answers)

    def joined(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        whole = np.full((len(self.model.anchors), len(self.model.design.cell)), np.nan)
        for persons, given, values in zip(self.persons, self.answers, blocks, strict=True):
            whole[given.item, persons.ravel()[given.person]] = values
        return whole

    def _share(self) -> float:
        return self.model.responses.answered.sum() / self.model.responses.possible

    def _responses(
        self,
        block: int,
        parameters: np.ndarray,
        z: np.ndarray,
        classes: np.ndarray,
        generator: np.random.Generator,
    ) -> np.ndarray:
        place, z = self.answers[block].person, z.mT.reshape(-1, z.shape[1], 1)
        values = np.empty(len(place), np.float32)
        for batch, own in self._batches[block]:
            who = place[own]
            at = z.take(who, axis=0), classes.take(who)[:, None]
            made = _answers(self.model.items, batch, parameters.ravel(), *at, generator)
            values[own] = made.ravel()
        return values


def _answers(
    items: Items,
    batch: ItemBatch,
    parameters: np.ndarray,
    z: np.ndarray,
    classes: np.ndarray,
    generator: np.random.Generator,
) -> np.ndarray:
    """(tile, item, place), at z (tile, trait, place) and classes off the scale (tile, place)."""
    table = batch.log_probabilities(parameters, z[:, None] if items.traits == 1 else z)
    if batch.off_scale:
        of_classes = batch.off_scale.log_probabilities(parameters)
        for k in range(of_classes.shape[-1]):
            table = np.where(classes[:, None, None] == k, of_classes[..., [k]], table)
    answers = draw_answers(batch.family, table, generator)
    if batch.family.continuous:
        return answers * items.spread[batch.items, None] + items.centre[batch.items, None]
    return answers
