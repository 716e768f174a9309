"""Kernels whose blocks wait for each other, on a GPU that is not all theirs."""

import pytest
import torch
from support import DTYPES

import torch_fastlinalg as fl
from torch_fastlinalg._runtime.target import target_of
from torch_fastlinalg.bench import families, tolerances


def check(A):
    pairs, L = fl.eigh_ex(A)[:2], fl.cholesky_ex(A).L
    X, factors, pivoted = fl.cholesky_inverse(L), fl.qr(A), fl.cholesky_pivoted(A, 9)
    return lambda: max(
        tolerances.eigh(A, *pairs),
        tolerances.cholesky(A, L),
        tolerances.qr(A, *factors),
        tolerances.cholesky_pivoted(A, *pivoted[:2]),
        tolerances.beside_exact(
            X, *(torch.cholesky_inverse(f(L)) for f in (tolerances.narrow, tolerances.wide))
        ),
    )


def widest_group(A):
    return max(stage["side"] ** 2 for stage in fl.explain("eigh", A).settings["stages"])


def test_reserved_multiprocessors_are_left_out(native, monkeypatch):
    shape = torch.empty((), device=native).expand(1, 3000, 3000)
    whole = widest_group(shape)
    monkeypatch.setenv("FASTLINALG_RESERVED_SMS", str(target_of(shape).gpu.multiprocessors - 5))
    assert widest_group(shape) == 4 < whole
    assert (
        check(families.make("wishart", 1, 900 if native == "cuda" else 230, DTYPES[1], native))()
        <= 1
    )
    monkeypatch.setenv("FASTLINALG_RESERVED_SMS", "-1")
    with pytest.raises(ValueError, match="FASTLINALG_RESERVED_SMS must be a whole number"):
        widest_group(shape)


@pytest.mark.parametrize("count", [8, 48])
def test_a_stream_that_owns_part_of_the_gpu(cuda, count):
    from torch.cuda.green_contexts import GreenContext

    inputs = [families.make("wishart", *s, torch.float32, cuda) for s in ((20, 500), (1, 2500))]
    assert check(inputs[1])() <= 1
    context = GreenContext.create(num_sms=count, device_id=0)
    torch.cuda.synchronize()
    stream = context.Stream()
    with torch.cuda.stream(stream):
        assert widest_group(inputs[1]) <= count
        errors = list(map(check, inputs))
    stream.synchronize()
    assert max(error() for error in errors) <= 1


def test_beside_a_long_kernel(cuda, monkeypatch):
    A = families.make("wishart", 1, 2500, torch.float32, cuda)
    side = torch.cuda.Stream()
    for reserved in (0, 4):
        monkeypatch.setenv("FASTLINALG_RESERVED_SMS", str(reserved))
        check(A)()
        with torch.cuda.stream(side):
            torch.cuda._sleep(3 * 10**9)
        error = check(A)
        torch.cuda.current_stream().synchronize()
        assert not (reserved and side.query())
        assert error() <= 1
        side.synchronize()
