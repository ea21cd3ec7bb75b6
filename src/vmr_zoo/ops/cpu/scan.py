# mypy: ignore-errors
"""The scan's kernels. Sequences are (batch, time, directions, channels), in whole vectors of channels.

The forward pass takes one step at a time, and keeps the state once every `CHUNK` steps. The backward pass recomputes
the states between, a chunk at a time, so that its working set stays in cache at any length.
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
    prefetch,
    sigmoid,
    silu_and_slope,
    softplus,
    splat,
    spread,
    store,
)
from vmr_zoo.ops.cpu.tasks import (
    ahead,
    clear_masked,
    group_count,
    in_lanes,
    new_shares,
    scratch,
    sum_shares,
    task_count,
    task_place,
    visited,
)
from vmr_zoo.ops.layout import CHUNKS

CHUNK = CHUNKS["cpu"]

# The backward pass keeps a record of vectors for each step of a chunk, at these offsets. Being constants, they leave
# its inner loops one pointer to advance.
DT, DRIVE, TOTAL, DTOTAL, DDT, DDRIVE = range(0, 6 * LANES, LANES)
RECORD, PAIR = 6 * LANES, 2 * LANES


@njit
def _gather(B, C, steps, BC):
    """Fill `BC` with a row for each state, in which B and C alternate, step by step."""
    for i in range(len(steps)):
        for n in range(B.shape[1]):
            BC[n, 2 * i], BC[n, 2 * i + 1] = B[steps[i], n], C[steps[i], n]


@njit
def _keep(states, starts, block, number, first):
    size = starts.shape[2]
    for n in range(size):
        for c in range(0, states.size // size, LANES):
            store(starts, (block, number, n, first + c), load(states, (0, c * size + n * LANES)))


@njit
def _forward(arrays, reverse, task):
    u, delta, A, B, C, D, z, bias, mask, y, starts = arrays
    b, d, reverse, _, group = task_place(u, task, reverse)
    block, B, C = b * u.shape[2] + d, B[b, :, d], C[b, :, d]
    u, delta, z, y = u[b, :, d, group], delta[b, :, d, group], z[b, :, d, group], y[b, :, d, group]
    A, D, bias = A[d, :, group], D[d, 0, group], bias[d, 0, group]
    steps, (size, width) = visited(mask[b], reverse), A.shape
    states, rates = scratch(1, size * width), scratch(1, size * width)  # In the order that the inner loop reads.
    dts, totals = scratch(1, width), scratch(1, width)
    for n in range(size):
        for c in range(0, width, LANES):
            store(rates, (0, c * size + n * LANES), load(A, (n, c)) * LOG2_E)
    clear_masked(y, mask[b])
    for number in range(-(-len(steps) // CHUNK), starts.shape[1]):
        _keep(states, starts, block, number, group.start)  # Zeros, so that no part of a result is left to chance.

    for i in range(len(steps)):
        t = steps[i]
        if starts.size and i % CHUNK == 0:  # There is no room for them where no backward pass follows.
            _keep(states, starts, block, i // CHUNK, group.start)
        # Three short loops overlap their latencies better than a long one.
        for c in range(0, width, LANES):
            store(dts, (0, c), softplus(load(delta, (t, c)) + load(bias, (c,))))
        for c in range(0, width, LANES):
            later = (ahead(t, reverse), c)
            prefetch(u, later)
            prefetch(delta, later)
            prefetch(z, later)
            prefetch(y, later)
            dt, u_t = load(dts, (0, c)), load(u, (t, c))
            drive, total = dt * u_t, load(D, (c,)) * u_t
            for n in range(size):
                at = (0, c * size + n * LANES)
                h = exp2(dt * load(rates, at)) * load(states, at) + drive * spread(B, (t, n))
                store(states, at, h)
                total += h * spread(C, (t, n))
            store(totals, (0, c), total)
        for c in range(0, width, LANES):
            z_t = load(z, (t, c))
            store(y, (t, c), load(totals, (0, c)) * z_t * sigmoid(z_t))


@njit
def _backward(arrays, reverse, task):
    u, delta, A, B, C, D, z, bias, starts, dy, mask, du, ddelta, dA, dB, dC, dD, dz, dbias = arrays
    b, d, reverse, g, group = task_place(u, task, reverse)
    starts = starts[b * u.shape[2] + d, :, :, group]
    u, delta, z, dy = u[b, :, d, group], delta[b, :, d, group], z[b, :, d, group], dy[b, :, d, group]
    du, ddelta, dz, dA = du[b, :, d, group], ddelta[b, :, d, group], dz[b, :, d, group], dA[b, d, :, group]
    A, D, bias = A[d, :, group], D[d, 0, group], bias[d, 0, group]
    dB, dC, dD, dbias = dB[g, b, :, d], dC[g, b, :, d], dD[b, d, 0, group], dbias[b, d, 0, group]
    steps, (size, width) = visited(mask[b], reverse), A.shape
    blocks = width // LANES
    # Rows are one vector longer than they need be, so that they do not all fall into the same cache sets.
    work, dstates, BC = scratch(blocks, CHUNK * RECORD + LANES), scratch(size, width), scratch(size, 2 * CHUNK)
    trail = scratch(1, CHUNK * PAIR)  # Each step's decay, and the state before it.
    # B and C are shared by all channels. Their gradients stay in lanes until the chunk ends, to be summed once.
    dBC = scratch(size, CHUNK * PAIR + LANES)
    for gradient in (du, ddelta, dz):
        clear_masked(gradient, mask[b])

    for number in range(-(-len(steps) // CHUNK) - 1, -1, -1):
        chunk = steps[number * CHUNK : (number + 1) * CHUNK]
        _gather(B[b, :, d], C[b, :, d], chunk, BC)
        for i in range(len(chunk)):
            t, at = chunk[i], i * RECORD
            for k in range(blocks):
                c = k * LANES
                dt, u_t, z_t = softplus(load(delta, (t, c)) + load(bias, (c,))), load(u, (t, c)), load(z, (t, c))
                store(work, (k, at + DT), dt)
                store(work, (k, at + DRIVE), dt * u_t)
                store(work, (k, at + TOTAL), load(D, (c,)) * u_t)
                store(work, (k, at + DTOTAL), load(dy, (t, c)) * z_t * sigmoid(z_t))
                store(work, (k, at + DDT), splat(0))
                store(work, (k, at + DDRIVE), splat(0))

        for k in range(blocks):
            for n in range(size):
                # Spread over the arithmetic, these fetch the next chunk's inputs and the places of this one's results.
                for i in range(n, CHUNK, size):
                    now = steps[min(number * CHUNK + i, len(steps) - 1)], k * LANES
                    later = steps[max((number - 1) * CHUNK + i, 0)], k * LANES
                    prefetch(u, later)
                    prefetch(delta, later)
                    prefetch(z, later)
                    prefetch(dy, later)
                    prefetch(du, now)
                    prefetch(ddelta, now)
                    prefetch(dz, now)
                place = (n, k * LANES)
                h, A_n = load(starts, (number, n, k * LANES)), load(A, place)
                rate = A_n * LOG2_E
                for i in range(len(chunk)):
                    at = i * RECORD
                    decay = exp2(load(work, (k, at + DT)) * rate)
                    store(trail, (0, i * PAIR), decay)
                    store(trail, (0, i * PAIR + LANES), h)
                    h = decay * h + load(work, (k, at + DRIVE)) * spread(BC, (n, 2 * i))
                    accumulate(work, (k, at + TOTAL), h * spread(BC, (n, 2 * i + 1)))
                    accumulate(dBC, (n, i * PAIR + LANES), h * load(work, (k, at + DTOTAL)))
                dh, dA_n = load(dstates, place), load(dA, place)
                for i in range(len(chunk) - 1, -1, -1):
                    at = i * RECORD
                    dh += load(work, (k, at + DTOTAL)) * spread(BC, (n, 2 * i + 1))
                    accumulate(work, (k, at + DDRIVE), dh * spread(BC, (n, 2 * i)))
                    accumulate(dBC, (n, i * PAIR), dh * load(work, (k, at + DRIVE)))
                    dh = dh * load(trail, (0, i * PAIR))
                    dexponent = dh * load(trail, (0, i * PAIR + LANES))
                    dA_n += dexponent * load(work, (k, at + DT))
                    accumulate(work, (k, at + DDT), dexponent * A_n)
                store(dstates, place, dh)
                store(dA, place, dA_n)

        for i in range(len(chunk)):
            t, at = chunk[i], i * RECORD
            for k in range(blocks):
                c = k * LANES
                u_t, ddrive, dtotal = load(u, (t, c)), load(work, (k, at + DDRIVE)), load(work, (k, at + DTOTAL))
                dlogit = (load(work, (k, at + DDT)) + ddrive * u_t) * sigmoid(load(delta, (t, c)) + load(bias, (c,)))
                slope = silu_and_slope(load(z, (t, c)))[1]
                store(du, (t, c), ddrive * load(work, (k, at + DT)) + dtotal * load(D, (c,)))
                store(ddelta, (t, c), dlogit)
                store(dz, (t, c), load(dy, (t, c)) * load(work, (k, at + TOTAL)) * slope)
                accumulate(dbias, (c,), dlogit)
                accumulate(dD, (c,), dtotal * u_t)
            for n in range(size):
                of_B, of_C = (n, i * PAIR), (n, i * PAIR + LANES)
                dB[t, n], dC[t, n] = lane_sum(load(dBC, of_B)), lane_sum(load(dBC, of_C))
                store(dBC, of_B, splat(0))
                store(dBC, of_C, splat(0))


@njit
def _group_shares(B, u):
    """Room for the share of B's or C's gradient that each group of channels has."""
    return np.zeros((group_count(u), *B.shape), np.float32)


@njit
def _sum_groups(shares, gradient):
    groups, batch, time, directions, size = shares.shape
    for b, t, d in np.ndindex(batch, time, directions):
        for n in range(size):
            total = np.float32(0)
            for g in range(groups):
                total += shares[g, b, t, d, n]
            gradient[b, t, d, n] = total


def forward(given, reverse, threaded):
    u, delta, A, B, C, D, z, bias, mask, y, starts = given
    arrays = u, delta, in_lanes(A, u), B, C, in_lanes(D[:, None], u), z, in_lanes(bias[:, None], u), mask, y, starts
    if threaded:
        for task in prange(task_count(u)):
            _forward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(u)):
            _forward(arrays, reverse, task)


def backward(given, reverse, threaded):
    u, delta, A, B, C, D, z, bias, starts, dy, mask, du, ddelta, dA, dB, dC, dD, dz, dbias = given
    rates, skips, offsets = in_lanes(A, u), in_lanes(D[:, None], u), in_lanes(bias[:, None], u)
    of_A, of_D, of_bias = new_shares(rates, u), new_shares(skips, u), new_shares(offsets, u)
    of_B, of_C = _group_shares(B, u), _group_shares(C, u)
    arrays = u, delta, rates, B, C, skips, z, offsets, starts, dy, mask, du, ddelta, of_A, of_B, of_C, of_D, dz, of_bias
    if threaded:
        for task in prange(task_count(u)):
            _backward(arrays, reverse, np.int64(task))
    else:
        for task in range(task_count(u)):
            _backward(arrays, reverse, task)
    sum_shares(of_A, dA)
    sum_shares(of_D, dD[:, None])
    sum_shares(of_bias, dbias[:, None])
    _sum_groups(of_B, dB)
    _sum_groups(of_C, dC)
