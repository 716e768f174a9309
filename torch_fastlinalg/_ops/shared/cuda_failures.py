"""Launches that tell a backward pass which matrices failed: see csrc/entrywise/failures.cu."""

from ..._runtime.recorder import CudaRecorder
from ..._runtime.view import View


def failure_flags(r: CudaRecorder, evidence: View) -> View:
    """A 1×1 matrix for each of the evidence's, which is NaN if all of that is."""
    failure_flag = r.matrices((*evidence.batch, 1, 1), evidence.dtype)
    with r.scope():
        evidence = r.flat(evidence)
        r.launch(
            "find_failures",
            **evidence.as_problem(),
            evidence=evidence,
            failure_flag=failure_flag.address,
        )
    return failure_flag


def expose(r: CudaRecorder, gradient: View, result: View, *cotangents: View | None) -> None:
    """As in torch: NaN in the dense gradient of a matrix that failed, if the loss reads it."""
    with r.scope():
        failure_flag = r.flat(result.entry(0, 0))
        place = {"gradient": gradient.address, "entries": gradient.shape[-2] * gradient.shape[-1]}
        for cotangent in (r.flat(cotangent) for cotangent in cotangents if cotangent):
            problem = cotangent.as_problem() | {"dtype": gradient.dtype, "cotangent": cotangent}
            real = cotangent.dtype is not gradient.dtype
            r.launch(
                "expose_failures",
                **problem,
                real_cotangent=real,
                failure_flag=failure_flag,
                **place,
            )
