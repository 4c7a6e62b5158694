"""The forms that a prior can take. `docs/model.md` gives the equations."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from bayesdif.data.options import Options


class PriorForm(Options):
    """Given by name, or as numbers in the order of the fields."""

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
        shown = (
            f"{k}={v}" if isinstance(v, bool) else f"{k}={v:g}" for k, v in self if v is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def replaced(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        """Its fields, with some that a user gave on top."""
        return {**dict(self), **parts}


class Normal(PriorForm):
    """A normal prior: of each parameter or, with `spread`, of the centre of the items' values."""

    mean: float
    sd: PositiveFloat
    spread: PositiveFloat | None = None
    """The SD that is expected between items. If given, their centre and spread are learned."""

    def replaced(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return super().replaced({"spread": None, **parts})


class Beta(PriorForm):
    """A beta prior."""

    a: PositiveFloat
    b: PositiveFloat


class Sparse(PriorForm):
    """The SDs of a zero-mean group difference that is trivial (the spike) or real (the slab)."""

    spike: PositiveFloat
    slab: PositiveFloat
    lean: float = Field(default=0.0, ge=0, le=0.95)
    """The slab is two normal halves at plus and minus `lean` times its SD, with learned shares."""
    learn: bool = False
    """Whether `spike` is the median of a learned SD. Among three or more groups it always is."""

    def replaced(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return super().replaced({"learn": False, **parts} if "spike" in parts else parts)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.spike >= self.slab / 2:
            raise ValueError("The spike must be less than half as wide as the slab")
        return self
