# mypy: ignore-errors
"""The scan's kernels. `A` is (state, channels), and channels are a multiple of `LANES`.

They go through a sample `CHUNK` steps at a time, so that their working set stays in cache at any length. The
forward pass keeps the state at each chunk's start, and the backward pass recomputes the states between.
"""

import numpy as np
from numba import njit, prange

from vmr_zoo.ops.cpu.simd import (
    LANES,
    LOG2_E,
    accumulate,
    exp2,
    lane_sum,
    load,
    sigmoid,
    silu_and_slope,
    softplus,
    splat,
    store,
)
from vmr_zoo.ops.cpu.tasks import clear_masked, task_count, task_place, visited
from vmr_zoo.ops.layout import CHUNKS

CHUNK = CHUNKS["cpu"]


@njit
def _scratch(rows):
    """(rows, CHUNK, LANES), aligned so that no vector straddles two cache lines."""
    size = rows * CHUNK * LANES
    space = np.zeros(size + LANES, np.float32)
    first = -np.int64(space.ctypes.data // 4) % LANES
    return space[first : first + size].reshape(rows, CHUNK, LANES)


@njit
def _gather(x, steps, rows):
    for i, t in enumerate(steps):
        for n in range(x.shape[1]):
            rows[n, i] = x[t, n]


@njit
def _forward(arrays, reverse, task):
    u, delta, A, B, C, D, z, bias, mask, y, starts = arrays
    b, _, group = task_place(u, task)
    u, delta, z, y = u[b, :, group], delta[b, :, group], z[b, :, group], y[b, :, group]
    A, D, bias = A[:, group], D[group], bias[group]
    steps, (size, width) = visited(mask[b], reverse), A.shape
    blocks = width // LANES
    dts, drives, totals = _scratch(blocks), _scratch(blocks), _scratch(blocks)
    Bs, Cs = np.empty((size, CHUNK), np.float32), np.empty((size, CHUNK), np.float32)
    states = np.zeros((size, width), np.float32)
    clear_masked(y, mask[b])
    if starts.size:  # A masked sample has fewer chunks, and an operator's result must not depend on chance.
        starts[b, -(-len(steps) // CHUNK) :, :, group] = 0

    for number in range(-(-len(steps) // CHUNK)):
        chunk = steps[number * CHUNK : (number + 1) * CHUNK]
        _gather(B[b], chunk, Bs)
        _gather(C[b], chunk, Cs)
        for i, t in enumerate(chunk):
            for k in range(blocks):
                c = k * LANES
                dt, u_t = softplus(load(delta, (t, c)) + load(bias, (c,))), load(u, (t, c))
                store(dts, (k, i, 0), dt)
                store(drives, (k, i, 0), dt * u_t)
                store(totals, (k, i, 0), load(D, (c,)) * u_t)

        for k in range(blocks):
            for n in range(size):
                place = (n, k * LANES)
                h, rate = load(states, place), load(A, place) * LOG2_E
                if starts.size:  # There is no room for them where no backward pass follows.
                    store(starts, (b, number, n, group.start + k * LANES), h)
                for i in range(len(chunk)):
                    h = exp2(load(dts, (k, i, 0)) * rate) * h + load(drives, (k, i, 0)) * Bs[n, i]
                    accumulate(totals, (k, i, 0), h * Cs[n, i])
                store(states, place, h)

        for i, t in enumerate(chunk):
            for k in range(blocks):
                z_t = load(z, (t, k * LANES))
                store(y, (t, k * LANES), load(totals, (k, i, 0)) * z_t * sigmoid(z_t))


@njit
def _backward(arrays, reverse, task):
    u, delta, A, B, C, D, z, bias, starts, dy, mask, du, ddelta, dA, dB, dC, dD, dz, dbias = arrays
    b, g, group = task_place(u, task)
    u, delta, z, dy = u[b, :, group], delta[b, :, group], z[b, :, group], dy[b, :, group]
    du, ddelta, dz, dA = du[b, :, group], ddelta[b, :, group], dz[b, :, group], dA[b, :, group]
    A, D, bias, dD, dbias = A[:, group], D[group], bias[group], dD[b, group], dbias[b, group]
    starts = starts[b, :, :, group]
    steps, (size, width) = visited(mask[b], reverse), A.shape
    blocks = width // LANES
    dts, drives, dtotals = _scratch(blocks), _scratch(blocks), _scratch(blocks)
    totals, ddts, ddrives = _scratch(blocks), _scratch(blocks), _scratch(blocks)
    decays, decayed = _scratch(1), _scratch(1)
    # B and C are shared by all channels. Their gradients stay in lanes until the chunk ends, to be summed once.
    dBs, dCs = _scratch(size), _scratch(size)
    Bs, Cs = np.empty((size, CHUNK), np.float32), np.empty((size, CHUNK), np.float32)
    dstates = np.zeros((size, width), np.float32)
    for gradient in (du, ddelta, dz):
        clear_masked(gradient, mask[b])

    for number in range(-(-len(steps) // CHUNK) - 1, -1, -1):
        chunk = steps[number * CHUNK : (number + 1) * CHUNK]
        _gather(B[b], chunk, Bs)
        _gather(C[b], chunk, Cs)
        for i, t in enumerate(chunk):
            for k in range(blocks):
                c, at = k * LANES, (k, i, 0)
                dt, u_t, z_t = softplus(load(delta, (t, c)) + load(bias, (c,))), load(u, (t, c)), load(z, (t, c))
                store(dts, at, dt)
                store(drives, at, dt * u_t)
                store(dtotals, at, load(dy, (t, c)) * z_t * sigmoid(z_t))
                store(totals, at, load(D, (c,)) * u_t)
                store(ddts, at, splat(0))
                store(ddrives, at, splat(0))

        for k in range(blocks):
            for n in range(size):
                place = (n, k * LANES)
                h, A_n = load(starts, (number, n, k * LANES)), load(A, place)
                rate = A_n * LOG2_E
                for i in range(len(chunk)):
                    at = (k, i, 0)
                    decay, drive = exp2(load(dts, at) * rate), load(drives, at) * Bs[n, i]
                    store(decays, (0, i, 0), decay)
                    store(decayed, (0, i, 0), decay * h)
                    h = decay * h + drive
                    accumulate(totals, at, h * Cs[n, i])
                    accumulate(dCs, (n, i, 0), h * load(dtotals, at))
                dh, dA_n = load(dstates, place), load(dA, place)
                for i in range(len(chunk) - 1, -1, -1):
                    at = (k, i, 0)
                    dh += load(dtotals, at) * Cs[n, i]
                    dexponent = dh * load(decayed, (0, i, 0))
                    dA_n += dexponent * load(dts, at)
                    accumulate(ddts, at, dexponent * A_n)
                    accumulate(ddrives, at, dh * Bs[n, i])
                    accumulate(dBs, (n, i, 0), dh * load(drives, at))
                    dh = dh * load(decays, (0, i, 0))
                store(dstates, place, dh)
                store(dA, place, dA_n)

        for i, t in enumerate(chunk):
            for k in range(blocks):
                c, at = k * LANES, (k, i, 0)
                u_t, ddrive, dtotal = load(u, (t, c)), load(ddrives, at), load(dtotals, at)
                dlogit = (load(ddts, at) + ddrive * u_t) * sigmoid(load(delta, (t, c)) + load(bias, (c,)))
                store(du, (t, c), ddrive * load(dts, at) + dtotal * load(D, (c,)))
                store(ddelta, (t, c), dlogit)
                store(dz, (t, c), load(dy, (t, c)) * load(totals, at) * silu_and_slope(load(z, (t, c)))[1])
                accumulate(dbias, (c,), dlogit)
                accumulate(dD, (c,), dtotal * u_t)
            for n in range(size):
                dB[g, b, t, n], dC[g, b, t, n] = lane_sum(load(dBs, (n, i, 0))), lane_sum(load(dCs, (n, i, 0)))
                store(dBs, (n, i, 0), splat(0))
                store(dCs, (n, i, 0), splat(0))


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
