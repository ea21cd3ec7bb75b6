"""The Triton kernels with no GPU. Triton chooses between interpreter and compiler on import, hence the processes."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from math import prod
from pathlib import Path

import pytest
import torch

from vmr_zoo.ops.parity import LONG, SHORT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, which is for Linux")]

PARITY = """
import torch
from vmr_zoo.ops import layout, triton
from vmr_zoo.ops.parity import check_parity
layout.kernels_for = lambda device: "triton"
{setup}
for dtype, size, taps, share_masked, *directions in {cases}:
    # The interpreter cuts bf16 off where a GPU rounds it.
    tolerance = max(1e-5, 2 * torch.finfo(dtype).eps)
    check_parity(triton, torch.device("cpu"), dtype, size, taps, share_masked, tolerance, *directions)
"""


def interpret(script):
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(
    "cases",
    [
        "[(torch.float32, (1, 1, 1, 1), 1, 0), (torch.float32, (2, 19, 37, 5), 4, 0.3)]",
        "[(x, (2, 18, 8, 3), 4, 0.3) for x in (torch.bfloat16, torch.float16)]",
        "[(torch.float32, (1, 32, 130, 16), 3, 0, None), (torch.float32, (2, 3, 4, 2), 5, 1)]",
        "[(torch.float32, (1, 150, 2, 2), 4, 0.96)]",
    ],
    ids=["odd sizes", "half precision", "whole chunks, and no valid step", "long holes"],
)
def test_under_the_interpreter_outputs_and_all_gradients_match_the_reference(cases):
    interpret(PARITY.format(cases=cases, setup=""))


@pytest.mark.parametrize(
    "cases",
    [
        "[(torch.float32, (2, 53, 5, 3), 4, 0.3)]",
        "[(torch.float32, (1, 69, 33, 2), 2, 0, None)]",
        "[(x, (1, 49, 8, 3), 4, 0.3, None) for x in (torch.bfloat16, torch.float16)]",
        "[(torch.float32, (1, 96, 4, 4), 4, 0.9, None)]",
    ],
    ids=["samples and directions", "uneven segments and two tiles", "half precision", "a segment with no valid step"],
)
def test_under_the_interpreter_a_scan_in_segments_matches_the_reference(cases):
    """Three segments is the fewest in which one summary passes through another. The interpreter needs them short."""
    setup = "triton.scan_segments = lambda u: max(3, u.shape[1] // 16)"
    interpret(PARITY.format(cases=cases, setup=setup))


@pytest.mark.parametrize(
    ("size", "warps"),
    [
        ((32, 110, 2048), [4096]),
        ((32, 2000, 2048), [4096]),
        ((1, 110, 2048), [128]),
        ((1, 2000, 2048), [2048, 2048]),
        ((1, 10000, 512), [2048, 2048]),
        (SHORT[:3], [8]),
        (LONG[:3], [32, 32]),
    ],
)
def test_only_a_small_batch_of_long_sequences_takes_a_second_launch_and_more_warps(size, warps, monkeypatch):
    backend, launches, (batch, time, channels) = import_module("vmr_zoo.ops.triton"), [], size
    monkeypatch.setattr(backend, "_launch", lambda kernel, grid, *_, **__: launches.append(prod(grid)))
    with torch.device("meta"):
        x, B = torch.empty(batch, time, 2, channels), torch.empty(batch, time, 2, 16)
        A, D, mask = torch.empty(2 * channels, 16), torch.empty(2 * channels), torch.empty(batch, time, dtype=bool)
        arguments = x, x, A, B, B, D, x, D, mask, False, torch.empty(1)
    backend.scan_backward(*arguments, backend.scan_forward(*arguments))
    assert launches == 2 * warps


@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_ampere_and_hopper_with_no_spill(capability, tmp_path):
    command = [sys.executable, Path(__file__).with_name("triton_compile.py"), capability]
    compiled = subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}, text=True)
    kernels, _, spills = zip(*(line.split(", ") for line in compiled.splitlines()), strict=True)
    assert set(spills) == {"0 bytes spilled"}
    assert set(kernels) == {
        f"vmr_zoo.ops.triton.{operation} {direction}{stage} torch.{dtype}"
        for operation, stage in (("conv", ""), ("scan", ""), ("scan", " summary"))
        for direction in ("forward", "backward")
        for dtype in ("float32", "bfloat16", "float16")
    }
