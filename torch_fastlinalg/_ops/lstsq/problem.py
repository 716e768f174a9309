"""What the GPU and the CPU solve: see csrc/lstsq/lstsq.h."""

from typing import Any, NamedTuple

from ..._runtime.recorder import Recorder
from ..._runtime.view import View
from .rank import RankRule, pinv_rule


class Problem(NamedTuple):
    """With one batch dimension. Without B, X is the pseudo-inverse."""

    A: View
    B: View | None
    X: View
    rank: View
    info: View
    rule: RankRule
    given: View | None = None
    hermitian: bool = False
    strict: bool = True  # Else the solution of a matrix that lacks rank does not matter.

    def as_fields(self) -> dict[str, Any]:
        rule = self.rule._asdict() | {
            "full": self.rule.full._asdict(),
            "cut": self.rule.cut._asdict(),
        }
        operands = {"a": self.A, "hermitian": self.hermitian, "b": self.B, "given": self.given}
        results = {"x": self.X, "rank": self.rank.address, "info": self.info.address}
        return {**self.A.as_problem(), "nrhs": self.X.shape[-1], **rule, **operands, **results}


def pinv_problem(
    r: Recorder,
    results: list[View],
    A: View,
    atol: float | None,
    rtol: float | None,
    hermitian: bool,
    rank: View | None = None,
) -> Problem:
    P, rule = results[0], pinv_rule(A.shape, A.dtype, atol, rtol)
    given = rank and r.flat(rank.as_matrices().over(P.batch))
    A, P = r.flat(A.over(P.batch)), r.flat(P)
    if A.shape[-2] > A.shape[-1]:  # The smaller identity is the wide one's.
        A, P = A.mH, P.mH
    return Problem(A, None, P, results[1], results[2], rule, given, hermitian)
