import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from vmr_zoo.components import linear as module
from vmr_zoo.components.linear import Linear, linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Every product counts as large, on any CPU. Gives the calls that reach oneDNN."""
    found, product = [], module.onednn_linear
    monkeypatch.setattr(module, "LARGE", 1)
    monkeypatch.setattr(module, "_is_amd_with_avx512", lambda: True)
    monkeypatch.setattr(module, "onednn_linear", lambda *x: found.append(x) or product(*x))
    return found


@pytest.mark.parametrize("rows", [(), (1,), (7,), (2, 5), (2, 1, 3)])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 20), (20, 3), (1, 1)])
def test_it_and_two_derivatives_equal_torchs(rows, inputs, outputs, calls):
    x, weight, bias = torch.randn(*rows, 2 * inputs)[..., :inputs], torch.randn(outputs, inputs), torch.randn(outputs)
    leaves, results = [y.requires_grad_() for y in (x, weight, bias)], []
    for function in (linear, F.linear):
        y = function(*leaves)
        first = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        results.append([y, first, torch.autograd.grad(sum(x.sum() for x in first), leaves)])
    assert_close(*results, atol=1e-4, rtol=1e-4)
    assert len(calls) > 3


def test_a_broadcast_gradient_and_a_change_in_place(calls):
    layer, x = Linear(4, 6, bias=False), torch.randn(2, 3, 4)
    layer(x).mul_(2).sum().backward()
    layer(x).sum().backward()
    assert_close(layer.weight.grad, 3 * x.sum((0, 1)).expand(6, 4))
    assert len(calls) == 4  # The input needs no gradient.


def test_whatever_watches_or_changes_operators_gets_torchs_own(calls):
    layer, x = Linear(4, 6), torch.randn(3, 4)
    with FlopCounterMode(display=False) as counter:
        layer(x)
    assert counter.get_total_flops() == 2 * 3 * 4 * 6
    assert_close(torch.func.jacrev(layer)(x[0]), layer.weight)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent, x @ layer.weight.T)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        layer(x)
    assert layer.double()(x.double()).dtype == torch.float64
    assert not calls


def test_sparse_nested_and_overlapping_inputs():
    x, weight = torch.randn(5, 4), torch.randn(6, 4, requires_grad=True)
    assert_close(linear(x.to_sparse(), weight), x @ weight.T)
    with warnings.catch_warnings(action="ignore"):  # Nested tensors are a prototype.
        assert_close(linear(torch.nested.nested_tensor([x, x[:2]]), weight).unbind()[1], x[:2] @ weight.T)
    windows = torch.randn(8).unfold(0, 4, 1)
    linear(windows, weight[:3]).sum().backward()
    assert_close(weight.grad[0], windows.sum(0))


def test_a_vectorised_jacobian():
    layer = Linear(4, 6)
    assert_close(torch.autograd.functional.jacobian(layer, torch.randn(4), vectorize=True), layer.weight)
