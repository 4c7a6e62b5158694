"""The textbook baseline for Camilli's design: stock NUTS with two latent traits per person.

The model and the priors are those of bayesdif with anchors="all" and the probit link.

    python textbook_traits.py data.csv WARMUP DRAWS
"""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr
from textbook import time_nuts


def model(signs: Any, focal: Any) -> None:
    target = numpyro.sample("target", dist.Normal(1.0, 1.5).expand([10]))
    nuisance = jnp.pad(numpyro.sample("nuisance", dist.Normal(0.5, 1.0).expand([5])), (5, 0))
    location = numpyro.sample("location", dist.Normal(0.0, 3.0).expand([10]))
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.5).expand([2]))
    log_sd = numpyro.sample("log_sd", dist.Normal(0.0, 0.5).expand([2]))
    lean = numpyro.sample("lean", dist.Normal(0.0, 0.707))
    z = numpyro.sample("trait", dist.Normal().expand([2, len(signs)]))
    trait = focal * mean[:, None] + jnp.exp(focal * log_sd[:, None]) * z
    eta = jnp.outer(trait[0], target) + jnp.outer(trait[1] + focal * lean * z[0], nuisance)
    numpyro.factor("scores", log_ndtr(signs * (eta + location) / 1.702).sum())


if __name__ == "__main__":
    frame = pd.read_csv(sys.argv[1])
    signs = 2 * frame.iloc[:, 1:].to_numpy(float) - 1
    start = {
        "target": np.ones(10),
        "nuisance": np.full(5, 0.7),
        "location": np.zeros(10),
        "mean": np.zeros(2),
        "log_sd": np.zeros(2),
        "lean": 0.0,
        "trait": np.array([signs[:, :5].mean(axis=1), signs[:, 5:].mean(axis=1) / 2]),
    }
    focal = (frame["group"] == "G2").to_numpy(float)
    time_nuts(model, start, (signs, focal), int(sys.argv[2]), int(sys.argv[3]))
