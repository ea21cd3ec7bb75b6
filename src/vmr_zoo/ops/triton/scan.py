# mypy: ignore-errors
"""The scan's kernels. A program walks through one sample and direction, with the float32 state of `COLUMNS` channels.

A masked step has a step size of 0, which leaves the state as it is. The forward pass keeps the state once every `CHUNK`
steps, and the backward pass recomputes the states between. All is contiguous but delta, B, C and z, which have a
stride for their steps and one for their directions. A row is a step's index among those of the whole batch.
A channel's state has `SIZE` elements, which `STATES` rounds up to a power of 2.

Each step starts the loads of the next before it computes: `u_t` is this step's, and `u_n` the next one's. No load waits
for the mask, so what a masked step holds, NaN included, is read and then dropped.

A walk can be cut into `segments` of whole chunks, with a program for each. The recurrence is linear, so a segment takes
the state h that enters it to `decay * h + added`. A first launch, with `SUMMARY`, walks from a state of 0 and writes
only those two tiles. In the second, a program gets its own first state from the summaries of the segments before it.
The state's gradient has the same form, and goes through the segments from the last to the first.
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
def _place(reverse, time, segments, COLUMNS: tl.constexpr, STATES: tl.constexpr):
    """This program's sample, direction, walk, channels and elements of the state. `_row` reads the walk."""
    b, d = tl.program_id(0) // segments, tl.program_id(2)
    walk, c = (b * time, (reverse + d) % 2 == 1, time), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    return b.to(tl.int64), d.to(tl.int64), walk, c, tl.arange(0, STATES)


@triton.jit
def _segment(segments, chunks):
    """This program's segment, its first chunk, and the chunk after its last."""
    segment = tl.program_id(0) % segments
    return segment, segment * chunks // segments, (segment + 1) * chunks // segments


@triton.jit
def _block(away):
    """The index of the segment that is `away` from this program's. Blocks go by sample, segment and direction."""
    return (tl.program_id(0) + away).to(tl.int64) * tl.num_programs(2) + tl.program_id(2)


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


@triton.jit
def _write_summary(summaries, A, elapsed, added):
    """`summaries` is this program's tile of pointers, their bound, and the floats in a state. `elapsed` sums dt."""
    tile, in_tile, area = summaries
    tl.store(tile + _block(0) * 2 * area, tl.exp2(elapsed[None, :] * A), mask=in_tile)
    tl.store(tile + _block(0) * 2 * area + area, added, mask=in_tile)


@triton.jit
def _carry(h, summaries, count, WAY: tl.constexpr):
    """`h` after the `count` segments that lead to this program's: earlier ones if `WAY` is 1, and later ones if -1."""
    tile, in_tile, area = summaries
    for i in range(count):
        decay = tile + _block(WAY * (i - count)) * 2 * area
        h = _load(decay, in_tile) * h + _load(decay + area, in_tile)
    return h


@triton.jit(do_not_specialize=["B_direction", "C_direction", "reverse", "time", "segments"])
def forward(
    u, delta, delta_step, delta_direction, A, B, B_step, B_direction, C, C_step, C_direction, D, z, z_step, z_direction,
    bias, mask, y, starts, summaries, reverse, time, segments, channels, SIZE: tl.constexpr,
    STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, SUMMARY: tl.constexpr, TRAINING: tl.constexpr,
):  # fmt: skip
    """`starts` is (batch * directions, chunks, channels, state), and `summaries` (blocks, 2, channels, state)."""
    b, d, walk, c, n = _place(reverse, time, segments, COLUMNS, STATES)
    width, own, chunks = tl.num_programs(2) * channels, d * channels + c, tl.cdiv(time, CHUNK)
    segment, begin, end = _segment(segments, chunks)
    tile, in_tile = c[None, :] * SIZE + n[:, None], (n < SIZE)[:, None] & (c < channels)[None, :]
    area = channels * SIZE
    A = _load(A + d * area + tile, in_tile) * LOG2_E
    D, bias = _load(D + own, c < channels), _load(bias + own, c < channels)
    u, delta = (u + d * channels, width, c, channels), (delta + d * delta_direction, delta_step, c, channels)
    B, C = (B + d * B_direction, B_step, n, SIZE), (C + d * C_direction, C_step, n, SIZE)
    z, inputs = (z + d * z_direction, z_step, c, channels), (mask, delta, u, B)
    summaries = summaries + tile, in_tile, area
    starts += ((b * tl.num_programs(2) + d) * chunks + begin) * area

    h, elapsed = tl.zeros((STATES, COLUMNS), tl.float32), tl.zeros((COLUMNS,), tl.float32)
    if not SUMMARY:
        h = _carry(h, summaries, segment, 1)
    row = _row(begin * CHUNK, walk)
    fetched, C_n, z_n = _fetch_input(inputs, row), _fetch(C, row), _fetch(z, row)
    for chunk in range(begin, end):
        if TRAINING and not SUMMARY:
            tl.store(starts + tile, h, mask=in_tile)
            starts += area
        for i in range(chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, time)):
            valid, _logit, dt, u_t, B_t = _step(fetched, bias)
            C_t, z_t = _select(valid, C_n), _select(valid, z_n)
            row = _row(i + 1, walk)
            fetched, C_n, z_n = _fetch_input(inputs, row), _fetch(C, row), _fetch(z, row)
            h = _advance(h, A, dt, u_t, B_t)
            if SUMMARY:
                elapsed += dt
            else:
                total = tl.sum(h * C_t[:, None], 0) + D * u_t
                _store(y + _row(i, walk).to(tl.int64) * width + own, total * z_t * tl.sigmoid(z_t), c < channels)
    if SUMMARY:
        _write_summary(summaries, A, elapsed, h)


@triton.jit(do_not_specialize=["B_direction", "C_direction", "reverse", "time", "segments"])
def backward(
    u, delta, delta_step, delta_direction, A, B, B_step, B_direction, C, C_step, C_direction, D, z, z_step, z_direction,
    bias, mask, starts, dy, scratch, du, ddelta, dA, dB, dC, dD, dz, dbias,
    summaries, reverse, time, segments, channels, SIZE: tl.constexpr,
    STATES: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, SUMMARY: tl.constexpr,
):  # fmt: skip
    """`dA`, `dD` and `dbias` have a share for each segment, and `dB` and `dC` one for each tile of channels.

    `scratch` is (blocks, CHUNK, channels, state).
    """
    b, d, walk, c, n = _place(reverse, time, segments, COLUMNS, STATES)
    width, own, chunks = tl.num_programs(2) * channels, d * channels + c, tl.cdiv(time, CHUNK)
    segment, begin, end = _segment(segments, chunks)
    tile, in_tile = c[None, :] * SIZE + n[:, None], (n < SIZE)[:, None] & (c < channels)[None, :]
    area = channels * SIZE
    A = _load(A + d * area + tile, in_tile) * LOG2_E
    D, bias = _load(D + own, c < channels), _load(bias + own, c < channels)
    u, delta = (u + d * channels, width, c, channels), (delta + d * delta_direction, delta_step, c, channels)
    B, C = (B + d * B_direction, B_step, n, SIZE), (C + d * C_direction, C_step, n, SIZE)
    z, inputs = (z + d * z_direction, z_step, c, channels), (mask, delta, u, B)
    dy, block = (dy + d * channels, width, c, channels), _block(0)
    summaries = summaries + tile, in_tile, area
    scratch += block * CHUNK * area
    starts += ((b * tl.num_programs(2) + d) * chunks + end) * area
    rows_before = tl.program_id(1).to(tl.int64) * (tl.num_programs(0) // segments) * time

    dh, elapsed = tl.zeros((STATES, COLUMNS), tl.float32), tl.zeros((COLUMNS,), tl.float32)
    of_A, of_D, of_bias = tl.zeros_like(dh), tl.zeros_like(elapsed), tl.zeros_like(elapsed)
    if not SUMMARY:
        dh = _carry(dh, summaries, segments - 1 - segment, -1)
    for chunk in range(end - 1, begin - 1, -1):
        first, length = chunk * CHUNK, tl.minimum(CHUNK, time - chunk * CHUNK)
        if SUMMARY:  # The state's gradient does not depend on the state.
            fetched = _fetch_input(inputs, _row(first + length - 1, walk))
        else:
            starts -= area
            h = _load(starts + tile, in_tile)
            fetched = _fetch_input(inputs, _row(first, walk))
            for j in range(length):
                tl.store(scratch + j * area + tile, h, mask=in_tile)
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
            gate = tl.sigmoid(z_t)
            dtotal = dy_t * z_t * gate
            dh_t = dh + C_t[:, None] * dtotal[None, :]
            dh = dh_t * tl.exp2(dt[None, :] * A)
            if SUMMARY:
                elapsed += dt
            else:
                row = _row(first + j, walk)
                wide = row.to(tl.int64) * width + own
                narrow = ((rows_before + row) * tl.num_programs(2) + d) * SIZE + n
                total, ddrive = tl.sum(h * C_t[:, None], 0) + D * u_t, tl.sum(dh_t * B_t[:, None], 0)
                tl.store(dB + narrow, tl.sum(dh_t * (dt * u_t)[None, :], 1), mask=n < SIZE)
                tl.store(dC + narrow, tl.sum(h * dtotal[None, :], 1), mask=n < SIZE)

                h = _load(scratch + j * area + tile, in_tile)
                dexponent = dh * h
                ddt = tl.sum(dexponent * A, 0) * (1 / LOG2_E) + ddrive * u_t
                dlogit = tl.where(valid, ddt * tl.sigmoid(logit), 0)
                of_A += dexponent * dt[None, :]
                of_D += dtotal * u_t
                of_bias += dlogit
                _store(du + wide, ddrive * dt + dtotal * D, c < channels)
                _store(ddelta + wide, dlogit, c < channels)
                _store(dz + wide, dy_t * total * gate * (1 + z_t * (1 - gate)), c < channels)
        tl.debug_barrier()

    if SUMMARY:
        _write_summary(summaries, A, elapsed, dh)
    else:
        tl.store(dA + block * area + tile, of_A, mask=in_tile)
        tl.store(dD + block * channels + c, of_D, mask=c < channels)
        tl.store(dbias + block * channels + c, of_bias, mask=c < channels)
