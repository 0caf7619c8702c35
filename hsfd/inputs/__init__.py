"""Reading predictors and matching them to the samples of a response."""

from hsfd.inputs.alignment import (
    Alignment,
    Samples,
    Stamps,
    match_samples,
    match_values,
    read_samples,
)
from hsfd.inputs.labels import Align
from hsfd.inputs.predictors import Predictor, parse_dates, read_predictor

__all__ = [
    "Align",
    "Alignment",
    "Predictor",
    "Samples",
    "Stamps",
    "match_samples",
    "match_values",
    "parse_dates",
    "read_predictor",
    "read_samples",
]
