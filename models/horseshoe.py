"""A model of your own: a horseshoe prior on the items' shifts, and no other differences.

    python models/horseshoe.py

Copy this file and change `horseshoe`. docs/own-models.md lists what a program may set.
"""

import numpyro
import numpyro.distributions as dist

import bayesdif as bd


def horseshoe(likelihood: bd.Likelihood) -> None:
    # There is a row for each focal group or covariate term, and a value for each item.
    rows, items = likelihood.shapes["shift_difference"]
    overall = numpyro.sample("overall", dist.HalfCauchy(0.1).expand([rows, 1]))
    local = numpyro.sample("local", dist.HalfCauchy(1.0).expand([rows, items]))
    # NUTS mixes better on standard normals that are scaled afterwards.
    standard = numpyro.sample("standard", dist.Normal().expand([rows, items]))
    # It is regularized: no shift's SD is above 2 logits.
    scale = ((overall * local) ** -2 + 2.0**-2) ** -0.5

    # What is not named here, such as the items' slopes, keeps its default prior.
    likelihood.observe(shift_difference=scale * standard, slope_difference=0.0)


if __name__ == "__main__":
    data = bd.simulate(n=600, items=6, dif=[-1.2], seed=1)
    fit = bd.fit(data, group="group", program=horseshoe, seed=1)
    print(fit)
    print(fit.check())
    print(fit.draws["program"]["overall"].median().item())
