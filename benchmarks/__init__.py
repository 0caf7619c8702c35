"""Accuracy and speed of hsfd beside its peers. Run each with `python -m benchmarks.<name>`."""
