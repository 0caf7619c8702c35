"""The array core: kernels, bases, the linear system and selection. No xarray."""
