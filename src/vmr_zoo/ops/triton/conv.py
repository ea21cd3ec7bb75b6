# mypy: ignore-errors
"""The convolution's kernels. A program takes `ROWS` steps and `COLUMNS` channels of one sample.

`steps` is (batch, time): each sample's valid steps in ascending order, then its masked ones. Neighbours in that list
are neighbours to the convolution. `direction` is 1, or -1 in reverse. `weight` is (taps, channels). All is contiguous
but the rows of `x`.
"""

import triton
import triton.language as tl


@triton.jit
def _rows(x, stride, steps, mask, rank, time, c, channels):
    """In float32, the rows at these places of the list of steps; 0 where there is no valid step."""
    inside = (rank >= 0) & (rank < time)
    t = tl.load(steps + rank, mask=inside, other=0)
    valid = tl.load(mask + t, mask=inside, other=0) != 0
    wanted = valid[:, None] & (c < channels)[None, :]
    return tl.load(x + t[:, None] * stride + c[None, :], mask=wanted, other=0).to(tl.float32)


@triton.jit
def _tap(weight, lag, c, channels, TAPS: tl.constexpr):
    return tl.load(weight + (TAPS - 1 - lag) * channels + c, mask=c < channels, other=0)[None, :]


@triton.jit
def _convolve(x, stride, weight, bias, steps, mask, rank, direction, time, c, channels, TAPS: tl.constexpr):
    total = _rows(x, stride, steps, mask, rank, time, c, channels) * _tap(weight, 0, c, channels, TAPS)
    for lag in tl.static_range(1, TAPS):
        rows = _rows(x, stride, steps, mask, rank - lag * direction, time, c, channels)
        total += rows * _tap(weight, lag, c, channels, TAPS)
    return total + tl.load(bias + c, mask=c < channels, other=0)[None, :]


@triton.jit
def _store_rows(y, values, steps, mask, rank, time, c, channels):
    t = tl.load(steps + rank, mask=rank < time, other=0)
    values = tl.where((tl.load(mask + t) != 0)[:, None], values, 0)
    wanted = (rank < time)[:, None] & (c < channels)[None, :]
    tl.store(y + t[:, None] * channels + c[None, :], values.to(y.dtype.element_ty), mask=wanted)


@triton.jit
def _place(time, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's sample, places in the list of steps, and channels."""
    tiles = tl.cdiv(time, ROWS)
    rank = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    return (tl.program_id(0) // tiles).to(tl.int64), rank, tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit(do_not_specialize=["direction", "time"])
def forward(
    x, x_sample, x_step, weight, bias, steps, mask, y, direction, time, channels,
    TAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    b, rank, c = _place(time, ROWS, COLUMNS)
    x, steps, mask = x + b * x_sample, steps + b * time, mask + b * time
    total = _convolve(x, x_step, weight, bias, steps, mask, rank, direction, time, c, channels, TAPS)
    _store_rows(y + b * time * channels, total * tl.sigmoid(total), steps, mask, rank, time, c, channels)


@triton.jit(do_not_specialize=["direction", "time"])
def backward(
    x, x_sample, x_step, weight, bias, steps, mask, dy, dx, dparameters, direction, time, channels,
    TAPS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`dparameters` is (programs along axis 0, taps + 1, channels): each one's share for `weight`, then `bias`."""
    b, rank, c = _place(time, ROWS, COLUMNS)
    x, steps, mask, dy = x + b * x_sample, steps + b * time, mask + b * time, dy + b * time * channels
    dparameters += tl.program_id(0).to(tl.int64) * (TAPS + 1) * channels + c
    gradient = tl.zeros((ROWS, COLUMNS), tl.float32)
    for lag in tl.static_range(TAPS):
        # A step reaches the outputs after it. Recomputing their sums saves a round trip through memory.
        later = rank + lag * direction
        total = _convolve(x, x_step, weight, bias, steps, mask, later, direction, time, c, channels, TAPS)
        gate = tl.sigmoid(total)
        dtotal = _rows(dy, channels, steps, mask, later, time, c, channels) * gate * (1 + total * (1 - gate))
        gradient += dtotal * _tap(weight, lag, c, channels, TAPS)
        own = _rows(x, x_step, steps, mask, rank, time, c, channels)
        tl.store(dparameters + (TAPS - 1 - lag) * channels, tl.sum(dtotal * own, 0), mask=c < channels)
        if lag == 0:
            tl.store(dparameters + TAPS * channels, tl.sum(dtotal, 0), mask=c < channels)
    _store_rows(dx + b * time * channels, gradient, steps, mask, rank, time, c, channels)
