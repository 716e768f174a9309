"""A short soak. No case may miss a tolerance."""

import gradient_draws
import pytest
import torch
from draws import Draw
from op_db import DRAWS


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("case", DRAWS["tolerances"])
def test_random_cases(native, case, part):
    """Of each kind, 150 cases on a GPU, and 15 in the emulator."""
    count, *limits = (50, 600, 2**19) if native == "cuda" else (5, 140, 2**11)
    draws = {seed: Draw(seed, native, *limits) for seed in range(part * count, (part + 1) * count)}
    errors = {seed: case(draw) for seed, draw in draws.items()}
    assert not {str(draws[seed]): error for seed, error in errors.items() if not error <= 1}


@pytest.mark.parametrize("case", DRAWS["graded"])
def test_random_graded_matrices(device, request, case):
    place = request.node.callspec.params["device"]
    count, *limits = {"cuda": (80, 300, 2**17), "cpu": (100, 32, 2**11)}.get(place, (40, 90, 2**8))
    draws = [Draw(seed, device, *limits) for seed in range(count)]
    assert not {str(draw): error for draw in draws if not (error := case(draw)) <= 1}


@pytest.mark.parametrize("case", DRAWS["gradients"])
def test_random_gradients(device, request, case):
    place = request.node.callspec.params["device"]
    count, *limits = {"cuda": (60, 200, 2**16), "cpu": (40, 50, 2**11)}.get(place, (20, 40, 2**7))
    draws = [Draw(seed, device, *limits) for seed in range(count)]
    errors = [case(draw) for draw in draws]
    assert not {
        str(draw): error for draw, error in zip(draws, errors, strict=True) if not error <= 1
    }
    assert sum(draw.judged for draw in draws) > 2 / 3 * sum(draw.batch for draw in draws)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("factor", [1, 1.001, 0, torch.nan])
def test_a_wrong_gradient_is_rejected(dtype, factor):
    def function(spoil, X):
        if X.requires_grad:
            X = X.clone()
            X.register_hook(lambda grad: grad * factor)
        return [X.sin()]

    draw = Draw(3, "cpu", 8, 2**10)
    draw.dtype = dtype
    error = gradient_draws.judge(draw, function, [gradient_draws.gaussian(draw, 3, 3)], 1)
    assert (error <= 1) == (factor == 1)
