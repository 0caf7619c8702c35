"""Smooth backfitting on arrays: kernels, grids, the estimating equation and its solvers.

NumPy and SciPy only. `estimating_equation` sets up and solves (2.4) of Jeon and Park (2020).
"""
