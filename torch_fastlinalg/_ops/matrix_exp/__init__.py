"""The exponential of general matrices."""
