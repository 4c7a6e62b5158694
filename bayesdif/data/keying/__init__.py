"""Which items run against the others, before any model is built."""
