"""The terms of a Gaussian's log-density."""
