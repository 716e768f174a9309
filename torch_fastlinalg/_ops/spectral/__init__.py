"""Functions of Hermitian matrices. The public ones are in torch_fastlinalg.spectral."""
