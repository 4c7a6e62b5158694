"""The classical methods. Positive effects favour the focal group.

They take the data arguments of `bayesdif.fit`, and return frames whose `notes` hold the audit.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesdif.classical.answers import distractors
    from bayesdif.classical.approximate import hulin_drasgow_komocar, linn_harnisch
    from bayesdif.classical.area import areas, bands, raju
    from bayesdif.classical.calibration import Calibration, calibrate
    from bayesdif.classical.comparison import compare
    from bayesdif.classical.contingency import (
        generalized_mh,
        loglinear,
        mantel,
        mantel_haenszel,
        standardization,
    )
    from bayesdif.classical.correlations import eigenvalues, polychoric, probit_means, tetrachoric
    from bayesdif.classical.delta import delta_plot
    from bayesdif.classical.dimensionality import dimtest
    from bayesdif.classical.factor_analysis import confirmatory, exploratory, latent_moments
    from bayesdif.classical.indices import effect_sizes
    from bayesdif.classical.levels import invariance
    from bayesdif.classical.nonparametric import (
        conditional_association,
        rosenbaum_odds,
        rosenbaum_order,
    )
    from bayesdif.classical.published import from_parameters
    from bayesdif.classical.ratio import likelihood_ratio
    from bayesdif.classical.regression import discriminant, logistic
    from bayesdif.classical.simultaneous import sibtest
    from bayesdif.classical.wald import draba, link, lord

__all__ = [
    "Calibration",
    "areas",
    "bands",
    "calibrate",
    "compare",
    "conditional_association",
    "confirmatory",
    "delta_plot",
    "dimtest",
    "discriminant",
    "distractors",
    "draba",
    "effect_sizes",
    "eigenvalues",
    "exploratory",
    "from_parameters",
    "generalized_mh",
    "hulin_drasgow_komocar",
    "invariance",
    "latent_moments",
    "likelihood_ratio",
    "link",
    "linn_harnisch",
    "logistic",
    "loglinear",
    "lord",
    "mantel",
    "mantel_haenszel",
    "polychoric",
    "probit_means",
    "raju",
    "rosenbaum_odds",
    "rosenbaum_order",
    "sibtest",
    "standardization",
    "tetrachoric",
]

# Imported on first use, so that a method waits for no other's libraries.
_MODULES = {
    "answers": ("distractors",),
    "approximate": ("hulin_drasgow_komocar", "linn_harnisch"),
    "area": ("areas", "bands", "raju"),
    "calibration": ("Calibration", "calibrate"),
    "comparison": ("compare",),
    "contingency": ("generalized_mh", "loglinear", "mantel", "mantel_haenszel", "standardization"),
    "correlations": ("eigenvalues", "polychoric", "probit_means", "tetrachoric"),
    "delta": ("delta_plot",),
    "dimensionality": ("dimtest",),
    "factor_analysis": ("confirmatory", "exploratory", "latent_moments"),
    "indices": ("effect_sizes",),
    "levels": ("invariance",),
    "nonparametric": ("conditional_association", "rosenbaum_odds", "rosenbaum_order"),
    "published": ("from_parameters",),
    "ratio": ("likelihood_ratio",),
    "regression": ("discriminant", "logistic"),
    "simultaneous": ("sibtest",),
    "wald": ("draba", "link", "lord"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
