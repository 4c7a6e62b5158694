"""The item-by-item sampler. `sweep.py` gives the method."""
