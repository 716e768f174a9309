"""Compares the ops with torch's on its own OpInfo samples. Importing those changes global state, so
test_opinfo.py runs this in a process of its own."""

import contextlib
import sys

import torch
from support import DTYPES, GPUS, emulated
from torch.testing._internal.opinfo.definitions.linalg import op_db

import torch_fastlinalg as fl


def comparable(op, result):
    if op == "eigh":
        w, V = result
        return w, (V * w[..., None, :]) @ V.mH
    if op == "svd":
        U, S, Vh = result
        n = S.shape[-1]
        return S, (U[..., :n] * S[..., None, :]) @ Vh[..., :n, :], U.mH @ U, Vh @ Vh.mH
    return tuple(result) if isinstance(result, tuple) else result


def main(place):
    count = 0
    for op in [
        "eigh",
        "eigvalsh",
        "cholesky",
        "cholesky_ex",
        "solve_triangular",
        "qr",
        "geqrf",
        "svd",
        "svdvals",
    ]:
        source = "qr" if op == "geqrf" else op
        (info,) = (info for info in op_db if info.name == f"linalg.{source}")
        for dtype in DTYPES:
            for sample in info.sample_inputs("cuda" if place == "cuda" else "cpu", dtype):
                # The reference is LAPACK, whose signs we promise.
                given = sample.input, *sample.args
                reference = getattr(torch if op == "geqrf" else torch.linalg, op)
                ours = comparable(op, getattr(fl, op)(*given, **sample.kwargs))
                theirs = comparable(
                    op,
                    reference(
                        *(x.cpu() if torch.is_tensor(x) else x for x in given), **sample.kwargs
                    ),
                )
                tolerance = 2000 * torch.finfo(dtype).eps
                torch.testing.assert_close(
                    ours,
                    theirs,
                    rtol=tolerance,
                    atol=tolerance,
                    check_device=False,
                    msg=lambda text, case=(op, sample): f"{case}: {text}",
                )
                count += 1
    print(count)


if __name__ == "__main__":
    with emulated(GPUS["h100"]) if sys.argv[1] == "emulator" else contextlib.nullcontext():
        main(sys.argv[1])
