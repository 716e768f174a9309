"""One record for each op. The generic tests, the soak and the sanitizer all run from these."""

from collections.abc import Callable
from dataclasses import dataclass, field

import draws
import graded_draws
import gradient_draws
import torch
from torch.utils._pytree import tree_leaves

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


@dataclass(frozen=True)
class OpInfo:
    name: str
    # Each takes positive definite matrices, and one n×k matrix. The first also gets compiled.
    calls: list[Callable]
    # Smooth functions of general 3×3 matrices with a large diagonal, and of others with none.
    smooth: dict[str, Callable] = field(default_factory=dict)
    # The same, but first given `fl` or `torch.linalg`, which must agree.
    like_torch: dict[str, Callable] = field(default_factory=dict)
    # Seeded random cases, for each kind of soak.
    tolerances: tuple[Callable, ...] = ()
    graded: tuple[Callable, ...] = ()
    gradients: tuple[Callable, ...] = ()
    emulated_size: int = 40  # The largest that the generic tests give the emulator.
    largest: int | None = None  # That our kernels serve.


def hermitian(X):
    return X + X.mH


def phase_free(w, V):
    return w, V * V[..., :1, :].conj()


def singular_parts(U, S, Vh):
    return S, U[..., :, None, : S.shape[-1]] * Vh.mT[..., None, :, : S.shape[-1]]


def order_free(w, V):
    return (w * w).sum(-1), (V.abs() * w.unsqueeze(-2)).sum(-1)


def top_level(lib):
    return torch if lib is torch.linalg else lib


def shifted(A, amount):
    return A + amount * torch.ones_like(A[..., 0]).diag_embed()


OPS = [
    OpInfo(
        "eigh",
        [lambda A, B: fl.eigh(A, "U"), lambda A, B: fl.eigh(A, subset_by_index=(0, 1))],
        smooth={
            "subset": lambda A, B: phase_free(*fl.eigh(hermitian(A), subset_by_index=(-2, None)))
        },
        like_torch={
            "lower": lambda lib, A, B: phase_free(*lib.eigh(hermitian(A))),
            "upper": lambda lib, A, B: phase_free(*lib.eigh(hermitian(A), "U")),
        },
        tolerances=(draws.eigh, draws.subset),
        graded=(graded_draws.graded_eigh,),
        gradients=(gradient_draws.eigh,),
    ),
    OpInfo(
        "eigh_ex",
        [lambda A, B: fl.eigh_ex(A, subset_by_index=(-1, None)), lambda A, B: fl.eigh_ex(A)],
        smooth={"all": lambda A, B: fl.eigh_ex(hermitian(A))[:2]},
        emulated_size=147,
    ),
    OpInfo(
        "eigvalsh",
        [lambda A, B: fl.eigvalsh(A)],
        smooth={"subset": lambda A, B: fl.eigvalsh(hermitian(A), subset_by_index=(0, 1))},
        like_torch={"all": lambda lib, A, B: lib.eigvalsh(hermitian(A))},
        tolerances=(draws.eigvalsh,),
        emulated_size=147,
    ),
    OpInfo(
        "spectral",
        [
            lambda A, B: fl.spectral.log(A),
            lambda A, B: fl.spectral.power(A, -0.5, eps=0.1),
            lambda A, B: fl.spectral.apply(A, torch.sin),
        ],
        smooth={"power": lambda A, B: fl.spectral.power(hermitian(A), -0.5)},
        gradients=(gradient_draws.spectral,),
    ),
    OpInfo(
        "cholesky",
        [lambda A, B: fl.cholesky(A, upper=True)],
        like_torch={"lower": lambda lib, A, B: lib.cholesky(hermitian(A))},
        tolerances=(draws.cholesky,),
        gradients=(gradient_draws.factors,),
    ),
    OpInfo(
        "cholesky_ex",
        [lambda A, B: fl.cholesky_ex(A)],
        like_torch={"upper": lambda lib, A, B: lib.cholesky_ex(hermitian(A), upper=True).L},
        emulated_size=147,
    ),
    OpInfo(
        "cholesky_jittered",
        [
            lambda A, B: fl.cholesky_jittered(A),
            lambda A, B: fl.cholesky_jittered(A - 1, jitter=3.0, relative=False),
        ],
        # The matrices are indefinite, so that jitter is needed.
        smooth={
            "relative": lambda A, B: fl.cholesky_jittered(hermitian(A + 9 * B), jitter=20.0)[:2],
            "absolute": lambda A, B: fl.cholesky_jittered(
                hermitian(B), jitter=20.0, relative=False, upper=True
            )[:2],
        },
        emulated_size=147,
    ),
    OpInfo(
        "cholesky_solve",
        [
            lambda A, B: fl.cholesky_solve(B, A),
            lambda A, B: fl.cholesky_solve(A[..., :70], A, True),
        ],
        like_torch={
            "lower": lambda lib, A, B: top_level(lib).cholesky_solve(B, A[0].tril()),
            "upper": lambda lib, A, B: top_level(lib).cholesky_solve(B[0], A.triu(), True),
        },
        tolerances=(draws.solve,),
        emulated_size=147,
    ),
    OpInfo(
        "solve_triangular",
        [lambda A, B: fl.solve_triangular(A, B.mT, upper=True, left=False)],
        like_torch={
            "left": lambda lib, A, B: lib.solve_triangular(A, B[0], upper=False),
            "right": lambda lib, A, B: lib.solve_triangular(A[0], B, upper=True, left=False),
            "unit": lambda lib, A, B: lib.solve_triangular(A, B, upper=True, unitriangular=True),
        },
        emulated_size=147,
    ),
    OpInfo(
        "cholesky_inverse",
        [lambda A, B: fl.cholesky_inverse(A)],
        smooth={
            "lower": lambda A, B: fl.cholesky_inverse(A),
            "upper": lambda A, B: fl.cholesky_inverse(A, True),
        },
    ),
    OpInfo(
        "inv_quad_logdet",
        [
            lambda A, B: fl.inv_quad_logdet(A, B),
            lambda A, B: fl.inv_quad_logdet(shifted(fl.matmul(B, B.mH), 1), A).inv_quad,
        ],
        smooth={
            "each": lambda A, B: fl.inv_quad_logdet(hermitian(A), B)[:2],
            "shared": lambda A, B: fl.inv_quad_logdet(hermitian(A[0]), B)[:2],
            "swapped": lambda A, B: fl.inv_quad_logdet(B[0] @ B[0].mH + 1, A)[:2],
        },
    ),
    OpInfo(
        "matmul",
        [lambda A, B: fl.matmul(A, B), lambda A, B: fl.matmul(B.mT, A)],
        smooth={"outer": lambda A, B: fl.matmul(A[:, None], B[..., :2])},
    ),
    OpInfo(
        "cholesky_update",
        [lambda A, B: fl.cholesky_update(A, B)],
        smooth={
            "up": lambda A, B: fl.cholesky_update(A, B[0, :, :2]).L,
            "down": lambda A, B: fl.cholesky_update(A[0], B / 2, downdate=True, upper=True).L,
        },
        tolerances=(draws.update,),
        emulated_size=147,
    ),
    OpInfo(
        "cholesky_pivoted",
        [lambda A, B: fl.cholesky_pivoted(A, 2), lambda A, B: fl.cholesky_pivoted(A, 7)],
        smooth={
            "truncated": lambda A, B: fl.cholesky_pivoted(hermitian(A), 2).L,
            "singular": lambda A, B: fl.cholesky_pivoted(A[..., :2] @ A[..., :2].mH, tol=1e-9).L,
        },
        tolerances=(draws.pivoted,),
        gradients=(gradient_draws.pivoted,),
        emulated_size=147,
    ),
    OpInfo(
        "lu_factor",
        [lambda A, B: fl.lu_factor(A), lambda A, B: fl.lu_factor(A[..., 1:] - 1)],
        like_torch={
            "square": lambda lib, A, B: lib.lu_factor(A.flip(-2)).LU,
            "tall": lambda lib, A, B: lib.lu_factor(A.flip(-2)[..., :2]).LU,
            "wide": lambda lib, A, B: lib.lu_factor(A[..., :2, :].flip(-2)).LU,
        },
        tolerances=(draws.lu,),
    ),
    OpInfo(
        "lu_factor_ex",
        [lambda A, B: fl.lu_factor_ex(A - 1)],
        smooth={"square": lambda A, B: fl.lu_factor_ex(A).LU},
        emulated_size=147,
    ),
    OpInfo(
        "lu_solve",
        [
            lambda A, B: fl.lu_solve(*fl.lu_factor(A), B),
            lambda A, B: fl.lu_solve(*fl.lu_factor(A - 1), B.mT, left=False),
        ],
        like_torch={
            "left": lambda lib, A, B: lib.lu_solve(*lib.lu_factor(A[0].flip(0)), B),
            "right": lambda lib, A, B: lib.lu_solve(*lib.lu_factor(A.flip(-2)), B[0], left=False),
        },
        smooth={"adjoint": lambda A, B: fl.lu_solve(*fl.lu_factor(A.flip(-2)), B, adjoint=True)},
    ),
    OpInfo(
        "solve",
        [lambda A, B: fl.solve(A, B[None] if A.dim() > 2 else B)],
        like_torch={
            "vector": lambda lib, A, B: lib.solve(A, B[0, 0]),
            "right": lambda lib, A, B: lib.solve(A, B, left=False),
        },
        smooth={"shared": lambda A, B: fl.solve(A[0], B)},
        tolerances=(draws.general_solve,),
        gradients=(gradient_draws.general,),
    ),
    OpInfo(
        "solve_ex",
        [lambda A, B: fl.solve_ex(A, B.mT, left=False)],
        smooth={"left": lambda A, B: fl.solve_ex(A, B).result},
        emulated_size=147,
    ),
    OpInfo("inv", [lambda A, B: fl.inv(A)], like_torch={"square": lambda lib, A, B: lib.inv(A)}),
    OpInfo(
        "inv_ex", [lambda A, B: fl.inv_ex(A)], smooth={"square": lambda A, B: fl.inv_ex(A).inverse}
    ),
    OpInfo(
        "det",
        [lambda A, B: fl.det(A / 2)],
        like_torch={"square": lambda lib, A, B: lib.det(A.flip(-1))},
        gradients=(gradient_draws.determinant,),
    ),
    OpInfo(
        "slogdet",
        [lambda A, B: fl.slogdet(A)],
        like_torch={"square": lambda lib, A, B: tuple(lib.slogdet(A.flip(-1)))},
    ),
    OpInfo(
        "qr",
        [lambda A, B: fl.qr(A[..., 1:]), lambda A, B: fl.qr(A, "r").R],
        smooth={
            "complete": lambda A, B: phase_free(*fl.qr(A[..., :2], "complete")[::-1]),
            "r": lambda A, B: fl.qr(A, "r").R,
        },
        like_torch={
            "tall": lambda lib, A, B: tuple(lib.qr(A[..., :2])),
            "wide": lambda lib, A, B: tuple(lib.qr(A[..., :2, :], "complete")),
        },
        tolerances=(draws.qr,),
        graded=(graded_draws.graded_qr,),
        gradients=(gradient_draws.qr,),
        emulated_size=147,
    ),
    OpInfo("geqrf", [lambda A, B: fl.geqrf(A.detach()[..., ::3])], emulated_size=147),
    OpInfo(
        "svd",
        [lambda A, B: fl.svd(A[..., 1:], False), lambda A, B: fl.svd(A[..., :3, :])],
        smooth={
            "complete": lambda A, B: tuple(fl.svd(A[..., :2, :])),
            "complete-tall": lambda A, B: phase_free(*fl.svd(A[..., :2])[1::-1]),
        },
        like_torch={
            "tall": lambda lib, A, B: singular_parts(*lib.svd(A[..., :2])),
            "wide": lambda lib, A, B: singular_parts(*lib.svd(A[..., :2, :], False)),
        },
        tolerances=(draws.svd,),
        graded=(graded_draws.graded_svd,),
        gradients=(gradient_draws.svd,),
    ),
    OpInfo(
        "svd_ex",
        [
            lambda A, B: fl.svd_ex(A, False),
            lambda A, B: fl.svd_ex(A, broadening=1e-3, subset_by_index=(0, 1)),
        ],
        smooth={
            "subset": lambda A, B: fl.svd_ex(A[..., :2, :], subset_by_index=(-1, None))[:3],
            "square": lambda A, B: fl.svd_ex(A)[:3],
        },
    ),
    OpInfo(
        "svdvals",
        [lambda A, B: fl.svdvals(A), lambda A, B: fl.svdvals(A, subset_by_index=(-1, None))],
        like_torch={"square": lambda lib, A, B: lib.svdvals(A)},
    ),
    OpInfo(
        "polar",
        [lambda A, B: fl.polar(A[..., 1:, :]), lambda A, B: fl.polar(A[..., 1:, :], side="left")],
        smooth={
            "left": lambda A, B: fl.polar(A[..., :2, :], side="left")[:2],
            "square": lambda A, B: fl.polar(A)[:2],
            "tall": lambda A, B: fl.polar(A[..., :2])[:2],
            "wide": lambda A, B: fl.polar(A[..., :2, :])[:2],
            "special": lambda A, B: fl.polar(A.real.flip(-1), special=True)[:2],
        },
        tolerances=(draws.polar,),
        gradients=(gradient_draws.polar,),
    ),
    OpInfo(
        "lstsq",
        [
            lambda A, B: fl.lstsq(A[..., 1:], A[..., :1] + B[:, :1]),
            lambda A, B: fl.lstsq(A[..., 1:, :], A[..., 1:, :2].cos(), 0.3),
        ],
        smooth={
            "shared": lambda A, B: fl.lstsq(A[0, :, :2], B).solution,
            "wide": lambda A, B: fl.lstsq(A[..., :2, :], B[0, 0, :2]).solution,
            "deficient": lambda A, B: fl.lstsq(A[..., :2] @ A[..., :2, :], B, 1e-9).solution,
        },
        like_torch={"tall": lambda lib, A, B: lib.lstsq(A[..., :2], B).solution},
        tolerances=(draws.lstsq,),
        gradients=(gradient_draws.least_squares,),
    ),
    OpInfo(
        "pinv",
        [lambda A, B: fl.pinv(A[..., 1:]), lambda A, B: fl.pinv(A, atol=1.5, hermitian=True)],
        smooth={
            "truncated": lambda A, B: fl.pinv(A * A.new_tensor([1, 1, 0.01]), rtol=0.05),
            "hermitian": lambda A, B: fl.pinv(hermitian(A), hermitian=True),
        },
        like_torch={
            "tall": lambda lib, A, B: lib.pinv(A[..., :2]),
            "deficient": lambda lib, A, B: lib.pinv(A[..., :2, :1] @ A[..., :1, :], rtol=1e-9),
        },
        tolerances=(draws.pinv,),
    ),
    OpInfo(
        "matrix_exp",
        [lambda A, B: fl.matrix_exp(-A)],
        smooth={"number": lambda A, B: fl.matrix_exp(A[..., :1, 1:2])},
        like_torch={"square": lambda lib, A, B: lib.matrix_exp(A / 2)},
        tolerances=(draws.matrix_exp,),
        gradients=(gradient_draws.exponential,),
    ),
    OpInfo(
        "eig",
        [lambda A, B: fl.eig(A + B[:, :1])],
        like_torch={"square": lambda lib, A, B: tuple(x.real for x in order_free(*lib.eig(A)))},
        tolerances=(draws.eig,),
        gradients=(gradient_draws.eig,),
        largest=32,
    ),
    OpInfo(
        "eig_ex",
        [lambda A, B: fl.eig_ex(A - B[:, 1:])],
        smooth={"phases": lambda A, B: fl.eig_ex(A)[:2]},
        largest=32,
    ),
    OpInfo(
        "eigvals",
        [lambda A, B: fl.eigvals(A + B[:, :1])],
        like_torch={"square": lambda lib, A, B: lib.eigvals(A).abs().sum(-1)},
        largest=32,
    ),
]

CALLS = {f"{op.name}-{i}": call for op in OPS for i, call in enumerate(op.calls)}
LIKE_TORCH = {f"{op.name}-{key}": f for op in OPS for key, f in op.like_torch.items()}
SMOOTH = {f"{op.name}-{key}": f for op in OPS for key, f in op.smooth.items()}
SMOOTH |= {key: lambda A, B, f=f: f(fl, A, B) for key, f in LIKE_TORCH.items()}
DRAWS = {
    kind: [case for op in OPS for case in getattr(op, kind)]
    for kind in ("tolerances", "graded", "gradients")
}


def operands(batch, n, dtype, device, seed=0):
    """For `OpInfo.calls`."""
    A = shifted(families.make("wishart", batch, n, dtype, device, seed), 1)
    return A, families.rectangular("gaussian", (1, n, 2), dtype, device, seed)[0]


def with_gradient(call, A, B):
    """The results, and then A's gradient if they have one."""
    A = A.detach().requires_grad_()
    results = tree_leaves(call(A, B))
    terms = [x.cos().real.sum() for x in results if x.requires_grad]
    gradient = torch.autograd.grad(sum(terms), A) if terms else ()
    return *(x.detach() for x in results), *gradient
