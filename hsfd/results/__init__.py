"""The fitted model, its components and its display."""
