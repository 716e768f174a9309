"""A call that has been repeated is known by a guard, which must miss whatever else has changed."""

import pytest
import torch
from support import assert_same
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torch_fastlinalg as fl
from torch_fastlinalg._runtime import torch_private
from torch_fastlinalg._runtime.registry import forget_plans, runners

OP = torch.ops.fastlinalg.solve_triangular.default


def solve(A, B, upper=True):
    return fl.solve_triangular(A, B, upper=upper)


def repeat(*arguments):
    forget_plans()
    for _ in range(4):
        solve(*arguments)


@pytest.fixture
def system(plain):
    A, B = torch.randn(2, 3, 4, 4, dtype=torch.complex128, device=plain)
    repeat(A, B)
    assert runners["solve_triangular"].repeated
    return A, B


@pytest.mark.parametrize(
    "change",
    [
        lambda A, B: (A * 2, B),
        lambda A, B: (A, B, False),
        lambda A, B: (A.mT, B),
        lambda A, B: (A, B[..., :2]),
        lambda A, B: (A.conj(), B),
        lambda A, B: (A, torch._neg_view(B)),
        lambda A, B: (A.cfloat(), B.cfloat()),
    ],
)
def test_other_operands_and_options(system, change):
    A, B, upper = (*change(*system), True)[:3]
    torch.testing.assert_close(solve(A, B, upper), torch.linalg.solve_triangular(A, B, upper=upper))


def test_derivatives(system):
    A, B = system
    with forward_ad.dual_level():
        X, tangent = forward_ad.unpack_dual(solve(A, forward_ad.make_dual(B, B.clone())))
    torch.testing.assert_close(tangent, X)
    assert solve(A, B.requires_grad_()).requires_grad


def test_a_guard_of_tensors_that_require_gradients(system):
    A, B = system[0], system[1].clone().requires_grad_()
    repeat(A, B)
    assert runners["solve_triangular"].repeated and solve(A, B).requires_grad
    with torch.no_grad():
        assert not solve(A, B).requires_grad
    assert not solve(A, B.detach()).requires_grad


def test_freed_storage(system):
    A, B = (x.clone() for x in system)
    B.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="not allocated"):
        solve(A, B)


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_modes_see_the_call(system, base):
    def note(_, function, types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **kwargs or {})

    seen, hook = [], "__torch_function__" if base is TorchFunctionMode else "__torch_dispatch__"
    with type("Mode", (base,), {hook: note})():
        solve(*system)
    assert OP in seen


def test_the_profiler_sees_the_call(system):
    with torch.profiler.profile() as profile:
        solve(*system)
    assert OP.name() in {event.name for event in profile.events()}


def test_a_lazy_view_whose_key_is_out_of_force(system):
    """As inside a dispatch mode."""
    A, B = system
    view, expected = A.conj(), solve(A.conj().resolve_conj(), B)
    with torch_private.below_autograd():
        repeat(A, B)
        with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.Conjugate, True):
            assert_same(solve(view, B), expected)
            repeat(A, B)
            found = solve(view, B)
    assert_same(found, torch.ops.fastlinalg.solve_triangular(view, B, True))
    assert_same(found, expected)
