"""The inverse from a Cholesky factor."""
