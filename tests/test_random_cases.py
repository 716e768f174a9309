"""A short soak. No case may miss a gate."""

import pytest
from draws import CASES, Draw


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("case", CASES)
def test_random_cases(native, case, part):
    """Of each kind, 150 cases on a GPU, and 15 in the emulator."""
    count, *limits = (50, 600, 2**19) if native == "cuda" else (5, 140, 2**11)
    draws = {seed: Draw(seed, native, *limits) for seed in range(part * count, (part + 1) * count)}
    errors = {seed: case(draw) for seed, draw in draws.items()}
    assert not {str(draws[seed]): error for seed, error in errors.items() if not error <= 1}
