"""Which items measure which traits, and whether the data can tell those traits apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import scipy.linalg
from pydantic import BeforeValidator, Field, model_validator

from bayesdif.data import limits
from bayesdif.data.audit import require_linked
from bayesdif.data.options import DataOptions, Name, Names, one_of
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError, listing

FIND = ("find",)
ROTATIONS = ("oblimin", "geomin", "varimax")
Form = Literal["correlated", "exploratory", "bifactor", "testlet"]


def _as_factors(value: Any) -> Any:
    if isinstance(value, Mapping) and value:
        return value
    if not (str(value).isdecimal() and int(str(value)) > 0):
        raise ValueError("Give {name: items or glob}, or a number of traits to explore")
    return int(str(value))


class FactorOptions(DataOptions):
    """The traits behind the items."""

    factors: Annotated[int | dict[Name, Names], BeforeValidator(_as_factors)] = Field(
        default=1,
        description="Each trait's name with its items or glob, or a number of traits to explore.",
    )
    nuisance: Names = Field(
        default=(),
        description='The items that also measure a second, unintended trait, or "find".',
    )
    structure: Annotated[str, one_of(("correlated", "bifactor", "testlet"))] = Field(
        default="correlated",
        description="Of named factors. A bifactor or testlet structure adds a general trait.",
    )
    rotation: Annotated[str, one_of(ROTATIONS)] = Field(
        default="oblimin", description="Of exploratory factors."
    )

    @model_validator(mode="after")
    def _check_factors(self) -> Self:
        named = isinstance(self.factors, dict)
        if self.nuisance and self.factors != 1:
            raise ValueError("Give nuisance= or factors=, not both")
        if self.structure != "correlated" and not named:
            raise ValueError(f"structure='{self.structure}' needs factors={{name: items}}")
        if self.rotation != "oblimin" and (named or self.factors == 1):
            raise ValueError("rotation= is for exploratory traits, such as factors=2")
        return self

    @property
    def wanted_items(self) -> tuple[str, ...] | None:
        general = self.structure != "correlated"
        if self.items or self.testlets or general or not isinstance(self.factors, dict):
            return self.items
        return tuple(name for names in self.factors.values() for name in names)


@dataclass(frozen=True, eq=False)
class Factors:
    """The traits. In the forms `bifactor` and `testlet`, all items measure the first."""

    names: tuple[str, ...]
    form: Form
    pattern: np.ndarray
    """(trait, item): whether the item may load on it."""
    searched: bool = False
    """Whether the fit finds which items load on the second trait."""
    notes: tuple[str, ...] = ()

    @property
    def has_target(self) -> bool:
        """Whether the first trait is the one that the test is meant to measure."""
        return self.form in ("bifactor", "testlet")

    @property
    def lacks_pure_items(self) -> bool:
        """If so, raising the target's mean is much like raising those of all the others."""
        return self.has_target and not self.searched and bool(self.pattern[1:].any(axis=0).all())


def find_factors(responses: Responses, options: FactorOptions) -> Factors:
    """Raises `DataError` for a structure that is not identified."""
    count = len(responses.items)
    everything = np.ones(count, dtype=bool)

    if options.nuisance == FIND:
        _require_enough_to_explore(count, 2)
        return Factors(("target", "nuisance"), "bifactor", np.ones((2, count), dtype=bool), True)
    if options.nuisance:
        sets = {"target": everything, "nuisance": responses.chosen(options.nuisance)}
        factors = Factors(tuple(sets), "bifactor", np.array(list(sets.values())))
    elif isinstance(options.factors, dict):
        factors = _named(
            {k: responses.chosen(v) for k, v in options.factors.items()}, options.structure
        )
    elif options.factors > 1:
        _require_enough_to_explore(count, options.factors)
        names = tuple(f"F{k + 1}" for k in range(options.factors))
        return Factors(names, "exploratory", np.ones((len(names), count), dtype=bool))
    else:
        return Factors(("trait",), "correlated", everything[None])
    if idle := [responses.items[i] for i in np.flatnonzero(~factors.pattern.any(axis=0))]:
        raise DataError(
            f"No factor has {listing(idle)}. Add them to one, or drop them from items=."
        )
    if len(factors.names) > 1:
        _require_identified(factors)
        _require_answers(responses, factors)
    return factors


def _named(sets: dict[str, np.ndarray], structure: str) -> Factors:
    limits.require_at_most(limits.FACTORS, len(sets), "factors", "Fit the test in parts.")
    general = next((name for name, own in sets.items() if own.all()), None)
    notes = ()
    if general is None and structure != "correlated":
        if (general := "general") in sets:
            raise DataError("The factor 'general' must have all items. Rename it, or add them.")
        sets = {general: np.ones_like(next(iter(sets.values())))} | sets
    if general is None or len(sets) == 1:
        return Factors(tuple(sets), "correlated", np.array(list(sets.values())))
    if structure == "correlated":
        notes = (
            f"All items measure '{general}', so no data can show how the other traits correlate "
            "with it in the reference group. They are defined as uncorrelated there.",
        )
    sets = {general: sets[general]} | sets
    form = "testlet" if structure == "testlet" else "bifactor"
    return Factors(tuple(sets), form, np.array(list(sets.values())), notes=notes)


def _require_enough_to_explore(items: int, traits: int) -> None:
    limits.require_at_most(limits.FACTORS, traits, "factors", "Ask for fewer.")
    needed = next(n for n in range(traits, 4 * traits) if (n - traits) ** 2 >= n + traits)
    if items < needed:
        raise DataError(
            f"{traits} traits with unknown loadings are not identified by {items} items: that "
            f"takes {needed}. Name each trait's items, or ask for fewer."
        )


def _require_identified(factors: Factors) -> None:
    """The items' correlations must determine the loadings and the traits' correlations."""
    names, pattern = factors.names, factors.pattern
    fewest = 3 if factors.form == "bifactor" else 2
    for k, name in enumerate(names):
        if pattern[k].sum() < fewest:
            raise DataError(
                f"The factor '{name}' is not identified: it needs {fewest} items that vary, and "
                f"has {pattern[k].sum()}. Add items, or leave it out."
            )
        if same := [other for j, other in enumerate(names[:k]) if (pattern[j] == pattern[k]).all()]:
            raise DataError(
                f"The factors '{same[0]}' and '{name}' have the same items, so they are not "
                f"identified: any rotation of them fits as well. Leave at least one item off "
                f"'{name}', or let the fit look with nuisance='find' or factors=2."
            )
    if factors.form == "testlet":
        return
    # Beyond a few, more items with the same factors identify nothing new.
    kind = np.unique(pattern, axis=1, return_inverse=True)[1].ravel()
    few = np.concatenate([np.flatnonzero(kind == each)[:5] for each in np.unique(kind)])
    if loose := [names[k] for k in _undetermined(pattern[:, few], factors.form == "correlated")]:
        raise DataError(
            f"The factors {listing(map(repr, loose))} are not identified: other loadings and "
            "correlations would fit exactly as well. Give each two or more items of its own"
            + (", or use structure='bifactor'." if factors.form == "correlated" else ".")
        )


def _undetermined(pattern: np.ndarray, correlated: bool) -> np.ndarray:
    """The traits that take part in the Jacobian's null space, at values in general position."""
    generator, (traits, items) = np.random.default_rng(0), pattern.shape
    loadings = pattern * generator.uniform(0.3, 1, pattern.shape)
    mixing = np.eye(traits)
    if correlated:
        mixing += generator.uniform(0, 0.4, (traits, traits))
    structure, pairs = mixing @ mixing.T @ loadings, np.tril_indices(items, -1)
    owners, moves = [], []
    for k, item in np.argwhere(pattern):
        owners.append(np.eye(traits)[k])
        moves.append(np.outer(np.eye(items)[item], structure[k]))
    if correlated:
        for k, j in np.argwhere(np.tri(traits, k=-1)):
            owners.append(np.eye(traits)[[k, j]].sum(axis=0))
            moves.append(np.outer(loadings[k], loadings[j]))
    jacobian = np.array([(move + move.T)[pairs] for move in moves])
    null = scipy.linalg.null_space(jacobian @ jacobian.T, 1e-12)
    return np.flatnonzero((null**2).sum(axis=1) @ np.array(owners) > 1e-6)


def _require_answers(responses: Responses, factors: Factors) -> None:
    for name, own in zip(factors.names, factors.pattern, strict=True):
        require_linked(responses.groups, responses.answered[:, own] > 0, f"'{name}' item")
    measured = np.zeros((len(responses.group), len(factors.names)), np.float32)
    for (persons, _), traits in zip(responses.columns(), factors.pattern.T, strict=True):
        measured[np.ix_(persons, traits)] = 1
    if factors.form == "correlated" and (apart := np.argwhere(measured.T @ measured == 0)).size:
        first, second = (factors.names[k] for k in apart[0])
        raise DataError(
            f"Nobody answered items of both '{first}' and '{second}', so their correlation is not "
            "identified. Fit them apart."
        )


def require_anchored(factors: Factors, anchors: np.ndarray) -> None:
    """With the other items' shifts free, the anchors alone must determine every trait's mean."""
    if anchors.all() or not anchors.any():
        return
    if factors.searched:
        raise DataError(
            "Beside anchors, the other items' free shifts would hide the nuisance trait's mean, so "
            "it is not identified. Use nuisance='find' with anchors='all', or without anchors."
        )
    held = factors.pattern[:, anchors]
    generic = held * np.random.default_rng(0).uniform(1, 2, held.shape)
    bare = [name for name, own in zip(factors.names, held, strict=True) if not own.any()]
    if bare or np.linalg.matrix_rank(generic) < len(held) - factors.lacks_pure_items:
        raise DataError(
            f"Too few anchors measure {listing(map(repr, bare or factors.names))}, so a group's "
            "mean on it is not identified: it cannot be told from its items' own DIF. Give each "
            "factor an anchor of its own, or use anchors='all', or drop anchors=."
        )
