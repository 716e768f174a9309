"""Cases of the parts of a training step. Every value and gradient is checked against float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_fastlinalg as fl

from .._ops.eigh.cusolver import CUSOLVER_CAPTURE_LIMIT
from . import baselines, tolerances
from .case import Baseline, Case

_Function = Callable[..., tuple[Tensor, ...]]


def _step(function: _Function, inputs: list[Tensor], seeds: list[Tensor]) -> tuple[Tensor, ...]:
    """The values, and then the gradients, if there are seeds."""
    outputs = function(*inputs)
    if not seeds:
        return outputs
    grads = torch.autograd.grad(outputs, inputs, seeds)
    return *(x.detach() for x in outputs), *grads


def _leaves(inputs: list[Tensor]) -> list[Tensor]:
    return [x.detach().requires_grad_() for x in inputs]


def differentiated(
    ours: _Function,
    theirs: _Function,
    inputs: list[Tensor],
    backward: bool = True,
    name: str = "torch",
) -> Case:
    seeds = [torch.randn_like(x) for x in ours(*inputs)] if backward else []
    if backward:
        inputs = _leaves(inputs)
    baseline = partial(_step, theirs, inputs, seeds)

    def reference(cast: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
        leaves = [cast(x.detach()).requires_grad_(backward) for x in inputs]
        return _step(theirs, leaves, list(map(cast, seeds)))

    def error(results: tuple[Tensor, ...]) -> float:
        return max(
            map(
                tolerances.beside_exact,
                results,
                reference(tolerances.narrow),
                reference(tolerances.wide),
            )
        )

    return Case(partial(_step, ours, inputs, seeds), error, {name: Baseline(baseline, True)})


def _random(A: Tensor, nrhs: int) -> Tensor:
    return torch.randn(*A.shape[:-1], nrhs, dtype=A.dtype, device=A.device)


def cholesky(A: Tensor, _: int) -> Case:
    return differentiated(
        lambda X: fl.cholesky_ex(X)[:1], lambda X: torch.linalg.cholesky_ex(X)[:1], [A]
    )


def gaussian(A: Tensor, nrhs: int) -> Case:
    inputs = [A, _random(A, nrhs)]
    return differentiated(
        lambda A, B: fl.inv_quad_logdet(A, B)[:2], baselines.inv_quad_logdet, inputs
    )


def power(A: Tensor, _: int) -> Case:
    def of(function: Any) -> _Function:
        return lambda X: (function(X, -0.25),)

    case = differentiated(of(fl.spectral.power), of(baselines.power), [A])
    baseline = Baseline(case.baselines["torch"].work, A.shape[-1] <= CUSOLVER_CAPTURE_LIMIT)
    return case._replace(baselines={"XsyevBatched and torch": baseline})


def eigh(A: Tensor, _: int) -> Case:
    """The gradient's error is taken for our own eigenpairs: close ones would hide it otherwise."""
    pairs = fl.eigh(A)
    leaves, seeds = _leaves([A]), [torch.randn_like(x) for x in pairs]
    if A.is_complex():  # torch's formula is for a loss that reads no phase.
        seeds[1] -= (
            1j * torch.linalg.vecdot(pairs[1], seeds[1], dim=-2).imag[..., None, :] * pairs[1]
        )

    def error(results: tuple[Tensor, ...]) -> float:
        w, V, grad = results
        given = [w, V, *seeds]
        theirs, exact = (
            baselines.eigh_gradient(*map(f, given)) for f in (tolerances.narrow, tolerances.wide)
        )
        distinct = (w.float().diff() > 0).all(-1)
        return max(
            tolerances.eigh(A, w, V),
            tolerances.beside_exact(*(x[distinct] for x in (grad, theirs, exact))),
        )

    baseline = Baseline(partial(_step, baselines.batched_eigh, leaves, seeds), False)
    ours = partial(_step, lambda X: fl.eigh_ex(X)[:2], leaves, seeds)
    return Case(ours, error, {"XsyevBatched and torch": baseline})


def solve(A: Tensor, nrhs: int) -> Case:
    def of(library: Any) -> _Function:
        return lambda L, B: (library.solve_triangular(L, B, upper=False),)

    return differentiated(of(fl), of(torch.linalg), [fl.cholesky(A), _random(A, nrhs)])


def shared_solve(A: Tensor, nrhs: int) -> Case:
    """Only the first matrix is used, for a whole batch of right-hand sides."""

    def folded(B: Tensor, L: Tensor) -> tuple[Tensor]:
        X = torch.linalg.solve_triangular(L, B.mT.flatten(0, 1).mT, upper=False)
        return (torch.linalg.solve_triangular(L.mH, X, upper=True).mT.reshape(B.mT.shape).mT,)

    inputs = [_random(A, nrhs), fl.cholesky(A[0])]
    return differentiated(
        lambda B, L: (fl.cholesky_solve(B, L),), folded, inputs, False, "torch folded"
    )


def inverse(A: Tensor, _: int) -> Case:
    def two_solves(L: Tensor) -> tuple[Tensor]:
        identity = torch.eye(L.shape[-1], dtype=L.dtype, device=L.device)
        M = torch.linalg.solve_triangular(L, identity, upper=False)
        return (torch.linalg.solve_triangular(L.mH, M, upper=True),)

    L = fl.cholesky(A)
    case = differentiated(
        lambda L: (fl.cholesky_inverse(L),), two_solves, [L], False, "torch two solves"
    )
    if len(A) < 2**16:
        case.baselines["torch"] = Baseline(lambda: torch.cholesky_inverse(L), False)
    return case


def matmul(A: Tensor, _: int) -> Case:
    inputs = [torch.randn_like(A), torch.randn_like(A)]
    return differentiated(lambda A, B: (fl.matmul(A, B),), lambda A, B: (A @ B,), inputs, False)


def _overridden(function: _Function, inputs: list[Tensor], backward: bool = True) -> Case:
    return differentiated(function, function, inputs, backward)._replace(setting=fl.override_torch)


def override(A: Tensor, _: int) -> Case:
    return _overridden(lambda X: torch.linalg.cholesky_ex(X)[:1], [A], False)


def normal_log_prob(A: Tensor, _: int) -> Case:
    def log_prob(mean: Tensor, covariance: Tensor) -> tuple[Tensor]:
        return (torch.distributions.MultivariateNormal(mean, covariance).log_prob(x.to(mean)),)

    x = _random(A, 1)[..., 0]
    return _overridden(log_prob, [torch.zeros_like(x), A + torch.eye(x.shape[-1], device=A.device)])


def exact_gp(A: Tensor, _: int) -> Case:
    """GPyTorch's marginal likelihood and its gradient, by Cholesky at every size."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x: Tensor) -> None:
            likelihood = gpytorch.likelihoods.GaussianLikelihood(batch_shape=A.shape[:1])
            super().__init__(x, x.sum(-1).sin(), likelihood)
            self.kernel = gpytorch.kernels.RBFKernel(batch_shape=A.shape[:1])

        def forward(self, x: Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(x))

    def stepper(x: Tensor) -> Callable[[], tuple[Tensor, ...]]:
        model = Model(x).to(x)
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

        def step() -> tuple[Tensor, ...]:
            with gpytorch.settings.max_cholesky_size(x.shape[-2]):
                value = objective(model(x), model.train_targets)
            grads = torch.autograd.grad(value.sum(), list(model.parameters()))
            return (torch.cat([x.flatten() for x in (value.detach(), *grads)]),)

        return step

    x = _random(A, 3)
    step = stepper(x)

    def error(results: tuple[Tensor, ...]) -> float:
        return tolerances.beside_exact(
            *results, *stepper(tolerances.narrow(x))(), *stepper(tolerances.wide(x))()
        )

    return Case(step, error, {"torch": Baseline(step, False)}, fl.override_torch)
