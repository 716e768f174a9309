"""Holds seeded random problems to the accuracy tolerances, for a given time."""

import argparse
import itertools
import multiprocessing
import os
import sys
import time
from collections import Counter

import draws
import torch
from op_db import DRAWS


def work(options, worker):
    torch.set_num_threads(1)
    device, entries = ("cpu", 2**15) if options.cpu else ("cuda", 2**22)
    rotation = DRAWS[options.kind]
    counts, worst, deadline = Counter(), Counter(), time.monotonic() + options.seconds
    for seed in itertools.count(options.seed + worker, options.workers):
        case = rotation[(seed // options.workers + worker) % len(rotation)]
        draw = draws.Draw(seed, device, options.largest, entries)
        error, name = case(draw), case.__name__
        if not error <= 1:
            print(f"MISS: seed {seed}, {name} {draw}: {error:.2f} times the tolerance", flush=True)
        counts[name, "all"] += draw.judged
        counts[name, "large"] += draw.judged * (max(draw.rows, draw.n) > 32)
        counts[name, "missed"] += not error <= 1
        worst[name] = max(worst[name], error)
        if time.monotonic() > deadline:
            return counts, worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--largest", type=int, default=1200, help="the largest n")
    parser.add_argument("--workers", type=int, default=4, help="processes that share the GPU")
    parser.add_argument("--cpu", action="store_true", help="in place of the GPU")
    parser.add_argument("--kind", default="tolerances", choices=DRAWS, help="of the draws")
    options = parser.parse_args()
    if not (options.cpu or torch.cuda.is_available()):
        parser.error("the soak needs a CUDA GPU, or --cpu")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        results = pool.starmap(work, [(options, worker) for worker in range(options.workers)])
    counts = sum((counts for counts, _ in results), Counter())
    for name in dict.fromkeys(case.__name__ for case in DRAWS[options.kind]):
        print(
            f"{name}: {counts[name, 'all']} matrices, {counts[name, 'large']} above n = 32, "
            f"{counts[name, 'missed']} batches missed, "
            f"worst {max(worst[name] for _, worst in results):.2f} of the tolerance"
        )
    return any(kind == "missed" for _, kind in counts)


if __name__ == "__main__":
    sys.exit(main())
