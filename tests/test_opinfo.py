import re
from pathlib import Path

import pytest
from support import run_python

HERE = Path(__file__).parent


def test_torchs_own_samples(device, request):
    script = HERE / "opinfo_samples.py"
    assert int(run_python(script, request.node.callspec.params["device"])) > 200


@pytest.mark.parametrize(
    ("native", "dtype", "part", "parts"),
    [("emulator", dtype, 0, 1) for dtype in ("float64", "complex128")]
    + [
        ("cuda", dtype, part, parts)
        for dtype, parts in (("float32", 2), ("float64", 4), ("complex64", 2), ("complex128", 5))
        for part in range(parts)
    ],
    indirect=["native"],
)
def test_the_override_differs_in_nothing(native, dtype, part, parts):
    place, each = ("cuda", "4") if native == "cuda" else ("emulator", "2")
    printed = run_python(HERE / "differential.py", place, dtype, each, str(part), str(parts))
    assert not re.findall("DIFFERS.*", printed)
    assert int(re.search(r"Compared (\d+)", printed)[1]) > 1000 / parts


def test_a_difference_is_noticed():
    program = """
import differential, support, torch
from torch_fastlinalg._runtime import registry
registry.resolved = lambda x: x
differential.REPLACED, differential.BUILT_ON_THEM = ["linalg.solve_triangular"], []
with support.emulated(support.GPUS["h100"]):
    differential.main("cpu", torch.complex64, 4)
"""
    assert "in_a_mode: values off" in run_python("-c", program)
