"""Bands, contrasts and tests for a fit."""

from hsfd.inference.inference import Inference
from hsfd.inference.reading import infer

__all__ = ["Inference", "infer"]
