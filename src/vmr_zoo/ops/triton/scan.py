# mypy: ignore-errors
"""The scan's kernels. A program walks through one sample and direction, with the float32 state of `COLUMNS` channels.

A masked step has a step size of 0, which leaves the state as it is. The forward pass keeps the state once every `CHUNK`
steps, and the backward pass recomputes the states between. All is contiguous but delta, B, C and z, which have a
stride for their steps and one for their directions. A row is a step's index among those of the whole batch.

Each step starts the loads of the next before it computes: `u_t` is this step's, and `u_n` the next one's. No load waits
for the mask, so what a masked step holds, NaN included, is read and then dropped.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)  # The kernels multiply A by it once, since a GPU computes powers of 2.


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
def _place(reverse, time, COLUMNS: tl.constexpr, STATES: tl.constexpr):
    """This program's sample, direction, walk, channels and elements of the state. `_row` reads the walk."""
    b, d = tl.program_id(0).to(tl.int64), tl.program_id(2).to(tl.int64)
    walk = tl.program_id(0) * time, (reverse + tl.program_id(2)) % 2 == 1, time
    return b, d, walk, tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, STATES)


@triton.jit
def _row(i, walk):
    """That of the `i`-th step to be visited. Beyond either end, a prefetch reads the end again."""
    first, reverse, time = walk
    i = tl.maximum(tl.minimum(i, time - 1), 0)
    return first + tl.where(reverse, time - 1 - i, i)


@triton.jit
def _fetch(sequence, row):
    """A row of a sequence, which is its start, its stride, its columns and their bound. Even a cast would wait."""
    start, stride, columns, bound = sequence
    return tl.load(start + row.to(tl.int64) * stride + columns, mask=columns < bound, other=0)


@triton.jit
def _fetch_input(inputs, row):
    """The mask's flag, delta, u and B: what a step feeds into the state."""
    mask, delta, u, B = inputs
    return tl.load(mask + row), _fetch(delta, row), _fetch(u, row), _fetch(B, row)


@triton.jit
def _select(valid, x):
    return tl.where(valid, x.to(tl.float32), 0)


@triton.jit
def _step(fetched, bias):
    """From `_fetch_input`'s results: validity, the step size's logit, the step size, u and B."""
    flag, delta_t, u_t, B_t = fetched
    valid = flag != 0
    logit = _select(valid, delta_t) + bias
    return valid, logit, tl.where(valid, _softplus(logit), 0), _select(valid, u_t), _select(valid, B_t)


@triton.jit
def _advance(h, A, dt, u_t, B_t):
    return tl.exp2(dt[None, :] * A) * h + B_t[:, None] * (dt * u_t)[None, :]


@triton.jit(do_not_specialize=["B_direction", "C_direction", "reverse", "time"])
def forward(
    u, delta, delta_step, delta_direction, A, B, B_step, B_direction, C, C_step, C_direction, D, z, z_step, z_direction,
    bias, mask, y, starts, reverse, time, channels, size,
    STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, TRAINING: tl.constexpr,
):  # fmt: skip
    """`starts` is (batch * directions, chunks, channels, state)."""
    b, d, walk, c, n = _place(reverse, time, COLUMNS, STATES)
    width, own, chunks = tl.num_programs(2) * channels, d * channels + c, tl.cdiv(time, CHUNK)
    tile, in_tile = c[None, :] * size + n[:, None], (n < size)[:, None] & (c < channels)[None, :]
    A = _load(A + d * channels * size + tile, in_tile) * LOG2_E
    D, bias = _load(D + own, c < channels), _load(bias + own, c < channels)
    u, delta = (u + d * channels, width, c, channels), (delta + d * delta_direction, delta_step, c, channels)
    B, C = (B + d * B_direction, B_step, n, size), (C + d * C_direction, C_step, n, size)
    z, inputs = (z + d * z_direction, z_step, c, channels), (mask, delta, u, B)
    starts += (b * tl.num_programs(2) + d) * chunks * size * channels

    h = tl.zeros((STATES, COLUMNS), tl.float32)
    row = _row(0, walk)
    fetched, C_n, z_n = _fetch_input(inputs, row), _fetch(C, row), _fetch(z, row)
    for chunk in range(chunks):
        if TRAINING:
            tl.store(starts + tile, h, mask=in_tile)
            starts += size * channels
        for i in range(chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, time)):
            valid, _logit, dt, u_t, B_t = _step(fetched, bias)
            C_t, z_t = _select(valid, C_n), _select(valid, z_n)
            row = _row(i + 1, walk)
            fetched, C_n, z_n = _fetch_input(inputs, row), _fetch(C, row), _fetch(z, row)
            h = _advance(h, A, dt, u_t, B_t)
            total = tl.sum(h * C_t[:, None], 0) + D * u_t
            _store(y + _row(i, walk).to(tl.int64) * width + own, total * z_t * tl.sigmoid(z_t), c < channels)


@triton.jit(do_not_specialize=["B_direction", "C_direction", "reverse", "time"])
def backward(
    u, delta, delta_step, delta_direction, A, B, B_step, B_direction, C, C_step, C_direction, D, z, z_step, z_direction,
    bias, mask, starts, dy, scratch, du, ddelta, dA, dB, dC, dD, dz, dbias, reverse, time, channels, size,
    STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """`dA`, `dD` and `dbias` have a share for each sample, and `dB` and `dC` one for each tile of channels.

    `scratch` is (batch * directions, CHUNK, channels, state).
    """
    b, d, walk, c, n = _place(reverse, time, COLUMNS, STATES)
    width, own, chunks = tl.num_programs(2) * channels, d * channels + c, tl.cdiv(time, CHUNK)
    tile, in_tile = c[None, :] * size + n[:, None], (n < size)[:, None] & (c < channels)[None, :]
    A = _load(A + d * channels * size + tile, in_tile) * LOG2_E
    D, bias = _load(D + own, c < channels), _load(bias + own, c < channels)
    u, delta = (u + d * channels, width, c, channels), (delta + d * delta_direction, delta_step, c, channels)
    B, C = (B + d * B_direction, B_step, n, size), (C + d * C_direction, C_step, n, size)
    z, inputs = (z + d * z_direction, z_step, c, channels), (mask, delta, u, B)
    dy, block = (dy + d * channels, width, c, channels), b * tl.num_programs(2) + d
    scratch += block * CHUNK * size * channels
    rows_before = tl.program_id(1).to(tl.int64) * tl.num_programs(0) * time

    dh, of_A = tl.zeros((STATES, COLUMNS), tl.float32), tl.zeros((STATES, COLUMNS), tl.float32)
    of_D, of_bias = tl.zeros((COLUMNS,), tl.float32), tl.zeros((COLUMNS,), tl.float32)
    for remaining in range(chunks):
        chunk = chunks - 1 - remaining
        first, length = chunk * CHUNK, tl.minimum(CHUNK, time - chunk * CHUNK)
        h = _load(starts + (block * chunks + chunk) * size * channels + tile, in_tile)
        fetched = _fetch_input(inputs, _row(first, walk))
        for j in range(length):
            tl.store(scratch + j * size * channels + tile, h, mask=in_tile)
            valid, logit, dt, u_t, B_t = _step(fetched, bias)
            # The walk back starts with the last.
            fetched = _fetch_input(inputs, _row(first + tl.minimum(j + 1, length - 1), walk))
            h = _advance(h, A, dt, u_t, B_t)
        tl.debug_barrier()  # A thread may read a state that another one wrote.

        row = _row(first + length - 1, walk)
        C_n, z_n, dy_n = _fetch(C, row), _fetch(z, row), _fetch(dy, row)
        for back in range(length):
            j = length - 1 - back
            valid, logit, dt, u_t, B_t = _step(fetched, bias)
            C_t, z_t, dy_t = _select(valid, C_n), _select(valid, z_n), _select(valid, dy_n)
            row = _row(first + j - 1, walk)
            fetched, C_n, z_n, dy_n = _fetch_input(inputs, row), _fetch(C, row), _fetch(z, row), _fetch(dy, row)
            row = _row(first + j, walk)
            wide, narrow = row.to(tl.int64) * width + own, ((rows_before + row) * tl.num_programs(2) + d) * size + n
            previous = _load(scratch + j * size * channels + tile, in_tile)

            gate = tl.sigmoid(z_t)
            total, dtotal = tl.sum(h * C_t[:, None], 0) + D * u_t, dy_t * z_t * gate
            dh += C_t[:, None] * dtotal[None, :]
            ddrive = tl.sum(dh * B_t[:, None], 0)
            tl.store(dB + narrow, tl.sum(dh * (dt * u_t)[None, :], 1), mask=n < size)
            tl.store(dC + narrow, tl.sum(h * dtotal[None, :], 1), mask=n < size)

            dh *= tl.exp2(dt[None, :] * A)
            dexponent = dh * previous
            dlogit = tl.where(valid, (tl.sum(dexponent * A, 0) * (1 / LOG2_E) + ddrive * u_t) * tl.sigmoid(logit), 0)
            of_A += dexponent * dt[None, :]
            of_D += dtotal * u_t
            of_bias += dlogit
            _store(du + wide, ddrive * dt + dtotal * D, c < channels)
            _store(ddelta + wide, dlogit, c < channels)
            _store(dz + wide, dy_t * total * gate * (1 + z_t * (1 - gate)), c < channels)
            h = previous
        tl.debug_barrier()

    tl.store(dA + block * channels * size + tile, of_A, mask=in_tile)
    tl.store(dD + block * channels + c, of_D, mask=c < channels)
    tl.store(dbias + block * channels + c, of_bias, mask=c < channels)
