"""Each person's marginal log-likelihood under each draw."""

from collections.abc import Callable

import numpy as np

from bayesdif.inference.integration.choice import for_likelihood
from bayesdif.inference.integration.integrator import PointwiseJob
from bayesdif.model.build import Model
from bayesdif.runtime.threads import in_threads, without_blas_threads


def by_pattern(
    model: Model, position: np.ndarray, summarize: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """(summary, person). `summarize` turns (draw, a few patterns) into (summary, pattern)."""
    equations = model.equations
    centre = equations.standardize(position.mean(axis=0)).cells

    def cells(wanted: np.ndarray, draws: slice) -> np.ndarray:
        return equations.standardize(position[draws], equations.design.matrix[wanted]).cells

    with without_blas_threads():
        integrator = for_likelihood(model, centre, apart=False)
        of_person = integrator.patterns.of_person
        # A continuous item's density is that of its own units, not of the standardized ones.
        units = np.zeros(len(integrator.patterns.cell))
        for item in np.flatnonzero(model.items.is_continuous):
            answered = np.unique(of_person[model.responses.column(item).persons])
            units[answered] += np.log(model.items.spread[item])

        def do(job: PointwiseJob) -> tuple[np.ndarray, np.ndarray]:
            own, values = job()
            return own, summarize(values - units[own])

        jobs = integrator.pointwise(centre, cells, len(position))
        own, summaries = map(np.hstack, zip(*in_threads(do, jobs), strict=True))
    return summaries[:, np.argsort(own)[of_person]]
