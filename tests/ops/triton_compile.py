"""Compiles each launch of a training step and of inference for one GPU architecture, with no GPU at hand.

Prints each kernel with the registers that a thread takes, and the bytes that it spills.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from vmr_zoo.ops import layout
from vmr_zoo.ops import triton as backend

CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def compile_only(kernel, grid, *arguments, **constants):
    compiled = kernel.warmup(*arguments, grid=grid, **constants)
    assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
    with NamedTemporaryFile(buffering=0) as cubin:
        cubin.write(compiled.asm["cubin"])
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", cubin.name], text=True)
    registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    name = kernel.__name__ + " summary" * constants.get("SUMMARY", False)
    print(f"{kernel.__module__} {name} {arguments[0].dtype}, {registers} registers, {spilled} bytes spilled")


capability = int(sys.argv[1])
driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)
backend._launch, layout.kernels_for = compile_only, lambda device: "triton"

# The long sequences are scanned in segments, and short ones run the second of the same two kernels.
# Triton turns an argument that equals 1 into a constant, so the last size makes other code than the rest.
for dtype, time, channels, state in [
    *((dtype, 300, 512, 16) for dtype in (torch.float32, torch.bfloat16, torch.float16)),
    (torch.float32, 1, 1, 1),
]:
    x, B = (torch.zeros(2, time, 2, width, dtype=dtype, requires_grad=True) for width in (channels, state))
    A, D, mask = torch.zeros(2 * channels, state), torch.zeros(2 * channels), torch.ones(2, time, dtype=torch.bool)
    u = backend.causal_conv(x, torch.zeros(2 * channels, 4), D, mask, False)
    backend.selective_scan(u, x, A, B, B, D, x, D, mask, True).sum().backward()
    with torch.no_grad():
        backend.selective_scan(u, x, A, B, B, D, x, D, mask, True)
