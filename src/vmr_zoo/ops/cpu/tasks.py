# mypy: ignore-errors
"""How the CPU kernels divide their work, and how they are compiled and started.

A task is a group of channels of one sample and direction. Whatever several tasks would add to is kept per task and
summed afterwards, so results do not depend on the number of threads.
"""

import logging
from contextlib import suppress
from functools import cache

import numba
import numpy as np
import torch
from numba import njit
from numba.core import event

from vmr_zoo.ops.cpu.simd import LANES, accumulate, load, splat, store

GROUP = 16 * LANES

log = logging.getLogger(__name__)


@njit
def group_count(x):
    return -(-x.shape[3] // GROUP)


@njit
def task_count(x):
    return len(x) * x.shape[2] * group_count(x)


@njit
def task_place(x, task, reverse):
    """The task's sample, its direction, whether that goes in reverse, its group, and that group's channels."""
    block, group = divmod(np.int64(task), group_count(x))
    sample, direction = divmod(block, x.shape[2])
    return sample, direction, reverse != (direction % 2 == 1), group, slice(group * GROUP, (group + 1) * GROUP)


@njit
def visited(mask, reverse):
    """The valid steps, in the order they are visited."""
    steps = np.empty(len(mask), np.int64)
    count = 0
    for i in range(len(mask)):
        t = len(mask) - 1 - i if reverse else i
        if mask[t]:
            steps[count] = t
            count += 1
    return steps[:count]


@njit
def ahead(t, reverse):
    """The step to prefetch. A task's rows are too short and too far apart for the CPU to foresee them."""
    return t - 4 if reverse else t + 4


@njit
def scratch(rows, columns):
    """Zeros, aligned so that no vector straddles two cache lines."""
    space = np.zeros(rows * columns + LANES, np.float32)
    first = -np.int64(space.ctypes.data // 4) % LANES
    return space[first : first + rows * columns].reshape(rows, columns)


@njit
def in_lanes(parameter, x):
    """From (directions * channels, n) to (directions, n, channels), with the padding that the sequence `x` has."""
    directions, channels, size = x.shape[2], len(parameter) // x.shape[2], parameter.shape[1]
    lanes = scratch(directions * size, x.shape[3]).reshape(directions, size, x.shape[3])
    for d in range(directions):
        for c in range(channels):
            for n in range(size):
                lanes[d, n, c] = parameter[d * channels + c, n]
    return lanes


@njit
def new_shares(lanes, x):
    """Room for each sample's share of the gradient of a parameter that is `in_lanes`."""
    return scratch(len(x), lanes.size).reshape((len(x), *lanes.shape))


@njit
def sum_shares(shares, gradient):
    """Write their sum into `gradient`, which has the parameter's own shape."""
    batch, directions, size, width = shares.shape
    channels, total = len(gradient) // directions, scratch(directions * size, width)
    for b in range(batch):
        for d in range(directions):
            for n in range(size):
                for c in range(0, width, LANES):
                    accumulate(total, (d * size + n, c), load(shares, (b, d, n, c)))
    for d in range(directions):
        for c in range(channels):
            for n in range(size):
                gradient[d * channels + c, n] = total[d * size + n, c]


@njit
def clear_masked(y, mask):
    for t in range(len(mask)):
        if not mask[t]:
            for c in range(0, y.shape[1], LANES):
                store(y, (t, c), splat(0))


def launch(kernel, *tensors, reverse):
    """Run `kernel(arrays, reverse, threaded)` on as many threads as torch uses."""
    arrays = tuple([(x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy(force=True) for x in tensors])
    threads = torch.get_num_threads()
    compiled = _compiled(kernel, *[(x.dtype, x.ndim) for x in arrays])
    if threads > 1:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # One thread stays clear of OpenMP, which ends a forked process that uses it, such as a data-loader worker.
    compiled(arrays, reverse, threads > 1)


class _Announcer(event.Listener):
    """numba sends its event only for what its cache lacks."""

    def __init__(self, kernel):
        self.kernel = kernel

    def on_start(self, event):
        if event.data["dispatcher"].py_func is self.kernel:
            name = f"{self.kernel.__module__.rpartition('.')[-1]} {self.kernel.__name__}"
            log.info(f"Compiling a CPU kernel ({name}). It is cached for later runs.")

    def on_end(self, event):
        pass


@cache
def _compiled(kernel, *kinds):
    """The kernel's entry point for arrays of these types and ranks. It skips numba's own, slower look at them."""
    # Any strides are allowed, so that slices of one projection need no copy and no second compilation.
    arrays = numba.types.Tuple([numba.types.Array(numba.from_dtype(dtype), ndim, "A") for dtype, ndim in kinds])
    threads = torch.get_num_threads()
    dispatcher = njit(parallel=True)(kernel)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        dispatcher.enable_caching()
    with event.install_listener("numba:compile", _Announcer(kernel)):
        compiled = dispatcher.compile(numba.void(arrays, numba.boolean, numba.boolean))
    numba.get_num_threads()  # Starts numba's pool, which resets the OpenMP thread count that it shares with torch.
    torch.set_num_threads(threads)
    return compiled
