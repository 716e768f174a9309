"""LU, solves, inverses and determinants, on what breaks elimination."""

import contextlib
import itertools

import forced_plans
import pytest
import torch
from support import DTYPES, GPUS, assert_same, counted_runs, every_rectangle, layouts, name

import torch_fastlinalg as fl
from torch_fastlinalg.bench import tolerances

SIZES = [1, 2, 3, 4, 7, 16, 29, 33, 70]


@pytest.fixture(params=["fused", "panels"])
def either_plan(request):
    """Matrices above 32×32 meet the kernels for large ones too."""
    with forced_plans.lu_panels() if request.param == "panels" else contextlib.nullcontext():
        yield


def gaussian(*shape, dtype=torch.float32, device="cpu"):
    return torch.randn(shape, dtype=dtype).to(device)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(
    "shape",
    [*((n, n) for n in SIZES), (3, 4), (20, 5), (9, 30), (100, 20), (20, 100), (45, 50), (66, 140)],
    ids=str,
)
def test_every_family_and_lapacks_pivots(device, either_plan, shape, dtype):
    A = every_rectangle(shape, dtype, device, share=2)
    assert tolerances.lu(A, *fl.lu_factor_ex(A)[:2]) <= 1
    A = gaussian(3, *shape, dtype=dtype)
    LU, pivots = fl.lu_factor(A.to(device))
    expected = torch.linalg.lu_factor(A)
    assert_same(pivots.cpu(), expected.pivots)
    torch.testing.assert_close(LU.cpu(), expected.LU, rtol=1e-3, atol=1e-3)
    assert min(shape) == 1 or LU.stride() == expected.LU.stride()


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(
    ("rows", "gpu"), [(0, "h100"), (32, "h100"), (32, "a100"), (140, "h100"), (140, "a100")]
)
def test_panels_in_memory_and_in_several_blocks(native, pretend, rows, gpu, dtype):
    """Hopper's blocks meet in a cluster, and others in L2."""
    for shape in ((270, 40), (70, 70), (40, 75)):
        A = gaussian(2, *shape, dtype=dtype)
        A[1] = A[1].real.round()  # Equal candidates in different blocks.
        with pretend(GPUS[gpu]), forced_plans.lu_panels(rows):
            LU, pivots = fl.lu_factor(A.to(native))
        assert tolerances.lu(A, LU.cpu(), pivots.cpu()) <= 1
        expected = torch.linalg.lu_factor(A).pivots
        assert_same((pivots[0].cpu(), pivots[1, 0].cpu()), (expected[0], expected[1, 0]))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_too_tall_for_registers(cuda, dtype):
    A = gaussian(2, 140_001, 45, dtype=dtype)
    A[1, :, 11] = 0
    LU, pivots, info = (x.cpu() for x in fl.lu_factor_ex(A.to(cuda)))
    assert info.tolist() == [0, 12]
    assert_same(pivots[:, :12], torch.linalg.lu_factor_ex(A).pivots[:, :12])
    for k in range(45):
        for a, row in zip(A, pivots[:, k].tolist(), strict=True):
            a[[k, row - 1]] = a[[row - 1, k]]
    L = LU.tril(-1) + torch.eye(*A.shape[1:])
    assert (L @ LU[:, :45].triu() - A).norm() <= 45 * torch.finfo(dtype).eps * A.norm()


@pytest.mark.parametrize("n", [33, 47, 48, 49, 64])
def test_a_warp_for_each_matrix(native, pretend, n):
    A = gaussian(4, n, n, device=native)
    A[3, :, n - 2] = 0
    with pretend(GPUS["h100"]._replace(multiprocessors=1)):
        assert "a warp per matrix" in fl.explain("inv", A).algorithm
        X, info = fl.inv_ex(A)
        assert info.tolist() == [0, 0, 0, n - 1] and X[3].isnan().all()
        assert tolerances.general_solve(A[:3], torch.eye(n).to(A), X[:3]) <= 1
        for nrhs in (1, 2, 3, 33, 64):
            B = gaussian(4, n, nrhs, device=native)
            for order in (torch.clone, lambda M: M.mT.contiguous().mT):
                X = fl.solve_ex(order(A), order(B)).result
                assert tolerances.general_solve(A[:3], B[:3], X[:3]) <= 1
        expected = torch.linalg.slogdet(A.double())
        torch.testing.assert_close(
            tuple(fl.slogdet(A)), tuple(x.float() for x in expected), rtol=1e-4, atol=0
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [49, 100, 170])
def test_inverses_on_a_full_gpu_with_little_shared_memory(native, pretend, n, dtype):
    A = gaussian(2, n, n, dtype=dtype, device=native)
    with pretend(GPUS["consumer"]._replace(multiprocessors=1)):
        assert tolerances.general_solve(A, torch.eye(n).to(A), fl.inv(A)) <= 1
        torch.testing.assert_close(
            fl.slogdet(A).sign, torch.linalg.slogdet(A).sign, rtol=1e-2, atol=0
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(
    "shape", [(3, 1100, 1100), (1, 4100, 4100), (150, 1030, 40), (1, 140000, 5)], ids=str
)
def test_large_matrices(cuda, shape, dtype):
    A = gaussian(*shape, dtype=dtype, device=cuda)
    LU, pivots = fl.lu_factor(A)
    if shape[1] == shape[2]:
        assert tolerances.lu(A, LU, pivots) <= 1
        assert tolerances.general_solve(A, A[..., :3], fl.solve(A, A[..., :3])) <= 1
        assert tolerances.general_solve(A, torch.eye(shape[1]).to(A), fl.inv(A)) <= 1
    else:
        torch.testing.assert_close(
            LU[0].cpu(), torch.linalg.lu_factor(A[0].cpu()).LU, rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("n", [3, 7, 32, 70])
@pytest.mark.parametrize("nrhs", [1, 5, 40])
def test_every_kind_of_solve(device, either_plan, n, nrhs, dtype):
    for batches, left, adjoint in itertools.product(
        [((2,), (2,)), ((2, 1), (3,))], (True, False), (False, True)
    ):
        A = gaussian(*batches[0], n, n, dtype=dtype, device=device)
        B = gaussian(*batches[1], n, nrhs, dtype=dtype, device=device)
        given, M = B if left else B.mH, A.mH if adjoint == left else A
        found = [fl.lu_solve(*torch.linalg.lu_factor(A), given, left=left, adjoint=adjoint)]
        found += [] if adjoint else [fl.solve(A, given, left=left)]
        for X in found:
            assert tolerances.general_solve(M, B, X if left else X.mH) <= 1


@pytest.mark.parametrize("n", [5, 6, 7, 8])
def test_a_thread_for_each_of_many_matrices(native, pretend, n):
    A = (gaussian(137, n, n) + 6 * torch.eye(n).flip(0)).to(native)
    A[1], A[2, 1], A[3, 2, 2] = 0, A[2, 0], torch.nan
    B = gaussian(len(A), n, 2, device=native)
    ops = (fl.lu_factor_ex, fl.inv_ex, fl.slogdet, lambda A: fl.solve_ex(A, B))
    by_lanes = [tuple(op(A)) for op in ops]
    with pretend(GPUS["h100"]._replace(multiprocessors=1)):
        assert fl.explain("lu_factor", A).kernel == "lu_thread"
        for view in (A, *layouts(A)):
            for op, expected in zip(ops, by_lanes, strict=True):
                torch.testing.assert_close(
                    tuple(op(view)), expected, rtol=1e-3, atol=1e-3, equal_nan=True
                )


def test_vectors_by_torchs_rule(device):
    A = gaussian(3, 3, 3, dtype=torch.float64, device=device)
    for B in (A[0, 0], A[0], A[0, :, :2], A[:1]):
        torch.testing.assert_close(fl.solve(A, B), torch.linalg.solve(A, B))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", SIZES[1:])
def test_permutations_are_exact(device, either_plan, n, dtype):
    A = torch.stack([torch.eye(n)[torch.randperm(n)], torch.eye(n).roll(1, 0)]).to(device, dtype)
    assert_same(fl.inv(A), A.mT)
    assert_same(fl.det(A), torch.linalg.det(A.cpu()).to(device))
    assert_same(tuple(fl.slogdet(A)), (fl.det(A), torch.zeros_like(A[:, 0, 0].real)))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [2, 4, 7, 32, 50])
def test_a_matrix_fails_alone(device, either_plan, n, dtype):
    clean = gaussian(6, n, n, dtype=dtype, device=device)
    A = clean.clone()
    A[1, :, 1], A[3, n - 1, 0], A[4, 0, n - 1] = 0, torch.nan, torch.inf
    good, B = [0, 2, 5], clean[0, :, :2]
    for function in (
        fl.inv_ex,
        lambda A: fl.solve_ex(A, B),
        lambda A: fl.solve_ex(A[:, None], B.expand(2, n, 2)),
    ):
        X, info = function(A)
        assert info.flatten().nonzero().flatten().tolist() == [1, 3, 4] and info[1] == 2
        assert X[[1, 3, 4]].isnan().all()
        assert_same(X[good], function(clean)[0][good])
    LU, pivots, info = fl.lu_factor_ex(A)
    assert info[1] == 2 and tolerances.lu(A[1:2], LU[1:2], pivots[1:2]) <= 1
    sign, logarithm = fl.slogdet(A)
    assert fl.det(A)[1] == sign[1] == 0 and logarithm[1] == -torch.inf
    assert fl.det(A)[3].isnan() and sign[3].isnan() and logarithm[3].isnan()
    with pytest.raises(
        torch.linalg.LinAlgError, match="fastlinalg.solve: batch element 1: pivot 2"
    ):
        fl.solve(A.requires_grad_(), B)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [2, 3, 4, 9, 16])
def test_equal_rows_give_a_zero_pivot(native, n, dtype):
    A = gaussian(40, n, n, dtype=dtype, device=native)
    A[:, -1] = A[:, 0]
    assert (fl.lu_factor_ex(A).info == n).all() and (fl.det(A) == 0).all()


@pytest.mark.parametrize("n", [4, 20, 60])
def test_wilkinsons_growth_is_exact(device, either_plan, n):
    A = torch.eye(n, dtype=torch.float64) - torch.ones(n, n).tril(-1)
    A[:, -1] = 1
    LU, pivots = fl.lu_factor(A.to(device))
    assert pivots.tolist() == list(range(1, n + 1))
    torch.testing.assert_close(
        LU[:, -1].cpu(), 2 ** torch.arange(n, dtype=A.dtype), rtol=1e-15, atol=0
    )


@pytest.mark.parametrize("n", [3, 20, 60])
def test_nearly_singular_matrices(device, either_plan, n):
    U, V = torch.linalg.qr(gaussian(2, 20, n, n, dtype=torch.float64)).Q
    A = ((U * torch.logspace(0, -6.5, n)) @ V).float().to(device)
    assert tolerances.general_solve(A, torch.eye(n, device=device), fl.inv(A)) <= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=name)
@pytest.mark.parametrize("n", [4, 20, 300])
def test_nothing_overflows_on_the_way_to_a_determinant(device, n, dtype):
    entries = torch.tensor([1e30, 1e-30]).repeat_interleave(n // 2)
    entries[0], entries[-1] = -3e38, 1e-40
    exact = entries.double().log2().nan_to_num(0).sum() + entries[0].double().abs().log2()
    A = entries.diag().to(device, dtype)
    assert fl.det(A).real.item() == pytest.approx(-(2 ** exact.item()), rel=1e-4)
    sign, logarithm = fl.slogdet(A * 1e-3)
    assert sign == -1 and logarithm.isfinite()
    assert fl.det(A.abs().clamp(min=1).diag().diag()) == torch.inf


@pytest.mark.parametrize("n", [3, 20, 60])
@pytest.mark.parametrize("pivot", [0, -5, 10**6, -(2**31)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_pivots_out_of_range_give_nan(device, n, pivot, adjoint):
    A = gaussian(3, n, n, device=device)
    LU, pivots = fl.lu_factor(A)
    expected = fl.lu_solve(LU, pivots, A, adjoint=adjoint)
    pivots[1, 1] = pivot
    X = fl.lu_solve(LU, pivots, A, adjoint=adjoint)
    assert X[1].isnan().all()
    assert_same(X[::2], expected[::2])


@pytest.mark.parametrize("n", [3, 40])
def test_pivots_in_any_layout(device, n):
    A = gaussian(2, 3, n, n, device=device)
    LU, pivots = fl.lu_factor(A)
    spread = torch.stack([pivots, pivots], -1).transpose(0, 1).contiguous().transpose(0, 1)[..., 0]
    assert_same(fl.lu_solve(LU, spread, A), fl.lu_solve(LU, pivots, A))


def cofactors(A):
    n = len(A)
    others = [[k for k in range(n) if k != i] for i in range(n)]
    minors = [
        [(-1) ** (i + j) * torch.linalg.det(A[others[i]][:, others[j]]) for j in range(n)]
        for i in range(n)
    ]
    return torch.tensor(minors, dtype=A.dtype)


@pytest.mark.parametrize(
    "A",
    [
        [[0.0]],
        [[0.0, 1], [0, 0]],
        [[1.0, 2], [2, 4]],
        [[1.0, 2, 3], [4, 5, 6], [7, 8, 9]],
        torch.ones(3, 3),
        torch.zeros(3, 3),
        torch.ones(11).diag(1),
        torch.tensor([1e-30, 1e-30, 1]).diag(),
    ],
    ids=range(8),
)
def test_the_determinants_gradient_is_the_cofactor_matrix(device, A):
    A = torch.as_tensor(A)
    expected, leaf = cofactors(A.double()).float(), A.to(device).clone().requires_grad_()
    (found,) = torch.autograd.grad(fl.det(leaf), leaf)
    scale = expected.abs().max() if expected.any() else 1
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=2e-5 * scale)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_the_determinants_hessian_is_right_or_not_finite(plain, rank):
    A = torch.tensor([2.0, 3, 5], dtype=torch.float64).where(torch.arange(3) < rank, 0).diag()
    exact = torch.autograd.functional.hessian(lambda A: torch.linalg.cross(A[0], A[1]) @ A[2], A)
    found = torch.autograd.functional.hessian(fl.det, A.to(plain)).cpu()
    torch.testing.assert_close(found.where(found.isfinite(), exact), exact)
    assert rank < 2 or found.isfinite().all()


@pytest.mark.parametrize("n", [3, 20, 40])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("fault", [0, torch.nan])
@pytest.mark.parametrize("op", ["solve", "inv", "slogdet"])
def test_a_masked_failure_has_a_zero_gradient(device, either_plan, op, fault, create_graph, n):
    A, B = (
        gaussian(2, n, n, dtype=torch.float64, device=device),
        gaussian(n, 1, dtype=torch.float64, device=device),
    )
    A[1, :, 0] = fault

    def gradients(lib, A):
        leaves = [x.clone().requires_grad_() for x in (A, B)]
        X = {
            "solve": lambda A, B: lib.solve_ex(A, B).result[0],
            "inv": lambda A, B: lib.inv_ex(A).inverse[0] * B,
            "slogdet": lambda A, B: lib.slogdet(A).logabsdet[0] * B,
        }[op](*leaves)
        return torch.autograd.grad(X.sin().sum(), leaves, create_graph=create_graph)

    (gA, gB), expected = gradients(fl, A), gradients(torch.linalg, A[:1])
    assert not gA[1].any()
    torch.testing.assert_close((gA[:1], gB), expected)


@pytest.mark.parametrize("n", [3, 32, 128])
def test_small_matrices_need_no_workspace(native, n):
    A = gaussian(5, n, n, device=native)
    for op in ("lu_factor", "solve", "inv", "det", "slogdet"):
        assert fl.explain(op, A).workspace_bytes == 0


def test_a_solve_is_one_call_forward_and_one_backward(native):
    A = gaussian(2, 40, 40, device=native).requires_grad_()
    with counted_runs(native) as runs:
        fl.solve_ex(A, A.detach()).result.backward(A.detach())
    assert len(runs) == 2


def test_wrong_factors_and_solutions_are_rejected():
    A = gaussian(4, 9, 9)
    LU, pivots = fl.lu_factor(A)
    assert tolerances.lu(A, LU + 1e-5 * LU.triu(), pivots) > 1
    assert tolerances.lu(A, LU, pivots.flip(0)) > 1
    assert tolerances.general_solve(A, A, fl.solve(A, A) + 1e-5) > 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [2, 3, 15, 32, 35])
@pytest.mark.parametrize("create_graph", [False, True])
def test_cofactors_with_equal_rows_in_mixed_units(device, n, create_graph, dtype):
    wide = torch.promote_types(dtype, torch.float64)
    A = torch.linalg.qr(gaussian(40 if n < 32 else 2, n, n, dtype=wide)).Q.to(dtype)
    A[:, -1] = A[:, 0]
    U, S, Vh = torch.linalg.svd(A.to(wide))
    scales = 2.0 ** torch.randperm(n).remainder(9).sub(4)[:, None]
    factor = (torch.linalg.det(U @ Vh) * S[:, :-1].prod(-1))[:, None, None].conj()
    expected = factor * U[..., -1:] @ Vh[:, -1:]
    leaf = (A * scales).to(device).requires_grad_()
    (found,) = torch.autograd.grad(fl.det(leaf).real.sum(), leaf, create_graph=create_graph)
    found = found.detach().cpu() * (scales / scales.double().prod())
    assert (found - expected).abs().max() <= 20 * n * torch.finfo(dtype).eps


@pytest.mark.parametrize("n", [20, 40, 97])
def test_cofactors_beside_a_pivot_that_is_only_rounding(device, n):
    U, V = torch.linalg.qr(gaussian(2, 3, n, n, dtype=torch.complex128)).Q
    leaf = (U[..., 1:] @ V[:, 1:]).to(device).requires_grad_()
    (found,) = torch.autograd.grad(fl.det(leaf).real.sum(), leaf)
    expected = torch.linalg.det(U @ V).conj()[:, None, None] * U[..., :1] @ V[:, :1]
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=1e-12)
