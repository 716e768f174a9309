"""The eigendecomposition of general matrices."""
