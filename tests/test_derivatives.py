"""Reverse mode, forward mode, second derivatives and vmap, for every op."""

import pytest
import torch
from support import name
from torch import func

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families


def hermitian(X):
    return X + X.mH


def phase_free(w, V):
    return w, V * V[..., :1, :].conj()


def singular_parts(U, S, Vh):
    return S, U[..., :, None, : S.shape[-1]] * Vh.mT[..., None, :, : S.shape[-1]]


def functions(lib, extra):
    """Each takes a general matrix with a large diagonal, and a second one."""
    return {
        "eigh": lambda A, B: phase_free(*lib.eigh(hermitian(A))),
        "eigh-upper": lambda A, B: phase_free(*lib.eigh(hermitian(A), "U")),
        "eigvalsh": lambda A, B: lib.eigvalsh(hermitian(A)),
        "cholesky": lambda A, B: lib.cholesky(hermitian(A)),
        "cholesky_ex-upper": lambda A, B: lib.cholesky_ex(hermitian(A), upper=True).L,
        "solve": lambda A, B: lib.solve_triangular(A, B[0], upper=False),
        "solve-right": lambda A, B: lib.solve_triangular(A[0], B, upper=True, left=False),
        "solve-unit": lambda A, B: lib.solve_triangular(A, B, upper=True, unitriangular=True),
        "cholesky_solve": lambda A, B: extra.cholesky_solve(B, A[0].tril()),
        "cholesky_solve-upper": lambda A, B: extra.cholesky_solve(B[0], A.triu(), True),
        "qr-tall": lambda A, B: tuple(lib.qr(A[..., :2])),
        "qr-wide": lambda A, B: tuple(lib.qr(A[..., :2, :], "complete")),
        "svd-tall": lambda A, B: singular_parts(*lib.svd(A[..., :2])),
        "svd-wide": lambda A, B: singular_parts(*lib.svd(A[..., :2, :], False)),
        "svdvals": lambda A, B: lib.svdvals(A),
    }


OURS, THEIRS = functions(fl, fl), functions(torch.linalg, torch)
ALL = OURS | {
    "eigh_ex": lambda A, B: fl.eigh_ex(hermitian(A))[:2],
    "power": lambda A, B: fl.spectral.power(hermitian(A), -0.5),
    "qr-complete": lambda A, B: (lambda Q, R: (Q * Q[..., :1, :].conj(), R))(
        *fl.qr(A[..., :2], "complete")
    ),
    "svd-complete": lambda A, B: tuple(fl.svd(A[..., :2, :])),
    "svd-complete-tall": lambda A, B: phase_free(*fl.svd(A[..., :2])[1::-1]),
    "inv_quad_logdet": lambda A, B: fl.inv_quad_logdet(hermitian(A), B)[:2],
    "inv_quad_logdet-shared": lambda A, B: fl.inv_quad_logdet(hermitian(A[0]), B)[:2],
    "inv_quad_logdet-swapped": lambda A, B: fl.inv_quad_logdet(B[0] @ B[0].mH + 1, A)[:2],
    "matmul": lambda A, B: fl.matmul(A[:, None], B[..., :2]),
    "cholesky_inverse": lambda A, B: fl.cholesky_inverse(A),
    "cholesky_inverse-upper": lambda A, B: fl.cholesky_inverse(A, True),
    "qr-r": lambda A, B: fl.qr(A, "r").R,
    "svd_ex": lambda A, B: fl.svd_ex(A)[:3],
    "polar": lambda A, B: fl.polar(A)[:2],
    "polar-tall": lambda A, B: fl.polar(A[..., :2])[:2],
    "polar-wide": lambda A, B: fl.polar(A[..., :2, :])[:2],
    "polar-special": lambda A, B: fl.polar(A.real.flip(-1), special=True)[:2],
    "eigh-subset": lambda A, B: phase_free(*fl.eigh(hermitian(A), subset_by_index=(-2, None))),
    "eigvalsh-subset": lambda A, B: fl.eigvalsh(hermitian(A), subset_by_index=(0, 1)),
    "cholesky_update": lambda A, B: fl.cholesky_update(A, B[0, :, :2]).L,
    "cholesky_downdate": lambda A, B: fl.cholesky_update(A[0], B / 2, downdate=True, upper=True).L,
    "cholesky_pivoted": lambda A, B: fl.cholesky_pivoted(hermitian(A), 2).L,
    "cholesky_pivoted-singular": lambda A, B: (
        fl.cholesky_pivoted(A[..., :2] @ A[..., :2].mH, tol=1e-9).L
    ),
    # The shift makes the matrix indefinite, so that jitter is needed.
    "jittered": lambda A, B: fl.cholesky_jittered(hermitian(A + 9 * B), jitter=20.0)[:2],
    "jittered-absolute": lambda A, B: fl.cholesky_jittered(
        hermitian(B), jitter=20.0, relative=False, upper=True
    )[:2],
}


def inputs(dtype, device, *batch):
    A, B = torch.randn(2, *batch, 2, 3, 3, dtype=dtype).to(device)
    eye = torch.eye(3, device=device)
    return A + 5 * eye, B * (1 - eye)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=name)
@pytest.mark.parametrize("case", ALL)
def test_against_finite_differences(plain, case, dtype):
    arguments = [x.requires_grad_() for x in inputs(dtype, plain)]
    options = {"fast_mode": True, "check_batched_grad": True}
    # torch cannot batch the tangent of a conjugate view.
    forward = {"check_forward_ad": True, "check_batched_forward_grad": not dtype.is_complex}
    assert torch.autograd.gradcheck(ALL[case], arguments, **forward, **options)
    assert torch.autograd.gradgradcheck(ALL[case], arguments, check_fwd_over_rev=True, **options)


TRANSFORMS = {
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "jacrev-jacrev": lambda f: func.jacrev(func.jacrev(f)),
    "jacfwd-jacrev": lambda f: func.jacfwd(func.jacrev(f)),
    "jacrev-jacfwd": lambda f: func.jacrev(func.jacfwd(f)),
    "jacfwd-jacfwd": lambda f: func.jacfwd(func.jacfwd(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("case", OURS)
def test_transforms_equal_torchs(plain, case, transform):
    arguments = inputs(torch.float64, plain)
    # torch's own eigh gives NaN in this order; the other order has the same mixed derivatives.
    broken = case.startswith("eigh") and transform is TRANSFORMS["jacrev-jacfwd"]
    reference = TRANSFORMS["jacfwd-jacrev"] if broken else transform
    torch.testing.assert_close(
        transform(OURS[case])(*arguments), reference(THEIRS[case])(*arguments)
    )


@pytest.mark.parametrize("case", ALL)
def test_vmap(device, case):
    A, B = inputs(torch.float64, device, 4)
    mapped = func.vmap(ALL[case], (2, None))(A.movedim(0, 2), B[0])
    leaves = torch.utils._pytree.tree_leaves
    for i in range(4):
        torch.testing.assert_close([x[i] for x in leaves(mapped)], leaves(ALL[case](A[i], B[0])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=name)
@pytest.mark.parametrize("n", [5, 30, 70, 140])
@pytest.mark.parametrize("op", ["eigvalsh", "cholesky"])
def test_single_precision_gradients_keep_their_digits(device, op, n, dtype):
    A = families.make("wishart", 2, n, dtype, device) + torch.eye(n, device=device)

    def gradient(lib, A):
        return func.grad(lambda X: getattr(lib, op)(X).sin().real.sum())(A)

    exact = gradient(torch.linalg, A.to(torch.promote_types(dtype, torch.float64)))
    assert (gradient(fl, A) - exact).norm() <= 5e-6 * exact.norm()
