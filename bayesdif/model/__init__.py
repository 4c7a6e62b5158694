"""The spec, item families, the marginal likelihood, priors and the NumPyro program."""
