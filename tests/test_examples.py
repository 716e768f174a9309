"""Each example learns, and reaches the loss of its run on plain torch.linalg."""

import re
from pathlib import Path

import pytest
from support import run_python

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("example", "size"), [("shampoo", 40), ("spd_log", 4), ("gaussian_processes", 40)]
)
def test_example(plain, example, size, monkeypatch):
    if plain == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def losses(linalg):
        output = run_python(
            EXAMPLES / f"{example}.py", "--linalg", linalg, "--size", str(size), "--steps", "10"
        )
        return [float(x) for x in re.match(r"loss (\S+) -> (\S+),", output).groups()]

    first, last = losses("auto")
    assert last < first
    assert last == pytest.approx(losses("torch")[1], rel=0.01)
