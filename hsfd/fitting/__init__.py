"""The four steps of a fit: in `fitting`, and in `by_cell` where each cell has its own system."""
