"""Simulated responses for the large designs."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdif as bd

SEED = 2027


def countries(groups: int, persons: int, seed: int = SEED) -> pd.DataFrame:
    """28 items that all differ a little, and a tenth of them a lot."""
    generator = np.random.default_rng(seed)
    shape = 28, groups - 1
    dif = generator.normal(0, np.where(generator.random(shape) < 0.1, 0.8, 0.15))
    mean = generator.normal(0, 0.3, groups - 1).tolist()
    return bd.simulate([persons] * groups, 28, dif=dif.tolist(), mean=mean, seed=seed)


def complete(items: int, persons: int, family: str = "2pl", seed: int = SEED) -> pd.DataFrame:
    """Two groups answer all items, and a tenth of those have DIF."""
    dif = ([-0.7] + [0] * 9) * (items // 10)
    return bd.simulate(persons // 2, items, dif=dif, family=family, seed=seed)


def booklets(seed: int = SEED) -> pd.DataFrame:
    """200 items in 20 blocks; each of 5,000 persons gets three neighbouring blocks."""
    frame = bd.simulate(2500, 200, dif=[-0.7, 0, 0, 0, 0] * 40, seed=seed)
    first = np.random.default_rng(seed).integers(20, size=(len(frame), 1))
    given = (np.arange(200) // 10 - first) % 20 < 3
    return pd.concat([frame[["group"]], frame.iloc[:, 1:].where(given)], axis=1)


def bank(items: int, persons: int, adaptive: bool, seed: int = SEED) -> pd.DataFrame:
    """A long table with 40 items a person, drawn at random or near their estimate so far."""
    generator = np.random.default_rng(seed)
    group = np.arange(persons) % 2
    trait = generator.normal(-0.5 * group)
    slope = generator.lognormal(0.2, 0.25, items)
    difficulty = np.sort(generator.normal(-0.25, 1, items))
    shift = np.where(np.arange(items) % 10 == 5, -0.7, 0)
    grid = np.linspace(-4, 4, 33)
    log_posterior = np.tile(-(grid**2) / 2, (persons, 1))
    given, right = np.full((2, persons, 40), -1)
    for place in range(40):
        weights = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        estimate, waiting = weights @ grid / weights.sum(axis=1), np.arange(persons)
        for attempt in itertools.count():  # Nobody gets an item twice.
            drawn = generator.integers(items, size=len(waiting))
            if adaptive and attempt < 10:
                wanted = generator.normal(estimate[waiting], 0.5)
                drawn = np.searchsorted(difficulty, wanted).clip(max=items - 1)
            given[waiting, place] = drawn
            waiting = waiting[(given[waiting, :place] == drawn[:, None]).any(axis=1)]
            if not len(waiting):
                break
        item = given[:, place]
        chance = expit(slope[item] * (trait - difficulty[item]) + shift[item] * group)
        right[:, place] = generator.random(persons) < chance
        logit = slope[item, None] * (grid - difficulty[item, None])
        log_posterior += np.log(expit((2 * right[:, place, None] - 1) * logit))
    names = np.array([f"I{item:04}" for item in range(items)])
    person = np.repeat(np.arange(persons), 40)
    columns = {"person": person, "group": group[person], "item": names[given.ravel()]}
    return pd.DataFrame(columns | {"response": right.ravel()})


def with_covariates(seed: int = SEED) -> pd.DataFrame:
    """20 items x 3,000 persons, with two continuous and four binary covariates."""
    generator = np.random.default_rng(seed)
    group = np.arange(3000) % 2
    background = np.hstack(
        [generator.normal(size=(3000, 2)), generator.integers(2, size=(3000, 4))]
    )
    trait = generator.normal(-0.5 * group + background @ [0.2, -0.1, 0.3, 0, -0.2, 0])
    logit = generator.lognormal(0.2, 0.25, 20) * trait[:, None] + generator.normal(size=20)
    logit[:, :3] += np.column_stack([-0.7 * group, 0.4 * background[:, 0], -0.6 * background[:, 2]])
    answers = (generator.random(logit.shape) < expit(logit)).astype(int)
    return pd.DataFrame(
        {"group": group}
        | {f"x{k + 1}": column for k, column in enumerate(background.T)}
        | {f"I{k + 1:02}": column for k, column in enumerate(answers.T)}
    )
