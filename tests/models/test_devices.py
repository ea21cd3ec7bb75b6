"""Mixed precision, and training steps that never wait for a device."""

from contextlib import nullcontext
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision
from torch.overrides import TorchFunctionMode

from vmr_zoo import CGDETR, CPL, QDDETR, TRDETR, VMS, DDCNet, DRNet, FixedSpan, MomentDETR, Similarity
from vmr_zoo.components.attention import attend
from vmr_zoo.data import MomentDataModule, write_synthetic_data
from vmr_zoo.errors import InputError
from vmr_zoo.losses import HungarianMatcher
from vmr_zoo.models import MomentModel
from vmr_zoo.training.devices import MIXED

ADDITIONS = {"alignment_weight": 1, "guidance_weight": 1, "similarity_input": True, "rank_by": "similarity"}
MODELS = {
    "DRNet": lambda *widths, **options: DRNet(*widths, 32, denoiser_layers=1, decoder_layers=1, **options),
    "DDCNet": lambda *widths, **options: DDCNet(*widths, 32, layers=1, vocabulary_size=9, **options),
    "VMS": lambda *widths, **options: VMS(*widths, 32, layers=1, **options),
}
DETRS = {"moment_detr": MomentDETR, "qd_detr": QDDETR, "tr_detr": TRDETR, "cg_detr": CGDETR}
SMALL = sorted(x.stem for x in Path(__file__).parents[2].glob("recipes/*_small.yaml"))
QUIET = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False, "limit_val_batches": 0}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_under_bf16_follows_float32s(name, accelerator, demo_folder):
    def losses(precision):
        found = []

        class Record(Callback):
            def on_train_batch_end(self, trainer, *_):
                found.append({term: x.item() for term, x in trainer.callback_metrics.items()})

        torch.manual_seed(0)
        data = MomentDataModule(demo_folder, batch_size=8)
        model = MODELS[name](data.video_dim, data.text_dim, layer="vmr_zoo.components.CIO", dropout=0, lr=2e-3)
        options = {"accelerator": accelerator, "devices": 1, "precision": precision, "callbacks": Record()}
        Trainer(max_epochs=1, limit_train_batches=20, **options, **QUIET).fit(model, data)
        return pd.DataFrame(found)

    exact, mixed = losses("32-true"), losses("bf16-mixed")
    total = exact["train/loss"]
    assert len(total) == 20 and total[-5:].mean() < 0.9 * total[:5].mean()
    errors = (mixed - exact).div(total, axis=0)
    assert 0 < errors["train/loss"].abs().median() < 0.01
    # The DMI loss jumps when rounding takes a sample's only foreground or background clip across its threshold.
    assert (errors["train/loss"] - errors.get("train/denoise", 0)).abs().max() < 0.03


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("build", [FixedSpan, lambda: Similarity(12, 12)], ids=["FixedSpan", "Similarity"])
def test_a_training_free_model_fits_under_a_gradient_scaler(build, tmp_path):
    write_synthetic_data(tmp_path, videos=(2, 1, 1), video_dim=12, text_dim=12)
    # Asked for by name, 16-mixed would become bf16 on a CPU, which has no scaler.
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    trainer = Trainer(accelerator="cpu", max_steps=2, plugins=precision, **QUIET)
    trainer.fit(build(), MomentDataModule(tmp_path, batch_size=1))
    assert trainer.global_step == 2


@pytest.mark.parametrize(
    ("recipe", "accelerator", "precision", "compiled"),
    [
        *(
            pytest.param(x, "cuda", "bf16-mixed", True, marks=pytest.mark.gpu)
            for x in ("ddcnet_small", "tr_detr_small")
        ),
        *(pytest.param(x, "cuda", y, False, marks=pytest.mark.gpu) for x, y in product(SMALL, MIXED)),
        *(pytest.param(x, "cpu", "32-true", False, marks=pytest.mark.slow) for x in ("cpl_small", "drnet_clip_small")),
    ],
)
def test_a_short_fit_learns(recipe, accelerator, precision, compiled, vmr_zoo, demo_folder, clip_folder):
    data = [clip_folder(), "--data.video_features=[clip]"] if recipe == "drnet_clip_small" else [demo_folder]
    options = ["--config", recipe, "--data.root", *data, f"--compile={compiled}", "--trainer.log_every_n_steps=1"]
    fit = vmr_zoo("fit", *options, f"--trainer.accelerator={accelerator}", f"--trainer.precision={precision}")
    assert fit.status == 0 and "back end fails" not in fit.err and "uncompiled" not in fit.err, fit.err
    metrics = pd.read_csv(Path("runs", recipe, "version_0/metrics.csv"))
    recall, loss = metrics["val/R1@0.5"], metrics.groupby("epoch")["train/loss"].mean()
    if recipe == "cpl_small":  # It learns slowly: from 7 to between 37 and 53, by the seed.
        assert recall.max() > 25 and loss.iloc[-1] < loss.iloc[0] / 2
    elif recipe == "drnet_clip_small":  # It starts from the right answers, and must keep them.
        assert recall.min() > 50
    else:
        assert recall.max() > 50


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DRNet", {}),
        ("DRNet", {"centre_video": True, "similarity_input": True, "noise_loss": "vmr_zoo.losses.DMILoss"}),
        ("DRNet", {"similarity_input": True, "neighbour_input": True, "span_map_weight": 1, "alignment_dim": 8}),
        ("DDCNet", {}),
        ("DDCNet", ADDITIONS),
        ("DDCNet", ADDITIONS | {"alignment_dim": 8, "kinship": True}),
        ("VMS", {"denoiser": "vmr_zoo.models.NoiseMask"}),
    ],
)
def test_losses_and_gradients_need_no_value_on_the_host(name, options, make_batch, monkeypatch):
    # A meta tensor has no values, so reading one, or indexing by a mask, raises.
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: nullcontext())  # It knows no meta device.
    batch = make_batch((5, 3, [(2, 6)]), (4, 2, [(0, 2), (4, 8)]))
    model = MODELS[name](12, 12, **options)
    model.prepare(batch.annotations)
    sum(model.to("meta").losses(batch.to("meta")).values()).backward()
    assert all(x.grad is not None for x in model.parameters() if x.requires_grad)


def test_cpl_needs_no_value_on_the_host(make_batch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: nullcontext())
    model, batch = CPL(12, 0, 16, layers=1, vocabulary_size=9), make_batch((5, 3, []), (4, 2, []))
    sum(model.to("meta").losses(batch.to("meta")).values()).backward()
    assert all(x.grad is not None for x in model.parameters())


@pytest.mark.parametrize("name", DETRS)
def test_a_detr_needs_the_host_for_its_matcher_alone(name, make_batch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: nullcontext())
    monkeypatch.setattr(HungarianMatcher, "forward", lambda _, logits, *__: logits.argmax(-1) - 1)
    model, batch = DETRS[name](12, 12, 16, feedforward_dim=8), make_batch((5, 3, [(2, 6)]), (4, 2, [(0, 2), (4, 8)]))
    sum(model.to("meta").losses(batch.to("meta")).values()).backward()
    assert all(x.grad is not None for x in model.parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_is_read_on_logging_steps_alone(name, data_folder):
    data, steps = MomentDataModule(data_folder, batch_size=2), set()

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            # The optimiser's step counts, which are whole numbers, stay on the host.
            if function in (torch.Tensor.item, torch.Tensor.__float__) and function(args[0].detach()) % 1:
                steps.add(trainer.fit_loop.batch_idx)
            return function(*args, **kwargs or {})

    model = MODELS[name](data.video_dim, data.text_dim)
    model.prepare(data.annotations("train"))
    model.losses(next(iter(data.train_dataloader())))  # The back end's check comes once, before.
    trainer = Trainer(accelerator="cpu", max_epochs=1, log_every_n_steps=3, **QUIET)
    with Reads():
        trainer.fit(model, data)
    assert steps == {2, 5} and trainer.progress_bar_metrics["train/loss"] > 0


def test_attention_never_has_a_gradient_for_its_mask_alone(make_batch, monkeypatch):
    attend, calls = torch.nn.functional.scaled_dot_product_attention, []

    def spy(query, key, value, attn_mask, *rest):
        if attn_mask is not None and attn_mask.requires_grad:
            calls.append(query.requires_grad)
        return attend(query, key, value, attn_mask, *rest)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    model, batch = MODELS["DDCNet"](12, 12, layer="vmr_zoo.components.CIO"), make_batch((5, 3, []))
    model.prepare(batch.annotations)
    model.optimised_parts()[0].requires_grad_(False)
    model.generator_terms(model.outputs(batch), batch)
    assert calls == [True, True]  # The encoder's and the decoder's.


def test_attention_on_cuda_leaves_out_cudnn_for_the_call_alone(monkeypatch):
    allowed = torch.backends.cuda.cudnn_sdp_enabled
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda *_: allowed())
    for is_cuda in (True, False):
        assert attend(SimpleNamespace(is_cuda=is_cuda), None, None, None) != is_cuda
        assert allowed()


@pytest.mark.filterwarnings("ignore")
def test_ddcnets_backward_passes_run_outside_autocast(data_folder):
    data, seen = MomentDataModule(data_folder, batch_size=2), []
    model = MODELS["DDCNet"](data.video_dim, data.text_dim)
    for part in model.optimised_parts():
        next(part.parameters()).register_hook(lambda _: seen.append(torch.is_autocast_enabled("cpu")))
    Trainer(accelerator="cpu", max_steps=2, precision="bf16-mixed", **QUIET).fit(model, data)
    assert seen == [False, False]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("overflows", "goes_on"), [(1, True), (100, False)])
def test_under_16_mixed_an_overflow_is_skipped_until_the_scale_is_spent(overflows, goes_on, data_folder):
    class Overflowing(VMS):
        def losses(self, batch):
            factor = torch.inf if self.trainer.fit_loop.total_batch_idx < overflows else 1
            return {name: factor * x for name, x in super().losses(batch).items()}

    data = MomentDataModule(data_folder, batch_size=2)
    model = Overflowing(data.video_dim, data.text_dim, 16, layers=1)
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=8))
    trainer = Trainer(accelerator="cpu", max_epochs=1, plugins=precision, log_every_n_steps=1, **QUIET)
    with nullcontext() if goes_on else pytest.raises(InputError, match="too many batches overflow"):
        trainer.fit(model, data)
    after = torch.nn.utils.parameters_to_vector(model.parameters())
    assert after.isfinite().all() and torch.equal(before, after) != goes_on


def test_a_step_casts_each_weight_once_and_sees_its_update():
    model, layer, x = MomentModel(), torch.nn.Linear(2, 2, bias=False), torch.ones(1, 2)
    with torch.autocast("cpu", cache_enabled=False):  # As Lightning has it.
        with torch.no_grad():
            model.run(layer, x)
            layer.weight.fill_(3)
        first, second = model.run(lambda x: (layer(x), layer(x)), x)
    assert first.tolist() == [[6, 6]] and first.requires_grad
    casts = [y.grad_fn.next_functions[1][0].next_functions[0][0] for y in (first, second)]
    assert casts[0] is casts[1]


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True)])
def test_a_batch_goes_to_cuda_without_waiting(device, waits):
    batch = SimpleNamespace(to=lambda device, non_blocking: not non_blocking)
    assert MomentDataModule("unread").transfer_batch_to_device(batch, torch.device(device), 0) == waits
