"""Uncertainty on arrays: a bias-reduced reference fit, a model of the noise, and tests."""
