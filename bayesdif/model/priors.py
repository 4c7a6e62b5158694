"""The priors, which can be printed and replaced. `docs/model.md` gives the equations."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from bayesdif.data.options import Options


class _Distribution(Options):
    @model_validator(mode="before")
    @classmethod
    def _from_numbers(cls, value: Any) -> Any:
        if isinstance(value, tuple | list) and 2 <= len(value) <= len(cls.model_fields):
            return dict(zip(cls.model_fields, value, strict=False))
        if not isinstance(value, cls | Mapping):
            raise ValueError(
                f"Give ({', '.join(cls.model_fields)}). Another distribution needs program="
            )
        return value

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v:g}' for k, v in self)})"


class Normal(_Distribution):
    """A normal prior."""

    mean: float
    sd: PositiveFloat


class Beta(_Distribution):
    """A beta prior."""

    a: PositiveFloat
    b: PositiveFloat


class Sparse(_Distribution):
    """The SDs of a zero-mean group difference that is trivial (the spike) or real (the slab)."""

    spike: PositiveFloat
    slab: PositiveFloat
    lean: float = Field(default=0.0, ge=0, le=0.95)
    """The slab is two normal halves at plus and minus `lean` times its SD, with learned shares."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.spike >= self.slab / 2:
            raise ValueError("The spike must be less than half as wide as the slab")
        return self


class Priors(Options):
    """Priors on the logit scale, with the largest group's trait standard normal.

    Replace any part and keep the rest: `priors={"slope": (1, 1), "shift_difference":
    {"slab": 1.2}}`. `print(bayesdif.Priors())` shows the defaults.
    """

    slope: Normal = Normal(mean=1.0, sd=1.5)
    secondary_slope: Normal = Normal(mean=0.5, sd=1.0)
    location: Normal = Normal(mean=0.0, sd=3.0)
    log_gap: Normal = Normal(mean=0.0, sd=1.0)
    gap: Normal = Normal(mean=0.5, sd=2.0)
    guessing: Normal = Normal(mean=-1.5, sd=0.5)
    ceiling: Normal = Normal(mean=2.75, sd=0.5)
    bend: Normal = Normal(mean=0.0, sd=0.3)
    log_residual: Normal = Normal(mean=-0.4, sd=0.5)
    log_testlet_sd: Normal = Normal(mean=-0.7, sd=0.7)
    correlation_shape: PositiveFloat = 1.0
    nuisance_loading: Sparse = Sparse(spike=0.05, slab=1.0)
    shift_difference: Sparse = Sparse(spike=0.05, slab=0.9, lean=0.8)
    slope_difference: Sparse = Sparse(spike=0.05, slab=0.6, lean=0.8)
    steps_difference: Sparse = Sparse(spike=0.03, slab=0.3)
    guessing_difference: Sparse = Sparse(spike=0.05, slab=0.5)
    residual_difference: Sparse = Sparse(spike=0.02, slab=0.3)
    secondary_difference: Sparse = Sparse(spike=0.05, slab=0.8)
    share: Beta = Beta(a=1.0, b=3.0)
    upper_shape: PositiveFloat = 3.0
    free_shift_sd: PositiveFloat = 2.0
    feature_effect_sd: PositiveFloat = 0.5
    group_mean_sd: PositiveFloat = 1.5
    group_log_sd_sd: PositiveFloat = 0.5

    @model_validator(mode="before")
    @classmethod
    def _keep_unnamed_parts(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        defaults = {name: field.default for name, field in cls.model_fields.items()}
        return {
            name: {**dict(defaults[name]), **value}
            if isinstance(value, Mapping) and isinstance(defaults.get(name), _Distribution)
            else value
            for name, value in given.items()
        }

    def __str__(self) -> str:
        return "\n".join(f"{name:<20} {value}" for name, value in self)

    __repr__ = __str__
