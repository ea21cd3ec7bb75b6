"""Every network compiles with no graph break."""

import logging

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from vmr_zoo import models
from vmr_zoo.models.detr.gru import GRU
from vmr_zoo.models.drnet.temporal_map import TemporalMap

SHAPES = (12, 4, [(2, 6)]), (11, 3, [(0, 2), (4, 8)])


@pytest.fixture(autouse=True)
def fresh_compiler():
    logging.disable(logging.DEBUG)  # pytest listens to torch's trace log, which would then print every graph.
    yield
    logging.disable(logging.NOTSET)
    torch.compiler.reset()


def batch_for(model, make_batch):
    batch = make_batch(*SHAPES)
    if model.preprocessing.pooled_sentence:
        batch.sentence_vector, batch.shared_columns = batch.text[:, 0, 4:], (4, 12)
    return batch


def test_every_model_of_the_zoo_is_a_case(case_names):
    classes = [x for x in map(vars(models).get, models.__all__) if isinstance(x, type)]
    zoo = {x.__name__ for x in classes if issubclass(x, models.MomentModel)} - {"MomentModel"}
    assert {name.partition("-")[0] for name in case_names} == zoo


@pytest.mark.slow
@torch.no_grad()
def test_a_whole_model_compiles_for_inference(any_model, make_batch):
    batch = batch_for(any_model, make_batch)
    # Dynamo alone finds the graph breaks. The export tests take the same graph through the next stage.
    ours, theirs = torch.compile(any_model, fullgraph=True, backend="eager")(batch), any_model(batch)
    assert theirs.mask.any() and torch.equal(ours.mask, theirs.mask)
    for name in ("spans", "scores"):
        assert_close(getattr(ours, name)[ours.mask], getattr(theirs, name)[theirs.mask], atol=1e-4, rtol=1e-4)
    assert_close(ours.saliency, theirs.saliency, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_network_compiles_for_training_and_gives_its_gradients(trainable_model, make_batch):
    model, calls = trainable_model.train(), []
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 1e-9  # It is traced, but drops nothing: uncompiled, it has its own random numbers.
        if isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 1e-9
    batch = batch_for(model, make_batch)
    if isinstance(model, models.QueryOnly):
        network, calls = model.logits, [((batch,), {})]
    else:
        network = model.network
        with torch.no_grad(), network.register_forward_pre_hook(lambda _, *x: calls.append(x), with_kwargs=True):
            model.losses(batch)
    args, kwargs = calls[0]

    def run():
        return network(*args, **kwargs), model.denoiser and model.denoiser(batch)

    def gradients(function):
        torch.manual_seed(1)
        outputs = [x for x in tree_leaves(function()) if isinstance(x, torch.Tensor) and x.requires_grad]
        total = sum(x[x.isfinite()].sin().sum() for x in outputs)
        return torch.autograd.grad(total, [x for x in model.parameters() if x.requires_grad], materialize_grads=True)

    theirs = gradients(run)
    assert sum(x.any() for x in theirs) > len(theirs) / 3
    assert_close(gradients(torch.compile(run, fullgraph=True, backend="aot_eager")), theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_one_compiled_temporal_map_serves_every_length():
    head = TemporalMap(4, 4)
    compiled = torch.compile(head, fullgraph=True, dynamic=True, backend="eager", recompile_limit=1)
    for clips in (7, 20):
        arguments = torch.randn(3, clips, 4), torch.rand(3, clips) < 2, torch.rand(3, clips, 2)
        assert_close(compiled(*arguments), head(*arguments))


def test_the_gru_is_torchs():
    ours, theirs, x = GRU(4), torch.nn.GRU(4, 4, batch_first=True), torch.randn(2, 5, 4)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x), theirs(x)[0])
