"""Time and peak memory of a step, in a process of its own so that a slow or greedy one can be ended."""

import math
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil
import torch
from torch.profiler import ProfilerActivity, profile

Step = Callable[[], object]
SECONDS, MAX_CALLS = 15.0, 100


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def seconds(*steps: Step, device: str = "cpu", wall: bool = False) -> list[float]:
    """Each one's fastest call, after one to warm up. They take turns, so that a busy spell on the machine hits all.

    On a CPU it is the process's CPU time, unless `wall` is set, as several threads need.
    """
    clock = time.process_time if device == "cpu" and not wall else time.perf_counter

    def call(step: Step) -> float:
        start = clock()
        step()
        torch.get_device_module(device).synchronize()
        return clock() - start

    for step in steps:
        call(step)
    rounds: list[list[float]] = []
    while sum(map(sum, rounds)) < SECONDS * len(steps) and len(rounds) < MAX_CALLS:
        rounds.append([call(step) for step in steps])
    return [min(times) for times in zip(*rounds, strict=True)]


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


def isolated(
    makers: list[Callable[[], Step]], device: str, limit: float = math.inf, wall: bool = False
) -> list[Cost] | str:
    """The cost of each one's step, or why there is none. `limit` is in seconds, for all calls together."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_measure, args=(makers, device, wall, theirs))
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


def _measure(makers: list[Callable[[], Step]], device: str, wall: bool, pipe: Connection) -> None:
    torch.manual_seed(0)
    try:
        steps = [make() for make in makers]
        times = seconds(*steps, device=device, wall=wall)
        pipe.send([Cost(time, megabytes(step, device)) for time, step in zip(times, steps, strict=True)])
    except ImportError as error:
        pipe.send(f"needs {error.name}")
    except torch.OutOfMemoryError:
        pipe.send("out of memory")
