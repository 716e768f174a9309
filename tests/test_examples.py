"""Each example learns, and reaches the loss of its run on plain torch.linalg."""

import re
from pathlib import Path

import pytest
from support import run_python

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("example", "size"),
    [
        ("shampoo", 40),
        ("soap", 40),
        ("rigid_alignment", 50),
        ("spd_log", 4),
        ("gaussian_processes", 40),
        ("kalman", 16),
        ("gaussian_mixture", 500),
    ],
)
def test_example(plain, example, size, monkeypatch):
    if plain == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    script, libraries = EXAMPLES / f"{example}.py", ("auto", "torch", "batched-torch")
    commands = [
        [str(script), "--linalg", x, "--size", str(size), "--steps", "10"] for x in libraries
    ]
    commands[1:] = [[*command, "--eager"] for command in commands[1:]]
    # One interpreter runs them all, since importing takes longer than training.
    code = f"import runpy, sys\nsys.path.insert(0, {str(EXAMPLES)!r})\n"
    output = run_python("-c", code + f"for sys.argv in {commands}: runpy.run_path(sys.argv[0])")
    (first, last), *others = (
        map(float, pair) for pair in re.findall(r"loss (\S+) -> (\S+),", output)
    )
    assert last < first
    assert [end for _, end in others] == pytest.approx([last, last], rel=0.01)


def test_the_tensor_network_finds_onsagers_energy(plain, monkeypatch):
    if plain == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pairs = re.findall(r"energy (\S+), exactly (\S+)", run_python(EXAMPLES / "tensor_network.py"))
    found, exact = ([float(x) for x in column] for column in zip(*pairs, strict=True))
    assert len(found) == 3 and found == pytest.approx(exact, abs=1e-3)


def test_every_camera_finds_its_pose(plain, monkeypatch):
    if plain == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    printed = run_python(EXAMPLES / "camera_pose.py")
    assert float(re.findall(r"off by (\S+)", printed)[-1]) < 2
    assert float(printed.split()[-1]) < 0.02
