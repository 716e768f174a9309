"""All that there is to say about an op. `registry.define` makes the rest from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._tensors import Layout
from .autograd import Derivative


class Replacement(NamedTuple):
    """How `override_torch` serves one of ATen's ops."""

    name: str
    function: Callable[..., Any]  # Takes `wait` and then that op's arguments. None declines.
    tensors: int = 1
    with_derivative: bool = True  # Else torch's formula stays, and calls the replaced ops.
    picks_signs: bool = False  # Its results differ from torch's by more than rounding.
    strides_out: bool = True  # An empty `out` gets the result's strides. Else it is contiguous.


@dataclass(frozen=True)
class Declaration:
    """The tensors lead the schema. Every callable receives all arguments, defaults included."""

    schema: str
    # Checks the arguments, and lays out the results. Those beyond the schema's are scratch.
    results: Callable[..., tuple[Layout | None, ...]]
    # Records the kernels that fill them: (recorder, results, *arguments), with views for tensors.
    native: Callable[..., None] | None
    # Fills them through ATen: (results, *arguments). Without it, the formula's are copied.
    aten: Callable[..., None] | None = None
    derivative: type[Derivative] | None = None
    # The op in terms of other ops, which then give it its derivatives.
    formula: Callable[..., Any] | None = None
    # A fused op is only a faster form of its formula, which also serves vmap and DTensor.
    fused: bool = False
    # Raises for a failed matrix, given (results, *arguments).
    check_info: Callable[..., None] | None = None
    # The results that have the first argument's batch shape, and not the broadcast one.
    unbroadcast: tuple[int, ...] = ()
    # Given the arguments: the results that are empty placeholders, without a batch.
    placeholders: Callable[..., tuple[int, ...]] = lambda *_: ()
    # The leading tensors of which an empty one makes all results zero. By default, all.
    deciding: int | None = None
    # The results that are then identity matrices instead.
    bases: tuple[int, ...] = ()
    # Says for which arguments the formula gives the derivatives, although there is a `derivative`.
    by_formula: Callable[..., bool] | None = None
    replaces: Replacement | None = None
    # The longest side of an operand for which `native` can also record the CPU's kernels.
    cpu_limit: int = 0

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]
