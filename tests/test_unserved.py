"""On a device that the kernels cannot serve, "auto" warns once and keeps the contract."""

import warnings
from unittest import mock

import pytest
import torch
from draws import Draw
from op_db import DRAWS
from support import retargeted
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_fastlinalg as fl
from torch_fastlinalg import _tensors
from torch_fastlinalg._runtime import target as _target
from torch_fastlinalg.bench import families, steps, tolerances


@pytest.fixture
def A(plain):
    A = families.make("wishart", 30, 9, torch.float32, plain)
    with (
        retargeted(A.device, None),
        mock.patch.dict(_target.unsupported_reasons, {A.device: "it is too old"}),
        mock.patch.object(_target, "_warned", set()),
    ):
        yield A


def test_auto_warns_once_and_is_accurate(A):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert tolerances.eigh(A, *fl.eigh(A)) <= 1
        for make in (steps.cholesky, steps.gaussian, steps.power, steps.solve, steps.matmul):
            case = make(A, 2)
            assert case.error(case.ours()) <= 1
        assert max(tolerances.qr(A, *fl.qr(A)), tolerances.svd(A, *fl.svd(A))) <= 1
        A[1, 0, 0] = torch.nan
        partial = fl.cholesky_update(A, A), fl.cholesky_pivoted(A)
        for *results, info in (
            fl.eigh_ex(A),
            fl.cholesky_ex(A),
            fl.svd_ex(A),
            fl.polar(A),
            *partial,
        ):
            assert info.nonzero().tolist() == [[1]] and results[0][1].isnan().all()
    (message,) = (str(w.message) for w in caught if "fastlinalg" in str(w.message))
    assert message.endswith("no gain in speed: it is too old")


@pytest.mark.filterwarnings("ignore:fastlinalg goes through ATen")
@pytest.mark.parametrize("case", DRAWS["tolerances"])
@pytest.mark.parametrize("plain", ["cpu"], indirect=True)
def test_random_cases_through_aten(A, case):
    assert fl.explain("cholesky_update", A).backend == "aten"
    draws = [Draw(seed, "cpu", 40, 2**11) for seed in range(40)]
    assert not {str(draw): error for draw in draws if not (error := case(draw)) <= 1}


def test_native_raises(A):
    with pytest.raises(RuntimeError, match="too old" if A.is_cuda else "needs a CUDA tensor"):
        fl.cholesky(A, backend="native")


@pytest.mark.parametrize(("kind", "hip"), [("cuda", "7.0"), ("mps", None)])
def test_other_makers_devices_have_an_obstacle(kind, hip):
    elsewhere = mock.Mock(device=torch.device(kind, 0))
    with (
        mock.patch.dict(_target.targets, clear=True),
        mock.patch.dict(_target.unsupported_reasons),
        mock.patch("torch.version.hip", hip),
    ):
        assert _target.target_of(elsewhere) is None
        assert _target.unsupported_reasons[elsewhere.device] == "the kernels are for NVIDIA GPUs"


class NoDoubles(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        assert all(getattr(x, "dtype", None) != torch.float64 for x in tree_leaves(results)), op
        return results


@pytest.mark.filterwarnings("ignore:fastlinalg goes through ATen")
def test_a_device_without_double_precision(A):
    def step():
        X = (A + torch.eye(9, device=A.device)).requires_grad_()
        results = [fl.spectral.log(X), fl.spectral.apply(X, torch.sin), *fl.polar(X)[:2]]
        results += [fl.eigh(X, broadening=0.1).eigenvectors.square(), fl.cholesky_jittered(X).L]
        loss = sum(x.sin().sum() for x in results)
        return results, torch.autograd.grad(loss, X, create_graph=True)

    expected = step()
    with pytest.raises(AssertionError), NoDoubles():
        step()
    _tensors.WITHOUT_DOUBLES.add(A.device.type)
    try:
        with retargeted(A.device, None), NoDoubles():
            found = step()
    finally:
        _tensors.WITHOUT_DOUBLES.remove(A.device.type)
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-2)
