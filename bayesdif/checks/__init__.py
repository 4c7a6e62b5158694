"""Predictive checks and model comparison."""
