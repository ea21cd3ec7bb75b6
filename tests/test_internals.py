"""The private API that the zoo relies on. A failure here means that Lightning or torch has renamed something."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.demos.boring_classes import BoringModel

from vmr_zoo import Similarity, internals

OPTIONS = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.mark.filterwarnings("ignore")
def test_the_trainer_tells_its_logging_steps_and_finished_epochs():
    steps, epochs = [], []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            steps.append(internals.is_logging_step(trainer))

        def on_train_epoch_end(self, trainer, _):
            epochs.append(internals.epochs_done(trainer))

    Trainer(max_epochs=2, limit_train_batches=3, log_every_n_steps=2, callbacks=Watch(), **OPTIONS).fit(BoringModel())
    assert (steps, epochs) == (3 * [False, True], [1, 2])


@pytest.mark.filterwarnings("ignore")
def test_a_value_is_logged_again_only_after_lightning_has_logged_it():
    renewed, seen = [], []

    class Model(BoringModel):
        def training_step(self, batch, batch_idx):
            renewed.append(internals.log_again(self.trainer, "x", torch.tensor(10.0 + batch_idx)))
            if not renewed[-1]:
                self.log("x", 10.0 + batch_idx)
            return super().training_step(batch, batch_idx)

        def on_train_batch_end(self, *_):
            seen.append(self.trainer.callback_metrics["x"].item())

    Trainer(max_epochs=2, limit_train_batches=3, **OPTIONS).fit(Model())
    assert (renewed, seen) == (2 * [False, True, True], 2 * [10, 11, 12])


def test_ddp_is_told_of_unused_parameters_as_its_own_argument_would():
    ours, theirs = (Trainer(strategy=x, **OPTIONS) for x in ("ddp", "ddp_find_unused_parameters_true"))
    internals.allow_unused_parameters(ours)
    assert ours.strategy._ddp_kwargs == theirs.strategy._ddp_kwargs != {}


@pytest.mark.slow
def test_one_batch_and_all_batches_stay_apart_whatever_was_imported_first():
    # A process of its own, since typing keeps the first order that a parser shows it.
    script = """
from lightning import Trainer
for split in ("train", "val", "test", "predict"):
    Trainer.__init__.__annotations__[f"limit_{split}_batches"] = float | int | None
from vmr_zoo.cli import main
main("fit --config=fixed_span --trainer.limit_val_batches=1 --trainer.limit_test_batches=1.0 --print_config".split())
"""
    config = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "limit_val_batches: 1\n" in config and "limit_test_batches: 1.0\n" in config


def test_the_profiler_tells_each_allocation_in_turn():
    with torch.profiler.profile(profile_memory=True) as profiler:
        torch.empty(100)
        torch.empty(7)
    assert internals.allocations(profiler) == [400, -400, 28, -28]


@pytest.mark.skipif(not Path("/proc/cpuinfo").is_file(), reason="needs Linux")
def test_torch_sees_bf16_where_the_kernel_does():
    assert internals.cpu_has_bf16() is ("avx512_bf16" in Path("/proc/cpuinfo").read_text().split())


def test_a_call_below_autograd_is_not_recorded():
    x = torch.ones(1, requires_grad=True)
    assert not internals.below_autograd(torch.mul, (x, 2)).requires_grad and (2 * x).requires_grad


def test_the_rest_answer():
    assert internals.is_first_process() is True
    with pytest.raises(TypeError, match="cannot be called on an instance"):
        Similarity(2, 2).load_from_checkpoint("any.ckpt")


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
def test_the_products_of_onednn_are_those_of_torch():
    codes, weight, scales = torch.randint(256, (5, 16)), torch.randint(-60, 60, (3, 16)).float(), torch.rand(3)
    product = (codes - 100.0) @ weight.T
    torch.testing.assert_close(internals.onednn_linear(codes - 100.0, weight), product)
    found = internals.int8_linear(codes.to(torch.uint8), 100, internals.pack_int8(weight), scales)
    torch.testing.assert_close(found, product * scales)
    assert torch.equal(internals.unpack_int8(internals.pack_int8(weight)), weight)


def test_the_setting_for_traces_of_any_length_is_there():
    with internals.tracing_any_length():
        assert torch.fx.experimental._config.backed_size_oblivious


def test_no_other_module_reaches_for_what_is_private_elsewhere(repository):
    trees = {x: ast.parse(x.read_text()) for x in (repository / "src").rglob("*.py") if x.name != "internals.py"}
    nodes = [(path.name, node) for path, tree in trees.items() for node in ast.walk(tree)]
    used = {(name, x.attr) for name, x in nodes if isinstance(x, ast.Attribute)}
    used |= {(name, y.name) for name, x in nodes if isinstance(x, ast.ImportFrom) for y in x.names}
    own = {"_asdict", "_replace", "_fields"}  # A named tuple's, which are public.
    own |= {x.name for _, x in nodes if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    stores = [x for _, x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
    own |= {getattr(x, "attr", None) or getattr(x, "id", None) for x in stores}
    assert {(file, name) for file, name in used if name[0] == "_" and name[:2] != "__" and name not in own} == set()
