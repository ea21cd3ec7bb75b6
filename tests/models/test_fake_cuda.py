"""Every full-size recipe at its depth, under CUDA's autocast, on tensors that have a device and no values.

It finds an operation that mixes devices or types, that autocast refuses, or that waits for the host. Backward passes
need a real device.
"""

import ctypes
import sys
from pathlib import Path
from traceback import extract_stack

import pytest
import torch
import yaml
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vmr_zoo import create_model
from vmr_zoo.components import span_lattice
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.ops import backends

GPU = torch.device("cuda", 0)
RECIPES = {x.stem: yaml.safe_load(x.read_text()) for x in sorted(Path(__file__).parents[2].glob("recipes/*.yaml"))}
FULL_SIZE = [name for name, x in RECIPES.items() if x.get("trainer", {}).get("accelerator") == "cuda"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


class Traffic(TorchDispatchMode):
    """Notes each line that takes an array from the host, and the types of the matrix products."""

    def __init__(self):
        super().__init__()
        self.from_host, self.products = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        inputs, outputs = ([x for x in tree_leaves(each) if isinstance(x, torch.Tensor)] for each in (args, result))
        if any(x.is_cpu and x.ndim for x in inputs) and any(x.is_cuda for x in outputs):
            self.from_host.append([x for x in extract_stack() if "vmr_zoo" in x.filename][-1].line)
        if name in ("mm", "addmm", "bmm"):
            self.products.add(result.dtype)
        return result


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr(backends, "_first_working", lambda *_: "triton")
    monkeypatch.setattr(span_lattice, "_COPIES", {})
    monkeypatch.setattr(torch, "gru", lambda x, *_: (x + 0,))  # It has no fake kernel.
    # Indexing asks for the device's guard, and a torch that was built without CUDA has none. The CPU's does nothing.
    library = ctypes.CDLL(Path(torch.__file__).parent / "lib/libc10.so")
    guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    own, guards[1] = guards[1], guards[1] or guards[0]
    yield FakeTensorMode(allow_non_fake_inputs=True)
    guards[1] = own


def test_the_recipes_are_found():
    assert {"drnet_qvh", "ddcnet_charades", "tr_detr_qvh"} < {*FULL_SIZE}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("recipe", [pytest.param(x, marks=[pytest.mark.slow] * (x != "drnet_qvh")) for x in FULL_SIZE])
def test_a_recipe_stays_on_the_gpu_in_mixed_precision(recipe, dtype, cuda, make_batch):
    reads_words = recipe.startswith(("ddcnet", "cpl"))
    model = create_model(recipe, 512, 0 if reads_words else 512, hidden_dim=16)
    batch = make_batch((12, 4, [(2, 6)]), (11, 3, [(0, 2), (4, 8)]), video_dim=512, text_dim=512)
    model.prepare(batch.annotations)
    if recipe == "drnet_clip_qvh":
        model.preprocessing = Preprocessing((512,), shared_stream=0, pooled_sentence=True)
        batch.sentence_vector, batch.shared_columns = batch.text[:, 0], (0, 512)

    with cuda, torch.no_grad():
        for module in model.modules():
            for store in (module._parameters, module._buffers):
                store.update({name: x.to(GPU) for name, x in store.items() if x is not None})
        model._device, batch = GPU, batch.to(GPU)
        for traffic in (Traffic(), Traffic()):  # The first call may copy constants.
            with torch.autocast("cuda", dtype), traffic:
                terms, prediction = model.train().losses(batch), model.eval()(batch)

    assert traffic.from_host == [] and dtype in traffic.products
    results = *terms.values(), prediction.spans, prediction.scores
    assert {(x.device.type, x.dtype) for x in results} == {("cuda", torch.float32)}
