"""Low-rank updates of a Cholesky factor."""
