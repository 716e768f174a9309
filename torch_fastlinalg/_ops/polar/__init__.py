"""The polar decomposition."""
