"""What the responses say that the fitted model does not: score tests at the posterior mean."""
