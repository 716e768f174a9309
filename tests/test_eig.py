"""eig: hard matrices in both kinds of team, failure, and gradients at ties."""

import numpy as np
import pytest
import torch
from support import DTYPES, GPUS, assert_same, emulated, every_rectangle, name

import torch_fastlinalg as fl
from torch_fastlinalg._ops.eig import cuda
from torch_fastlinalg._runtime.registry import forget_plans
from torch_fastlinalg.bench import families, tolerances


def companions(batch, n, decades=6):
    """With real roots."""
    roots = torch.randn(batch, n).sign() * 10 ** (
        decades * (torch.rand(batch, n, dtype=torch.float64) - 0.5)
    )
    A = torch.ones(n - 1, dtype=torch.float64).diag(-1).repeat(batch, 1, 1)
    A[:, 0] = torch.from_numpy(np.array([-np.poly(x)[1:] for x in roots.numpy()]))
    return A


def hard(batch, n, dtype):
    G, eye = families.rectangular("gaussian", (batch, n, n), dtype), torch.eye(n, dtype=dtype)
    shift, Q = eye.roll(1, -1), torch.linalg.qr(G).Q
    jordan, units = eye + shift.triu(1), 10 ** (16 * torch.rand(batch, n, 1))
    companion, cornered = shift.triu(1).mT + eye[:, :1] * G, shift.triu(1) + eye * G
    cornered[:, -1, 0] += 1e-20
    # Swaps, weakly joined in a ring, on which the usual shifts stall.
    ring = eye[(torch.arange(n) ^ 1) % n] + shift.mT * 10 ** (-8 * torch.rand(batch, 1, 1))
    kinds = [shift, eye[torch.randperm(n)], jordan, jordan.mT, Q @ jordan @ Q.mH, Q, G - G.mH]
    kinds += [companion, cornered, ring, G * units / units.mT, G.real.round()]
    kinds += [G * 10 ** (30 * torch.rand(batch, n, n) - 15)]
    return torch.cat([A.to(dtype).expand(batch, n, n) for A in kinds])


def check_conventions(A, w, V):
    assert (V.real.where(V.imag == 0, 0).amax(-2, keepdim=True) >= V.abs() * (1 - 1e-6)).all()
    if not A.is_complex():
        first, second = w.imag > 0, w.imag < 0
        assert_same(first.roll(1, -1), second)
        assert_same((w[first], V.mT[first]), (w[second].conj(), V.mT[second].conj()))
        assert not V.mT[w.imag == 0].imag.any()


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(
    ("batch", "n", "team"),
    [(50, 1, "thread"), (50, 2, "thread"), (200, 4, "thread")]
    + [(1, n, "warp") for n in (2, 3, 9, 32)],
)
def test_hard_matrices(native, pretend, batch, n, team, dtype):
    A = torch.cat([hard(batch, n, dtype).to(native), every_rectangle((n, n), dtype, native, batch)])
    with pretend(GPUS["consumer"]._replace(multiprocessors=1)):
        assert team in fl.explain("eig", A).algorithm
        w, V = fl.eig(A)
    assert tolerances.eig(A, w, V) <= 1
    check_conventions(A, w, V)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("n", [5, 33])
def test_values_alone_and_sizes_beyond_the_kernels(device, n, dtype):
    A = families.rectangular("gaussian", (2, n, n), dtype, device)
    w, V = fl.eig(A)
    assert tolerances.eig(A, w, V) <= 1
    check_conventions(A, w, V)
    assert worst_relative_errors(fl.eigvals(A), w).max() < 1e-4


def worst_relative_errors(w, exact):
    return ((w.cpu()[:, :, None] - exact.cpu()[:, None]).abs().amin(1) / exact.cpu().abs()).amax(-1)


@pytest.mark.parametrize("kind", ["companion", "mixed-rows", "similar"])
def test_small_eigenvalues_are_no_worse_than_lapacks(native, pretend, kind):
    A = families.rectangular(
        "mixed-rows" if kind == "mixed-rows" else "gaussian", (1000, 6, 6), torch.float32
    )
    units = 10 ** (12 * torch.rand(1000, 6, 1))
    A = {"companion": companions(1000, 6).float(), "similar": A * units / units.mT}.get(kind, A)
    exact = torch.linalg.eigvals(A.double())
    with pretend(GPUS["h100"]._replace(multiprocessors=1)):
        found = fl.eig(A.to(native)).eigenvalues, fl.eigvals(A.to(native))
    shares = torch.tensor([0.5, 0.9, 0.995], dtype=torch.float64)
    allowed = 4 * worst_relative_errors(torch.linalg.eigvals(A), exact).quantile(shares)
    assert all((worst_relative_errors(w, exact).quantile(shares) <= allowed).all() for w in found)


def test_a_permuted_triangle_gives_its_diagonal_exactly(device):
    order, T = torch.randperm(9), torch.randn(9, 9).triu(1) + (torch.arange(9) // 4).diag()
    w = fl.eigvals(T[order][:, order].to(device)).cpu()
    assert_same(w.real.sort().values, T.diagonal())


@pytest.mark.parametrize("n", [3, 12, 33])
def test_a_matrix_fails_alone(device, n):
    clean = families.rectangular("gaussian", (5, n, n), torch.float32, device)
    clean += 4 * torch.arange(n, device=device).diag()  # A chance near tie could also give NaN.
    A = clean.clone()
    A[0, -1, 0], A[2, 0, 0], A[4] = torch.nan, torch.inf, 3e38
    w, V, info = fl.eig_ex(A.requires_grad_())
    assert info.tolist() == [1, 0, 1, 0, 2] and w[::2].isnan().all() and V[::2].isnan().all()
    assert_same((w[1::2], V[1::2]), tuple(x[1::2] for x in fl.eig(clean)))
    (gradient,) = torch.autograd.grad(w[1::2].abs().sum() + V[1::2].real.sum(), A)
    assert gradient.isfinite().all() and not gradient[::2].any()
    for op in (fl.eig, fl.eigvals):
        with pytest.raises(
            torch.linalg.LinAlgError, match=f"{op.__name__}: batch element 0: input"
        ):
            op(A)


def test_a_matrix_that_does_not_converge_sets_info(native, monkeypatch):
    """A cyclic permutation needs the exceptional shift of the tenth sweep."""
    monkeypatch.setattr(cuda, "MOST_SWEEPS", 9)
    forget_plans()
    eye = torch.eye(4, device=native)
    w, V, info = fl.eig_ex(torch.stack([eye.roll(1, 0), eye + 1]))
    forget_plans()
    assert info.tolist() == [2, 0] and w[0].isnan().all() and V[0].isnan().all()


def test_lapack_giving_up_on_one_matrix_spares_the_others(monkeypatch):
    def geev(A):
        if (A == 7).any():
            raise torch.linalg.LinAlgError
        return torch.linalg.eig(A)

    monkeypatch.setattr("torch_fastlinalg._ops.eig.reference._geev", geev)
    with emulated(GPUS["h100"]):  # A GPU's larger matrices go through ATen.
        w, _, info = fl.eig_ex(torch.arange(5.0, 10).view(5, 1, 1) * torch.eye(33))
    assert info.tolist() == [0, 0, 2, 0, 0] and w.real.nansum() == 28 * 33


def test_beyond_the_kernels_a_capture_is_refused(monkeypatch):
    monkeypatch.setattr("torch_fastlinalg._ops.eig.reference.is_capturing", lambda A: True)
    refused = pytest.raises(RuntimeError, match="eig: at n = 33 it waits for the device")
    with emulated(GPUS["h100"]), refused:
        fl.eig_ex(torch.eye(33))


def gradient_of(loss, A):
    A = A.clone().requires_grad_()
    return torch.autograd.grad(loss(A).real.sum(), A)[0]


def similar(T, device, mixed):
    X = torch.eye(len(T), dtype=T.dtype) + mixed * torch.randn(20, *T.shape, dtype=T.dtype) / 8
    return (X @ T @ X.inverse()).to(device)


def test_parallel_vectors_of_unread_values_do_no_harm(device):
    A = torch.tensor([[2, 0, 0], [0, 1e-11, 1e-8], [0, 0, 2e-11]], device=device)
    torch.testing.assert_close(gradient_of(lambda A: fl.eig_ex(A)[0].square(), A), 2 * A.mT)


def projector(A):
    w, V, _ = fl.eig_ex(A)
    return (V * (w.real < 2).unsqueeze(-2)) @ fl.inv_ex(V).inverse


def square(A, dtype=None):
    w, V = (x.to(dtype or x.dtype) for x in fl.eig_ex(A)[:2])
    return (V * (w * w).unsqueeze(-2)) @ fl.inv_ex(V).inverse


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("tie", [0.0, 1.0])
def test_gradients_at_a_tie_are_right_or_nan(native, tie, mixed, dtype):
    A = similar(torch.tensor([tie, tie, 3], dtype=dtype).diag(), native, mixed)
    close = {"rtol": 0, "atol": 3000 * torch.finfo(dtype).eps}
    torch.testing.assert_close(gradient_of(lambda A: fl.eigvals(A) ** 2, A), 2 * A.mT, **close)

    # At these eigenvalues, the polynomial has the step's values and slopes.
    def step(A):
        P = (3 * torch.eye(3, device=native) - A) / (3 - tie)
        return 3 * P @ P - 2 * P @ P @ P

    torch.testing.assert_close(gradient_of(projector, A), gradient_of(step, A), **close)
    found, exact = gradient_of(square, A), gradient_of(lambda A: A @ A, A)
    torch.testing.assert_close(found.where(found.isfinite(), exact), exact, rtol=0, atol=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("n", [2, 3, 6])
def test_gradients_of_a_defective_matrix_are_right_or_nan(device, n, mixed, dtype):
    A = similar(torch.eye(n, dtype=dtype) + torch.ones(n - 1).diag(1), device, mixed)
    found = gradient_of(lambda A: fl.eigvals(A) ** 2, A)
    torch.testing.assert_close(found.where(found.isfinite(), 2 * A.mT), 2 * A.mT, rtol=0, atol=0.05)


def test_the_roots_of_a_graded_polynomial_have_gradients(native):
    A = companions(20, 8, 3).float().to(native)
    found, exact = (
        gradient_of(lambda A: fl.eigvals(A).abs().log(), X)[:, 0] for X in (A, A.double())
    )
    # The roots' product is the last coefficient.
    torch.testing.assert_close(exact[:, -1] * A[:, 0, -1], torch.ones_like(exact[:, 0]))
    assert ((found - exact) * A[:, 0]).abs().max() < 0.01


def far_from_normal(kind, dtype):
    G = torch.randn(200, 12, 12, dtype=torch.float64)
    Q, close = torch.linalg.qr(G.flip(0)).Q, G[:, :3, :3].triu()
    close.diagonal(0, 1, 2).mul_(torch.finfo(dtype).eps ** (torch.rand(200, 1) / 2))
    kinds = {"triangle": G.triu(), "hidden": Q @ G.triu() @ Q.mT, "close": close}
    return (companions(200, 8) if kind == "companion" else kinds[kind]).to(dtype)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, torch.float32) for kind in ("triangle", "hidden", "close", "companion")]
    + [("close", torch.float64)],
    ids=str,
)
def test_gradients_far_from_normal_are_right_or_nan(device, kind, dtype):
    A, tolerance = far_from_normal(kind, dtype), torch.finfo(dtype).eps ** (1 / 3)
    ours = {"cubes": lambda A: fl.eigvals(A) ** 3}
    exact = {"cubes": lambda A: (A @ A @ A).diagonal(0, 1, 2)}
    if kind == "close":
        ours["exp"] = lambda A: fl.eigvals(A).exp()
        exact["exp"] = lambda A: A.matrix_exp().diagonal(0, 1, 2)
    if kind != "companion" and dtype is torch.float32:
        # V's cotangent is right only if its inverse has more digits to lose.
        ours["vectors"], exact["vectors"] = lambda A: square(A, torch.complex128), lambda A: A @ A
    for loss, function in ours.items():
        expected = gradient_of(exact[loss], A.double())
        errors = (gradient_of(function, A.to(device)).cpu() - expected).abs().amax((1, 2))
        errors /= expected.abs().amax((1, 2))
        assert not (errors > 4 * tolerance).any(), loss
        if loss == "cubes":
            stock = gradient_of(lambda A: torch.linalg.eigvals(A) ** 3, A) - expected
            good = stock.abs().amax((1, 2)) < tolerance / 100 * expected.abs().amax((1, 2))
            assert errors[good].isfinite().float().mean() > 0.95


def test_ordinary_close_pairs_keep_their_gradients(plain):
    """The terms of nearly parallel vectors are large, but cancel with their errors."""
    A = torch.randn(3000, 24, 24).to(plain).requires_grad_()
    w, V = fl.eig(A)
    (gradient,) = torch.autograd.grad(w.abs().sum() + V.real.sum(), A)
    assert gradient.isnan().any((1, 2)).sum() <= 2


def test_units_change_no_gradient(device):
    A, units = torch.randn(8, 5, 5).to(device), 2.0 ** torch.arange(-20, 21, 10).to(device)
    found, plain = (
        gradient_of(lambda A, d=d: fl.eigvals(A * d / d[:, None]).abs(), A)
        for d in (units, units**0)
    )
    torch.testing.assert_close(found, plain, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("reads_vectors", [False, True])
def test_the_hosts_shortcut_changes_no_gradient(reads_vectors, dtype):
    """A gradient that is to be differentiated again takes no shortcut."""
    A = torch.randn(40, 12, 12, dtype=dtype)
    A[:10], A[10], A[11] = A[:10].triu(), torch.eye(12), torch.nan
    A[12] *= torch.finfo(dtype).tiny ** 0.7
    A[13] *= torch.finfo(dtype).max ** 0.7
    outputs = fl.eig_ex(A.requires_grad_())[: 1 + reads_vectors]
    seeds = [torch.randn_like(x) for x in outputs]
    quick, careful = (
        torch.autograd.grad(outputs, A, seeds, retain_graph=True, create_graph=again)[0].detach()
        for again in (False, True)
    )
    size = careful.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(dtype).tiny)
    torch.testing.assert_close(quick / size, careful / size, equal_nan=True)
