"""A folder for each family of ops: see "Adding an op" in docs/architecture.md.

The timings beside the plans' thresholds are from an H100.
"""
