"""ONNX for the operators that torch's exporter does not know: the zoo's own, and a few of torch's.

Each function takes an operator's arguments, and records ONNX nodes. `ops/reference.py` specifies Mamba's two.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op

# These define the zoo's operators.
import vmr_zoo.export.retrieval
import vmr_zoo.models.detr.gru
import vmr_zoo.ops  # noqa: F401

Value = Any  # A node's output, which has a `shape` and a `dtype` if it is one of the operator's arguments.
_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64


def _in_each_direction(translate: Callable[..., Value], arguments: list[Value], mask: Value, reverse: bool) -> Value:
    """As in `ops/reference.py`: one block's translation for each direction, which is the third of four axes."""
    *_, directions, channels = arguments[0].shape
    results = []
    for i in range(directions):
        rows = [i * channels], [(i + 1) * channels]
        block = (op.Gather(x, i, axis=2) if len(x.shape) == 4 else op.Slice(x, *rows) for x in arguments)
        results.append(op.Unsqueeze(translate(*block, mask, reverse != (i % 2 == 1)), [2]))
    return op.Concat(*results, axis=2)


def causal_conv(x: Value, weight: Value, bias: Value, mask: Value, reverse: bool) -> Value:
    return _in_each_direction(partial(_conv_block, x.shape[-1], weight.shape[1]), [x, weight, bias], mask, reverse)


def _conv_block(channels: int, taps: int, x: Value, weight: Value, bias: Value, mask: Value, reverse: bool) -> Value:
    """A convolution over the valid steps, gathered in the order of their visit."""
    time = op.Shape(mask, start=1)
    counts = op.CumSum(op.Cast(mask, to=_INT64), 1, reverse=reverse)
    positions = op.Where(mask, op.Sub(counts, 1), op.Sub(time, 1))  # Masked steps go last, where no valid one looks.
    _, order = op.TopK(positions, time, axis=1, largest=False)
    packed = op.Transpose(_gather_steps(_masked(x, mask), order), perm=[0, 2, 1])
    y = op.Conv(packed, op.Unsqueeze(weight, [1]), bias, group=channels, pads=[taps - 1, 0])
    return _masked(_gather_steps(op.Transpose(_silu(y), perm=[0, 2, 1]), positions), mask)


def selective_scan(
    u: Value,
    delta: Value,
    A: Value,
    B: Value,
    C: Value,
    D: Value,
    z: Value,
    delta_bias: Value,
    mask: Value,
    reverse: bool,
    keep_states: bool,
) -> tuple[Value, Value]:
    y = _in_each_direction(_scan_block, [u, delta, A, B, C, D, z, delta_bias], mask, reverse)
    return y, op.ConstantOfShape([0, 0, 0, 0])  # Only a backward pass reads the second.


def _scan_block(
    u: Value,
    delta: Value,
    A: Value,
    B: Value,
    C: Value,
    D: Value,
    z: Value,
    delta_bias: Value,
    mask: Value,
    reverse: bool,
) -> Value:
    """A Scan node. A masked step has a step size of 0, which leaves the state as it is."""
    state = op.ConstantOfShape(op.Concat(op.Shape(u, end=1), op.Shape(A), axis=0))
    dt, u = _masked(op.Softplus(op.Add(delta, delta_bias)), mask), _masked(u, mask)
    steps = (op.Unsqueeze(x, [axis]) for x, axis in ((dt, 3), (op.Mul(dt, u), 3), (_masked(B, mask), 2), (C, 3)))

    tape, inputs = ir.tape.Tape(), [_placeholder(x) for x in ("h", "A", "dt", "dt_u", "B", "C")]
    h, rates, dt_t, dt_u_t, B_t, C_t = inputs
    decayed = tape.op("Mul", [tape.op("Exp", [tape.op("Mul", [dt_t, rates])]), h])
    h = tape.op("Add", [decayed, tape.op("Mul", [dt_u_t, B_t])])
    body = ir.Graph(inputs, [h, tape.op("Identity", [rates]), tape.op("MatMul", [h, C_t])], nodes=tape.nodes)

    *_, y = _scan(body, [state, A], [*steps], reverse)
    y = op.Mul(op.Add(op.Squeeze(y, [3]), op.Mul(D, u)), _silu(z))
    return _masked(y, mask)


def gru(x: Value, weights: list[Value]) -> Value:
    """torch orders the gates reset, update, new. ONNX has the update first."""
    dim = x.shape[-1]
    order = [*range(dim, 2 * dim), *range(dim), *range(2 * dim, 3 * dim)]
    of_input, of_state, *biases = (op.Unsqueeze(op.Gather(each, order), [0]) for each in weights)
    steps, bias = op.Transpose(x, perm=[1, 0, 2]), op.Concat(*biases, axis=1)
    states, _ = op.GRU(steps, of_input, of_state, bias, hidden_size=dim, linear_before_reset=1)
    return op.Transpose(op.Squeeze(states, [1]), perm=[1, 0, 2])


def checked(value: Value, valid: Value, message: str) -> Value:
    """ONNX has no assertion, but an index out of range is an error, which names its node."""
    result = op.Gather(op.Unsqueeze(value, [0]), op.Cast(op.Not(valid), to=_INT64), axis=0)
    result.producer().doc_string = message
    return result


def _masked(x: Value, mask: Value) -> Value:
    return op.Where(op.Unsqueeze(mask, [2]), x, 0.0)


def _silu(x: Value) -> Value:
    return op.Mul(x, op.Sigmoid(x))


def _gather_steps(x: Value, steps: Value) -> Value:
    return op.GatherND(x, op.Unsqueeze(steps, [2]), batch_dims=1)


def _placeholder(name: str, dtype: Any = _FLOAT) -> Value:
    return ir.Value(name=f"step_{name}", type=ir.TensorType(dtype))


def _scan(body: Any, states: list[Value], sequences: list[Value], reverse: bool = False) -> Value:
    """Along axis 1. The result is the last states, and then the body's other outputs, stacked."""
    body.name = "step"
    for number, node in enumerate(body):  # No name may also be one of the outer graph's.
        node.outputs[0].name = f"step_{number}"
    inputs, outputs = len(sequences), len(body.outputs) - len(states)
    first = op.Scan(
        *states,
        *sequences,
        body=body,
        num_scan_inputs=inputs,
        scan_input_axes=[1] * inputs,
        scan_input_directions=[int(reverse)] * inputs,
        scan_output_axes=[1] * outputs,
        scan_output_directions=[int(reverse)] * outputs,
    )
    first.producer().resize_outputs(len(body.outputs))  # The exporter gives it one.
    return first.producer().outputs


def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    """The exporter's own insists on an axis of heads."""
    *leading, time, channels = range(len(key.shape))
    logits = op.MatMul(
        op.Mul(query, scale or key.shape[-1] ** -0.5), op.Transpose(key, perm=[*leading, channels, time])
    )
    if is_causal:
        logits = op.Add(logits, op.Trilu(op.Expand(-math.inf, op.Shape(logits, start=-2)), 1))
    elif attn_mask is not None:
        is_boolean = attn_mask.dtype == ir.DataType.BOOL
        logits = op.Where(attn_mask, logits, -math.inf) if is_boolean else op.Add(logits, attn_mask)
    return op.MatMul(op.Softmax(logits, axis=-1), value)


def stable_sort(x: Value, stable: bool, dim: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """TopK keeps equal values in their order, but takes no booleans."""
    numbers = op.Cast(x, to=_INT64) if x.dtype == ir.DataType.BOOL else x
    values, order = op.TopK(numbers, op.Gather(op.Shape(x), [dim]), axis=dim, largest=descending)
    return op.Cast(values, to=x.dtype), order


def cummin(x: Value, dim: int) -> tuple[Value, Value]:
    """Along the time of a (batch, time) tensor. Of equal values it names the last, as torch does."""
    if (dim, len(x.shape)) != (1, 2):
        raise NotImplementedError("cummin is translated for the second of two axes alone.")
    tape, dtypes = ir.tape.Tape(), {"lowest": x.dtype, "where": _INT64, "x": x.dtype, "time": _INT64}
    lowest, where, x_t, t = inputs = [_placeholder(*each) for each in dtypes.items()]
    stays = tape.op("Less", [lowest, x_t])
    states = [tape.op("Where", [stays, lowest, x_t]), tape.op("Where", [stays, where, t])]
    body = ir.Graph(inputs, [*states, *[tape.op("Identity", [each]) for each in states]], nodes=tape.nodes)

    times = op.Expand(op.Range(0, op.Gather(op.Shape(x), 1), 1), op.Shape(x))
    *_, values, indices = _scan(body, [op.Gather(each, 0, axis=1) for each in (x, times)], [x, times])
    return values, indices


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.vmr_zoo.checked.default: checked,
    torch.ops.vmr_zoo.gru.default: gru,
    torch.ops.aten.cummin.default: cummin,
    torch.ops.aten.scaled_dot_product_attention.default: attention,
    torch.ops.aten.sort.stable: stable_sort,
    torch.ops.vmr_zoo.causal_conv.default: causal_conv,
    torch.ops.vmr_zoo.selective_scan.default: selective_scan,
}
