"""The operators under torch's tracers and counters."""

import math
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from vmr_zoo import DRNet
from vmr_zoo.components import CIO, Mamba
from vmr_zoo.ops import backends, cpu

OPS = torch.ops.vmr_zoo
TIME = {1: torch.export.Dim("time")}


@pytest.fixture(params=["fresh", "used"])
def history(request, caplog):
    """Whether the back end has been chosen and checked before the tracer comes to it."""
    backends._first_working.cache_clear()
    torch.compiler.reset()
    if request.param == "used":
        Mamba(4)(torch.randn(1, 2, 4))
    yield
    assert backends.choose_backend("auto", torch.zeros(1)) is cpu
    assert not any("back end fails" in record.message for record in caplog.get_records("call"))


def sequence(time, dim=8):
    return torch.randn(2, time, dim), torch.rand(2, time) > 0.3


def operands(channels, dtype=torch.float32, directions=(2,)):
    """Those of the convolution, and those of the scan. Sequences are slices of wider ones, as in a block."""
    u, delta, z = torch.randn(2, 35, *directions, 3 * channels, dtype=dtype).chunk(3, dim=-1)
    B, C = torch.randn(2, 35, *directions, 6, dtype=dtype).chunk(2, dim=-1)
    channels *= math.prod(directions)
    A, D, bias, rest = -torch.rand(channels, 3), *torch.randn(2, channels), (torch.rand(2, 35) > 0.3, True)
    both = (u, torch.randn(channels, 4), bias), (u, delta, A, B, C, D, z, bias)
    return [(*(x.detach().requires_grad_() for x in tensors), *rest) for tensors in both]


def results(layer, x, mask, parameters):
    y = layer(x.requires_grad_(), mask)
    return y, torch.autograd.grad(y.square().sum(), [x, *parameters])


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "dtype"), [(16, torch.float32), (5, torch.bfloat16), (5, torch.float16)])
@pytest.mark.parametrize("directions", [(), (2,)])
def test_opcheck_passes_every_operator(channels, dtype, directions):
    conv, scan = operands(channels, dtype, directions)
    torch.library.opcheck(OPS.causal_conv.default, conv)
    for keep_states in (False, True):
        torch.library.opcheck(OPS.selective_scan.default, (*scan, keep_states))
    conv, scan = ([x.detach() for x in inputs[:-1]] + [True] for inputs in (conv, scan))
    y, states = OPS.selective_scan(*scan, True)
    torch.library.opcheck(OPS.causal_conv_backward.default, (*conv, y))
    torch.library.opcheck(OPS.selective_scan_backward.default, (*scan, states, y))


def test_the_backward_pass_recomputes_states_that_were_not_kept():
    _, scan = operands(16)
    kept, recomputed = (torch.autograd.grad(OPS.selective_scan(*scan, x)[0].sum(), scan[:8]) for x in (True, False))
    assert all(map(torch.equal, kept, recomputed))


def test_the_backward_kernel_never_gets_too_few_states():
    _, scan = operands(16)
    with torch.no_grad(), pytest.raises(ValueError, match=r"but got \(0, 0, 0, 0\)"):
        OPS.selective_scan_backward(*scan, *OPS.selective_scan(*scan, False)[::-1])


def test_a_second_derivative_is_refused():
    conv, scan = operands(16)
    for y, x in ((cpu.causal_conv(*conv), conv[0]), (cpu.selective_scan(*scan), scan[0])):
        (gradient,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="differentiate twice"):
            gradient.sum().backward()


def test_flops_on_paper():
    # Width 16 gives 32 channels, a state of 16, 4 taps and a rank of 1.
    products, conv, scan = 2 * (16 * 64 + 32 * 33 + 1 * 32 + 32 * 16), 2 * 32 * 4, 6 * 32 * 16
    with FlopCounterMode(display=False) as counter:
        y = Mamba(16)(torch.randn(2, 5, 16, requires_grad=True))
        assert counter.get_total_flops() == 10 * (products + conv + scan)
        y.sum().backward()
    assert counter.get_total_flops() == 3 * 10 * (products + conv + scan)


def test_both_directions_share_each_product_and_kernel_and_count_twice():
    layer, x = CIO(16), torch.randn(2, 5, 16)
    layer(x)
    with torch.profiler.profile() as profiler:
        layer(x)
    calls = Counter(event.name for event in profiler.events() if not event.cpu_parent)
    assert calls["aten::linear"] == calls["aten::bmm"] == 2
    assert calls["vmr_zoo::causal_conv"] == calls["vmr_zoo::selective_scan"] == 1
    with FlopCounterMode(display=False) as one:
        Mamba(16)(x)
    with FlopCounterMode(display=False) as both:
        layer(x)
    assert both.get_total_flops() == 2 * one.get_total_flops()


def test_flops_of_drnet_include_the_scans(make_batch):
    model, batch = DRNet(12, 12, 8, denoiser_layers=1, decoder_layers=1), make_batch((5, 3, [(2, 6)]))
    with FlopCounterMode(display=False) as counter:
        model.eval()(batch)
    counts = counter.get_flop_counts()["Global"]
    assert counts[OPS.selective_scan] / counts[OPS.causal_conv] == (6 * 16) / (2 * 4)


@pytest.mark.slow
@pytest.mark.parametrize("build", [Mamba, CIO])
def test_a_layer_compiles_to_one_graph_for_all_lengths(build, history):
    layer = build(8)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for time, stance in ((12, "default"), (40, "fail_on_recompile"), (70, "fail_on_recompile")):
        x, mask = sequence(time)
        with torch.compiler.set_stance(stance):
            found = results(compiled, x, mask, layer.parameters())
        assert {block.backend_used for block in layer.modules() if isinstance(block, Mamba)} == {"cpu"}
        assert_close(found, results(layer, x, mask, layer.parameters()))


@pytest.mark.slow
def test_layers_with_different_back_ends_compile_together():
    layers, (x, _) = torch.nn.Sequential(*(Mamba(8, backend=x) for x in ("reference", "auto", "chunked"))), sequence(3)
    y = torch.compile(layers, fullgraph=True, backend="eager")(x)
    assert [layer.backend_used for layer in layers] == ["reference", "cpu", "chunked"]
    assert_close(y, layers(x))


@pytest.mark.slow
def test_inductor_gives_the_same_results():
    layer, inputs = CIO(8), sequence(40)
    found, expected = (results(x, *inputs, layer.parameters()) for x in (torch.compile(layer, fullgraph=True), layer))
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("grad", [False, True])
def test_an_exported_layer_takes_any_length(strict, grad, history):
    layer = CIO(8).eval()
    with torch.set_grad_enabled(grad):
        exported = torch.export.export(layer, sequence(12), dynamic_shapes=(TIME, TIME), strict=strict).module()
    for time in (1, 5, 70):
        inputs = sequence(time)
        assert_close(results(exported, *inputs, []), results(layer, *inputs, []))


@pytest.mark.slow
@pytest.mark.parametrize(
    "trace",
    [
        "torch.export.export(CIO(8), (x,), strict=False).module()",
        "torch.export.export(CIO(8), (x,), strict=True).module()",
        "torch.compile(CIO(8), fullgraph=True, backend='aot_eager')",
    ],
)
def test_a_process_may_start_with_a_tracer_and_later_layers_keep_their_kernel(trace):
    script = (
        f"import torch; from vmr_zoo.components import CIO, Mamba; x = torch.randn(1, 12, 8); {trace}(x);"
        "later = Mamba(8); later(x); print(later.backend_used)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu\n"


@pytest.mark.slow
def test_a_saved_program_runs_in_a_process_that_imports_the_operators(tmp_path):
    layer, inputs = CIO(8, backend="cpu").eval(), sequence(5)
    torch.export.save(torch.export.export(layer, inputs), tmp_path / "layer.pt2")
    script = (
        "import torch, vmr_zoo.ops; program = torch.export.load('layer.pt2');"
        "print(program.module()(*program.example_inputs[0]).sum().item())"
    )
    total = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert float(total) == pytest.approx(layer(*inputs).sum().item(), abs=1e-4)
