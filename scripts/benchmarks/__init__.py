"""The suites of `scripts/benchmark.py`. Each has a function `run`."""
