"""Which device a job gets: a GPU only if the job would gain from it, and if it computes right."""

import warnings
from collections.abc import Collection
from functools import cache

import jax
import numpy as np

from bayesdif.api.cost import cpu_seconds
from bayesdif.api.simulation import simulate
from bayesdif.data.intake import read_responses
from bayesdif.errors import DataError
from bayesdif.inference import padding
from bayesdif.inference.mode import find_mode
from bayesdif.model.build import Model, build_model
from bayesdif.model.jax_arrays import full_precision
from bayesdif.model.likelihood.packed import Observed
from bayesdif.model.spec import Spec
from bayesdif.runtime import devices
from bayesdif.runtime.devices import Placement

_WORTH_A_GPU = 60
"""CPU seconds. Four cores finish a smaller job in about the time that a GPU needs to compile."""
_TOLERANCE = 2e-5
"""Relative. Single precision is well within it, and products rounded to TF32 are not."""


def placement_for(device: str, models: Collection[Model]) -> Placement:
    """For the option `device`. Raises `DataError` if it asks for a GPU that cannot serve."""
    if device == "auto" and cpu_seconds(models) < _WORTH_A_GPU:
        device = "cpu"
    placement = devices.place(device)
    if not placement.side_by_side or not (fault := fault_of(placement.for_persons(0))):
        return placement
    problem = f"The GPU failed a test of the likelihood: {fault}. Check its driver and CUDA"
    if device == "gpu":
        raise DataError(f"{problem}, or use device='cpu'.")
    warnings.warn(f"{problem}. The CPU is used instead.", RuntimeWarning, stacklevel=4)
    return devices.place("cpu")


@cache
def fault_of(placement: Placement) -> str | None:
    """How its log-likelihood or gradient differs from NumPy's on a small data set, if it does."""
    spec = Spec.combine(None, group="group")
    frame = simulate([200] * 3, 12, categories=3, missing=0.3, seed=0)
    mode = find_mode(build_model(read_responses(frame, spec), spec))[0]
    mode = mode._replace(position=mode.position + 0.1)  # At the mode the gradient is only noise.
    expected = {
        "log-likelihood": np.array(mode.log_likelihood()),
        "gradient": mode.expansion().gradient(mode.position[None])[0],
    }
    try:
        with placement.active():
            ((mode, packed),) = padding.padded([mode], placement, 1)
            observed = placement.observed(mode.model.equations, mode.integrator.grid, packed)
            found = jax.device_get(_value_and_gradient(placement.put(mode.position), observed))
    except jax.errors.JaxRuntimeError as error:
        return str(error).rstrip(".")
    for (name, wanted), computed in zip(expected.items(), found, strict=True):
        error = np.abs(computed - wanted).max() / np.abs(wanted).max()
        if not error < _TOLERANCE:
            return f"its {name} differs from the CPU's by {error:.1g} of its size"
    return None


@jax.jit
@jax.value_and_grad
def _value_and_gradient(position: jax.Array, observed: Observed) -> jax.Array:
    with full_precision():
        return jax.numpy.sum(observed.by_cell(observed.equations.cells(position)))
