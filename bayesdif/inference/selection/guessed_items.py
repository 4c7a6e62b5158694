"""Which items cannot be guessed, as the open questions of a test that also has options.

On the logit scale an asymptote of 0 is out of reach, so such items keep two parameters.
"""

import numpy as np
from scipy.special import betaln, expit, logsumexp

from bayesdif.inference.mode import Mode
from bayesdif.inference.size import AnyExpansion
from bayesdif.model.additions.suitability import may_guess
from bayesdif.model.build import Model
from bayesdif.model.likelihood.quadrature import normal_grid
from bayesdif.model.parameters.rows import where

_SHARES = np.linspace(0.025, 0.975, 20)[:, None]
_NODES, _LOG_WEIGHTS = map(np.asarray, normal_grid(41, 4.0))


def unguessed_items(mode: Mode, expansion: AnyExpansion, sd: np.ndarray) -> tuple[int, ...]:
    """The model's own, and those that its mode speaks against. At least one item stays guessed."""
    model = mode.model
    rows = model.table.sites["guessing"]
    rows = where(rows, may_guess(model.responses, model.spec)[rows.owner])
    prior, factor = rows.prior[0], expansion.under(mode.prior.with_sd(sd))
    logit, variance = factor.mean()[rows.slot], factor.variances()[rows.slot]
    # The likelihood is far closer to quadratic in the asymptote than in its logit.
    asymptote, pull = expit(logit), (logit - prior.mean) / prior.sd**2
    information = np.maximum(1 / variance - prior.sd**-2 + pull * (1 - 2 * asymptote), 0)

    def log_likelihood(other: np.ndarray | float) -> np.ndarray:
        step = (other - asymptote) / (asymptote * (1 - asymptote))
        return pull * step - 0.5 * information * step**2

    usual = log_likelihood(expit(prior.mean + prior.sd * _NODES)[:, None])
    log_ratio = logsumexp(usual + _LOG_WEIGHTS[:, None], axis=0) - log_likelihood(0.0)
    # Items that say little follow the others, through the share that can be guessed.
    log_odds = log_ratio + np.log(_SHARES / (1 - _SHARES))
    count = len(rows) + len(model.unguessed)
    of_share = np.logaddexp(0, log_odds).sum(axis=1) + count * np.log1p(-_SHARES[:, 0])
    log_odds = log_odds[of_share.argmax()]
    dropped = rows.owner[log_odds < min(0, log_odds.max())]
    return tuple(sorted([*model.unguessed, *dropped.tolist()]))


def log_prior_of_choice(model: Model) -> float:
    """Of which items are guessed, against all being so, under a uniform prior on their share."""
    count, without = may_guess(model.responses, model.spec).sum(), len(model.unguessed)
    return float(betaln(1 + count - without, 1 + without) - betaln(1 + count, 1))
