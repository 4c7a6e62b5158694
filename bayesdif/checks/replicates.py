"""New persons and responses from a model, in the observed design."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesdif.model.build import Model
from bayesdif.model.families import draw_answers
from bayesdif.model.likelihood.patterns import runs
from bayesdif.model.parameters.equations import Standardized

_VALUES_PER_BLOCK = 300_000


class Blocks:
    """The persons in blocks that fit a processor's cache. Each is made of tiles from one cell."""

    def __init__(self, model: Model) -> None:
        self.model, cell = model, model.design.cell
        sizes, order = np.bincount(cell), np.argsort(cell, kind="stable")
        most = max(
            256, _VALUES_PER_BLOCK // sum(len(b.items) * b.categories for b in model.items.batches)
        )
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

    def joined(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """The inverse of `of`, for (item, place)."""
        whole = np.empty(self.model.responses.values.shape[::-1])
        for persons, real, values in zip(self.persons, self.real, blocks, strict=True):
            whole[:, persons.ravel()[real]] = values[:, real]
        return whole

    def replicate(
        self, cells: Standardized, generator: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Each block's (item, place) under one draw, as if everyone answered everything."""
        items, parameters = self.model.items, cells.parameters.astype(np.float32)
        for persons in self.persons:
            cell = self.model.design.cell[persons[:, 0]]
            own, z = parameters[cell], cells.latent[cell].draw_z(persons.shape[1], generator)
            classes = cells.latent[cell].draw_classes(persons.shape[1], generator)
            values = np.empty((len(items.points), *persons.shape), np.float32)
            for batch in items.batches:
                table = batch.log_probabilities(own, z[:, None] if items.traits == 1 else z)
                if batch.off_scale:
                    of_classes = batch.off_scale.log_probabilities(own)
                    for k in range(of_classes.shape[-1]):
                        table = np.where(classes[:, None, None] == k, of_classes[..., [k]], table)
                answers = draw_answers(batch.family, table, generator)
                if batch.family.continuous:
                    answers = (
                        answers * items.spread[batch.items, None] + items.centre[batch.items, None]
                    )
                values[batch.items] = answers.swapaxes(0, 1)
            yield values.reshape(len(values), -1)
