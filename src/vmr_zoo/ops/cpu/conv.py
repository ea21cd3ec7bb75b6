# mypy: ignore-errors
"""The convolution's kernels. `weight` is (taps, channels), and channels are a multiple of `LANES`."""

import numpy as np
from numba import njit, prange

from vmr_zoo.ops.cpu.simd import LANES, accumulate, load, prefetch, sigmoid, silu_and_slope, splat, store
from vmr_zoo.ops.cpu.tasks import ahead, clear_masked, scratch, task_count, task_place, visited


@njit
def _forward(arrays, reverse, task):
    x, weight, bias, mask, y = arrays
    b, _, group = task_place(x, task)
    x, weight, bias, y = x[b, :, group], weight[:, group], bias[group], y[b, :, group]
    steps, taps = visited(mask[b], reverse), len(weight)
    clear_masked(y, mask[b])
    for i in range(len(steps)):
        t, reach = steps[i], min(taps, i + 1)
        for c in range(0, x.shape[1], LANES):
            prefetch(x, (ahead(t, reverse), c))
            prefetch(y, (ahead(t, reverse), c))
            total = load(bias, (c,))
            for lag in range(reach):
                total += load(weight, (taps - 1 - lag, c)) * load(x, (steps[np.uint64(i - lag)], c))
            store(y, (t, c), total * sigmoid(total))


@njit
def _backward(arrays, reverse, task):
    x, weight, bias, dy, mask, dx, dweight, dbias = arrays
    b, _, group = task_place(x, task)
    x, dy, dx, dweight = x[b, :, group], dy[b, :, group], dx[b, :, group], dweight[b, :, group]
    weight, bias, dbias = weight[:, group], bias[group], dbias[b, group]
    steps, taps = visited(mask[b], reverse), len(weight)
    # The gradients of the latest sums, twice over, so that `taps` of them always lie in a row.
    dtotals = scratch(2 * taps, x.shape[1])
    clear_masked(dx, mask[b])
    for i in range(len(steps) - 1, -1, -1):
        t, reach, slot = steps[i], min(taps, i + 1), i % taps
        later = ahead(t, not reverse)
        for c in range(0, x.shape[1], LANES):
            prefetch(x, (ahead(later, not reverse), c))  # The taps reach some steps further.
            prefetch(dy, (later, c))
            prefetch(dx, (later, c))
            total = load(bias, (c,))
            for lag in range(reach):
                total += load(weight, (taps - 1 - lag, c)) * load(x, (steps[np.uint64(i - lag)], c))
            dtotal = load(dy, (t, c)) * silu_and_slope(total)[1]
            store(dtotals, (slot, c), dtotal)
            store(dtotals, (slot + taps, c), dtotal)
            accumulate(dbias, (c,), dtotal)
        for c in range(0, x.shape[1], LANES):
            x_t, dx_t = load(x, (t, c)), splat(0)
            for lag in range(taps):
                dtotal = load(dtotals, (slot + lag, c))
                dx_t += dtotal * load(weight, (taps - 1 - lag, c))
                accumulate(dweight, (taps - 1 - lag, c), dtotal * x_t)
            store(dx, (t, c), dx_t)


def forward(arrays, reverse, threaded):
    if threaded:
        for task in prange(task_count(arrays[0])):
            _forward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(arrays[0])):
            _forward(arrays, reverse, task)


def backward(arrays, reverse, threaded):
    if threaded:
        for task in prange(task_count(arrays[0])):
            _backward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(arrays[0])):
            _backward(arrays, reverse, task)
