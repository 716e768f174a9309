"""The accuracy tolerance of Cholesky, and `info`, over every family, kernel and dtype."""

import forced_plans
import pytest
import torch
from support import DTYPES, assert_same, gaussian_terms, name, poison

import torch_fastlinalg as fl
from torch_fastlinalg.bench import baselines, families, tolerances


def check(n, dtype, device, **options):
    A = torch.cat([families.make(f, 1, n, dtype, device) for f in families.CHOLESKY])
    for upper in (False, True):
        factor, info = fl.cholesky_ex(poison(A, upper), upper=upper, **options)
        L = factor.mH if upper else factor
        assert not info.any()
        assert_same(L, L.tril())
        assert tolerances.cholesky(A, L) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_every_size_to_128(device, dtype):
    # Off the GPU: both sides of each compiled size.
    edges = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 48, 49, 64, 65, 96, 97, 112, 113, 128)
    for n in range(1, 129) if device == "cuda" else edges:
        check(n, dtype, device)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_tiles(native, dtype):
    for n in (129, 144, 145, 192, 257, 1000, 2049) if native == "cuda" else (129, 144, 200):
        check(n, dtype, native)


def test_tiles_keep_their_sums_short(native):
    """On the CPU, torch's residual is too large to show what would miss on a GPU."""
    A = families.make("brownian", 2, 400, torch.float64, native)
    assert tolerances.cholesky_residual(A, fl.cholesky(A)).max() <= 4 * torch.finfo(A.dtype).eps


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    ("dtype", "split_fp16"),
    [(torch.float32, True), *((dtype, False) for dtype in DTYPES)],
    ids=name,
)
def test_every_kind_of_tile_task(native, dtype, split_fp16, overlap):
    n = 700 if native == "cuda" else 261 if split_fp16 else 150
    A = families.make("scaled-rows", 2, n, dtype, native)
    A[1, 140, 140] = -1
    with forced_plans.tile_tasks(overlap, split_fp16):
        L, info = fl.cholesky_ex(A)
        assert info.tolist() == [0, 141] and L[1].isnan().all()
        assert tolerances.cholesky(A[:1], L[:1]) <= 1
        if native == "cuda":
            check(n, dtype, native)


def terms_from_factor(A, B):
    return gaussian_terms(A, B, fl)


def ridged(batch, n, rank, device):
    """A low rank shows a bias of the squares alone."""
    G = torch.randn(batch, n, rank, device=device)
    return G @ G.mT / rank + 0.01 * torch.eye(n, device=device)


def determinant_errors(A, terms):
    """Errors that all lean one way add up in these two, though the residual stays small."""
    B = torch.randn(*A.shape[:-1], 16, device=A.device)
    exact = baselines.inv_quad_logdet(A.double(), B.double())
    return list(
        map(tolerances.beside_exact, terms(A, B)[:2], baselines.inv_quad_logdet(A, B), exact)
    )


def check_determinants(A, terms=fl.inv_quad_logdet):
    assert max(determinant_errors(A, terms)) <= 1


@pytest.mark.parametrize("split_fp16", [False, True])
def test_tile_tasks_are_unbiased(native, split_fp16):
    with forced_plans.tile_tasks(False, split_fp16):
        check_determinants(families.make("wishart", 2, 384, torch.float32, native))
        A = ridged(2, 384, 150, native)
        check_determinants(A)
        check_determinants(A, terms_from_factor)


@pytest.mark.parametrize("panels", [False, True])
@pytest.mark.parametrize("kind", ["brownian", "offset"])
def test_rows_with_equal_low_parts(native, kind, panels):
    """Without the products of low parts, a pivot's mean error is up to 47 and 107 eps."""
    n, entry = 1024, 1 + 0.95 * 2**-11  # Its low half is nearly as large as they come.
    index = torch.arange(1.0, n + 1, device=native)
    if kind == "brownian":
        A = entry**2 * index.minimum(index[:, None])
    else:
        A = 64 * entry**2 + 64 / 65 + torch.eye(n, device=native)  # L begins with 8 * entry.
    with forced_plans.narrow_panels() if panels else forced_plans.tile_tasks(False, True):
        logdet = 2 * fl.cholesky(A).diagonal().double().log().sum()
    assert abs(logdet - A.double().logdet()) <= 24 * n * torch.finfo(A.dtype).eps


def test_equal_updates_in_one_block(native):
    A = families.make("brownian", 30, 128, torch.float32, native)
    assert tolerances.cholesky_residual(A, fl.cholesky(A)).max() <= 4 * torch.finfo(A.dtype).eps


@pytest.fixture
def narrow_panels(native):
    with forced_plans.narrow_panels():
        if fl.explain("cholesky", torch.empty(300, 300, device=native)).kernel != "cholesky_panels":
            pytest.skip("needs a Hopper GPU")
        yield native


@pytest.mark.parametrize("family", families.CHOLESKY)
def test_panels(narrow_panels, family):
    A = families.make(family, 1, 801 if family == "wishart" else 390, torch.float32, narrow_panels)
    upper = family in ("low-rank", "scaled-rows")
    L = fl.cholesky(poison(A, upper), upper=upper)
    assert tolerances.cholesky(A, L.mH if upper else L) <= 1


@pytest.mark.parametrize("family", families.CHOLESKY)
def test_panels_in_double_precision(narrow_panels, family):
    A = families.make(family, 1, 800 if family == "brownian" else 530, torch.float64, narrow_panels)
    upper = family in ("low-rank", "block-correlated")
    L = fl.cholesky(poison(A, upper), upper=upper)
    assert tolerances.cholesky(A, L.mH if upper else L) <= 1


@pytest.mark.parametrize("upper", [False, True])
def test_complex_panels(narrow_panels, upper):
    A = families.make("wishart", 1, 330, torch.complex128, narrow_panels)
    L = fl.cholesky(poison(A, upper), upper=upper)
    assert tolerances.cholesky(A, L.mH if upper else L) <= 1


def test_panels_are_unbiased(narrow_panels):
    A = families.make("wishart", 1, 512, torch.float32, narrow_panels)
    check_determinants(A, terms_from_factor)


@pytest.mark.parametrize("terms", [fl.inv_quad_logdet, terms_from_factor], ids=["op", "factor"])
def test_panels_from_split_fp16_are_unbiased(narrow_panels, terms):
    with forced_plans.tile_tasks(False, True):
        check_determinants(ridged(1, 640, 150, narrow_panels), terms)
        check_determinants(families.make("wishart", 1, 512, torch.float32, narrow_panels), terms)


@pytest.mark.parametrize(("batch", "n"), [(64, 768), (2, 4096), (32, 2048), (1, 8192), (1, 16384)])
@pytest.mark.xdist_group("memory")
def test_large_factors_are_unbiased(cuda, batch, n):
    A = families.make("wishart", batch, n, torch.float32, cuda)
    check_determinants(A, terms_from_factor)
    check_determinants(A)
    check_determinants(ridged(batch, n, 600, cuda))


@pytest.mark.parametrize(("batch", "n"), [(64, 768), (2, 4096), (32, 2048), (8, 4096), (2, 16384)])
@pytest.mark.parametrize("family", ["ridged", "wishart", "low-rank", "brownian", "equicorrelated"])
@pytest.mark.xdist_group("memory")
def test_large_factors_of_each_family_are_unbiased(cuda, batch, n, family):
    """In batches, because torch's factor of one large matrix is too poor a yardstick."""
    if family == "ridged":
        A = ridged(batch, n, 600, cuda)
    else:
        A = families.make(family, batch, n, torch.float32, cuda)
    check_determinants(A)
    quadratic_form, logdet = determinant_errors(A, terms_from_factor)
    # As the manual says, only `inv_quad_logdet` has the lo·lo products that Brownian rows need.
    assert logdet <= 1 and quadratic_form <= (1.2 if family == "brownian" else 1)


def test_failures_and_jitter_with_panels(narrow_panels):
    A = families.make("wishart", 3, 259, torch.float32, narrow_panels)
    A[0, 70, 70], A[2, 258, 3] = -1e-3, torch.nan
    L, info = fl.cholesky_ex(A)
    assert info.tolist() == [71, 0, 259] and L[::2].isnan().all()
    L, jitter, info = fl.cholesky_jittered(A, jitter=0.1, max_tries=2)
    assert info.tolist() == [0, 0, 259] and jitter[0] > 0 and jitter[1] == 0
    assert tolerances.cholesky(A[:2] + jitter[:2, None, None] * torch.eye(259).to(A), L[:2]) <= 1


@pytest.mark.parametrize("family", families.CHOLESKY)
@pytest.mark.parametrize(("batch", "n"), [(1, 7000), (4, 4097), (1, 16384)])
@pytest.mark.xdist_group("memory")
def test_huge_matrices(cuda, batch, n, family):
    A = families.make(family, batch, n, torch.float32, cuda)
    assert tolerances.cholesky(A, fl.cholesky(A)) <= 1
    assert tolerances.cholesky(A, fl.cholesky(A, upper=True).mH) <= 1
    del A


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.xdist_group("memory")
def test_equal_entries_at_every_size(cuda, dtype):
    for family in ("brownian", "equicorrelated", "block-correlated"):
        for n in (128, 512, 1088, 2100, 8192):
            A = families.make(family, max(1, 2**22 // n**2), n, dtype, cuda)
            assert tolerances.cholesky(A, fl.cholesky(A)) <= 1, (family, n)


@pytest.mark.xdist_group("memory")
def test_the_largest_size(cuda):
    if torch.cuda.get_device_properties(0).total_memory < 70 * 2**30:
        pytest.skip("needs 70 GiB")
    # The factor of min(i, j), counted from 1, is a triangle of ones, and no step rounds.
    index = torch.arange(1.0, 65537, device=cuda)
    L = fl.cholesky(torch.minimum(index, index[:, None]))
    assert_same((L.sum(1), L.sum(0), L.max().item()), (index, index.flip(0), 1.0))
    del L


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_cusolver(cuda, dtype):
    check(70, dtype, cuda, backend="cusolver")


@pytest.mark.parametrize("value", [-1.0, 0.0, torch.nan, torch.inf])
@pytest.mark.parametrize("n", [3, 7, 20, 50, 100, 200])
def test_planted_failures(device, n, value):
    clean = families.make("wishart", 6, n, torch.float32, device)
    A = clean.clone()
    pivots = {0: 0, 2: n // 2, 5: n - 1}
    for matrix, pivot in pivots.items():
        A[matrix, pivot, pivot] = value
    L, info = fl.cholesky_ex(A)
    assert info.tolist() == [pivots.get(matrix, -1) + 1 for matrix in range(6)]
    assert L[info != 0].isnan().all()
    assert_same(L[info == 0], fl.cholesky(clean)[info == 0])
