"""Choosing bandwidths and degrees: `selector` runs the default rule, or the user's folds."""
