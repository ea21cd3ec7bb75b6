# mypy: ignore-errors
"""The scan's kernels. A program walks through one sample, with the float32 state of `COLUMNS` channels in registers.

A masked step has a step size of 0, which leaves the state as it is. `direction` is 1, or -1 in reverse. The forward
pass keeps the state once every `CHUNK` steps, and the backward pass recomputes the states between. `A` is
(state, channels), and `BC` holds B and C side by side. All is contiguous but the rows of `z`.

Each step starts the loads of the next before it computes: `u_t` is this step's, and `u_n` the next one's. No load waits
for the mask, so what a masked step holds, NaN included, is read and then dropped. Results are unpacked where they are
returned, since Triton 3.2 cannot hold a tuple in a variable.
"""

import triton
import triton.language as tl


@triton.jit
def _softplus(x):
    # log(1 + e) loses a small e to rounding, and Mamba's step sizes are small. There the series is better.
    e = tl.exp(-tl.abs(x))
    series = e * (1 - e * (1 / 2 - e * (1 / 3 - e * (1 / 4 - e / 5))))
    return tl.maximum(x, 0) + tl.where(e < 0.05, series, tl.log(1 + e))


@triton.jit
def _load(pointers, wanted):
    return tl.load(pointers, mask=wanted, other=0).to(tl.float32)


@triton.jit
def _store(pointers, values, wanted):
    tl.store(pointers, values.to(pointers.dtype.element_ty), mask=wanted)


@triton.jit
def _time(i, direction, time):
    """Where the `i`-th step to be visited lies. Beyond either end, a prefetch reads the end again."""
    i = tl.maximum(tl.minimum(i, time - 1), 0)
    return tl.where(direction > 0, i, time - 1 - i).to(tl.int64)


@triton.jit
def _fetch_input(u, delta, BC, mask, row, c, channels, n, size):
    """The mask's flag, delta, u and B: what a step feeds into the state. Even a cast would wait for the loads."""
    return (
        tl.load(mask + row),
        tl.load(delta + row * channels + c, mask=c < channels, other=0),
        tl.load(u + row * channels + c, mask=c < channels, other=0),
        tl.load(BC + row * 2 * size + n, mask=n < size, other=0),
    )


@triton.jit
def _fetch_output(BC, z_row, row, c, channels, n, size):
    """C and z, which make a step's output."""
    C_t = tl.load(BC + (row * 2 + 1) * size + n, mask=n < size, other=0)
    return C_t, tl.load(z_row + c, mask=c < channels, other=0)


@triton.jit
def _select(valid, x):
    return tl.where(valid, x.to(tl.float32), 0)


@triton.jit
def _step(flag, delta_t, u_t, B_t, bias):
    """From `_fetch_input`'s results: validity, the step size's logit, the step size, u and B."""
    valid = flag != 0
    logit = _select(valid, delta_t) + bias
    return valid, logit, tl.where(valid, _softplus(logit), 0), _select(valid, u_t), _select(valid, B_t)


@triton.jit
def _advance(h, A, dt, u_t, B_t):
    return tl.exp(dt[None, :] * A) * h + B_t[:, None] * (dt * u_t)[None, :]


@triton.jit(do_not_specialize=["direction", "time"])
def forward(
    u, delta, A, BC, D, z, z_sample, z_step, bias, mask, y, starts, direction, time, channels, size,
    STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, TRAINING: tl.constexpr,
):  # fmt: skip
    """`starts` is (batch, chunks, state, channels)."""
    b, c, n = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, STATES)
    tile, in_tile = n[:, None] * channels + c[None, :], (n < size)[:, None] & (c < channels)[None, :]
    A, D, bias = _load(A + tile, in_tile), _load(D + c, c < channels), _load(bias + c, c < channels)
    chunks, z = tl.cdiv(time, CHUNK), z + b * z_sample

    h = tl.zeros((STATES, COLUMNS), tl.float32)
    t = _time(0, direction, time)
    flag, delta_n, u_n, B_n = _fetch_input(u, delta, BC, mask, b * time + t, c, channels, n, size)
    C_n, z_n = _fetch_output(BC, z + t * z_step, b * time + t, c, channels, n, size)
    for chunk in range(chunks):
        if TRAINING:
            tl.store(starts + (b * chunks + chunk) * size * channels + tile, h, mask=in_tile)
        for i in range(chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, time)):
            valid, _logit, dt, u_t, B_t = _step(flag, delta_n, u_n, B_n, bias)
            C_t, z_t = _select(valid, C_n), _select(valid, z_n)
            t = _time(i + 1, direction, time)
            flag, delta_n, u_n, B_n = _fetch_input(u, delta, BC, mask, b * time + t, c, channels, n, size)
            C_n, z_n = _fetch_output(BC, z + t * z_step, b * time + t, c, channels, n, size)
            row = b * time + _time(i, direction, time)
            h = _advance(h, A, dt, u_t, B_t)
            total = tl.sum(h * C_t[:, None], 0) + D * u_t
            _store(y + row * channels + c, total * z_t * tl.sigmoid(z_t), c < channels)


@triton.jit(do_not_specialize=["direction", "time"])
def backward(
    u, delta, A, BC, D, z, z_sample, z_step, bias, mask, starts, dy, scratch, du, ddelta, dz, dBC, dparameters,
    direction, time, channels, size, STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Shares that the caller sums take the place of atomic adds, so the result is the same on every run.

    `dBC` is (programs along axis 1, batch, time, 2 state). `dparameters` is (batch, state + 2, channels): A, D and
    bias. `scratch` is (batch, CHUNK, state, channels).
    """
    b, c, n = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, STATES)
    tile, in_tile = n[:, None] * channels + c[None, :], (n < size)[:, None] & (c < channels)[None, :]
    A, D, bias = _load(A + tile, in_tile), _load(D + c, c < channels), _load(bias + c, c < channels)
    chunks, z = tl.cdiv(time, CHUNK), z + b * z_sample
    scratch += b * CHUNK * size * channels
    dBC += tl.program_id(1).to(tl.int64) * tl.num_programs(0) * time * 2 * size

    dh, dA = tl.zeros((STATES, COLUMNS), tl.float32), tl.zeros((STATES, COLUMNS), tl.float32)
    dD, dbias = tl.zeros((COLUMNS,), tl.float32), tl.zeros((COLUMNS,), tl.float32)
    for remaining in range(chunks):
        chunk = chunks - 1 - remaining
        first, length = chunk * CHUNK, tl.minimum(CHUNK, time - chunk * CHUNK)
        h = _load(starts + (b * chunks + chunk) * size * channels + tile, in_tile)
        t = _time(first, direction, time)
        flag, delta_n, u_n, B_n = _fetch_input(u, delta, BC, mask, b * time + t, c, channels, n, size)
        for j in range(length):
            tl.store(scratch + j * size * channels + tile, h, mask=in_tile)
            valid, logit, dt, u_t, B_t = _step(flag, delta_n, u_n, B_n, bias)
            t = _time(first + tl.minimum(j + 1, length - 1), direction, time)  # The walk back starts with the last.
            flag, delta_n, u_n, B_n = _fetch_input(u, delta, BC, mask, b * time + t, c, channels, n, size)
            h = _advance(h, A, dt, u_t, B_t)
        tl.debug_barrier()  # A thread may read a state that another one wrote.

        C_n, z_n = _fetch_output(BC, z + t * z_step, b * time + t, c, channels, n, size)
        dy_n = tl.load(dy + (b * time + t) * channels + c, mask=c < channels, other=0)
        for back in range(length):
            j = length - 1 - back
            i = first + j
            valid, logit, dt, u_t, B_t = _step(flag, delta_n, u_n, B_n, bias)
            C_t, z_t, dy_t = _select(valid, C_n), _select(valid, z_n), _select(valid, dy_n)
            t = _time(i - 1, direction, time)
            flag, delta_n, u_n, B_n = _fetch_input(u, delta, BC, mask, b * time + t, c, channels, n, size)
            C_n, z_n = _fetch_output(BC, z + t * z_step, b * time + t, c, channels, n, size)
            dy_n = tl.load(dy + (b * time + t) * channels + c, mask=c < channels, other=0)
            row = b * time + _time(i, direction, time)
            previous = _load(scratch + j * size * channels + tile, in_tile)

            gate = tl.sigmoid(z_t)
            total, dtotal = tl.sum(h * C_t[:, None], 0) + D * u_t, dy_t * z_t * gate
            dh += C_t[:, None] * dtotal[None, :]
            ddrive = tl.sum(dh * B_t[:, None], 0)
            tl.store(dBC + row * 2 * size + n, tl.sum(dh * (dt * u_t)[None, :], 1), mask=n < size)
            tl.store(dBC + (row * 2 + 1) * size + n, tl.sum(h * dtotal[None, :], 1), mask=n < size)

            dh *= tl.exp(dt[None, :] * A)
            dexponent = dh * previous
            dlogit = tl.where(valid, (tl.sum(dexponent * A, 0) + ddrive * u_t) * tl.sigmoid(logit), 0)
            dA += dexponent * dt[None, :]
            dD += dtotal * u_t
            dbias += dlogit
            _store(du + row * channels + c, ddrive * dt + dtotal * D, c < channels)
            _store(ddelta + row * channels + c, dlogit, c < channels)
            _store(dz + row * channels + c, dy_t * total * gate * (1 + z_t * (1 - gate)), c < channels)
            h = previous
        tl.debug_barrier()

    dparameters += b * (size + 2) * channels
    tl.store(dparameters + tile, dA, mask=in_tile)
    tl.store(dparameters + size * channels + c, dD, mask=c < channels)
    tl.store(dparameters + (size + 1) * channels + c, dbias, mask=c < channels)
