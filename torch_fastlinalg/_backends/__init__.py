"""Computes the ops: a backend fills the results that an op has laid out."""
