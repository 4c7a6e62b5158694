"""Whether a sample has unequal weights or clusters, how many clusters, and their sums."""

import numpy as np
import scipy  # It imports its parts on first use.

from bayesdif.errors import DataError
from bayesdif.model.build import Model

FEWEST_CLUSTERS = 5


def needs_adjustment(model: Model) -> bool:
    responses = model.responses
    return responses.clusters is not None or bool(np.ptp(responses.frequency) > 0)


def cluster_counts(model: Model) -> np.ndarray:
    """(group,). Raises `DataError` where there are too few to estimate a variance."""
    responses = model.responses
    if responses.clusters is None:
        return responses.sizes
    counts = np.array([len(np.unique(responses.clusters[rows])) for rows in responses.members])
    if counts.min() < FEWEST_CLUSTERS:
        raise DataError(
            f"Group {responses.groups[counts.argmin()]!r} lies in only {counts.min()} of the "
            f"clusters '{model.spec.cluster}', and a variance needs {FEWEST_CLUSTERS}. Use smaller "
            "clusters, or enter them with covariates=."
        )
    return counts


def cluster_sums(
    model: Model, values: "scipy.sparse.csr_array", weight: np.ndarray
) -> "scipy.sparse.csr_array":
    """(person, column) to (cluster, column). Without clusters, each person is one."""
    persons, clusters = np.arange(len(weight)), model.responses.clusters
    summing = scipy.sparse.csr_array((weight, (persons if clusters is None else clusters, persons)))
    return summing @ values
