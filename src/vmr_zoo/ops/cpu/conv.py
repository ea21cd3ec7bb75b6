# mypy: ignore-errors
"""The convolution's kernels. Sequences are (batch, time, directions, channels), in whole vectors of channels."""

import numpy as np
from numba import njit, prange

from vmr_zoo.ops.cpu.simd import LANES, accumulate, load, prefetch, sigmoid, silu_and_slope, splat, store
from vmr_zoo.ops.cpu.tasks import (
    ahead,
    clear_masked,
    in_lanes,
    new_shares,
    scratch,
    sum_shares,
    task_count,
    task_place,
    visited,
)


@njit
def _forward(arrays, reverse, task):
    x, weight, bias, mask, y = arrays
    b, d, reverse, _, group = task_place(x, task, reverse)
    x, weight, bias, y = x[b, :, d, group], weight[d, :, group], bias[d, 0, group], y[b, :, d, group]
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
    b, d, reverse, _, group = task_place(x, task, reverse)
    x, dy, dx, dweight = x[b, :, d, group], dy[b, :, d, group], dx[b, :, d, group], dweight[b, d, :, group]
    weight, bias, dbias = weight[d, :, group], bias[d, 0, group], dbias[b, d, 0, group]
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


def forward(given, reverse, threaded):
    x, weight, bias, mask, y = given
    arrays = x, in_lanes(weight, x), in_lanes(bias[:, None], x), mask, y
    if threaded:
        for task in prange(task_count(x)):
            _forward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(x)):
            _forward(arrays, reverse, task)


def backward(given, reverse, threaded):
    x, weight, bias, dy, mask, dx, dweight, dbias = given
    taps, offsets = in_lanes(weight, x), in_lanes(bias[:, None], x)
    of_weight, of_bias = new_shares(taps, x), new_shares(offsets, x)
    arrays = x, taps, offsets, dy, mask, dx, of_weight, of_bias
    if threaded:
        for task in prange(task_count(x)):
            _backward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(x)):
            _backward(arrays, reverse, task)
    sum_shares(of_weight, dweight)
    sum_shares(of_bias, dbias[:, None])
