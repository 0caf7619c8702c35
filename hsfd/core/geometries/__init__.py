"""The geometries whose elements span several values, one a file."""
