"""Solves by a triangle, and by a Cholesky factor."""
