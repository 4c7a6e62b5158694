"""The options that say how a table is laid out and coded."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bayesdif.data.covariates import parse_terms
from bayesdif.data.keys import Key, as_key
from bayesdif.data.labels import Label, as_labels, plain
from bayesdif.errors import DataError, listing


def _as_names(value: Any) -> tuple[str, ...]:
    return tuple(map(str, as_labels(value)))


def _as_codes(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): as_labels(codes) for name, codes in value.items()}
    return as_labels(value)


def one_of(choices: Sequence[str]) -> Any:
    """A validator for a choice, a list of them, or a mapping to them, in any letter case."""

    def check(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(name): check(choice) for name, choice in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(check, value))
        if str(value).lower() not in choices:
            raise ValueError(f"Choose from {listing(choices, 20)}")
        return str(value).lower()

    return BeforeValidator(check)


Name = Annotated[str, BeforeValidator(lambda value: str(plain(value)))]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Codes = Annotated[tuple[Label, ...] | dict[str, tuple[Label, ...]], BeforeValidator(_as_codes)]


class Options(BaseModel):
    """Immutable options whose mistakes are reported as one `DataError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate a mapping of options. `None` stands for the default."""
        try:
            return cls.model_validate({k: v for k, v in options.items() if v is not None})
        except ValidationError as error:
            problems = dict.fromkeys(map(cls._describe, error.errors()))
            raise DataError(" ".join(problems)) from None

    @classmethod
    def take(cls, options: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """`parse` the options that are this class's, and give back the others."""
        own = {k: v for k, v in options.items() if k in cls.model_fields}
        return cls.parse(own), {k: v for k, v in options.items() if k not in own}

    @classmethod
    def _describe(cls, problem: Any) -> str:
        path = [part for part in problem["loc"] if str(part).isidentifier()]
        name = ".".join(path)
        if problem["type"] == "extra_forbidden":
            owner: Any = cls
            for part in path[:-1]:
                owner = owner.model_fields[part].annotation
            known = list(getattr(owner, "model_fields", ()))
            near = difflib.get_close_matches(name.split(".")[-1], known) or known
            return f"There is no option '{name}'. Try: {listing(near, 40)}."
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"Option '{name}': {message} (got {problem['input']!r})." if name else f"{message}."


class DataOptions(Options):
    """Where the responses, groups and background variables are. See `bayesdif.fit`."""

    needs_groups: ClassVar[bool] = True

    items: Names | None = None
    group: Name | None = None
    reference: Annotated[Label, BeforeValidator(plain)] | None = None
    missing: Codes = ()
    wrong: Codes = ()
    categories: Codes | None = None
    key: Annotated[Key | None, BeforeValidator(as_key)] = None
    sheet: Name | None = None
    testlets: dict[Name, Names] = Field(default_factory=dict)
    person: Name | None = None
    item: Name | None = None
    response: Name | None = None
    covariates: Names = ()
    weights: Name | None = None
    cluster: Name | None = None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if self.needs_groups and self.group is None and not self.covariates:
            raise ValueError("Name the column that holds the groups, with group=")
        if self.group is None and self.reference is not None:
            raise ValueError("reference= names a level of group=, which is not given")
        if (self.item or self.response) and not (self.person and self.item and self.response):
            raise ValueError("A long table needs all of person=, item= and response=")
        return self

    @property
    def covariate_columns(self) -> list[str]:
        """The columns that the covariates use, other than the group."""
        terms = parse_terms(self.covariates)[0]
        return [term[0] for term in terms if len(term) == 1 and term[0] != self.group]

    @property
    def roles(self) -> list[str]:
        """The background columns."""
        named = (self.group, self.weights, self.cluster, *self.covariate_columns)
        return list(dict.fromkeys(filter(None, named)))

    @property
    def wanted_items(self) -> tuple[str, ...] | None:
        """Names and globs, or None for every column without another role."""
        return self.items

    def is_continuous(self, items: Sequence[Label]) -> list[bool]:
        """Which items are measurements rather than scores in categories."""
        return [False] * len(items)
