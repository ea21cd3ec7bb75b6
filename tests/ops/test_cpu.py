import subprocess
import sys

import pytest
import torch

from vmr_zoo import InputError
from vmr_zoo.ops import choose_backend, cpu, reference

SIZES = [(1, 1, 1, 1), (2, 1, 16, 16), (3, 7, 5, 3), (2, 33, 37, 16), (5, 64, 48, 17), (1, 400, 16, 4)]


def scan_inputs(batch, time, channels, state):
    u, delta, z = torch.randn(3, batch, time, channels)
    B, C = torch.randn(batch, time, 2 * state).chunk(2, dim=-1)
    A, D, bias = -torch.randn(channels, state).exp(), torch.randn(channels), torch.randn(channels) - 3
    return [u, delta, A, B, C, D, z, bias]


def output_and_gradients(function, inputs, mask, reverse, dtype):
    inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
    y = function(*inputs, mask, reverse)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
    return [y, *torch.autograd.grad(y, inputs, dy)]


def assert_matches_reference(name, inputs, mask, reverse):
    actual = output_and_gradients(getattr(cpu, name), inputs, mask, reverse, torch.float32)
    expected = output_and_gradients(getattr(reference, name), inputs, mask, reverse, torch.float64)
    for ours, exact in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-5 * exact.abs().max().item() + 1e-12)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("share_masked", [0, 0.4])
def test_scan_matches_the_reference_in_output_and_all_gradients(size, reverse, share_masked):
    assert_matches_reference("selective_scan", scan_inputs(*size), torch.rand(size[:2]) >= share_masked, reverse)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("share_masked", [0, 0.4])
def test_conv_matches_the_reference_in_output_and_all_gradients(size, reverse, share_masked):
    batch, time, channels, taps = size
    inputs = [torch.randn(batch, channels, time).mT, torch.randn(channels, taps), torch.randn(channels)]
    assert_matches_reference("causal_conv", inputs, torch.rand(batch, time) >= share_masked, reverse)


def test_extreme_steps_and_gates_and_an_empty_sample():
    inputs = scan_inputs(3, 9, 16, 4)
    inputs[1], inputs[6] = 100 * inputs[1], 100 * inputs[6]
    mask = torch.tensor([True, False, True])[:, None].expand(3, 9)
    assert_matches_reference("selective_scan", inputs, mask, False)


@pytest.mark.parametrize("index", range(8))
def test_nan_in_any_input_shows_in_the_output(index):
    inputs = scan_inputs(1, 3, 16, 2)
    inputs[index][(0,) * inputs[index].ndim] = torch.nan
    assert cpu.selective_scan(*inputs, torch.ones(1, 3, dtype=torch.bool), False).isnan().any()


def test_the_thread_count_changes_no_bit():
    inputs, mask, threads = scan_inputs(5, 20, 32, 8), torch.rand(5, 20) > 0.2, torch.get_num_threads()
    results = []
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(output_and_gradients(cpu.selective_scan, inputs, mask, False, torch.float32))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


def test_loading_the_kernels_leaves_the_thread_count_alone():
    script = (
        "import torch; from vmr_zoo.components import CIO; torch.set_num_threads(1);"
        "CIO(4)(torch.randn(2, 3, 4)); print(torch.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_wrong_shapes_never_reach_the_kernel():
    with pytest.raises(ValueError, match=r"shape \(2, 3\), but got \(2, 9\)"):
        cpu.selective_scan(*scan_inputs(2, 3, 16, 2), torch.ones(2, 9, dtype=torch.bool), False)


def test_the_kernel_is_the_default_where_it_fits():
    assert choose_backend("auto", torch.zeros(1)) is cpu
    assert choose_backend("auto", torch.zeros(1).double()) is reference
    assert choose_backend("auto", torch.zeros(1, device="meta")) is reference
    with pytest.raises(InputError, match="float64"):
        choose_backend("cpu", torch.zeros(1).double())
    with pytest.raises(InputError, match="Unknown scan back end 'os'"):
        choose_backend("os", torch.zeros(1))
