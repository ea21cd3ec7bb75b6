# mypy: ignore-errors
"""The convolution's kernels. `weight` is (taps, channels), and channels are a multiple of `LANES`."""

import numpy as np
from numba import njit, prange

from vmr_zoo.ops.cpu.simd import LANES, accumulate, load, sigmoid, silu_and_slope, splat, store
from vmr_zoo.ops.cpu.tasks import clear_masked, task_count, task_place, visited


@njit(forceinline=True)
def _convolve(x, weight, bias, steps, i, total):
    for c in range(0, x.shape[1], LANES):
        store(total, (c,), load(bias, (c,)))
    for lag in range(min(len(weight), i + 1)):
        tap, source = len(weight) - 1 - lag, steps[i - lag]
        for c in range(0, x.shape[1], LANES):
            accumulate(total, (c,), load(weight, (tap, c)) * load(x, (source, c)))


@njit
def _forward(arrays, reverse, task):
    x, weight, bias, mask, y = arrays
    b, _, group = task_place(x, task)
    x, weight, bias, y = x[b, :, group], weight[:, group], bias[group], y[b, :, group]
    steps, total = visited(mask[b], reverse), np.empty(x.shape[1], np.float32)
    clear_masked(y, mask[b])
    for i, t in enumerate(steps):
        _convolve(x, weight, bias, steps, i, total)
        for c in range(0, x.shape[1], LANES):
            value = load(total, (c,))
            store(y, (t, c), value * sigmoid(value))


@njit
def _backward(arrays, reverse, task):
    x, weight, bias, dy, mask, dx, dweight, dbias = arrays
    b, _, group = task_place(x, task)
    x, dy, dx, dweight = x[b, :, group], dy[b, :, group], dx[b, :, group], dweight[b, :, group]
    weight, bias, dbias = weight[:, group], bias[group], dbias[b, group]
    steps, taps, total = visited(mask[b], reverse), len(weight), np.empty(x.shape[1], np.float32)
    pending = np.zeros((taps, x.shape[1]), np.float32)  # A ring of the gradients that are still being summed.
    clear_masked(dx, mask[b])
    for i in range(len(steps) - 1, -1, -1):
        t = steps[i]
        _convolve(x, weight, bias, steps, i, total)
        for c in range(0, x.shape[1], LANES):
            dtotal = load(dy, (t, c)) * silu_and_slope(load(total, (c,)))[1]
            store(total, (c,), dtotal)
            accumulate(dbias, (c,), dtotal)
        for lag in range(min(taps, i + 1)):
            tap, source, slot = taps - 1 - lag, steps[i - lag], (i - lag) % taps
            for c in range(0, x.shape[1], LANES):
                dtotal = load(total, (c,))
                accumulate(dweight, (tap, c), dtotal * load(x, (source, c)))
                accumulate(pending, (slot, c), dtotal * load(weight, (tap, c)))
        slot = i % taps
        for c in range(0, x.shape[1], LANES):
            store(dx, (t, c), load(pending, (slot, c)))
            store(pending, (slot, c), splat(0))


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
