"""The singular value decomposition."""
