"""The fused backward passes beside torch's in double precision, on every kernel and broadcast."""

from functools import partial

import pytest
import torch
from support import DTYPES, assert_same, counted_runs, gaussian_terms, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, steps, tolerances


def of_eigenvalues(f):
    def function(A, B):
        w, V = torch.linalg.eigh(A)
        return (V * f(w)[..., None, :]) @ V.mH

    return function


def pairs(lib):
    def function(A, B):
        w, V = lib.eigh(A)
        return w, V * V.diagonal(dim1=-2, dim2=-1)[..., None, :].conj()

    return function


def solves(**options):
    return [
        lambda A, B, lib=lib: lib.solve_triangular(
            A / A.shape[-1] + A.tril().triu(), B if options.get("left", True) else B.mT, **options
        )
        for lib in (fl, torch.linalg)
    ]


def lu_solves(**options):
    def function(lib, A, B):
        n = A.shape[-1]
        pivots = (torch.arange(n) + 2).clamp(max=n).to(A.device, torch.int32).expand(A.shape[:-1])
        LU, B = A / n + A.tril().triu(), B if options.get("left", True) else B.mT
        return lib.lu_solve(LU, pivots.contiguous(), B, **options)

    return [partial(function, lib) for lib in (fl, torch.linalg)]


# Ours and torch's, of a positive definite A and right-hand sides B.
CASES = {
    "cholesky": (lambda A, B: fl.cholesky_ex(A).L, lambda A, B: torch.linalg.cholesky(A)),
    "cholesky-upper": [
        lambda A, B, lib=lib: lib.cholesky(A, upper=True) for lib in (fl, torch.linalg)
    ],
    "eigh": (pairs(fl), pairs(torch.linalg)),
    "eigvalsh": (lambda A, B: fl.eigvalsh(A), lambda A, B: torch.linalg.eigvalsh(A)),
    "power": (lambda A, B: fl.spectral.power(A, -0.25), of_eigenvalues(lambda w: w**-0.25)),
    "apply": (lambda A, B: fl.spectral.apply(A, torch.sin), of_eigenvalues(torch.sin)),
    "inverse": (lambda A, B: fl.cholesky_inverse(A), lambda A, B: torch.cholesky_inverse(A.tril())),
    "inverse-upper": (
        lambda A, B: fl.cholesky_inverse(A, True),
        lambda A, B: torch.cholesky_inverse(A.triu(), True),
    ),
}
BROADCASTING = {
    "solve": solves(upper=False),
    "solve-upper-unit": solves(upper=True, unitriangular=True),
    "solve-right": solves(upper=True, left=False),
    "lu_solve": lu_solves(),
    "lu_solve-adjoint": lu_solves(adjoint=True),
    "lu_solve-right": lu_solves(left=False),
    "cholesky_solve": (
        lambda A, B: fl.cholesky_solve(B, A),
        lambda A, B: torch.cholesky_solve(B, A.tril()),
    ),
    "cholesky_solve-upper": (
        lambda A, B: fl.cholesky_solve(B, A, True),
        lambda A, B: torch.cholesky_solve(B, A.triu(), True),
    ),
    "gaussian": (lambda A, B: fl.inv_quad_logdet(A, B)[:2], gaussian_terms),
    "inv_quad": (lambda A, B: fl.inv_quad_logdet(A, B)[0], lambda A, B: gaussian_terms(A, B)[0]),
    "logdet": (lambda A, B: fl.inv_quad_logdet(A, B)[1], lambda A, B: gaussian_terms(A, B)[1]),
    "matmul": (fl.matmul, torch.matmul),
    "matmul-reversed": (lambda A, B: fl.matmul(B.mT, A), lambda A, B: B.mT @ A),
}


def problem(batch, n, dtype, device, other_batch, nrhs):
    count = torch.Size(batch).numel()
    A = families.make("wishart", count, n, dtype, device) + 2 * torch.eye(n, device=device)
    return A.view(*batch, n, n), torch.randn(*other_batch, n, nrhs, dtype=dtype, device=device)


def results(function, A, B):
    """The values, and the gradients for seeds that depend on the shapes alone."""
    X, B = A.detach().requires_grad_(), B.detach().requires_grad_()
    outputs = torch.utils._pytree.tree_leaves(function((X + X.mH) / 2, B))
    seeds = []
    for x in outputs:
        angles = torch.arange(x.numel(), device=x.device).view(x.shape) ** 2 % 1009 / 100
        seeds.append((torch.polar(angles**0, angles) if x.is_complex() else angles.cos()).to(x))
    grads = torch.autograd.grad(outputs, (X, B), seeds, allow_unused=True)
    return [x.detach() for x in (*outputs, *grads) if x is not None]


def check(case, A, B):
    if (
        case == "eigh"
    ):  # Eigenvectors have tolerances of their own, so the gradient starts from ours.
        step = steps.eigh(A, 0)
        assert step.error(step.ours()) <= 1
        return
    ours, theirs = (CASES | BROADCASTING)[case]
    if case in ("power", "apply") and A.dtype is tolerances.wide(A).dtype:
        # torch's formula loses digits to close eigenvalues, so it is no reference for the last few.
        torch.testing.assert_close(results(ours, A, B), results(theirs, A, B), rtol=0, atol=1e-9)
        return
    references = (results(theirs, f(A), f(B)) for f in (tolerances.narrow, tolerances.wide))
    for found in zip(results(ours, A, B), *references, strict=True):
        assert tolerances.beside_exact(*found) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("case", CASES | BROADCASTING)
def test_each_kernel(native, case, dtype):
    sizes = [(1, 2), (3, 1), (4, 5), (7, 3), (13, 13), (32, 1), (45, 2), (70, 66)]
    if native == "cuda":
        sizes += [(128, 1), (200, 40), (515, 515)]
    for n, nrhs in sizes:
        batch = (37,) if n < 10 or native == "cuda" and n < 130 else (5,) if n <= 32 else (2,)
        check(case, *problem(batch, n, dtype, native, batch, nrhs))


@pytest.mark.parametrize(
    ("batch", "other_batch"),
    [((), (5,)), ((3,), ()), ((2,), (3, 2)), ((2, 1), (2, 3)), ((2, 1, 2), (3, 1)), ((1, 1), (1,))],
)
@pytest.mark.parametrize("case", BROADCASTING)
def test_broadcasting(device, case, batch, other_batch):
    for n, nrhs in [(3, 1), (6, 2), (34, 1), (34, 9)]:
        check(case, *problem(batch, n, torch.complex128, device, other_batch, nrhs))


@pytest.mark.parametrize("n", [3, 20, 40])
@pytest.mark.parametrize(
    "case", ["cholesky", "eigh", "power", "inverse", "cholesky_solve", "gaussian", "matmul"]
)
def test_one_call_forward_and_one_backward(native, case, n):
    with counted_runs(native) as runs:
        results((CASES | BROADCASTING)[case][0], *problem((2,), n, torch.float32, native, (2,), 2))
    assert len(runs) == 2


def factor(A):
    return fl.cholesky_ex(A).L


# The first matrix of each result depends on the first of A alone. y is shared.
CHAINS = {
    "cholesky_solve": lambda A, y: fl.cholesky_solve(y, factor(A)),
    "solve": lambda A, y: fl.solve_triangular(factor(A), y, upper=False),
    "solve-adjoint": lambda A, y: fl.solve_triangular(factor(A).mH, y, upper=True),
    "solve-right": lambda A, y: fl.solve_triangular(factor(A), y.mT, upper=False, left=False),
    "shared-triangle": lambda A, y: fl.solve_triangular(y @ y.mT + A[0], factor(A), upper=False),
    "shared-factor": lambda A, y: fl.cholesky_solve(factor(A)[..., :1], y @ y.mT + A[0]),
    "lu": lambda A, y: fl.lu_solve(*fl.lu_factor_ex(factor(A))[:2], y),
    "shared-lu": lambda A, y: fl.lu_solve(*fl.lu_factor(y @ y.mT + A[0]), factor(A), adjoint=True),
    "inverse": lambda A, y: fl.matmul(fl.cholesky_inverse(factor(A)), y),
    "gaussian": lambda A, y: (lambda q, d, _: q + d[:, None])(*fl.inv_quad_logdet(A, y)),
    "shared-covariance": lambda A, y: fl.inv_quad_logdet(y @ y.mT + A[0], factor(A)).inv_quad,
    "log": lambda A, y: fl.matmul(y.mT, fl.spectral.log(A)),
    "relative": lambda A, y: fl.matmul(y.mT, fl.spectral.log(A, eps=0.01, relative=True)),
    "parameter": lambda A, y: fl.spectral.apply(A, lambda w: w ** y[0, 0]),
    "eigh": lambda A, y: fl.matmul(fl.eigh_ex(fl.spectral.sqrt(A)).eigenvectors.mT, y),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("n", [1, 3, 12, 36])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_masked_failure_spares_shared_parameters(device, chain, n, create_graph):
    good, y = problem((), n, torch.float64, device, (), 2)
    c = torch.tensor(1.5, dtype=y.dtype, device=device, requires_grad=True)

    def gradients(C):
        loss = CHAINS[chain](c * C, y.requires_grad_())[0].square().sum()
        return torch.autograd.grad(loss, (c, y), create_graph=create_graph)

    torch.testing.assert_close(gradients(torch.stack([good, -good])), gradients(good[None]))


@pytest.mark.parametrize("n", [3, 20, 70])
@pytest.mark.parametrize("case", ["cholesky", "eigh", "eigvalsh", "power", "apply", "gaussian"])
def test_gradients_are_hermitian_to_the_bit(device, case, n):
    dtype = torch.float32 if case == "cholesky" else torch.complex64
    A, B = problem((2,), n, dtype, device, (2,), 2)
    outputs = torch.utils._pytree.tree_leaves(
        (CASES | BROADCASTING)[case][0](A.requires_grad_(), B)
    )
    (grad,) = torch.autograd.grad(outputs, A, list(map(torch.randn_like, outputs)))
    assert_same(grad, grad.mH)


@pytest.mark.parametrize("case", ["solve", "cholesky_solve", "gaussian", "matmul"])
@pytest.mark.parametrize(
    ("batch", "other_batch", "n", "nrhs"),
    [((), (0,), 3, 2), ((0,), (), 3, 2), ((2,), (2,), 3, 0), ((2,), (2,), 0, 2), ((), (), 40, 0)],
)
def test_empty_operands(device, case, batch, other_batch, n, nrhs):
    A = 2 * torch.eye(n, device=device).expand(*batch, n, n)
    B = torch.ones(*other_batch, n, nrhs, device=device)
    torch.testing.assert_close(*(results(function, A, B) for function in BROADCASTING[case]))


@pytest.mark.parametrize("case", ["cholesky", "power", "inverse", *BROADCASTING])
def test_half_input_and_inference_mode(device, case):
    ours = (CASES | BROADCASTING)[case][0]
    A, B = (x.bfloat16() for x in problem((2,), 4, torch.float32, device, (2,), 2))
    found, expected = results(ours, A, B), results(ours, A.float(), B.float())
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03, check_dtype=False)
    assert (found[0].dtype, found[-1].dtype) == (torch.float32, torch.bfloat16)
    with torch.inference_mode():
        inferred = ours(A, B)
    assert_same(inferred, ours(A, B))


RECTANGULAR = {
    "lu": lambda A: fl.lu_factor_ex(A)[:1],
    "qr": lambda A: fl.qr(A),
    "qr-complete": lambda A: fl.qr(A, "complete"),
    "svd": lambda A: fl.svd_ex(A, False)[:3],
    "svd-complete": lambda A: fl.svd_ex(A)[:3],
    "svd-broadened": lambda A: fl.svd_ex(A, broadening=0.01)[:3],
    "polar": lambda A: fl.polar(A, side="right" if A.shape[-2] >= A.shape[-1] else "left")[:2],
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("case", RECTANGULAR)
def test_small_rectangles_are_one_call_and_equal_their_formulas(native, case, dtype):
    most = 32 if dtype is torch.float32 else 16
    for shape in [
        (1, 1),
        (3, 3),
        (4, 2),
        (2, 3),
        (7, 5),
        (9, 16),
        (most, most),
        (most - 3, 3),
        (1, most),
    ]:
        A = families.rectangular("gaussian", (3, *shape), dtype, native)
        A[2] = torch.nan
        outputs = RECTANGULAR[case](A.requires_grad_())
        for read in (outputs, outputs[:1], outputs[-1:]):
            seeds = list(map(torch.randn_like, read))
            with counted_runs(native) as runs:
                (found,) = torch.autograd.grad(read, A, seeds, retain_graph=True)
            (formula,) = torch.autograd.grad(read, A, seeds, create_graph=True)
            assert len(runs) == 1 and not found[2].any()
            assert (found - formula).norm() <= 2000 * torch.finfo(dtype).eps * (1 + formula.norm())
