"""The classical methods. Positive effects favour the focal group.

They take the data arguments of `bayesdif.fit`, and return frames whose `notes` hold the audit.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesdif.classical.correlations import eigenvalues, polychoric, probit_means, tetrachoric
    from bayesdif.classical.factor_analysis import confirmatory, exploratory, latent_moments

__all__ = [
    "confirmatory",
    "eigenvalues",
    "exploratory",
    "latent_moments",
    "polychoric",
    "probit_means",
    "tetrachoric",
]

# Imported on first use, so that a method waits for no other's libraries.
_MODULES = {
    "correlations": ("eigenvalues", "polychoric", "probit_means", "tetrachoric"),
    "factor_analysis": ("confirmatory", "exploratory", "latent_moments"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
