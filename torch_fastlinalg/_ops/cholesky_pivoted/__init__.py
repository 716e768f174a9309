"""Cholesky with diagonal pivoting."""
