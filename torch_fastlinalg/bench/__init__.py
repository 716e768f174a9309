"""The benchmark, and the matrix families and accuracy tolerances that it shares with the tests."""
