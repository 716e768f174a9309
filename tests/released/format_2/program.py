"""A program written against the second release. Every call in it must keep working.

Run by that release, this file wrote `exported.pt2`, `expected.pt` and `schemas.txt` beside it.
"""

from pathlib import Path

import torch

import torch_fastlinalg as fl


class Model(torch.nn.Module):
    """Holds every op that a forward pass of the release can name, and a weight."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(8.0, dtype=torch.float64).sin().view(4, 2))

    def forward(self, A):
        ops, B = torch.ops.fastlinalg, self.weight.to(A)
        L, tall = fl.cholesky(A), fl.matmul(A, B)
        function = "auto", "power", -0.5, 0.1, False, None, None
        indefinite = A - (fl.eigvalsh(A.detach())[..., :1, None] + 2e-4) * torch.eye(4).to(A)
        return (
            fl.eigh(A, subset_by_index=(-2, None)).eigenvectors,
            fl.eigh_ex(A, "U", broadening=1e-9).eigenvectors,
            fl.eigvalsh(A, subset_by_index=(0, 2)),
            fl.cholesky_ex(A, upper=True).L,
            ops.cholesky_jittered(indefinite)[0],  # Needs all six tries.
            fl.cholesky_update(L, B / 4, downdate=True).L,
            fl.cholesky_pivoted(A, 2, tol=1e-3).L,
            fl.cholesky_solve(B, L),
            fl.cholesky_inverse(L),
            fl.solve_triangular(L, B, upper=False),
            *fl.inv_quad_logdet(A, B)[:2],
            *fl.qr(tall),
            fl.qr(tall.mT, "r").R,
            fl.geqrf(tall.detach()).a,
            *fl.svd(tall, full_matrices=False),
            *fl.svd_ex(A)[:3],
            fl.svdvals(tall),
            *fl.polar(tall)[:2],
            fl.polar(A @ L, special=True).U,
            fl.spectral.power(A, -0.25, eps=0.01, relative=True),
            fl.spectral.log(A) + fl.spectral.clamp(A, min=1),
            ops._matrix_function_ex(A, *function)[0],
            ops._gaussian(A, B)[4],
            ops._eigvalsh_ex(A),
            ops._svdvals_ex(A),
            ops._lyapunov(A, L),
        )


def with_gradient(function, A):
    A = A.detach().requires_grad_()
    outputs = function(A)
    (grad,) = torch.autograd.grad(sum(x.sin().sum() for x in outputs), A)
    return [x.detach() for x in (*outputs, grad)]


def the_rest(A):
    with fl.override_torch(wait=False):
        assert fl.explain("svd", A).algorithm
    return (
        *fl.spectral.foreach_power([A, A[0, :2, :2]], [-0.5, 2], eps=0.1, relative=True),
        fl.spectral.sqrt(A, eps=A[:, :1, 0]),
        fl.cholesky_jittered(A - 0.6 * torch.eye(4).to(A), jitter=1e-5, max_tries=6).L,
    )


if __name__ == "__main__":
    from torch_fastlinalg._ops.registry import runners

    here = Path(__file__).parent
    X = torch.arange(48.0, dtype=torch.float64).square().cos().view(3, 4, 4)
    A = X @ X.mT / 4 + 0.5 * torch.eye(4)
    program = torch.export.export(Model(), (A,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, here / "exported.pt2")
    torch.save((A, with_gradient(Model(), A), with_gradient(the_rest, A)), here / "expected.pt")
    ops = [getattr(torch.ops.fastlinalg, name) for name in runners if "backward" not in name]
    (here / "schemas.txt").write_text("".join(sorted(f"{op.default._schema}\n" for op in ops)))
