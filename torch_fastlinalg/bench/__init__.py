"""The benchmark, and the matrix families and accuracy gates that it shares with the tests."""
