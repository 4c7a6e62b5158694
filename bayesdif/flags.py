"""The text of command-line flags as Python options."""

import tomllib
from typing import Any

from bayesdif.errors import DataError

_LISTS = (
    "items",
    "anchors",
    "nuisance",
    "differ",
    "match",
    "partial",
    "covariates",
    "bounds",
    "dmacs_bounds",
)
_PER_ITEM_LISTS = ("missing", "wrong", "categories", "testlets", "factors")
_PER_ITEM_CHOICES = ("family", "link")


def split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def as_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Flags as the arguments of `bayesdif.fit`, or of a classical method."""
    options = flags | {name: split(flags[name]) for name in _LISTS if name in flags}
    for name in set(_PER_ITEM_LISTS + _PER_ITEM_CHOICES) & set(flags):
        given: dict[str, Any] = {}
        # A value for all items goes first, so that those for single items override it.
        for text in sorted(flags[name], key=lambda text: "=" in text):
            target, _, value = text.rpartition("=")
            given.setdefault(target or "*", []).extend(split([value]))
        if name in _PER_ITEM_CHOICES:
            given = {target: ",".join(values) for target, values in given.items()}
        options[name] = given["*"] if list(given) == ["*"] else given
    if isinstance(options.get("factors"), list):
        options["factors"] = ",".join(options["factors"])
    return options | ({"priors": _priors(flags["priors"])} if "priors" in flags else {})


def _priors(texts: list[str]) -> dict[str, Any]:
    priors: dict[str, Any] = {}
    for text in texts:
        path, _, value = text.partition("=")
        name, _, part = path.partition(".")
        if not part:
            priors[name] = split([value]) if "," in value else value
        elif isinstance(priors.setdefault(name, {}), dict):
            priors[name][part] = value
        else:
            raise DataError(f"--priors gives '{name}' both whole and in part. Keep one.")
    return priors


def further_options(texts: list[str]) -> dict[str, Any]:
    """NAME=VALUE, where the value is read as in a TOML file, or else as text."""
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise DataError(f"--option takes NAME=VALUE, not '{text}'.")
        try:
            parsed = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            parsed = split([value]) if "," in value else value
        options[name.strip().replace("-", "_")] = parsed
    return options
