"""The classical methods. Positive effects favour the focal group.

They take the data arguments of `bayesdif.fit`, and return frames whose `notes` hold the audit.
Whatever a module of this package lists in its `__all__` is public here, and on the command line.
"""

import importlib
import importlib.resources
import re
from typing import Any

# Read, not imported, so that a method waits for no other's libraries.
_MODULES = {
    name: file.name.removesuffix(".py")
    for file in importlib.resources.files(__name__).iterdir()
    if file.name.endswith(".py")
    for listed in re.findall(r"\n__all__ = \[([^]]*)]", file.read_text(encoding="utf-8"))
    for name in re.findall(r"\w+", listed)
}
__all__ = sorted(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
