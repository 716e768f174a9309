"""For each op: our call, its accuracy tolerance, and the baselines that it is timed against."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

import torch_fastlinalg as fl

from .._ops.eigh.cusolver import CUSOLVER_CAPTURE_LIMIT
from . import families, general, lu, rectangular, steps, tolerances
from .baselines import bare_eigh, bare_potrf, bare_syevd, pivoted_cholesky
from .case import Baseline, Case, looping

# A loop of torch calls, which is also what torch.linalg.eigh is before 2.12, only competes on few
# matrices.
_LONGEST_LOOP = 16


def _bare_cusolver(A: Tensor, vectors: bool) -> Baseline:
    return Baseline(lambda: bare_eigh(A, vectors), A.shape[-1] <= CUSOLVER_CAPTURE_LIMIT)


def _eigh_baselines(A: Tensor, vectors: bool) -> dict[str, Baseline]:
    function = torch.linalg.eigh if vectors else torch.linalg.eigvalsh
    baselines = {"XsyevBatched": _bare_cusolver(A, vectors)} if A.is_cuda else {}
    if len(A) <= _LONGEST_LOOP or A.is_cpu:
        baselines["torch"] = looping(function, A, 2 if A.is_cuda and A.shape[-1] > 1024 else len(A))
    if len(A) == 1 and A.is_cuda:
        baselines["Xsyevd"] = Baseline(lambda: bare_syevd(A[0], vectors), False)
    return baselines


def _eigh(A: Tensor) -> Case:
    return Case(
        lambda: fl.eigh_ex(A), lambda r: tolerances.eigh(A, *r[:2]), _eigh_baselines(A, True)
    )


def _eigvalsh(A: Tensor) -> Case:
    return Case(
        lambda: fl.eigvalsh(A), lambda w: tolerances.eigvalsh(A, w), _eigh_baselines(A, False)
    )


def _top_pairs(A: Tensor, count: int = 16) -> Case:
    def error(r: fl.EighEx) -> float:
        values = tolerances.eigvalsh(A[:4], r.eigenvalues[:4], slice(-count, None))
        return max(values, tolerances.eigh(A, *r[:2]))

    subset = -min(count, A.shape[-1]), None
    return Case(lambda: fl.eigh_ex(A, subset_by_index=subset), error, _eigh_baselines(A, True))


def _gpt2_factors(block: int) -> list[int]:
    """The sizes of Shampoo's two factors for each block of each weight of GPT-2 small."""
    layer = [(768, 2304), (768, 768), (768, 3072), (3072, 768)]
    sizes = []
    for shape in [(50257, 768), (1024, 768), *12 * layer]:
        rows, columns = ([min(block, side - i) for i in range(0, side, block)] for side in shape)
        sizes += rows * len(columns) + columns * len(rows)
    return sizes


def _foreach_gpt2(A: Tensor) -> Case:
    """Takes the block size and the dtype from A."""
    counts = Counter(_gpt2_factors(A.shape[-1]))
    groups = [families.make("random", count, n, A.dtype, "cuda") for n, count in counts.items()]
    factors = [factor for group in groups for factor in group]
    calls = [_bare_cusolver(group, True).work for group in groups]

    def error(results: list[tuple[Tensor, ...]]) -> float:
        return max(tolerances.eigh(M, w, V) for M, (w, V, _) in zip(factors, results, strict=True))

    baselines = {"XsyevBatched": Baseline(lambda: [call() for call in calls], False)}
    return Case(lambda: fl.foreach_eigh(factors), error, baselines)


def _cholesky(A: Tensor) -> Case:
    baselines = {"torch": Baseline(lambda: torch.linalg.cholesky_ex(A), True)}
    if len(A) == 1 and A.is_cuda:
        baselines["Xpotrf"] = Baseline(lambda: bare_potrf(A[0]), True)
    if A.is_cuda and 1 < len(A) <= _LONGEST_LOOP and A.shape[-1] > 32:
        baselines["torch looped"] = Baseline(lambda: [torch.linalg.cholesky_ex(M) for M in A], True)
    return Case(lambda: fl.cholesky_ex(A), lambda r: tolerances.cholesky(A, r.L), baselines)


def _cholesky_jittered(A: Tensor) -> Case:
    baselines = {"our cholesky_ex": Baseline(lambda: fl.cholesky_ex(A), True)}
    return Case(lambda: fl.cholesky_jittered(A), lambda r: tolerances.cholesky(A, r.L), baselines)


def _cholesky_update(A: Tensor, vectors: int) -> Case:
    L, V = fl.cholesky(A), torch.randn(*A.shape[:-1], vectors, dtype=A.dtype, device=A.device)
    baselines = {"torch": Baseline(lambda: torch.linalg.cholesky_ex(A.baddbmm(V, V.mH)), True)}
    return Case(
        lambda: fl.cholesky_update(L, V), lambda r: tolerances.cholesky_update(L, V, r.L), baselines
    )


def _cholesky_pivoted(A: Tensor, rank: int = 64) -> Case:
    rank = min(rank, A.shape[-1])
    baselines = {"torch loop": Baseline(lambda: pivoted_cholesky(A, rank), True)}
    return Case(
        lambda: fl.cholesky_pivoted(A, rank),
        lambda r: tolerances.cholesky_pivoted(A, *r[:2]),
        baselines,
    )


def _solve(A: Tensor, columns: int) -> Case:
    L = fl.cholesky(A)
    B = torch.randn(*A.shape[:-1], columns, dtype=A.dtype, device=A.device)

    def two_solves() -> Tensor:
        Y = torch.linalg.solve_triangular(L, B, upper=False)
        return torch.linalg.solve_triangular(L.mH, Y, upper=True)

    def error(X: Tensor) -> float:
        return tolerances.cholesky_solve(L, B, X, two_solves())

    baselines = {"torch two solves": Baseline(two_solves, True)}
    if len(A) < 2**16:
        baselines["torch"] = Baseline(lambda: torch.cholesky_solve(B, L), False)
    return Case(lambda: fl.cholesky_solve(B, L), error, baselines)


def _raising_cholesky(A: Tensor) -> Case:
    baselines = {"torch": Baseline(lambda: torch.linalg.cholesky(A), False)}
    return Case(lambda: fl.cholesky(A), lambda L: tolerances.cholesky(A, L), baselines)


def _eigh_ex(A: Tensor) -> Case:
    return _eigh(A)._replace(baselines={"torch": Baseline(lambda: torch.linalg.eigh(A), False)})


# Each takes the matrices and the number of right-hand sides.
CASES: dict[str, Callable[[Tensor, int], Case]] = {
    "eigh": lambda A, _: _eigh(A),
    "eigh_ex": lambda A, _: _eigh_ex(A),
    "eigvalsh": lambda A, _: _eigvalsh(A),
    "eigh_top": lambda A, _: _top_pairs(A),
    "foreach_eigh_gpt2": lambda A, _: _foreach_gpt2(A),
    "cholesky": lambda A, _: _cholesky(A),
    "cholesky_raising": lambda A, _: _raising_cholesky(A),
    "cholesky_jittered": lambda A, _: _cholesky_jittered(A),
    "cholesky_update": _cholesky_update,
    "cholesky_update_square": lambda A, _: _cholesky_update(A, A.shape[-1]),
    "cholesky_pivoted": lambda A, _: _cholesky_pivoted(A),
    "cholesky_solve": _solve,
    "cholesky_solve_square": lambda A, _: _solve(A, A.shape[-1]),
    "shared_solve": steps.shared_solve,
    "cholesky_inverse": steps.inverse,
    "matmul": steps.matmul,
    "eigh+backward": steps.eigh,
    "cholesky+backward": steps.cholesky,
    "gaussian+backward": steps.gaussian,
    "power+backward": steps.power,
    "solve+backward": steps.solve,
    "override": steps.override,
    "normal_log_prob": steps.normal_log_prob,
    "exact_gp": steps.exact_gp,
    **rectangular.CASES,
    **lu.CASES,
    **general.CASES,
}
