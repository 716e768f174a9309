"""LU with partial pivoting, and the solves, inverses and determinants that stand on it."""
