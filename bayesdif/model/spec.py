"""The one validated, immutable description of an analysis, for Python, flags and TOML."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from bayesdif.data.labels import Label, find, per_name, plain
from bayesdif.data.options import DataOptions, Flag, Names, one_of
from bayesdif.data.readers.files import read_table
from bayesdif.errors import DataError
from bayesdif.model.additions.options import AdditionOptions
from bayesdif.model.factors import FactorOptions
from bayesdif.model.families import FAMILIES, SHAPE_DIFFERENCES
from bayesdif.model.families.base import LINKS
from bayesdif.model.priors import Priors

DIFFERENCES = ("shift", "slope", *SHAPE_DIFFERENCES)
_BY_DEFAULT = ("shift", "slope", *(k for k, each in SHAPE_DIFFERENCES.items() if each.by_default))
ETS_BOUNDS = (0.426, 0.638)
Weighting = Literal["information", "equal"]


def _as_features(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        table = read_table(Path(value), ["item"])
        value = table.set_index(table.columns[find("item", list(table.columns), "column")])
    value = value.to_frame(value.name or "feature") if isinstance(value, pd.Series) else value
    if isinstance(value, pd.DataFrame):
        value = value.set_index("item") if "item" in value.columns else value
        if value.index.has_duplicates:
            raise ValueError(f"Item {value.index[value.index.duplicated()][0]} has several rows")
        value = value.to_dict()
    if not (isinstance(value, Mapping) and all(isinstance(v, Mapping) for v in value.values())):
        raise ValueError("Give a frame with a row per item, or {feature: {item or glob: value}}")
    return {
        str(feature): {str(item): plain(v) for item, v in values.items() if not pd.isna(v)}
        for feature, values in value.items()
    }


class ItemOptions(DataOptions):
    """The items' response functions."""

    family: Annotated[str | dict[str, str], one_of(list(FAMILIES))] | None = Field(
        default=None,
        description="The response function, for all items or by item or glob. By default 2pl for "
        "binary items, or 3pl where the data show guessing, and graded for others.",
    )
    link: Annotated[str | dict[str, str], one_of(list(LINKS))] = Field(
        default="logit", description="The link function, for all items or by item or glob."
    )


class Spec(AdditionOptions, FactorOptions, ItemOptions):
    """Everything that decides a fit. `help(bayesdif.fit)` lists the options."""

    anchors: Names = Field(
        default=(),
        description='Items taken to be free of DIF, "all", or "average" for no DIF on average. '
        "By default none are needed.",
    )
    differ: Annotated[Names, one_of(DIFFERENCES)] = Field(
        default=_BY_DEFAULT, description="What may differ between groups."
    )
    item_features: Annotated[
        dict[str, dict[str, Label]], BeforeValidator(_as_features), Flag("FILE")
    ] = Field(
        default_factory=dict,
        description="Properties of the items that may explain DIF: a table or file with the column "
        "item and one for each feature. In Python and TOML, also {feature: {item or glob: value}}.",
    )
    priors: Priors = Field(
        default=Priors(),
        description="Replacements for parts of bayesdif.Priors, such as slope or "
        "shift_difference's slab.",
    )
    weighting: Weighting = Field(
        default="information",
        description="How effect and size average over the focal group's trait and an item's "
        'splits: by "information", which is where persons answer, or with "equal" weight.',
    )
    bounds: tuple[float, float] = Field(
        default=ETS_BOUNDS, description="Where moderate and large DIF begin, in log-odds."
    )
    dmacs_bounds: tuple[float, float] = Field(
        default=(0.4, 0.7), description="Where they begin for continuous items, in dMACS."
    )
    certainty: float = Field(
        default=0.9,
        ge=0.5,
        lt=1,
        description="The probability that the verdicts negligible, small, moderate and large need.",
    )
    sampler: Literal["tuned", "nuts", "program"] = Field(
        default="tuned", description='"tuned", or "nuts" for the stock NUTS of NumPyro.'
    )
    device: Annotated[str, one_of(("auto", "cpu", "gpu"))] = Field(
        default="auto", description='Where to sample. "auto" takes a GPU only for a long job.'
    )
    chains: int | None = Field(
        default=None,
        ge=2,
        le=256,
        description="By default 4 on a CPU, on as many cores as there are, and 16 on a GPU.",
    )
    min_ess: int = Field(
        default=400, ge=400, description="The bulk effective sample size to reach."
    )
    max_draws: int = Field(
        default=5000, ge=25, le=1_000_000, description="The cap on draws per chain."
    )
    seed: int | None = Field(
        default=None,
        ge=0,
        description="The same seed gives the same draws. By default a new one, which the fit's "
        "spec keeps.",
    )

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if not all(0 < low <= high for low, high in (self.bounds, self.dmacs_bounds)):
            raise ValueError("Bounds are (moderate, large), both positive and in that order")
        return self

    def is_continuous(self, items: Sequence[Label]) -> list[bool]:
        families = per_name(self.family, items, "item")
        return [name is not None and FAMILIES[name].continuous for name in families]

    @classmethod
    def combine(cls, base: "Spec | str | os.PathLike[str] | None", **options: Any) -> "Spec":
        """A spec from another or from a TOML file, with the options that are not None on top."""
        given = {name: value for name, value in options.items() if value is not None}
        if base is None or isinstance(base, Spec):
            return cls.parse({**dict(base or {}), **given})
        try:
            written = tomllib.loads(Path(base).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read the spec {base}: {error}.") from None
        return cls.parse({**written, **given})
