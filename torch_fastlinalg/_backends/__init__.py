"""Runs plans. Backends read lower triangles only and fill outputs that the op has allocated."""
