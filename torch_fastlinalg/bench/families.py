"""Named families of test matrices. Each is built in double precision and then rounded."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


class Source:
    """Seeded building blocks for a batch of n×n matrices."""

    def __init__(self, batch: int, n: int, dtype: torch.dtype, device: str, seed: int) -> None:
        self.batch, self.n, self.device = batch, n, device
        self.dtype = torch.promote_types(dtype, torch.float64)
        self.is_double = dtype is self.dtype
        self.generator = torch.Generator(device).manual_seed(seed)
        self.index = torch.arange(n, device=device, dtype=torch.float64)
        self.ramp = self.index / max(n - 1, 1)

    @functools.cached_property
    def distance(self) -> Tensor:
        return (self.index[:, None] - self.index).abs()

    def gaussian(self, columns: int) -> Tensor:
        shape = (self.batch, self.n, columns)
        return torch.randn(shape, dtype=self.dtype, device=self.device, generator=self.generator)

    def noise(self) -> Tensor:
        return self.gaussian(1)[..., 0].real

    def level(self) -> Tensor:
        """A positive number for each matrix."""
        return 0.1 + self.noise()[:, :1, None].abs()

    def symmetric(self) -> Tensor:
        G = self.gaussian(self.n)
        return (G + G.mH) / 2

    def planted(self, spectrum: Tensor) -> Tensor:
        # Cholesky QR, since torch's QR loops over a batch. The first pass is damped.
        Q = self.gaussian(self.n)
        for damping in (1e-9, 0, 0):
            R = torch.linalg.cholesky(
                Q.mH @ Q + damping * (self.distance == 0).double(), upper=True
            )
            Q = torch.linalg.solve_triangular(R, Q, upper=True, left=False)
        return (Q * spectrum[..., None, :]) @ Q.mH

    def gram(self, rank: int, damping: float) -> Tensor:
        G = self.gaussian(rank)
        A = G @ G.mH
        A.div_(rank).diagonal(dim1=-2, dim2=-1).add_(damping)
        return A

    def shuffled(self, count: int, decades: float) -> Tensor:
        """For each matrix, scales over that many decades, or twice as many in double precision."""
        shape = self.batch, count
        order = torch.rand(shape, device=self.device, generator=self.generator).argsort(-1)
        return 10 ** (-decades * (1 + self.is_double) * order.double() / max(count - 1, 1))

    def graded(self, A: Tensor, exponents: Tensor) -> Tensor:
        return A * 10**exponents * 10 ** exponents[:, None]


def _glued_wilkinson(s: Source) -> Tensor:
    coupling = torch.where(s.index[1:] % 21 == 0, 1e-6, 1.0)
    return (s.index % 21 - 10).abs().diag() + coupling.diag(1) + coupling.diag(-1)


def _zero_rows(s: Source) -> Tensor:
    X = s.gaussian(3) * (s.index[:, None] % 5 == 0)
    return X @ X.mH


def _mixed(s: Source) -> Tensor:
    dense = ("random", "even", "geometric", "clustered", "repeated", "rank-deficient")
    A = s.symmetric()
    for first, name in enumerate(dense[: s.batch]):
        part = A[first :: len(dense)]
        part.copy_(EIGH[name](Source(len(part), s.n, s.dtype, s.device, first)))
    return A


def _mixed_units(s: Source) -> Tensor:
    scales = s.shuffled(s.n, 4)
    return s.gram(4 * s.n, 0) * scales[:, None] * scales[..., None]


def _rbf(s: Source) -> Tensor:
    x = s.noise()
    return torch.exp(-0.5 * (x[:, :, None] - x[:, None, :]) ** 2) + 1e-3 * (s.distance == 0)


def _laplacian(s: Source, ring: bool) -> Tensor:
    """Of a star, or with `ring` of a wheel. Node 0 is the hub."""
    hub = s.index == 0
    edges = hub[:, None] != hub
    if ring:
        edges |= ((s.distance == 1) | (s.distance == s.n - 2)) & ~hub[:, None] & ~hub
    edges = (edges & (s.distance > 0)).double()
    return edges.sum(-1).diag() - edges


def _arrowhead(s: Source) -> Tensor:
    last = s.index == s.n - 1
    return (last[:, None] != last) * s.level() + (s.distance == 0) * s.level()


def _piecewise_constant(s: Source, pieces: int) -> Tensor:
    piece = (s.index * pieces / s.n).long()
    values = Source(s.batch, pieces, s.dtype, s.device, s.generator.initial_seed()).gram(pieces, 0)
    return values[:, piece][:, :, piece]


# With many equal entries, the roundings of a long sum all lean one way.
EQUAL_ENTRIES: dict[str, Callable[[Source], Tensor]] = {
    "ones": lambda s: s.distance >= 0,
    "constant": lambda s: s.level() * (s.distance >= 0),
    "ones-plus-identity": lambda s: 1 + (s.distance == 0).double(),
    "constant-plus-identity": lambda s: s.level() + s.level() * (s.distance == 0),
    "complete-graph": lambda s: s.n * (s.distance == 0).double() - 1,
    "star": lambda s: _laplacian(s, False),
    "wheel": lambda s: _laplacian(s, True),
    "arrowhead": _arrowhead,
    "piecewise-constant": lambda s: _piecewise_constant(s, 3),
}

EIGH: dict[str, Callable[[Source], Tensor]] = {
    "random": Source.symmetric,
    "zero": lambda s: 0 * s.distance,
    "identity": lambda s: s.distance == 0,
    "diagonal": lambda s: s.noise().diag_embed(),
    "even": lambda s: s.planted(2 * s.ramp - 1),
    "geometric": lambda s: s.planted(10 ** (-7 * s.ramp)),
    "clustered": lambda s: s.planted(torch.where(s.ramp < 1 / 3, -1, 1) + 1e-5 * s.noise()),
    "repeated": lambda s: s.planted(1 + s.index // 8),
    "rank-deficient": lambda s: s.planted((1.2 * s.ramp - 0.2) * (s.ramp >= 0.25)),
    "banded": lambda s: s.symmetric() * (s.distance <= 3),
    "graded": lambda s: s.graded(s.symmetric(), -6 * s.ramp),
    "graded-upwards": lambda s: s.graded(s.symmetric(), 6 * s.ramp),
    "mixed-units": _mixed_units,
    "wilkinson": _glued_wilkinson,
    "zero-rows": _zero_rows,
    "tiny": lambda s: s.symmetric() * 1e-30,
    "huge": lambda s: s.symmetric() * 1e30,
    "mixed": _mixed,
    **EQUAL_ENTRIES,
}

CHOLESKY: dict[str, Callable[[Source], Tensor]] = {
    "wishart": lambda s: s.gram(s.n, 0.01),
    "low-rank": lambda s: s.gram(48, 1e-4),
    "scaled-rows": lambda s: s.graded(s.gram(s.n, 0.01), 24 * s.ramp - 12),
    "rbf": _rbf,
    "brownian": lambda s: s.level() * (1 + s.index.minimum(s.index[:, None])),
    "equicorrelated": lambda s: s.level() + s.level() * (s.distance == 0),
    "block-correlated": lambda s: _piecewise_constant(s, 3) + s.level() * (s.distance == 0),
}

HERMITIAN = EIGH | CHOLESKY


def make(
    family: str, batch: int, n: int, dtype: torch.dtype, device: str = "cpu", seed: int = 0
) -> Tensor:
    """A contiguous batch of exactly Hermitian matrices."""
    A = HERMITIAN[family](Source(batch, n, dtype, device, seed))
    A = A.to(dtype).expand(batch, n, n)
    return (A + A.mH).div_(2).contiguous()


def _low_rank(s: Source, G: Tensor) -> Tensor:
    rank = min(G.shape[-2:]) // 3 + 1
    return s.gaussian(rank) @ G[:, :rank]


def _geometric(s: Source, G: Tensor) -> Tensor:
    """Singular values over 12 decades, which no scaling of rows or columns reveals."""
    count = min(G.shape[-2:])
    decay = torch.logspace(0, -12, count, dtype=torch.float64, device=s.device)
    return (s.gaussian(count) * decay) @ G[:, :count]


def _columns(G: Tensor) -> Tensor:
    return torch.arange(G.shape[-1], device=G.device)


# Each reshapes a Gaussian matrix.
RECTANGULAR: dict[str, Callable[[Source, Tensor], Tensor]] = {
    "gaussian": lambda s, G: G,
    "zero": lambda s, G: 0 * G,
    "identity": lambda s, G: s.index[:, None] == _columns(G),
    "constant": lambda s, G: s.level() + 0 * G,
    "constant-plus-identity": lambda s, G: s.level() + (s.index[:, None] == _columns(G)),
    "triangular": lambda s, G: G.triu(),
    "rank-deficient": _low_rank,
    "geometric": _geometric,
    "graded-rows": lambda s, G: G * 10 ** (12 * s.ramp[:, None]),
    "graded-columns": lambda s, G: G * 10 ** (-24 * _columns(G).double() / G.shape[-1]),
    "mixed-rows": lambda s, G: G * s.shuffled(s.n, 10)[..., None],
    "mixed-columns": lambda s, G: G * s.shuffled(G.shape[-1], 10)[:, None],
    "duplicate-columns": lambda s, G: G[..., _columns(G) // 3],
    "zero-columns": lambda s, G: G * (_columns(G) % 3 == 1),
    "zero-rows": lambda s, G: G * (s.index[:, None] % 5 == 1),
    "tiny": lambda s, G: G * 1e-30,
    "huge": lambda s, G: G * 1e30,
}


def rectangular(
    family: str, shape: tuple[int, int, int], dtype: torch.dtype, device: str = "cpu", seed: int = 0
) -> Tensor:
    batch, rows, columns = shape
    source = Source(batch, rows, dtype, device, seed)
    A = RECTANGULAR[family](source, source.gaussian(columns))
    return A.to(dtype).expand(shape).contiguous()
