"""For each op: our call, its accuracy gate, and the peers that it is timed against."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_fastlinalg as fl

from .._backends import cusolver
from .._plan.eigh import CUSOLVER_CAPTURE_LIMIT
from . import families, gates
from .timing import Work

# A loop of torch calls, which is also what torch.linalg.eigh is before 2.12, only competes on few
# matrices.
_LONGEST_LOOP = 16
_PEER_WORKSPACE_BYTES = 16 * 2**30


class Peer(NamedTuple):
    work: Work
    capturable: bool


class Contest(NamedTuple):
    ours: Work
    error: Callable[[Any], float]
    peers: dict[str, Peer]


def _bare_cusolver(A: Tensor, vectors: bool) -> Peer:
    V, w = torch.empty_like(A), A.new_empty(A.shape[:-1], dtype=A.dtype.to_real())
    status = A.new_empty(len(A), dtype=torch.int32)
    count = cusolver.chunk_size(A, w, vectors, _PEER_WORKSPACE_BYTES)

    def work() -> None:
        V.copy_(A)
        for parts in zip(V.split(count), w.split(count), status.split(count), strict=True):
            cusolver.syev_batched(*parts, vectors)

    return Peer(work, A.shape[-1] <= CUSOLVER_CAPTURE_LIMIT)


def _eigh_peers(A: Tensor, vectors: bool) -> dict[str, Peer]:
    peers = {"XsyevBatched": _bare_cusolver(A, vectors)}
    function = torch.linalg.eigh if vectors else torch.linalg.eigvalsh
    if len(A) <= _LONGEST_LOOP:
        peers["torch"] = Peer(lambda: function(A), False)
    return peers


def _eigh(A: Tensor) -> Contest:
    return Contest(lambda: fl.eigh_ex(A), lambda r: gates.eigh(A, *r[:2]), _eigh_peers(A, True))


def _eigvalsh(A: Tensor) -> Contest:
    return Contest(lambda: fl.eigvalsh(A), lambda w: gates.eigvalsh(A, w), _eigh_peers(A, False))


def _gpt2_factors(block: int) -> list[int]:
    """The sizes of Shampoo's two factors for each block of each weight of GPT-2 small."""
    layer = [(768, 2304), (768, 768), (768, 3072), (3072, 768)]
    sizes = []
    for shape in [(50257, 768), (1024, 768), *12 * layer]:
        rows, columns = ([min(block, side - i) for i in range(0, side, block)] for side in shape)
        sizes += rows * len(columns) + columns * len(rows)
    return sizes


def _foreach_gpt2(A: Tensor) -> Contest:
    """Takes the block size and the dtype from A."""
    counts = Counter(_gpt2_factors(A.shape[-1]))
    groups = [families.make("random", count, n, A.dtype, "cuda") for n, count in counts.items()]
    factors = [factor for group in groups for factor in group]
    calls = [_bare_cusolver(group, True).work for group in groups]

    def error(results: list[tuple[Tensor, ...]]) -> float:
        return max(gates.eigh(M, w, V) for M, (w, V, _) in zip(factors, results, strict=True))

    peers = {"XsyevBatched": Peer(lambda: [call() for call in calls], False)}
    return Contest(lambda: fl.foreach_eigh(factors), error, peers)


def _cholesky(A: Tensor) -> Contest:
    peers = {"torch": Peer(lambda: torch.linalg.cholesky_ex(A), True)}
    if 1 < len(A) <= _LONGEST_LOOP:
        peers["torch looped"] = Peer(lambda: [torch.linalg.cholesky_ex(M) for M in A], True)
    return Contest(lambda: fl.cholesky_ex(A), lambda r: gates.cholesky(A, r.L), peers)


def _cholesky_jittered(A: Tensor) -> Contest:
    peers = {"our cholesky_ex": Peer(lambda: fl.cholesky_ex(A), True)}
    return Contest(lambda: fl.cholesky_jittered(A), lambda r: gates.cholesky(A, r.L), peers)


def _solve(A: Tensor, columns: int) -> Contest:
    L = fl.cholesky(A)
    B = torch.randn(*A.shape[:-1], columns, dtype=A.dtype, device=A.device)

    def two_solves() -> Tensor:
        Y = torch.linalg.solve_triangular(L, B, upper=False)
        return torch.linalg.solve_triangular(L.mH, Y, upper=True)

    def error(X: Tensor) -> float:
        wide = L.to(torch.promote_types(L.dtype, torch.float64))
        return gates.solve(wide @ wide.mH, B, X, two_solves())

    peers = {"torch two solves": Peer(two_solves, True)}
    if len(A) < 2**16:
        peers["torch"] = Peer(lambda: torch.cholesky_solve(B, L), False)
    return Contest(lambda: fl.cholesky_solve(B, L), error, peers)


def _with_backward(A: Tensor, ours: Any, theirs: Any, gate: Any, capturable: bool) -> Contest:
    """Both functions return the tuple of their differentiable outputs."""

    def step(function: Any) -> tuple[Tensor, ...]:
        leaf = A.detach().requires_grad_()
        outputs = function(leaf)
        torch.autograd.grad(outputs, leaf, [x.detach() for x in outputs])
        return tuple(x.detach() for x in outputs)

    peers = {"torch": Peer(lambda: step(theirs), capturable)}
    return Contest(lambda: step(ours), lambda outputs: gate(A, *outputs), peers)


CONTESTS: dict[str, Callable[[Tensor], Contest]] = {
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
    "foreach_eigh_gpt2": _foreach_gpt2,
    "cholesky": _cholesky,
    "cholesky_jittered": _cholesky_jittered,
    "cholesky_solve": lambda A: _solve(A, 1),
    "cholesky_solve_square": lambda A: _solve(A, A.shape[-1]),
    "eigh+backward": lambda A: _with_backward(A, fl.eigh, torch.linalg.eigh, gates.eigh, False),
    "cholesky+backward": lambda A: _with_backward(
        A,
        lambda X: fl.cholesky_ex(X)[:1],
        lambda X: torch.linalg.cholesky_ex(X)[:1],
        gates.cholesky,
        True,
    ),
}
