"""What the model could not absorb, in words, and the call that would fit it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdif.checks.dependence import DependentSet
from bayesdif.checks.remedies import options_for
from bayesdif.data.covariates import with_smooth
from bayesdif.data.options import Options
from bayesdif.errors import listing
from bayesdif.model.build import Model
from bayesdif.model.priors import WIDE_SHAPE
from bayesdif.model.spec import Spec
from bayesdif.results.residuals.bending import Bends

_WIDTH = 100
_LONGEST_OPTION = 200
_MOST_NAMED = 12
_NOT_REPEATED = ("chains", "device", "seed")


class Misfit(NamedTuple):
    """A paragraph, and the Python that follows it. That is empty if no model would do."""

    text: str
    call: str


def misfits(model: Model, sets: Sequence[DependentSet], bends: Bends) -> list[Misfit]:
    """Nothing, where the model fits. A later call includes the earlier one's change."""
    found, smooth = [], {}
    if bent := np.flatnonzero(bends.found.any(axis=1)).tolist():
        names = [model.design.covariates[term].variable for term in bent]
        smooth = {"covariates": with_smooth(model.spec.covariates, names)}
        found.append(Misfit(" ".join(_about_bends(model, bends, bent)), call(model.spec, smooth)))
    if sets:
        changes = options_for(model, sets)
        text = " ".join(_about_sets(model, sets, changes))
        found.append(Misfit(text, "" if changes is None else call(model.spec, smooth | changes)))
    return found


def _about_bends(model: Model, bends: Bends, terms: list[int]) -> Iterator[str]:
    yield "Misfit:"
    for term in terms:
        named = (
            f"{model.responses.items[i]} (by {bends.height[term, i]:.2f})"
            for i in np.flatnonzero(bends.found[term])
        )
        along = model.design.covariates[term].variable
        yield f"DIF bends along {along} in {listing(named, _MOST_NAMED)}."
    yield "A straight line cannot show that, so it does not clear such an item. To fit a curve:"


def _about_sets(
    model: Model, sets: Sequence[DependentSet], changes: Mapping[str, Any] | None
) -> Iterator[str]:
    def named(found: DependentSet) -> str:
        return listing((model.responses.items[i] for i in found.items), _MOST_NAMED)

    traits = "a second trait" if model.items.traits == 1 else "a further trait"
    if len(sets) == 1:
        cause = f"{traits} or a passage" if len(sets[0].items) > 2 else "near-duplicates"
        yield f"Misfit: {named(sets[0])} share something that the model lacks, as with {cause}"
        yield f"(residual correlation {sets[0].correlation:.2f})."
    else:
        each = "; ".join(f"{named(found)} ({found.correlation:.2f})" for found in sets)
        yield f"Misfit: {len(sets)} sets of items each share something that the model lacks, as"
        yield "with further traits, passages or near-duplicates. With their residual correlations,"
        yield f"they are {each}."
    yield "A group that differs in what they share will seem to have DIF on them, or on the rest."
    if changes is None:
        yield "No model with these options can fit that, so analyse such items apart."
        return
    if "anchors" in changes:
        yield "The anchors could not link a further trait, so the call leaves them out."
    if "additions" in changes and set(model.additions) - {"guessing"}:
        yield "What the model added above may be a sign of the same thing. A fit with several"
        yield "traits has no such parts, other than guessing."
    if isinstance(factors := changes.get("factors"), dict) and len(factors) > 1:
        yield "A fit with so many traits can take many times as long."
    yield "To allow for it" + (", with pairs summed:" if "testlets" in changes else ":")


def call(spec: Spec, changes: Mapping[str, Any]) -> str:
    """The call that gave `spec`, with some options changed, wrapped between its values."""
    changed = Spec.combine(spec, **changes)
    options = _given(changed, set(_NOT_REPEATED))
    if spec.sampler == "program":  # It was written for the parameters of the present model.
        del options["sampler"]
    pieces = ["bd.fit(data"]
    for name, value in sorted(options.items(), key=lambda pair: _differs(spec, changed, pair[0])):
        value = value[0] if name in ("items", "covariates") and len(value) == 1 else value
        first, *rest = _literal(value)
        # A report is passed around, and a test's key may be secret.
        bulky = name == "key" or len(repr(value)) > _LONGEST_OPTION
        if bulky and not _differs(spec, changed, name):
            first, rest = f"fit.spec.{name}", []
        pieces += [f"{name}={first}", *rest]
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) + 3 > _WIDTH:
            lines[-1] += ","
            lines.append(" " * len("bd.fit(") + piece)
        else:
            lines[-1] += f", {piece}"
    return "\n".join(lines) + ")"


def _given(options: Options, left_out: set[str]) -> dict[str, Any]:
    """The options that are not at their defaults, as JSON's values."""
    defaults = {
        name: field.get_default(call_default_factory=True)
        for name, field in type(options).model_fields.items()
    }
    return {
        name: _given(options.priors, _widened(options))
        if isinstance(options, Spec) and name == "priors"
        else value
        for name, value in options.model_dump(mode="json", exclude=left_out).items()
        if getattr(options, name) != defaults[name]
    }


def _widened(spec: Spec) -> set[str]:
    """The priors that the fit chose, and that another would choose for itself."""
    return {name for name, wide in WIDE_SHAPE.items() if getattr(spec.priors, name) == wide}


def _differs(first: Spec, second: Spec, name: str) -> bool:
    return getattr(first, name) != getattr(second, name)


def _literal(value: Any) -> list[str]:
    """Python for a value of JSON, split at its commas."""
    if not (value and isinstance(value, dict | list)):
        return [repr(value)]
    if isinstance(value, list):
        pieces, brackets = [piece for each in value for piece in _literal(each)], "[]"
    else:
        pieces, brackets = [], "{}"
        for key, each in value.items():
            first, *rest = _literal(each)
            pieces += [f"{key!r}: {first}", *rest]
    pieces[0] = brackets[0] + pieces[0]
    pieces[-1] += brackets[1]
    return pieces
