"""Bands, contrasts and tests for a fit."""

from hsfd.inference.inference import Inference

__all__ = ["Inference"]
