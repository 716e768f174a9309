"""One line of a benchmark."""

from typing import NamedTuple

import torch


class Row(NamedTuple):
    op: str
    dtype: str
    batch: int
    n: int
    family: str
    nrhs: int = 1  # Right-hand sides.
    eager: bool = False  # Wall time of plain calls, in place of graph replays.
    rows: int = 0  # Of a matrix that need not be square. It has n columns.
    device: str = "cuda"

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def __str__(self) -> str:
        nrhs = f" with {self.nrhs} columns" * (self.nrhs > 1)
        shape = f"{self.batch}×{self.rows or self.n}×{self.n}{nrhs}"
        how = " cpu" if self.device == "cpu" else " eager" * self.eager
        return f"{self.op} {self.dtype} {shape} {self.family}{how}"
