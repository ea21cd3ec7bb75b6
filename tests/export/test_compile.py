"""`compile_steps` and `--compile`: the same answers and the same training, from a few graphs with no break."""

import copy
import logging
from itertools import chain

import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from torch.testing import assert_close
from torch.utils.data import DataLoader

from vmr_zoo import models
from vmr_zoo.errors import InputError
from vmr_zoo.models.compiling import padded, padded_size
from vmr_zoo.models.detr.gru import GRU
from vmr_zoo.models.drnet.temporal_map import TemporalMap

SHAPES = (12, 4, [(2, 6)]), (11, 3, [(0, 2), (4, 8)])
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_compiler():
    logging.disable(logging.DEBUG)  # pytest listens to torch's trace log, which would then print every graph.
    yield
    logging.disable(logging.NOTSET)
    torch.compiler.reset()


@pytest.fixture
def batch_for(make_batch):
    def make(model, *shapes):
        batch = make_batch(*shapes or SHAPES)
        batch.preprocessing = model.preprocessing  # Its features are random, so they stand for any preparation.
        if model.preprocessing.pooled_sentence:
            batch.sentence_vector, batch.shared_columns = batch.text[:, 0, 4:].clone(), (4, 12)
        return batch

    return make


def loader(*batches):
    return DataLoader(batches, batch_size=None, collate_fn=lambda x: x)


def counting(graphs):
    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    return backend


def test_every_model_of_the_zoo_is_a_case(case_names):
    classes = [x for x in map(vars(models).get, models.__all__) if isinstance(x, type)]
    zoo = {x.__name__ for x in classes if issubclass(x, models.MomentModel)} - {"MomentModel"}
    assert {name.partition("-")[0] for name in case_names} == zoo


def test_the_sizes_hold_any_length_and_waste_little():
    assert [padded_size(x) for x in (0, 1, 2, 32, 75, 77, 200, 1024, 1025)] == [0, 1, 32, 32, 80, 80, 208, 1024, 2048]
    assert all(x <= padded_size(x) < 2 * x for x in range(17, 5000))


def test_padding_changes_no_answer_and_no_loss(any_model, batch_for, monkeypatch):
    monkeypatch.setattr(torch, "rand", torch.zeros)  # The DETRs draw a number for each clip.
    batch = batch_for(any_model)
    ours, theirs = any_model(padded(batch)), any_model(batch)
    assert torch.equal(ours.mask.sum(1), theirs.mask.sum(1))
    assert_close(ours.spans[ours.mask], theirs.spans[theirs.mask], atol=1e-3, rtol=1e-4)
    assert_close(ours.scores[ours.mask], theirs.scores[theirs.mask], atol=1e-4, rtol=1e-4)
    assert_close(any_model.losses(padded(batch)), any_model.losses(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_one_graph_scores_batches_of_other_lengths_and_words(any_model, batch_for):
    batches, graphs = [batch_for(any_model), batch_for(any_model, (17, 6, [(0, 2)] * 3), (3, 2, [(2, 4)]))], []
    theirs = Trainer(**QUIET).predict(any_model, loader(*batches))
    any_model.compile_steps(backend=counting(graphs), fullgraph=True)
    ours = Trainer(**QUIET).predict(any_model, loader(*batches))
    assert len(graphs) == 1
    for one, other in zip(chain(*ours), chain(*theirs), strict=True):
        assert_close((one.moments, one.saliency), (other.moments, other.saliency), atol=1e-3, rtol=1e-4)


@pytest.mark.slow
def test_each_objective_is_one_graph_and_has_its_gradients(trainable_model, batch_for):
    model, graphs = trainable_model.train(), []
    full = [batch_for(model), batch_for(model, (17, 6, [(0, 2)] * 3), (3, 2, [(2, 4)]))]
    short = batch_for(model, SHAPES[0])

    def gradients(model, batches):
        found = []

        class Record(Callback):
            def on_before_optimizer_step(self, trainer, model, optimizer):
                weights = [x for group in optimizer.param_groups for x in group["params"]]
                found.append(torch.cat([(0 * x if x.grad is None else x.grad).flatten() for x in weights]))
                optimizer.zero_grad()  # The weights stay as they are, so that rounding does not add up.

        torch.manual_seed(0)
        options = {"precision": "bf16-mixed", "limit_val_batches": 0, "callbacks": Record()}
        Trainer(max_epochs=2, **options, **QUIET).fit(model, loader(*batches, short))
        return found

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    plain = copy.deepcopy(model)
    plain._compiler = lambda method, batch: method(batch)  # The same calls, and so the same random numbers.
    theirs = gradients(plain, map(padded, full))
    model.compile_steps(backend=backend, fullgraph=True)
    ours = gradients(model, full)
    assert not model._compiler._given_up
    assert len(graphs) == len(model.optimised_parts()) and len(ours) == 6 * len(graphs)
    assert max((x - y).norm() / y.norm() for x, y in zip(ours, theirs, strict=True)) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_flag_trains_and_scores_as_without_it(accelerator, vmr_zoo, data_folder):
    options = ["--config=vms_small", "--data.root", data_folder, f"--trainer.accelerator={accelerator}"]
    options += ["--model.layers=1", "--model.dropout=0", "--model.input_dropout=0", "--data.batch_size=2"]
    options += ["--trainer.max_epochs=2", "--trainer.log_every_n_steps=1"]
    graphs = torch._dynamo.utils.counters["stats"]
    graphs.clear()
    for flag in ([], ["--compile"]):
        assert (fit := vmr_zoo("fit", *options, *flag)).status == 0, fit.err
        assert graphs["unique_graphs"] == 4 * len(flag)  # Losses and answers, each at 32 and at 48 clips.
    plain, compiled = (pd.read_csv(f"runs/vms_small/version_{n}/metrics.csv") for n in (0, 1))
    for name in ("train/loss", "val/mIoU"):
        assert compiled[name].dropna().tolist() == pytest.approx(plain[name].dropna().tolist(), rel=0.01)


@pytest.mark.slow
def test_a_model_that_needs_a_graph_for_each_batch_goes_on_without(make_batch, caplog):
    class Indexing(models.MomentModel):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(12, 1)

        def losses(self, batch):
            return {"loss": self.layer(batch.video)[batch.video_mask].square().mean()}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    batches, graphs = [make_batch((clips, 3, [(0, 2)])) for clips in range(4, 12)], []
    model, plain = (copy.deepcopy(x) for x in 2 * [Indexing()])
    model.compile_steps(backend=lambda graph, inputs, options: counting(graphs)(graph, inputs), options={"a": 1})
    for each in (model, plain):
        Trainer(max_epochs=1, limit_val_batches=0, **QUIET).fit(each, loader(*batches))
    assert 0 < len(graphs) <= 3 and caplog.text.count("goes on uncompiled") == 1
    assert_close(model.layer.weight, plain.layer.weight)


def test_a_compiler_that_fails_is_one_message(model_named, batch_for):
    def backend(*_):
        raise RuntimeError("No working C++ compiler found")

    model = model_named("FixedSpan")
    model.compile_steps(backend=backend)
    with pytest.raises(InputError, match=r"leave out --compile.*No working C\+\+ compiler"):
        Trainer(**QUIET).predict(model, loader(batch_for(model)))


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
