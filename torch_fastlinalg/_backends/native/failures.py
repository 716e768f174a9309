"""Launches that tell a backward pass which matrices failed: see csrc/entrywise/failures.cu."""

from .recorder import Recorder
from .view import View


def witness_of(r: Recorder, evidence: View) -> View:
    """A 1×1 matrix for each of the evidence's, which is NaN if all of that is."""
    witness = r.matrices((*evidence.batch, 1, 1), evidence.dtype)
    with r.scope():
        evidence = r.flat(evidence)
        r.launch(
            "find_failures", **evidence.as_problem(), evidence=evidence, witness=witness.address
        )
    return witness


def expose(r: Recorder, gradient: View, result: View, *seeds: View | None) -> None:
    """As in torch: NaN in the dense gradient of a matrix that failed, if the loss reads it."""
    with r.scope():
        witness = r.flat(result.entry(0, 0))
        place = {"gradient": gradient.address, "entries": gradient.shape[-2] * gradient.shape[-1]}
        for seed in (r.flat(seed) for seed in seeds if seed):
            problem = seed.as_problem() | {"dtype": gradient.dtype, "seed": seed}
            real = seed.dtype is not gradient.dtype
            r.launch("expose_failures", **problem, real_seed=real, witness=witness, **place)
