"""Against mamba-ssm's Python half, which `make test-slow` installs without its CUDA build."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from vmr_zoo.components import Mamba
from vmr_zoo.ops import reference
from vmr_zoo.ops.parity import check_parity

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="mamba-ssm needs Triton, which is for Linux"),
]


@pytest.fixture
def theirs(monkeypatch):
    """Its scan module, with its own `selective_scan_ref` behind `selective_scan_fn` in place of the kernel."""
    if not find_spec("selective_scan_cuda"):
        monkeypatch.setitem(sys.modules, "selective_scan_cuda", ModuleType("selective_scan_cuda"))
    interface = import_module("mamba_ssm.ops.selective_scan_interface")

    def kernel(u, delta, A, B, C, D, z, delta_bias, *options):
        assert {x.dtype for x in (delta, B, C, z)} == {u.dtype}
        assert {x.dtype for x in (A, D, delta_bias)} == {torch.float32}
        return interface.selective_scan_ref(u, delta, A, B, C, D, z, delta_bias, *options)

    monkeypatch.setattr(interface, "SelectiveScanFn", SimpleNamespace(apply=kernel))
    return interface


def test_our_reference_is_theirs(theirs):
    u, delta, z, B, C = (torch.randn(2, 9, width, requires_grad=True) for width in (5, 5, 5, 3, 3))
    A, D, bias = (x.requires_grad_() for x in (-torch.rand(5, 3), torch.randn(5), torch.randn(5)))
    inputs, dy = (u, delta, A, B, C, D, z, bias), torch.randn(2, 9, 5)
    ours = reference.selective_scan(*inputs, torch.ones(2, 9, dtype=torch.bool), False)
    expected = theirs.selective_scan_ref(u.mT, delta.mT, A, B.mT, C.mT, D, z.mT, bias, delta_softplus=True).mT
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(y, inputs, dy) for y in (ours, expected)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_adapter_brings_masks_and_direction_to_their_scan(dtype, theirs):
    check_parity(import_module("vmr_zoo.ops.mamba_ssm"), torch.device("cpu"), dtype)


def test_their_block_and_ours_share_weights_and_results(theirs):
    block, ours, x = import_module("mamba_ssm").Mamba(24, use_fast_path=False), Mamba(24), torch.randn(2, 9, 24)
    ours.load_state_dict(block.state_dict())
    assert_close(ours(x), block(x))
