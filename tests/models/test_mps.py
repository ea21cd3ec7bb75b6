"""The rules of Apple's MPS, on a stand-in: a second device with no float64, which must be waited for."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vmr_zoo import CGDETR, CPL, QDDETR, TRDETR, VMS, DDCNet, DRNet, MomentDETR, QueryOnly, Similarity
from vmr_zoo.ops import cpu, library
from vmr_zoo.ops.parity import check_parity

DEVICE = torch.device("meta")  # The one other device that every build of torch knows.
OURS = {
    "causal_conv": library._conv,
    "causal_conv_backward": library._conv_backward,
    "selective_scan": library._scan,
    "selective_scan_backward": library._scan_backward,
}


class OnDevice(torch.Tensor):
    """A tensor that claims to be on the device, and keeps its values on the host."""

    def __new__(cls, held):
        assert held.dtype != torch.float64, "MPS has no float64."
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


class StandIn(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def dispatch(function, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    there = any(isinstance(x, OnDevice) for x in tensors)
    assert not (there and any(x.is_cpu and x.ndim for x in tensors)), f"{function} got tensors of two devices."
    assert not kwargs.get("non_blocking"), "MPS may read the source after it has been freed."
    if there and torch.Tag.inplace_view in function.tags:  # As in a GRU. The wrapper's shape must change too.
        with no_dispatch():
            function(*args, **kwargs)
    if there and function.namespace == "vmr_zoo":  # Our own kernels must make their own way to the host.
        with StandIn():
            return OURS[function.name().partition("::")[2]](*args)
    if function.overloadpacket is torch.ops.aten.to:  # Inside a kernel, it has not yet become a copy.
        with StandIn():
            return function.decompose(*args, **kwargs)
    if kwargs.get("device"):
        there, kwargs = kwargs["device"] == DEVICE, kwargs | {"device": torch.device("cpu")}
    args, kwargs = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
    result = function(*args, **kwargs)
    return tree_map_only(torch.Tensor, OnDevice, result) if there else result


@pytest.mark.parametrize(
    "build",
    [
        lambda: Similarity(12, 12),
        lambda: QueryOnly(hidden_dim=8),
        lambda: DDCNet(12, 0, 8, layers=1, word_dim=4, vocabulary_size=9),
        lambda: CPL(12, 0, 8, layers=1, frames=16, word_dim=4, vocabulary_size=9),
        lambda: DRNet(12, 12, 8, denoiser_layers=1, decoder_layers=1),
        lambda: VMS(12, 0, 8, layers=1, word_dim=4, vocabulary_size=9),
        *(partial(cls, 12, 12, 16, feedforward_dim=8, queries=1) for cls in (MomentDETR, QDDETR, TRDETR, CGDETR)),
    ],
    ids=["Similarity", "QueryOnly", "DDCNet", "CPL", "DRNet", "VMS", "MomentDETR", "QDDETR", "TRDETR", "CGDETR"],
)
def test_a_model_answers_as_it_does_on_the_host(build, make_batch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It knows no meta device.
    model, batch = build().eval().requires_grad_(False), make_batch((5, 3, [(2, 6)]), (4, 2, [(0, 2)]))
    model.prepare(batch.annotations)
    expected = model(batch)
    with StandIn():
        found = model.to(DEVICE)(batch.to(DEVICE))
    assert found.spans.device == found.scores.device == DEVICE
    torch.testing.assert_close(found.spans.cpu()[found.mask.cpu()], expected.spans[expected.mask])


def test_the_cpu_kernels_take_tensors_of_another_device_and_give_their_gradients():
    with StandIn():
        check_parity(cpu, DEVICE, torch.float32, (2, 5, 3, 2))
