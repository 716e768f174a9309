"""The Cholesky factorisation, with and without jitter."""
