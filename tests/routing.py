"""Designs in which what a person is asked depends on earlier answers, or on a booklet."""

import numpy as np
import pandas as pd
from scipy.special import expit


def routed(design, seed, persons=1000, items=40, top=1, impact=-1.0, reverse=(), equal=False):
    """Two groups without DIF. The items in `reverse` are recoded after the test was given."""
    generator = np.random.default_rng(seed)
    group = np.arange(2 * persons) % 2
    trait = generator.normal(impact * group)
    slope = np.ones(items) if equal else generator.uniform(0.8, 2, items)
    difficulty = np.sort(generator.uniform(-2.5, 2, items))
    steps = np.linspace(-0.7, 0.7, top) if top > 1 else np.zeros(1)
    grid = np.linspace(-4, 4, 41)

    def reaching(at):
        return expit(slope[:, None] * (at[:, None, None] - difficulty[:, None] - steps))

    scores = (generator.random((len(trait), items, 1)) < reaching(trait)).sum(axis=-1)
    chances = -np.diff(reaching(grid), prepend=1, append=0)
    given, everyone, place = np.zeros(scores.shape, bool), np.arange(len(trait)), np.arange(items)
    if design == "adaptive":
        log_posterior = np.tile(-(grid**2) / 2, (len(trait), 1))
        for _ in range(items // 4):
            weights = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
            chance = expit(slope * ((weights @ grid / weights.sum(axis=1))[:, None] - difficulty))
            merit = slope**2 * chance * (1 - chance) * generator.uniform(0.5, 1, scores.shape)
            item = np.where(given, -1, merit).argmax(axis=1)
            given[everyone, item] = True
            log_posterior += np.log(chances[:, item, scores[everyone, item]].T)
    elif design == "multistage":
        given[:, ::4] = True
        for stage, levels in ((place % 4 == 2, 2), (place % 2 == 1, 4)):
            rate = ((scores - scores.mean(axis=0)) * given).sum(axis=1)
            level = np.searchsorted(np.quantile(rate, np.arange(1, levels) / levels), rate)
            given |= stage & (place * levels // items == level[:, None])
    elif design == "discontinued":  # After two failures in a row.
        stops = np.cumsum((scores[:, 1:] == 0) & (scores[:, :-1] == 0), axis=1) > 0
        given = ~np.pad(stops, ((0, 0), (2, 0)))[:, :items]
    elif design == "booklets":  # A chain, in which neighbours share two items.
        first = 4 * generator.integers((items - 2) // 4 + 1, size=(len(trait), 1))
        order = generator.permutation(items)
        given = (order >= first) & (order < first + 6)
    scores = np.where(np.isin(place, reverse), top - scores, scores)
    frame = pd.DataFrame(np.where(given, scores, np.nan), columns=[f"I{i:02}" for i in place])
    return frame.loc[:, frame.nunique() > 1].assign(group=group)
