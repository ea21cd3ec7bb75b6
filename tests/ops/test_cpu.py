import shutil
import subprocess
import sys

import pytest
import torch

from vmr_zoo.ops import cpu, reference
from vmr_zoo.ops.parity import check_parity

SIZES = [(1, 1, 1, 1), (2, 1, 16, 16), (3, 7, 5, 3), (2, 33, 37, 16), (5, 64, 48, 17), (1, 400, 16, 4), (2, 5, 530, 2)]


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
@pytest.mark.parametrize("share_masked", [0, 0.4])
def test_outputs_and_all_gradients_match_the_reference(size, share_masked):
    check_parity(cpu, torch.device("cpu"), torch.float32, size, size[3], share_masked, tolerance=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_float32_rounded_once(dtype):
    u, delta, A, B, C, D, z, bias = scan_inputs(2, 40, 32, 4)
    u[0, 0, 0] = torch.nan
    mask = torch.ones(2, 40, dtype=torch.bool)
    halves = [u.to(dtype), delta.to(dtype), A, B.to(dtype), C.to(dtype), D, z.to(dtype), bias]
    exact = cpu.selective_scan(*(x.float() for x in halves), mask, False)
    torch.testing.assert_close(
        cpu.selective_scan(*halves, mask, False), exact.to(dtype), rtol=0, atol=0, equal_nan=True
    )
    check_parity(cpu, torch.device("cpu"), dtype, tolerance=torch.finfo(dtype).eps)


@pytest.mark.parametrize("directions", [None, 1])
@pytest.mark.parametrize("channels", [5, 16])
def test_one_block_needs_no_axis_of_directions(directions, channels):
    check_parity(cpu, torch.device("cpu"), torch.float32, (2, 35, channels, 3), tolerance=1e-5, directions=directions)


def test_channels_need_not_be_contiguous():
    inputs = [torch.randn(2, 16, 5).mT, torch.randn(16, 4), torch.randn(16)]
    assert_matches_reference("causal_conv", inputs, torch.rand(2, 5) > 0.2, False)


def test_overlapping_half_precision_rows_are_read_right():
    x, rest = torch.randn(2, 40).half().unfold(1, 32, 1), (torch.randn(32, 4), torch.randn(32), torch.ones(2, 9).bool())
    assert torch.equal(cpu.causal_conv(x, *rest, False), cpu.causal_conv(x.contiguous(), *rest, False))


def test_inference_gives_what_training_gives():
    inputs, mask = scan_inputs(2, 70, 16, 4), torch.rand(2, 70) > 0.2
    training = cpu.selective_scan(*inputs, mask, True)
    with torch.inference_mode():
        assert torch.equal(cpu.selective_scan(*inputs, mask, True), training)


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
    inputs, mask, threads = scan_inputs(5, 20, 300, 8), torch.rand(5, 20) > 0.2, torch.get_num_threads()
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


def test_a_forked_worker_runs_the_kernels_after_its_parent_has_on_two_threads():
    script = """
import torch
from vmr_zoo.components import CIO
torch.set_num_threads(2)
torch.set_grad_enabled(False)
layer, x = CIO(8), torch.randn(4, 9, 8)
y = layer(x)
loader = torch.utils.data.DataLoader([x], None, collate_fn=layer, num_workers=1, multiprocessing_context="fork")
torch.testing.assert_close(next(iter(loader)), y)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


@pytest.mark.slow
def test_compiled_code_is_reused_and_a_read_only_install_works_without_it(repository, tmp_path):
    # Permissions do not stop root, but a file in the place of each cache folder stops everyone.
    shutil.copytree(repository / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for path in ("src/vmr_zoo/ops/cpu/__pycache__", "blocked"):
        (tmp_path / path).touch()
    script = (
        "import torch; from vmr_zoo.ops import cpu; x = torch.ones(1, 1, 1);"
        "print(f'{cpu.causal_conv(x, x[0], x[0, 0], x[0] > 0, False).item():.4f}')"
    )

    def output(cache):
        environment = {"PYTHONPATH": tmp_path / "src", "XDG_CACHE_HOME": tmp_path / cache, "NUMBA_DEBUG_CACHE": "1"}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert output("blocked") == "1.7616\n"  # silu(2)
    if sys.platform == "linux":
        assert "data saved" in output("home")
        assert "data loaded" in output("home")
