import gc
import os

from platformdirs import user_cache_path

# Before JAX and NumPy are imported, and inherited by the commands that the tests run. Workers,
# later runs and other checkouts share what was compiled.
# Two workers have no cores to spare for BLAS.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    cache = user_cache_path("bayesdif-tests", ensure_exists=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import numpy as np
import pytest
from hypothesis import settings

import bayesdif as bd

gc.set_threshold(200_000)  # Tracing makes many objects, and little garbage.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def planted():
    """Four of twelve items differ: I01 and I02 against G2, I03 for it, and I04 crosses."""
    return bd.simulate(2500, 12, dif=[-1.0, -0.55, 0.9], slope_dif={"I04": -0.8}, sd=1.2, seed=11)


@pytest.fixture(scope="session")
def planted_fit(planted):
    return bd.fit(planted, group="group", seed=1)


@pytest.fixture(scope="session")
def aggression_fit():
    frame = bd.datasets.verbal_aggression()
    return bd.fit(frame, items="S*", group="gender", latent="normal", seed=1)


@pytest.fixture(scope="session")
def many_groups():
    """Six groups with rising means. I01 is against G3, and G6 was never given I08."""
    frame = bd.simulate(
        [700] * 6, 8, dif={"I01": [0, -1.2, 0, 0, 0]}, mean=np.linspace(0.3, 1.5, 5), seed=5
    )
    return frame.assign(I08=frame["I08"].where(frame["group"] != "G6"))


@pytest.fixture(scope="session")
def many_groups_fit(many_groups):
    return bd.fit(many_groups, group="group", seed=1)
