# mypy: ignore-errors
# ruff: noqa: RUF005  # Triton cannot compile a starred item in a tuple.
"""The convolution's kernels. A program takes `ROWS` steps and `COLUMNS` channels of one sample and direction.

It slides a window over the valid steps, from the last that is visited to the first, and finds each next one in the
mask. `way` is 1, or -1 in reverse. All is contiguous but `x`, which has a stride for its steps and one for its
directions.
"""

import triton
import triton.language as tl


@triton.jit
def _exists(t, time):
    return (t >= 0) & (t < time)


@triton.jit
def _is_hole(mask, t, time):
    return tl.load(mask + t, mask=_exists(t, time), other=1) == 0


@triton.jit
def _next_valid(mask, t, way, time):
    """The nearest valid step beyond `t`, or one that does not exist. It crosses a hole 32 steps at a time."""
    t += way
    while _is_hole(mask, t, time):
        distances = 1 + tl.arange(0, 32)
        t += way * tl.min(tl.where(_is_hole(mask, t + way * distances, time), 32, distances))
    return t


@triton.jit
def _load(pointers, wanted):
    return tl.load(pointers, mask=wanted, other=0).to(tl.float32)


@triton.jit
def _row(x, stride, t, time, wanted):
    return _load(x + t.to(tl.int64) * stride, wanted & _exists(t, time))


@triton.jit
def _place(reverse, time, COLUMNS: tl.constexpr, ROWS: tl.constexpr):
    """The rows before this program's sample, and its direction, way, lowest step and channels."""
    tiles, d = tl.cdiv(time, ROWS), tl.program_id(2)
    before, lowest = (tl.program_id(0) // tiles).to(tl.int64) * time, tl.program_id(0) % tiles * ROWS
    c = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    return before, d.to(tl.int64), 1 - 2 * ((reverse + d) % 2), lowest, c


@triton.jit
def _begin(y, stride, mask, lowest, way, time, wanted, ROWS: tl.constexpr):
    """Clear the program's masked rows. Give the first of its steps to be visited, and the last valid one."""
    for t in range(lowest, tl.minimum(lowest + ROWS, time)):
        tl.store(y + tl.cast(t, tl.int64) * stride, 0.0, mask=wanted & _is_hole(mask, t, time))
    steps = lowest + tl.arange(0, ROWS)
    last = way * tl.max(tl.where(_is_hole(mask, steps, time) | (steps >= time), -(2**30), way * steps))
    return tl.where(way > 0, lowest, tl.minimum(lowest + ROWS, time) - 1), last


@triton.jit
def _window(x, stride, weight, mask, t, way, time, wanted, TAPS: tl.constexpr):
    """The step `t` and those that it reaches back to, their rows, and the tap that meets each."""
    steps, rows, taps = (t,), (), ()
    for lag in tl.static_range(TAPS):
        if lag > 0:
            steps += (_next_valid(mask, steps[lag - 1], -way, time),)
        rows += (_row(x, stride, steps[lag], time, wanted),)
        taps += (_load(weight + TAPS - 1 - lag, wanted),)
    return steps, rows, taps


@triton.jit
def _slide(steps, rows, x, stride, mask, way, time, wanted):
    t = _next_valid(mask, steps[len(steps) - 1], -way, time)
    return steps[1:] + (t,), rows[1:] + (_row(x, stride, t, time, wanted),)


@triton.jit
def _convolve(rows, taps, total):
    for lag in tl.static_range(len(taps)):
        total += rows[lag] * taps[lag]
    return total


@triton.jit(do_not_specialize=["reverse", "time"])
def forward(
    x, x_step, x_direction, weight, bias, mask, y, reverse, time, channels,
    TAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    before, d, way, lowest, c = _place(reverse, time, COLUMNS, ROWS)
    width, own, wanted = tl.num_programs(2) * channels, d * channels + c, c < channels
    x, y, mask = x + before * x_step + d * x_direction + c, y + before * width + own, mask + before
    first, last = _begin(y, width, mask, lowest, way, time, wanted, ROWS)
    steps, rows, taps = _window(x, x_step, weight + own * TAPS, mask, last, way, time, wanted, TAPS)
    bias = _load(bias + own, wanted)
    while way * (steps[0] - first) >= 0:
        at, total = steps[0].to(tl.int64) * width, _convolve(rows, taps, bias)
        steps, rows = _slide(steps, rows, x, x_step, mask, way, time, wanted)
        tl.store(y + at, (total * tl.sigmoid(total)).to(y.dtype.element_ty), mask=wanted)


@triton.jit(do_not_specialize=["reverse", "time"])
def backward(
    x, x_step, x_direction, weight, bias, mask, dy, dx, dweight, dbias, reverse, time, channels,
    TAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`dweight` and `dbias` have a share for each tile of steps."""
    before, d, way, lowest, c = _place(reverse, time, COLUMNS, ROWS)
    width, own, wanted = tl.num_programs(2) * channels, d * channels + c, c < channels
    x, mask = x + before * x_step + d * x_direction + c, mask + before
    dy, dx = dy + before * width + own, dx + before * width + own
    first, last = _begin(dx, width, mask, lowest, way, time, wanted, ROWS)
    latest, zero = last, tl.zeros((COLUMNS,), tl.float32)
    dtotals, of_taps, of_bias = (zero,), (zero,), zero
    for _ in tl.static_range(1, TAPS):  # A step reaches the outputs after it, whose sums are computed again here.
        later = _next_valid(mask, latest, way, time)
        latest, dtotals, of_taps = tl.where(_exists(later, time), later, latest), dtotals + (zero,), of_taps + (zero,)
    steps, rows, taps = _window(x, x_step, weight + own * TAPS, mask, latest, way, time, wanted, TAPS)
    bias = _load(bias + own, wanted)

    while way * (steps[0] - first) >= 0:
        t, total = steps[0], _convolve(rows, taps, bias)
        gate, is_own = tl.sigmoid(total), way * (last - t) >= 0
        dtotal = _row(dy, width, t, time, wanted) * gate * (1 + total * (1 - gate))
        dtotals = (dtotal,) + dtotals[: TAPS - 1]
        if is_own:
            sums = ()
            for lag in tl.static_range(TAPS):
                sums += (of_taps[lag] + dtotal * rows[lag],)
            of_taps, of_bias = sums, of_bias + dtotal
        steps, rows = _slide(steps, rows, x, x_step, mask, way, time, wanted)
        gradient = _convolve(dtotals, taps, zero).to(dx.dtype.element_ty)
        tl.store(dx + t.to(tl.int64) * width, gradient, mask=wanted & is_own)

    share = tl.program_id(0).to(tl.int64) * width + own
    for lag in tl.static_range(TAPS):
        tl.store(dweight + share * TAPS + TAPS - 1 - lag, of_taps[lag], mask=wanted)
    tl.store(dbias + share, of_bias, mask=wanted)
