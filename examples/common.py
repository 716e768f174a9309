"""The data, options and training loop that the examples share."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from sklearn.datasets import load_digits
from torch import Tensor

import torch_fastlinalg as fl
from torch_fastlinalg.bench.baselines import batched_eigh

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def options(description: str | None, size: int, meaning: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--linalg",
        choices=("auto", "cusolver", "torch", "batched-torch"),
        default="auto",
        help="a backend of torch_fastlinalg, plain torch.linalg, or that with eigh by a "
        "bare call of batched cuSOLVER",
    )
    parser.add_argument("--eager", action="store_true", help="no CUDA graph and no torch.compile")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--size", type=int, default=size, help=meaning)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    args.stock = args.linalg.endswith("torch")
    args.eigh = batched_eigh if args.linalg == "batched-torch" else torch.linalg.eigh
    return args


def digits() -> tuple[Tensor, Tensor]:
    """1,797 images of 64 pixels between 0 and 1, and their labels."""
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, device=DEVICE).float(), torch.tensor(labels, device=DEVICE)


def gaussian_terms(args: argparse.Namespace, A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal of Bᵀ A⁻¹ B, and log det A."""
    if args.linalg == "auto":
        return fl.inv_quad_logdet(A, B)[:2]
    L = (torch.linalg.cholesky_ex(A) if args.stock else fl.cholesky_ex(A, backend=args.linalg)).L
    Z = (torch.linalg if args.stock else fl).solve_triangular(L, B, upper=False)
    return Z.square().sum(-2), 2 * L.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def train(step: Callable[[], Tensor], steps: int) -> None:
    losses, seconds = [], []
    for _ in range(steps):
        start = time.perf_counter()
        losses.append(step().item())
        seconds.append(time.perf_counter() - start)
    milliseconds = 1000 * statistics.median(seconds)
    print(f"loss {losses[0]:.5f} -> {losses[-1]:.5f}, {milliseconds:.2f} ms a step on {DEVICE}")


def graphed(step: Callable[[], Tensor], args: argparse.Namespace) -> Callable[[], Tensor]:
    step()  # Libraries set themselves up on their first call, which a graph cannot record.
    if DEVICE != "cuda" or args.stock or args.eager:  # torch.linalg.eigh waits for the host.
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
