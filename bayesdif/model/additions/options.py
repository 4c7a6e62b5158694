"""The additions by name, and the options that ask for them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from bayesdif.data.options import Names, Options, one_of

OFF_SCALE = ("floor", "ceiling", "random")
OF_LATENT = ("shape", *OFF_SCALE)
ADDITIONS = (*OF_LATENT, "guessing", "style")


class AdditionOptions(Options):
    latent: Annotated[str, one_of(("auto", "normal", "flexible"))] = Field(
        default="auto",
        description='The trait\'s distribution in each group. "auto" leaves the normal where the '
        'data call for it, "flexible" always does, and "normal" also puts everyone on the scale.',
    )
    additions: Annotated[Names, one_of(("auto", "none", *ADDITIONS))] = Field(
        default=("auto",),
        description='What the model allows for besides DIF. "auto" adds what the data call for, '
        "and names beside it are added in any case.",
    )

    @model_validator(mode="after")
    def _check_additions(self) -> Self:
        if "none" in self.additions and len(self.additions) > 1:
            raise ValueError('Give additions="none" alone, or leave "none" out')
        if self.latent == "normal" and (asked := [n for n in self.additions if n in OF_LATENT]):
            raise ValueError(f'latent="normal" rules out the addition "{asked[0]}". Leave one out')
        return self

    @property
    def required_additions(self) -> tuple[str, ...]:
        flexible = ("shape",) if self.latent == "flexible" else ()
        return in_order(*flexible, *self.additions)


def in_order(*names: str) -> tuple[str, ...]:
    """Those that are additions, each once."""
    return tuple(name for name in ADDITIONS if name in names)
