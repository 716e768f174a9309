"""The accuracy tolerances of eigh, over every family, kernel and dtype."""

import forced_plans
import pytest
import torch
from support import DTYPES, GPUS, assert_same, name, pretending

import torch_fastlinalg as fl
from torch_fastlinalg.bench import families, tolerances


def every_family(n, dtype, device, each=1):
    made = [families.make(f, each, n, dtype, device, seed) for seed, f in enumerate(families.EIGH)]
    return torch.cat(made)


def check(A, **options):
    w, V, info = fl.eigh_ex(A, **options)
    assert not info.any()
    assert tolerances.eigh(A, w, V) <= 1
    assert tolerances.eigvalsh(A, fl.eigvalsh(A, **options)) <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("kernel", ["eigh_block_jacobi", "eigh_lanes_ql"])
def test_every_size_to_32(native, pretend, dtype, kernel):
    gpu = GPUS["h100"]._replace(multiprocessors=1) if kernel == "eigh_lanes_ql" else GPUS["h100"]
    # In the emulator: each thread kernel, and both sides of each group width.
    sizes = range(1, 33) if native == "cuda" else (1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32)
    with pretend(gpu):
        for n in sizes:
            A = every_family(n, dtype, native, each=2 if native == "cuda" else 1)
            most = 8 if kernel == "eigh_lanes_ql" and not dtype.is_complex else 4
            assert fl.explain("eigh", A).kernel == (kernel if n > most else "eigh_thread_jacobi")
            check(A)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [33, 64, 65, 130])
def test_one_block_and_one_level_above(native, n, dtype):
    A = every_family(n, dtype, native)
    if native != "cuda" and n > 33:  # The emulator shares the families out among the dtypes.
        A = A[(DTYPES.index(dtype) + n) % 4 :: 4]
    check(A)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize(("lanes", "n"), [(1, 75), (32, 50)])
def test_merges_in_global_memory(native, lanes, n, dtype):
    A = every_family(n, dtype, native)[DTYPES.index(dtype) :: 1 if native == "cuda" else 4]
    with forced_plans.merges(lanes, sm90_from=32):
        assert fl.explain("eigh", A).settings["merging"]["root_lanes"] == lanes
        assert tolerances.eigh(A, *fl.eigh(A)) <= 1


@pytest.mark.parametrize(
    ("lanes", "n", "dtype"), [(1, 75, torch.float32), (32, 52, torch.complex64)], ids=str
)
def test_merges_that_do_not_store_their_vectors(native, lanes, n, dtype):
    A = every_family(n, dtype, native)
    with forced_plans.merges(lanes, unstored_to=64):
        w, V = fl.eigh(A)
        assert tolerances.eigh(A, w, V) <= 1
        assert_same(fl.eigh(A[:2], subset_by_index=(9, 45)), (w[:2, 9:45], V[:2, :, 9:45]))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("kind", forced_plans.STAGE_KINDS)
def test_each_kind_of_reduction_stage(native, kind, dtype):
    brief = kind == "crowded" and native != "cuda"
    names = ("random", "diagonal", "zero-rows", "clustered", "graded")
    names = names[: 5 if native == "cuda" else 1 if brief else 3]
    with forced_plans.stages(kind, dtype) as n:
        A = torch.cat([families.make(family, 1, n, dtype, native) for family in names])
        first = forced_plans.stages_of(kind, dtype)[1][0]
        assert tuple(fl.explain("eigh", A).settings["stages"][0].values()) == forced_plans.Stage(
            *first
        )
        if brief:
            assert tolerances.eigvalsh(A, fl.eigvalsh(A)) <= 1
        else:
            check(A)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=name)
@pytest.mark.parametrize("n", [64, 65, 66, 193, 200, 750])
def test_two_stages(native, n, dtype):
    """Up to four positions that chase bulges, of which the last may have one row."""
    if n > 200 and native != "cuda":
        pytest.skip("slow to emulate")
    A = every_family(n, dtype, native)
    if native != "cuda":
        A = A[(DTYPES.index(dtype) + n) % 12 :: 12 if n < 100 else 24]
    with forced_plans.two_stages():
        assert "bulge chasing" in fl.explain("eigh", A).algorithm
        check(A)
        w, V, info = fl.eigh_ex(torch.stack([A[0] * torch.nan, A[0]]), subset_by_index=(3, 20))
    assert info.tolist() == [1, 0] and tolerances.eigh(A[:1], w[1:], V[1:]) <= 1


def test_two_stages_keep_the_vectors_lengths(cuda):
    """The tensor cores' truncation, if nothing offset it, would take about 85 eps."""
    with forced_plans.two_stages():
        V = fl.eigh(families.make("random", 1, 4096, torch.float32, cuda)).eigenvectors
    assert (V.double().square().sum(-2) - 1).mean().abs() <= 20 * torch.finfo(V.dtype).eps


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("gpu", GPUS)
def test_both_sides_of_each_stage_boundary(cuda, gpu, dtype):
    with pretending(GPUS[gpu]):
        shape = torch.empty((), dtype=dtype, device=cuda).expand(len(families.EIGH), 700, 700)
        for stage in fl.explain("eigh", shape).settings["stages"]:
            for n in (stage["size"], stage["size"] + 1):
                check(every_family(n, dtype, cuda))


@pytest.mark.parametrize("family", families.EIGH)
def test_large_matrices(cuda, family):
    check(families.make(family, 2, 1025, torch.float32, cuda))
    check(families.make(family, 1, 3500, torch.float32, cuda))


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=name)
def test_large_matrices_of_the_other_dtypes(cuda, dtype):
    check(families.make("random", 2, 2500, dtype, cuda))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_diagonal_matrices_are_exact_in_a_mixed_batch(native, dtype):
    A = families.make("random", 3, 50, dtype, native)
    entries = A[1, 0].real * torch.logspace(-35, 30, 50, device=native)
    entries[7] = entries[30]
    A[1] = entries.diag()
    w, V = fl.eigh(A)
    values, order = entries.sort(stable=True)
    assert_same((w[1], V[1]), (values, torch.eye(50, dtype=dtype, device=native)[:, order]))
    assert_same(fl.eigvalsh(A)[1], values)
    assert tolerances.eigh(A, w, V) <= 1


@pytest.mark.parametrize(
    ("n", "dtype"), [(66, DTYPES[0]), (150, DTYPES[0]), (200, DTYPES[0]), (90, DTYPES[3])]
)
def test_reflector_panels_and_split_projections(native, n, dtype):
    A = torch.cat([families.make(f, 1, n, dtype, native) for f in ("random", "diagonal", "wheel")])
    with forced_plans.reflector_panels():
        assert tolerances.eigh(A, *fl.eigh(A)) <= 1


@pytest.mark.parametrize("n", [200, 261])
def test_merges_and_panels_from_fp16_parts(native, n):
    A = every_family(n, torch.float32, native)[:: 1 if native == "cuda" else 12]
    with forced_plans.reflector_panels(), forced_plans.merges(32, sm90_from=65):
        assert tolerances.eigh(A, *fl.eigh(A)) <= 1


@pytest.mark.parametrize(("n", "warps"), [(33, 2), (66, 8), (132, 3), (255, 2)])
def test_strips_on_tensor_cores(native, n, warps):
    names = families.EIGH if native == "cuda" else ("random", "diagonal", "wheel")
    A = torch.cat([families.make(f, 1, n, torch.float32, native) for f in names])
    with forced_plans.tensor_strips(warps):
        assert "tensor cores" in fl.explain("eigh", A).algorithm
        check(A)


def test_a_batch_in_chunks(native):
    A = families.make("random", 7, 40, torch.complex64, native)
    whole = fl.eigh_ex(A)
    with forced_plans.workspace_limit(2**21 + 52_000):
        assert fl.explain("eigh", A).chunk == 3
        assert_same(fl.eigh_ex(A), whole)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [1, 3, 32])
def test_cpu(n, dtype):
    check(every_family(n, dtype, "cpu"))


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("n", [3, 32, 70])
def test_cusolver_passes_or_says_so(cuda, n, dtype):
    A = every_family(n, dtype, cuda)
    w, V, info = fl.eigh_ex(A, backend="cusolver")
    good = info == 0
    assert good.sum() >= len(A) - 2
    assert tolerances.eigh(A[good], w[good], V[good]) <= 1
    assert V[~good].isnan().all()


def test_the_check_of_cusolver_finds_bad_vectors():
    from torch_fastlinalg._ops.eigh.cusolver import is_inaccurate

    A = families.make("random", 3, 50, torch.float32)
    w, V = fl.eigh(A)
    V[1, :, 7] += 0.01 * V[1, :, 8]
    w[2, 0] *= 1.01
    assert is_inaccurate(A, w, V).tolist() == [False, True, True]


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.xdist_group("memory")
def test_the_error_on_equal_entries_does_not_grow(cuda, dtype):
    def worst(n):
        made = (
            families.make(f, max(1, 2**18 // n**2), n, dtype, cuda) for f in families.EQUAL_ENTRIES
        )
        return max(tolerances.eigh(A, *fl.eigh(A)) for A in made)

    errors = [worst(n) for n in (43, 128, 512, 2100, 8192)]
    print(dtype, errors)
    assert max(errors[2:]) <= max(errors[:2]) <= 1
