"""The Triton kernels with no GPU. Triton chooses between interpreter and compiler on import, hence the processes."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton, which is for Linux")]

PARITY = """
import torch
from vmr_zoo.ops import layout, triton
from vmr_zoo.ops.parity import check_parity
layout.kernels_for = lambda device: "triton"
for dtype, size, taps, share_masked, *directions in {cases}:
    # The interpreter cuts bf16 off where a GPU rounds it.
    tolerance = max(1e-5, 2 * torch.finfo(dtype).eps)
    check_parity(triton, torch.device("cpu"), dtype, size, taps, share_masked, tolerance, *directions)
"""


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
    script = PARITY.format(cases=cases)
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_ampere_and_hopper_with_no_spill(capability, tmp_path):
    command = [sys.executable, Path(__file__).with_name("triton_compile.py"), capability]
    compiled = subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}, text=True)
    kernels, _, spills = zip(*(line.split(", ") for line in compiled.splitlines()), strict=True)
    assert set(spills) == {"0 bytes spilled"}
    assert set(kernels) == {
        f"vmr_zoo.ops.triton.{operation} {direction} torch.{dtype}"
        for operation in ("conv", "scan")
        for direction in ("forward", "backward")
        for dtype in ("float32", "bfloat16", "float16")
    }
