"""All that there is to say about an op. `registry.define` makes the rest from it.

The tensors lead an op's schema. Its `formula` has the schema's own signature. Every other function
here gets all arguments by their names, defaults included.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from .._tensors import Layout
from .autograd import Derivative
from .plan import SMALL, Plan


def _always(**_: Any) -> bool:
    return True


class Operand(NamedTuple):
    rank: int = 2  # Of its core. The dimensions before that are the batch, and broadcast.
    floating: bool = True  # Else it holds indices.
    may_be_empty: bool = False  # Whether the op still has work then.


class Result(NamedTuple):
    rank: int
    batch_of: str | None = None  # The operand whose batch shape it has, if not the broadcast one.
    unit: bool = False  # Of empty input it is the identity or 1, and not zero.
    present: Callable[..., bool] = _always  # Else it is an empty placeholder, without a batch.


NUMBER, VECTOR, MATRIX = map(Result, range(3))
BASIS = Result(2, unit=True)


class Failure(NamedTuple):
    """For an op that waits for its last result, `info`, and raises if a matrix has failed."""

    cause: Callable[[int], str]
    raises: Callable[..., bool] = _always


def fits_lanes(**arguments: Any) -> bool:
    return all(
        max(x.shape[-2:], default=0) <= SMALL for x in arguments.values() if isinstance(x, Tensor)
    )


class CpuKernel(NamedTuple):
    record: Callable[..., None]  # As `Declaration.cuda`.
    supports: Callable[..., bool] = _always


class Cusolver(NamedTuple):
    """Serves `backend="cusolver"`."""

    fill: Callable[..., None]  # As `Declaration.reference`.
    plan: Callable[[Tensor], Plan]


class Replacement(NamedTuple):
    """How `override_torch` serves one of ATen's ops."""

    name: str  # With an overload after a dot, only that one.
    function: Callable[..., Any]  # Takes `wait` and then that op's arguments. None declines.
    with_derivative: bool = True  # Else torch's formula stays, and calls the replaced ops.
    covers: Callable[..., bool] | None = None  # Of that op's arguments. For others it stays too.
    picks_signs: bool = False  # Its results differ from torch's by more than rounding.
    strides_out: bool = True  # An empty `out` gets the result's strides. Else it is contiguous.
    # torch builds it from replaced ops, so only plain calls get ours.
    composite: bool = False


@dataclass(frozen=True, kw_only=True)
class Declaration:
    # Checks the arguments, and lays out the results. Those beyond the schema's are scratch.
    layouts: Callable[..., tuple[Layout | None, ...]]
    results: tuple[Result, ...] = (MATRIX,)
    operands: Mapping[str, Operand] = field(default_factory=dict)  # Those that are no plain matrix.
    failure: Failure | None = None
    # Numbers that a recorded program takes at each run, with a test of the values that it may.
    varying: Mapping[str, Callable[[float], bool]] = field(default_factory=dict)

    # Records launches, given a recorder and the results, with views in place of tensors.
    cuda: Callable[..., None] | None = None
    cuda_supports: Callable[..., bool] = _always  # Else the reference or the formula serves.
    cpu: CpuKernel | None = None
    # These fill the results through ATen: on the CPU, and wherever nothing else serves. Without a
    # reference, the formula's results are copied.
    lapack: Callable[..., None] | None = None
    reference: Callable[..., None] | None = None
    cusolver: Cusolver | None = None

    derivative: type[Derivative] | None = None
    # The op in terms of other ops, which give it the derivatives that `derivative` does not.
    formula: Callable[..., Any] | None = None
    # For other arguments the formula runs in place of any backend, and raises for itself.
    direct: Callable[..., bool] = _always
    # A fused op is only a faster form of its formula, which also serves vmap and DTensor.
    fused: bool = False

    replaces: Replacement | None = None
    # The leading arguments for which `explain` plans, given its matrix.
    example: Callable[[Tensor], tuple[Any, ...]] = lambda A: (A,)


class Op:
    """A declaration with its schema."""

    def __init__(self, name: str, schema: Any, declaration: Declaration) -> None:
        self.name, self.declaration, self.returns = name, declaration, len(schema.returns)
        self.names = tuple(argument.name for argument in schema.arguments)
        self._defaults = tuple(argument.default_value for argument in schema.arguments)
        self.operands = [
            declaration.operands.get(argument.name, Operand())
            for argument in schema.arguments
            if str(argument.type) in ("Tensor", "Optional[Tensor]")
        ]
        self.tensors = len(self.operands)
        assert declaration.fused or len(declaration.results) == self.returns, name

    def completed(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return arguments + self._defaults[len(arguments) :]

    def named(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.names, self.completed(arguments), strict=True))

    def layouts(self, arguments: tuple[Any, ...]) -> tuple[Layout | None, ...]:
        return self.declaration.layouts(**self.named(arguments))

    def returned(self, results: list[Any]) -> Any:
        return results[0] if self.returns == 1 else tuple(results[: self.returns])
