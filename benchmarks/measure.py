"""Time and peak memory of a step, in a process of its own so that a slow or greedy one can be ended."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil
import torch
from torch.profiler import ProfilerActivity, profile

Step = Callable[[], object]
SECONDS, MAX_CALLS = 8.0, 100


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def seconds(step: Step, device: str = "cpu") -> float:
    """The fastest call in some seconds of them, after one to warm up. Noise only ever adds time."""

    def call() -> float:
        start = time.perf_counter()
        step()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    call()
    times = [call()]
    while sum(times) < SECONDS and len(times) < MAX_CALLS:
        times.append(call())
    return min(times)


def megabytes(step: Step, device: str) -> float:
    """The most that the step's tensors take at once, beyond the weights and inputs that were there before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [x for x in profiler.profiler.kineto_results.events() if x.name() == "[memory]"]
    changes = torch.tensor([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())])
    return changes.cumsum(0).max().item() / 1e6


def isolated(make: Callable[[], Step], device: str, threads: int, limit: float) -> Cost | str:
    """The cost of `make()`, or why there is none. `limit` is in seconds, for all its calls together."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_measure, args=(make, device, threads, theirs))
    process.start()
    deadline = time.monotonic() + limit
    try:
        while not ours.poll(0.1):
            if not process.is_alive():
                return ours.recv() if ours.poll() else "failed"
            if time.monotonic() > deadline:
                return f"over {limit:g} s"
            if psutil.virtual_memory().percent > 90:
                return "out of memory"
        process.join()
        return ours.recv()
    finally:
        process.kill()
        process.join()


def _measure(make: Callable[[], Step], device: str, threads: int, pipe: Connection) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    try:
        step = make()
        pipe.send(Cost(seconds(step, device), megabytes(step, device)))
    except ImportError as error:
        pipe.send(f"needs {error.name}")
    except torch.OutOfMemoryError:
        pipe.send("out of memory")
