"""The plain record of a posterior. Tables, checks, figures and saved files are made from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdif.effects.decisions import Direct
from bayesdif.inference.chains import Variables
from bayesdif.inference.diagnostics import Convergence
from bayesdif.model.build import Model
from bayesdif.results.contrasts import Contrasts, contrasts
from bayesdif.version import __version__

_CHAINS_APART = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A model and its draws. Every array is (chain, draw, ...)."""

    model: Model
    position: np.ndarray
    """The parameters, in the slots that the model's table gives them."""
    hyperparameters: Variables
    """Their sites, and each `{kind}_indicator`. Fits saved in formats 1 and 2 have none."""
    statistics: Variables
    """The sampler's, by their names in ArviZ."""
    custom_sites: Variables
    """Those of a user's own program."""
    reported: Variables
    """The quantities that had to converge: see `reported.py`."""
    convergence: Convergence
    device: str
    release: str = __version__
    """Of bayesdif, when the draws were made."""
    own_inference: bool = False
    """Whether the user ran the sampler."""
    direct: Direct | None = None
    """For `contrasts`, without the axes of the draws. If None, the tables work it out."""

    @cached_property
    def contrasts(self) -> Contrasts:
        """The comparisons that `reported` holds."""
        return contrasts(self.model, self.model.responses.reference)

    @property
    def chains_agree(self) -> bool:
        """Roughly. The mean of chains that lie apart fits nothing, so misfit there is no news."""
        return self.convergence.rhat < _CHAINS_APART

    @property
    def positions(self) -> np.ndarray:
        """(draw, slot), with the chains end to end."""
        return _pooled(self.position)

    def pooled(self, name: str) -> np.ndarray:
        """A reported quantity with its chains end to end: (draw, profile, ...)."""
        return _pooled(self.reported[name]).astype(float, copy=False)

    def of_contrasts(self, name: str) -> np.ndarray:
        """The same, without the reference: (draw, contrast, ...)."""
        return _pooled(self.reported[name])[:, self.contrasts.profiles].astype(float, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What the layers below the API know of a `Fit` that a user hands them."""

    posterior: Posterior


def _pooled(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[2:])
