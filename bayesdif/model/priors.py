"""The priors, which can be printed and replaced. `docs/model.md` gives the equations."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PositiveFloat, create_model, model_validator

from bayesdif.data.options import Options
from bayesdif.model.families import SHAPE_DIFFERENCES, SHAPE_PARAMETERS
from bayesdif.model.prior_forms import Beta, Normal, PriorForm, Sparse

# A family's file declares the priors of its shape parameters, and of their group differences.
_FAMILY_FIELDS: dict[str, Any] = {
    **{name: (Normal, shape.prior) for name, shape in SHAPE_PARAMETERS.items()},
    **{f"{kind}_difference": (Sparse, each.prior) for kind, each in SHAPE_DIFFERENCES.items()},
}
_OfFamilies = create_model("_OfFamilies", __base__=Options, **_FAMILY_FIELDS)

WIDE_SHAPE: dict[str, Normal] = dict.fromkeys(
    ("trait_shape", "group_trait_shape"), Normal(mean=0, sd=2)
)
"""What a fit puts in place of those defaults, unless the trait is clearly close to normal."""


class Priors(_OfFamilies):
    """Priors on the logit scale, with the largest group's trait standard normal.

    Replace any part and keep the rest: `priors={"slope": (1, 1), "shift_difference":
    {"slab": 1.2}}`. `print(bayesdif.Priors())` shows the defaults.
    """

    slope: Normal = Normal(mean=1.0, sd=1.5, spread=0.35)
    secondary_slope: Normal = Normal(mean=0.5, sd=1.0)
    location: Normal = Normal(mean=0.0, sd=3.0, spread=1.25)
    log_testlet_sd: Normal = Normal(mean=-0.7, sd=0.7)
    correlation_shape: PositiveFloat = 1.0
    nuisance_loading: Sparse = Sparse(spike=0.05, slab=1.0)
    shift_difference: Sparse = Sparse(spike=0.1, slab=0.9, lean=0.8, learn=True)
    slope_difference: Sparse = Sparse(spike=0.05, slab=0.6, lean=0.8, learn=True)
    secondary_difference: Sparse = Sparse(spike=0.05, slab=0.8)
    share: Beta = Beta(a=1.0, b=3.0)
    upper_shape: PositiveFloat = 3.0
    free_shift_sd: PositiveFloat = 2.0
    feature_effect_sd: PositiveFloat = 0.5
    group_mean_sd: PositiveFloat = 1.5
    group_log_sd_sd: PositiveFloat = 0.5
    trait_shape: Normal = Normal(mean=0.0, sd=0.8)
    group_trait_shape: Normal = Normal(mean=0.0, sd=0.8)
    off_scale: Normal = Normal(mean=-3.0, sd=1.25)
    group_off_scale: Normal = Normal(mean=0.0, sd=1.5)
    chance: Normal = Normal(mean=-0.7, sd=1.0)
    group_style_sd: PositiveFloat = 0.3

    @model_validator(mode="before")
    @classmethod
    def _keep_unnamed_parts(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        defaults = {name: field.default for name, field in cls.model_fields.items()}
        return {
            name: defaults[name].replaced(value)
            if isinstance(value, Mapping) and isinstance(defaults.get(name), PriorForm)
            else value
            for name, value in given.items()
        }

    @model_validator(mode="after")
    def _check_spreads(self) -> Self:
        of_items = ("slope", "secondary_slope", "location", *SHAPE_PARAMETERS)
        for name, prior in self:
            if isinstance(prior, Normal) and prior.spread and name not in of_items:
                raise ValueError(f"Only items have a spread to learn. Give {name} as (mean, sd)")
        return self

    def __str__(self) -> str:
        in_order = sorted(self, key=lambda field: field[0] in _OfFamilies.model_fields)
        return "\n".join(f"{name:<20} {value}" for name, value in in_order)

    __repr__ = __str__
