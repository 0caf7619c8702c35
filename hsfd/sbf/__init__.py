"""Smooth backfitting on arrays: kernels, grids, the estimating equation and its solvers.

NumPy and SciPy only. `system` sets up the equation (2.4) of Jeon and Park (2020) and solves it.
"""
