# mypy: ignore-errors
"""The fused kernels, forward and backward, on float32 arrays whose channels are a multiple of `LANES`.

A thread takes whole samples, and gradients of shared parameters come back per sample, to be summed by the
caller. So results do not depend on the number of threads. Outputs arrive zeroed; masked steps stay so.
"""

import numpy as np
from numba import boolean, float32, njit, prange, void

from vmr_zoo.ops.cpu.simd import (
    LANES,
    LOG2_E,
    accumulate,
    exp2,
    load,
    sigmoid,
    silu_and_slope,
    softplus,
    splat,
    store,
)

# Any strides are allowed, so that slices of one projection need no copy and no second compilation.
F1, F2, F3, MASK = float32[:], float32[:, :], float32[:, :, :], boolean[:, :]


def _kernel(*arguments):
    return njit(void(*arguments), parallel=True, cache=True)


@njit
def _steps(mask, reverse):
    steps = np.empty(len(mask), np.int64)
    count = 0
    for i in range(len(mask)):
        t = len(mask) - 1 - i if reverse else i
        if mask[t]:
            steps[count] = t
            count += 1
    return steps[:count]


@njit(forceinline=True)
def _convolve(x, weight, bias, steps, i, c):
    total = load(bias, (c,))
    for lag in range(min(len(weight), i + 1)):
        total += load(weight, (len(weight) - 1 - lag, c)) * load(x, (steps[i - lag], c))
    return total


@njit
def _conv_forward(x, weight, bias, steps, y):
    for i, t in enumerate(steps):
        for c in range(0, x.shape[1], LANES):
            total = _convolve(x, weight, bias, steps, i, c)
            store(y, (t, c), total * sigmoid(total))


@njit
def _conv_backward(x, weight, bias, steps, dy, dx, dweight, dbias):
    for i, t in enumerate(steps):
        for c in range(0, x.shape[1], LANES):
            _, slope = silu_and_slope(_convolve(x, weight, bias, steps, i, c))
            dtotal = load(dy, (t, c)) * slope
            accumulate(dbias, (c,), dtotal)
            for lag in range(min(len(weight), i + 1)):
                tap, source = (len(weight) - 1 - lag, c), (steps[i - lag], c)
                accumulate(dweight, tap, dtotal * load(x, source))
                accumulate(dx, source, dtotal * load(weight, tap))


@njit
def _scan_forward(u, delta, A, B, C, D, z, bias, steps, y):
    h = np.empty((len(A), LANES), np.float32)
    rates = np.empty_like(h)
    for c in range(0, u.shape[1], LANES):
        for n in range(len(A)):
            store(h, (n, 0), splat(0))
            store(rates, (n, 0), load(A, (n, c)) * LOG2_E)
        for t in steps:
            dt = softplus(load(delta, (t, c)) + load(bias, (c,)))
            u_t, z_t = load(u, (t, c)), load(z, (t, c))
            drive, total = dt * u_t, load(D, (c,)) * u_t
            for n in range(len(A)):
                state = exp2(dt * load(rates, (n, 0))) * load(h, (n, 0)) + drive * B[t, n]
                store(h, (n, 0), state)
                total += state * C[t, n]
            store(y, (t, c), total * z_t * sigmoid(z_t))


@njit
def _scan_backward(u, delta, A, B, C, D, z, bias, steps, dy, du, ddelta, dA, dB, dC, dD, dz, dbias):
    # The forward pass stores no states. They are recomputed here for 16 channels at a time, in cache.
    length, size = len(steps), len(A)
    h = np.zeros((length + 1, size, LANES), np.float32)
    decays = np.empty((length, size, LANES), np.float32)
    dts, dtotals = np.empty((length, LANES), np.float32), np.empty((length, LANES), np.float32)
    rates, dh = np.empty((size, LANES), np.float32), np.empty((size, LANES), np.float32)
    # B and C are shared by all channels. Their gradients stay in lanes until the end, to be summed once.
    dB_lanes, dC_lanes = np.zeros_like(decays), np.zeros_like(decays)

    for c in range(0, u.shape[1], LANES):
        for n in range(size):
            store(dh, (n, 0), splat(0))
            store(rates, (n, 0), load(A, (n, c)))

        for i, t in enumerate(steps):
            dt = softplus(load(delta, (t, c)) + load(bias, (c,)))
            u_t, dy_t = load(u, (t, c)), load(dy, (t, c))
            gate, slope = silu_and_slope(load(z, (t, c)))
            drive, total, dtotal = dt * u_t, load(D, (c,)) * u_t, dy_t * gate
            for n in range(size):
                decay = exp2(dt * LOG2_E * load(rates, (n, 0)))
                state = decay * load(h, (i, n, 0)) + drive * B[t, n]
                store(decays, (i, n, 0), decay)
                store(h, (i + 1, n, 0), state)
                accumulate(dC_lanes, (i, n, 0), dtotal * state)
                total += state * C[t, n]
            store(dts, (i, 0), dt)
            store(dtotals, (i, 0), dtotal)
            store(dz, (t, c), dy_t * total * slope)

        for i in range(length - 1, -1, -1):
            t = steps[i]
            dt, dtotal, u_t = load(dts, (i, 0)), load(dtotals, (i, 0)), load(u, (t, c))
            drive, ddrive, ddt = dt * u_t, splat(0), splat(0)
            for n in range(size):
                dstate = load(dh, (n, 0)) + dtotal * C[t, n]
                dprevious = dstate * load(decays, (i, n, 0))
                dexponent = dprevious * load(h, (i, n, 0))
                store(dh, (n, 0), dprevious)
                accumulate(dA, (n, c), dexponent * dt)
                accumulate(dB_lanes, (i, n, 0), dstate * drive)
                ddrive += dstate * B[t, n]
                ddt += dexponent * load(rates, (n, 0))
            dlogit = (ddt + ddrive * u_t) * sigmoid(load(delta, (t, c)) + load(bias, (c,)))
            store(du, (t, c), ddrive * dt + dtotal * load(D, (c,)))
            store(ddelta, (t, c), dlogit)
            accumulate(dbias, (c,), dlogit)
            accumulate(dD, (c,), dtotal * u_t)

    for i, t in enumerate(steps):
        for n in range(size):
            dB_sum = dC_sum = np.float32(0)
            for lane in range(LANES):
                dB_sum += dB_lanes[i, n, lane]
                dC_sum += dC_lanes[i, n, lane]
            dB[t, n], dC[t, n] = dB_sum, dC_sum


@_kernel(F3, F2, F1, MASK, boolean, F3)
def conv_forward(x, weight, bias, mask, reverse, y):
    for b in prange(len(x)):
        _conv_forward(x[b], weight, bias, _steps(mask[b], reverse), y[b])


@_kernel(F3, F2, F1, MASK, boolean, F3, F3, F3, F2)
def conv_backward(x, weight, bias, mask, reverse, dy, dx, dweight, dbias):
    for b in prange(len(x)):
        _conv_backward(x[b], weight, bias, _steps(mask[b], reverse), dy[b], dx[b], dweight[b], dbias[b])


@_kernel(F3, F3, F2, F3, F3, F1, F3, F1, MASK, boolean, F3)
def scan_forward(u, delta, A, B, C, D, z, bias, mask, reverse, y):
    for b in prange(len(u)):
        _scan_forward(u[b], delta[b], A, B[b], C[b], D, z[b], bias, _steps(mask[b], reverse), y[b])


@_kernel(F3, F3, F2, F3, F3, F1, F3, F1, MASK, boolean, F3, F3, F3, F3, F3, F3, F2, F3, F2)
def scan_backward(u, delta, A, B, C, D, z, bias, mask, reverse, dy, du, ddelta, dA, dB, dC, dD, dz, dbias):
    for b in prange(len(u)):
        _scan_backward(
            u[b], delta[b], A, B[b], C[b], D, z[b], bias, _steps(mask[b], reverse),
            dy[b], du[b], ddelta[b], dA[b], dB[b], dC[b], dD[b], dz[b], dbias[b],
        )  # fmt: skip
