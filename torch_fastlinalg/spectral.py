"""Hermitian matrix functions, `V f(w) Vᴴ`, with two derivatives, right at equal eigenvalues.

Only the lower triangle is read, and nothing waits for the device. A matrix that holds NaN or Inf,
or has an eigenvalue outside the function's domain, gives NaN and a zero gradient.

In `power`, `sqrt` and `log`, a negative eigenvalue within rounding of zero counts as zero, and with
`relative`, `eps` is a fraction of each matrix's largest eigenvalue.
"""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from ._errors import argument_error
from ._foreach import in_batches
from ._ops.eigh.op import check_eigenproblem, eigh_ex
from ._ops.spectral import op as ops
from ._ops.spectral.tabulation import tabulate

__all__ = ["apply", "clamp", "exp", "foreach_power", "log", "power", "sqrt"]


def _parameter(op: str, name: str, value: Any) -> Any:
    """A number, or a tensor that is shaped to give each matrix one number."""
    if not isinstance(value, Tensor):
        return value if value is None or type(value) is float else float(value)
    if value.numel() == 1:
        return value.reshape(())
    if value.shape[-1] != 1 or name == "p":
        allowed = "a number" + ", or a tensor of shape (*batch, 1)" * (name != "p")
        raise argument_error(
            f"spectral.{op}", f"{name} must be {allowed}, got shape {tuple(value.shape)}"
        )
    return value[..., None]


def _shifted(kind: str, A: Tensor, p: float, eps: float, relative: bool, backend: str) -> Tensor:
    p, eps = _parameter(kind, "p", p), _parameter(kind, "eps", eps)
    if relative and isinstance(eps, Tensor):
        raise argument_error(f"spectral.{kind}", "a relative eps must be a number, not a tensor")
    return ops.named(A, backend, kind, p, eps, relative, None, None)


def power(
    A: Tensor, p: float, *, eps: float = 0.0, relative: bool = False, backend: str = "auto"
) -> Tensor:
    """`(A + eps I)ᵖ`."""
    return _shifted("power", A, p, eps, relative, backend)


def sqrt(A: Tensor, *, eps: float = 0.0, relative: bool = False, backend: str = "auto") -> Tensor:
    """The positive square root of `A + eps I`."""
    return _shifted("sqrt", A, 0.0, eps, relative, backend)


def log(A: Tensor, *, eps: float = 0.0, relative: bool = False, backend: str = "auto") -> Tensor:
    """The logarithm of `A + eps I`."""
    return _shifted("log", A, 0.0, eps, relative, backend)


def exp(A: Tensor, *, backend: str = "auto") -> Tensor:
    """The exponential of `A`."""
    return ops.named(A, backend, "exp", 0.0, 0.0, False, None, None)


def clamp(
    A: Tensor, min: float | None = None, max: float | None = None, *, backend: str = "auto"
) -> Tensor:
    """`A` with its eigenvalues clamped, as by `torch.clamp`."""
    if min is None and max is None:
        raise argument_error("spectral.clamp", "give min, max or both")
    low, high = _parameter("clamp", "min", min), _parameter("clamp", "max", max)
    return ops.named(A, backend, "clamp", 0.0, 0.0, False, low, high)


def apply(A: Tensor, f: Callable[[Tensor], Tensor], *, backend: str = "auto") -> Tensor:
    """`V f(w) Vᴴ` for a real, elementwise, differentiable `f`, which is given float64 eigenvalues.

    Tensors that `f` closes over get their gradients too.
    """
    check_eigenproblem("spectral.apply", "A", A, backend)
    w, V, _ = eigh_ex(A.detach(), backend=backend)
    return ops.tabulated(A, V, *tabulate(f, w))


def foreach_power(
    matrices: Iterable[Tensor],
    p: float | Iterable[float],
    *,
    eps: float = 0.0,
    relative: bool = False,
    backend: str = "auto",
) -> list[Tensor]:
    """`power` of each tensor, with one `p` or one for each. Those alike are solved as one batch."""
    op, matrices = "foreach_power", list(matrices)
    given = (
        list(p) if isinstance(p, Iterable) and not isinstance(p, Tensor) else [p] * len(matrices)
    )
    if len(given) != len(matrices):
        cause = (
            f"p must be one number, or one for each of {len(matrices)} matrices, got {len(given)}"
        )
        raise argument_error(f"spectral.{op}", cause)
    for i, A in enumerate(matrices):
        check_eigenproblem(f"spectral.{op}", f"matrices[{i}]", A, backend)
    if any(isinstance(x, Tensor) for x in (*given, eps)):
        raise argument_error(f"spectral.{op}", "p and eps must be numbers, not tensors")

    def of_batch(A: Tensor, option: float) -> Tensor:
        return power(A, option, eps=eps, relative=relative, backend=backend)

    return in_batches(matrices, given, of_batch)
