import re
from pathlib import Path

import pytest
from support import run_python

HERE = Path(__file__).parent


def test_torchs_own_samples(device, request):
    script = HERE / "opinfo_samples.py"
    assert int(run_python(script, request.node.callspec.params["device"])) > 200


@pytest.mark.parametrize(
    ("native", "dtype", "each"),
    [("emulator", dtype, "2") for dtype in ("float64", "complex128")]
    + [("cuda", dtype, "4") for dtype in ("float32", "float64", "complex64", "complex128")],
    indirect=["native"],
)
def test_the_override_differs_in_nothing(native, dtype, each):
    place = "cuda" if native == "cuda" else "emulator"
    printed = run_python(HERE / "differential.py", place, dtype, each)
    assert (
        not re.findall("DIFFERS.*", printed)
        and int(re.search(r"Compared (\d+)", printed)[1]) > 1000
    )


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
