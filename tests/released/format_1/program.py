"""A program written against the first release. Every call in it must keep working.

Run by that release, this file wrote `exported.pt2`, `expected.pt` and `schemas.txt` beside it.
"""

from pathlib import Path

import torch

import torch_fastlinalg as fl


class Model(torch.nn.Module):
    """Holds every op of the release but `_refuse`, which only raises."""

    def forward(self, A):
        ops = torch.ops.fastlinalg
        L = fl.cholesky(A, upper=False, backend="auto")
        return (
            fl.eigh(A, "U", backend="auto").eigenvectors.square(),
            fl.eigh_ex(A, UPLO="L").eigenvalues,
            fl.eigvalsh(A),
            fl.cholesky_ex(A, upper=True, check_errors=False).L,
            fl.cholesky_jittered(A, jitter=1e-3, max_tries=2, relative=False, upper=False).L,
            fl.cholesky_solve(A[0], L, upper=False),
            fl.cholesky_inverse(L, False),
            fl.solve_triangular(L, A, upper=False, left=False, unitriangular=True),
            fl.spectral.power(A, -0.25, eps=0.1, backend="auto"),
            fl.spectral.sqrt(A, eps=0) + fl.spectral.log(A) + fl.spectral.exp(A),
            fl.spectral.clamp(A, min=1, max=None),
            ops._matmul(L.mT, A, True).tril(),
            ops._first_order(A.detach(), A.detach(), A.detach()),
        )


def with_gradient(function, A):
    A = A.detach().requires_grad_()
    outputs = function(A)
    (grad,) = torch.autograd.grad(sum(x.sin().sum() for x in outputs), A)
    return [x.detach() for x in (*outputs, grad)]


def the_rest(A):
    with fl.override_torch() as override:
        override.remove()
    plan = fl.explain("eigh", A, backend="auto")
    assert (
        plan.backend and plan.algorithm and plan.workspace_bytes >= 0 and plan.capturable in (0, 1)
    )
    return (
        fl.spectral.apply(A, f=torch.tanh),
        fl.eigh_generalized(A, A[0]).eigenvalues,
        fl.foreach_eigh([A, A[0, :2, :2]], backend="auto")[1].eigenvalues,
    )


if __name__ == "__main__":
    from torch_fastlinalg._ops.registry import defined_ops

    here = Path(__file__).parent
    X = torch.arange(48.0, dtype=torch.float64).square().cos().view(3, 4, 4)
    A = X @ X.mT / 4 + 0.5 * torch.eye(4)
    program = torch.export.export(Model(), (A,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, here / "exported.pt2")
    torch.save((A, with_gradient(Model(), A), with_gradient(the_rest, A)), here / "expected.pt")
    (here / "schemas.txt").write_text("".join(sorted(f"{op._schema}\n" for op in defined_ops)))
