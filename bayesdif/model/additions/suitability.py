"""Which additions a model can take."""

import numpy as np

from bayesdif.data.labels import per_name
from bayesdif.data.responses import Responses
from bayesdif.errors import DataError
from bayesdif.model.additions.options import ADDITIONS, OF_LATENT, OFF_SCALE
from bayesdif.model.items import Items
from bayesdif.model.spec import Spec

_FEWEST_ITEMS = 4
"""With fewer, an addition cannot be told from the items' own parameters."""


def require_suited(names: tuple[str, ...], responses: Responses, spec: Spec, items: Items) -> None:
    for name in names:
        if lack := _lack(name, responses, spec, items):
            option = 'latent="flexible"' if spec.latent == "flexible" and name == "shape" else ""
            raise DataError(f"{option or f'The addition {name!r}'} needs {lack}. Leave it out.")


def candidates(responses: Responses, spec: Spec, items: Items, keying: np.ndarray) -> list[str]:
    """Those that the data may call for."""
    if "auto" not in spec.additions or spec.sampler == "program" or items.traits > 1:
        return []
    if len(responses.items) < _FEWEST_ITEMS:
        return []
    ruled_out = set[str](OF_LATENT if spec.latent == "normal" else ())
    binary = may_guess(responses, spec)
    # A reverse-keyed item has no right answer to guess.
    if binary.sum() < _FEWEST_ITEMS or (keying[:, binary] < 0).any():
        ruled_out.add("guessing")
    if len(np.unique(items.owner[items.gaps])) < _FEWEST_ITEMS:
        ruled_out.add("style")
    if spec.anchors == ("all",) or "steps" not in spec.differ:
        ruled_out.add("style")
    return [n for n in ADDITIONS if n not in ruled_out and not _lack(n, responses, spec, items)]


def _lack(name: str, responses: Responses, spec: Spec, items: Items) -> str | None:
    """What an addition needs, and this model does not have."""
    if name != "guessing" and items.traits > 1:
        return "a model with one trait"
    if name in OFF_SCALE and items.is_continuous.any():
        return "items with categories, and no continuous ones"
    if name in ("floor", "ceiling") and any(b.family.slopes == "per step" for b in items.batches):
        return "ordered categories, which family 'nominal' does not have"
    if name == "guessing" and not may_guess(responses, spec).any():
        return "binary items whose family is not named"
    if name == "style" and not items.gaps.any():
        return "items with three or more ordered categories"
    return None


def may_guess(responses: Responses, spec: Spec) -> np.ndarray:
    """(item,): whether it is binary, without a named family."""
    named = per_name(spec.family, [*responses.items, *responses.set_aside], "item")
    return np.array([len(p) == 2 and not named[i] for i, p in enumerate(responses.points)])
