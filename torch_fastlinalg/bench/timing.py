"""Times GPU work: CUDA graph replays with L2 flushed before each, or plain calls."""

import math
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Work = Callable[[], object]

_FLUSH_BYTES = 256 * 2**20
_SECONDS_PER_MEASUREMENT = 0.15


def captured(work: Work) -> Work:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def milliseconds(work: Work, capturable: bool) -> float:
    work()
    run = captured(work) if capturable else work
    flush = torch.zeros(_FLUSH_BYTES // 4, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_PER_MEASUREMENT
    while len(times) < 3 or (len(times) < 51 and time.perf_counter() < deadline):
        # Reading leaves L2 full of clean lines; writing would bill their write-back to `work`.
        flush.sum()
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def eager_milliseconds(
    works: list[tuple[Work, Callable[[], Any]]], turns: int = 9, seconds: float = 0.01
) -> list[float]:
    """Wall times of calls in a row, each work in its own setting. They take turns of `seconds`."""
    wait = (torch.cuda if torch.cuda.is_available() else torch.cpu).synchronize

    def timed(work: Work, calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    times: list[list[float]] = [[] for _ in works]
    for _ in range(turns):
        for mine, (work, setting) in zip(times, works, strict=True):
            with setting():
                work()
                once = timed(work, 1)
                calls = min(200, math.ceil(seconds / once))
                mine.append(1000 * (once if calls == 1 else timed(work, calls)))
    return list(map(statistics.median, times))


def host_microseconds(work: Work, calls: int = 200) -> float:
    """The time that an eager call keeps the host busy."""
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def by_kernel(work: Work) -> dict[str, float]:
    """Milliseconds in each kernel of one eager call, largest first."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    times: dict[str, float] = {}
    for event in profiler.key_averages():
        if event.self_device_time_total:
            name = re.sub(r"^void |\(anonymous namespace\)::|fl::", "", event.key)
            name = re.split(r"[<(]", name)[0].strip()
            times[name] = times.get(name, 0) + event.self_device_time_total / 1000
    return dict(sorted(times.items(), key=lambda item: -item[1]))
