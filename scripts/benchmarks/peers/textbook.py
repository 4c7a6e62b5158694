"""The textbook baseline: stock NUTS with a latent trait per person.

The priors are bayesdif's defaults (a spike and a slab on each item's slope and
intercept difference), the start comes from the data, and the precision is JAX's
default, as a careful NumPyro user would have it.

    python textbook.py data.csv WARMUP DRAWS

The file has the group in its first column and items scored from 0 in the others.
"""

import json
import os
import sys
import time
from typing import Any

import arviz_stats.base
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import random
from numpyro.infer import MCMC, NUTS, init_to_value


def sparse(name: str, count: int, slab: float) -> Any:
    share = numpyro.sample(f"{name}_share", dist.Beta(1.0, 3.0))
    mixture = dist.MixtureSameFamily(
        dist.Categorical(jnp.stack([1 - share, share])), dist.Normal(0.0, jnp.array([0.05, slab]))
    )
    return numpyro.sample(name, mixture.expand([count]))


def model(scores: Any, answered: Any, focal: Any, categories: int) -> None:
    persons, items = scores.shape
    slope = numpyro.sample("slope", dist.Normal(1.0, 1.5).expand([items]))
    location = numpyro.sample("location", dist.Normal(0.0, 3.0).expand([items]))
    slope = slope + focal[:, None] * sparse("slope_difference", items, 0.5)
    location = location + focal[:, None] * sparse("shift", items, 0.8)
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.5))
    log_sd = numpyro.sample("log_sd", dist.Normal(0.0, 0.5))
    standard = numpyro.sample("trait", dist.Normal().expand([persons]))
    eta = slope * (focal * mean + jnp.exp(focal * log_sd) * standard)[:, None] + location
    if categories == 2:
        responses = dist.Bernoulli(logits=eta)
    else:
        gaps = numpyro.sample("log_gap", dist.Normal().expand([items, categories - 2]))
        cuts = jnp.pad(jnp.cumsum(jnp.exp(gaps), axis=1), ((0, 0), (1, 0)))
        responses = dist.OrderedLogistic(eta, cuts - cuts.mean(axis=1, keepdims=True))
    numpyro.sample("scores", responses.mask(answered), obs=scores)


def main(path: str, warmup: int, draws: int) -> None:
    frame = pd.read_csv(path)
    groups, items = frame.iloc[:, 0], frame.iloc[:, 1:]
    focal = (groups != groups.mode()[0]).to_numpy(float)
    categories = int(items.max().max()) + 1
    total, rate = items.mean(axis=1), items.mean() / (categories - 1)
    start = {
        "slope": np.ones(items.shape[1]),
        "location": np.log(rate / (1 - rate)).to_numpy(),
        "trait": ((total - total.mean()) / total.std()).to_numpy(),
        "log_gap": np.zeros((items.shape[1], categories - 2)),
        **dict.fromkeys(["slope_difference", "shift"], np.zeros(items.shape[1])),
        **dict.fromkeys(["mean", "log_sd"], 0.0),
    }
    answered = True if items.notna().all(axis=None) else items.notna().to_numpy()
    data = items.fillna(0).to_numpy(int), answered, focal, categories
    time_nuts(model, start, data, warmup, draws)


def time_nuts(model: Any, start: dict[str, Any], data: Any, warmup: int, draws: int) -> None:
    """Print the seconds, and the smallest bulk ESS among the sites in `start` but the traits."""
    if hasattr(os, "sched_setaffinity"):
        # One chain gains little from a second core, whose waiting would count against it.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cpu, wall = time.process_time(), time.perf_counter()
    kernel = NUTS(model, init_strategy=init_to_value(values=start))
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(random.key(1), *data)
    samples = {name: np.asarray(value) for name, value in mcmc.get_samples().items()}
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    columns = np.column_stack(
        [
            value.reshape(draws, -1)
            for name, value in samples.items()
            if name in start and name != "trait"
        ]
    )
    ess = arviz_stats.base.array_stats.ess(columns.T[:, None], method="bulk")
    print(json.dumps({"cpu": cpu, "wall": wall, "ess": float(ess.min())}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
