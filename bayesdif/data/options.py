"""How an option is declared, and the options that say how a table is laid out and coded.

An option is one field of a class of `Options`: its type, its default and a description. A field of
`Spec` is thereby an argument of `bayesdif.fit`, a key in TOML and a flag. The description serves
Python and the command line alike, and `help_text` adds the choices and the default to it.
"""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from bayesdif.data.covariates import parse_terms
from bayesdif.data.keys import Key, as_key, key_from_flags
from bayesdif.data.labels import Label, as_labels, plain
from bayesdif.errors import DataError, listing


@dataclass(frozen=True)
class Flag:
    """In an option's `Annotated` type: how it is typed on a command line, if no type tells."""

    form: str
    """What `--help` shows after the flag."""
    read: Callable[[list[str]], Any] | None = None
    """From the text of each use of the flag to a value. Without it, one text is taken as it is."""


def _as_names(value: Any) -> tuple[str, ...]:
    return tuple(map(str, as_labels(value)))


def _as_codes(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): as_labels(codes) for name, codes in value.items()}
    return as_labels(value)


@dataclass(frozen=True)
class _Choices:
    names: tuple[str, ...]

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(name): self(choice) for name, choice in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(self, value))
        if str(value).lower() not in self.names:
            raise ValueError(f"Choose from {', '.join(self.names)}")
        return str(value).lower()


def one_of(choices: Sequence[str]) -> Any:
    """A validator for a choice, a list of them, or a mapping to them, in any letter case."""
    return BeforeValidator(_Choices(tuple(choices)))


def types_and_marks(field: FieldInfo) -> tuple[list[Any], list[Any]]:
    """The types that an option may have, other than None, and what `Annotated` adds to them."""
    types, marks, pending = [], list(field.metadata), [field.annotation]
    while pending:
        kind = pending.pop()
        if get_origin(kind) is Annotated:
            inner, *added = get_args(kind)
            pending.append(inner)
            marks += added
        elif get_origin(kind) in (Union, UnionType):
            pending += get_args(kind)
        elif kind is not NoneType:
            types.append(kind)
    return types, marks


def help_text(field: FieldInfo) -> str:
    """An option's description, then its choices and its default, if it has any to show."""
    sentences = [field.description or ""]
    for mark in types_and_marks(field)[1]:
        if isinstance(mark, BeforeValidator) and isinstance(mark.func, _Choices):
            sentences.append(f"Choices: {', '.join(mark.func.names)}.")
    if isinstance(field.default, str | int | float):
        sentences.append(f"Default: {field.default}.")
    elif isinstance(field.default, tuple) and field.default:
        sentences.append(f"Default: {', '.join(map(str, field.default))}.")
    return " ".join(sentences).strip()


def no_such_option(name: str, known: Sequence[str]) -> str:
    """The message for a misspelt option. Of a dotted name, `known` lists the last part."""
    near = difflib.get_close_matches(name.rpartition(".")[2], known) or known
    return f"There is no option '{name}'. Try: {listing(near, len(near))}."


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
            return no_such_option(name, list(getattr(owner, "model_fields", ())))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"Option '{name}': {message} (got {problem['input']!r})." if name else f"{message}."


class DataOptions(Options):
    """Where the responses, groups and background variables are."""

    needs_groups: ClassVar[bool] = True

    items: Names | None = Field(
        default=None,
        description="Column names or globs. By default, every column without another role.",
    )
    group: Name | None = Field(default=None, description="The column of group labels.")
    reference: Annotated[Label, BeforeValidator(plain)] | None = Field(
        default=None,
        description="The group that the others are compared with. By default the larger of two; "
        "with more, each is compared with the shared parameters.",
    )
    missing: Codes = Field(
        default=(),
        description="Codes that mean no answer, for all items or by item or glob. Name a "
        "background column to give it some.",
    )
    wrong: Codes = Field(
        default=(),
        description="Codes that are scored as the lowest category, for all items or by item or "
        "glob.",
    )
    categories: Codes | None = Field(
        default=None,
        description="The answers from lowest to highest, for all items or by item or glob.",
    )
    key: Annotated[
        Key | None, BeforeValidator(as_key), Flag("[ITEM=]ANSWER,...", key_from_flags)
    ] = Field(
        default=None,
        description="The right answers of multiple-choice items: a letter for each, as in CABD; "
        "answers by item or glob; or a table or file of them.",
    )
    sheet: Name | None = Field(
        default=None,
        description="The sheet of a workbook. By default, the only one that has the named columns.",
    )
    testlets: dict[Name, Names] = Field(
        default_factory=dict,
        description="Each testlet's name with its items or glob. It is summed, and analysed as "
        "one ordered item.",
    )
    person: Name | None = Field(default=None, description="The ID column. A long table needs it.")
    item: Name | None = Field(
        default=None, description="In a long table, the column of item names."
    )
    response: Name | None = Field(
        default=None, description="In a long table, the column of responses."
    )
    covariates: Names = Field(
        default=(),
        description="Further columns that act on the trait and on the items. C(name) marks "
        "numbers as categories, s(name) lets their effects bend, and a*b adds an interaction.",
    )
    weights: Name | None = Field(default=None, description="The column of sampling weights.")
    cluster: Name | None = Field(
        default=None, description="The column of sampling clusters, such as schools."
    )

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
