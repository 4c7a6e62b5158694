"""Anchor-free Bayesian differential item functioning. Start with `fit`."""

import importlib
import importlib.metadata
from typing import TYPE_CHECKING, Any

from bayesdif.errors import ConvergenceWarning, DataError

if TYPE_CHECKING:
    from bayesdif import classical, datasets
    from bayesdif.batching.outcome import Batch
    from bayesdif.batching.run import batch
    from bayesdif.comparison import compare
    from bayesdif.effects import projection
    from bayesdif.fitting import audit, fit
    from bayesdif.many import fit_many
    from bayesdif.model.own import Likelihood
    from bayesdif.model.priors import Priors
    from bayesdif.model.spec import Spec
    from bayesdif.planning import check_prior, power
    from bayesdif.result import Fit, load
    from bayesdif.sensitivity import Sensitivity
    from bayesdif.simulation import simulate

__all__ = [
    "Batch",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "Likelihood",
    "Priors",
    "Sensitivity",
    "Spec",
    "audit",
    "batch",
    "check_prior",
    "classical",
    "compare",
    "datasets",
    "fit",
    "fit_many",
    "load",
    "power",
    "projection",
    "simulate",
]

# Imported on first use, so that `import bayesdif` and `--help` do not wait for JAX.
_SUBMODULES = {"classical": "classical", "datasets": "datasets", "projection": "effects.projection"}
_MODULES = {
    "Batch": "batching.outcome",
    "Fit": "result",
    "Likelihood": "model.own",
    "Priors": "model.priors",
    "Sensitivity": "sensitivity",
    "Spec": "model.spec",
    "audit": "fitting",
    "batch": "batching.run",
    "check_prior": "planning",
    "compare": "comparison",
    "fit": "fitting",
    "fit_many": "many",
    "load": "result",
    "power": "planning",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.metadata.version("bayesdif")
    if name in _SUBMODULES:
        return importlib.import_module(f"bayesdif.{_SUBMODULES[name]}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"bayesdif.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'bayesdif' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
