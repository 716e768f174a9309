"""The data, options and training loop that the examples share."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from sklearn.datasets import load_digits
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def options(description: str | None, size: int, meaning: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--linalg",
        choices=("auto", "cusolver", "torch"),
        default="auto",
        help="a backend of torch_fastlinalg, or plain torch.linalg",
    )
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--size", type=int, default=size, help=meaning)
    torch.manual_seed(0)
    return parser.parse_args()


def digits() -> tuple[Tensor, Tensor]:
    """1,797 images of 64 pixels between 0 and 1, and their labels."""
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, device=DEVICE).float(), torch.tensor(labels, device=DEVICE)


def train(step: Callable[[], Tensor], steps: int) -> None:
    losses, seconds = [], []
    for _ in range(steps):
        start = time.perf_counter()
        losses.append(step().item())
        seconds.append(time.perf_counter() - start)
    milliseconds = 1000 * statistics.median(seconds)
    print(f"loss {losses[0]:.5f} -> {losses[-1]:.5f}, {milliseconds:.2f} ms a step on {DEVICE}")
