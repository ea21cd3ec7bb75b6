"""What every model gets from its base class under a plain Trainer: recipes, the noise mask, callbacks and metrics."""

import re
from dataclasses import replace

import pytest
import torch
from lightning import Trainer
from torchmetrics import Metric

from vmr_zoo import DRNet, InputError, create_model, evaluate, load
from vmr_zoo.catalogue import FOLDER, packaged
from vmr_zoo.data import MomentDataModule
from vmr_zoo.metrics import RecallAtIoU
from vmr_zoo.models.drnet import DRNetLoss

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|in eval mode)")

RECIPES = [name for name, path in packaged().items() if path.parent == FOLDER]
SUPERVISED = [name for name in RECIPES if name.endswith("_small") and not name.startswith(("ddcnet", "cpl"))]
SHAPES = (9, 3, [(2, 8)]), (6, 4, [(0, 4)])


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1, **quiet, **options})


def tiny(data, **settings):
    return DRNet(data.video_dim, data.text_dim, 8, denoiser_layers=1, feedback_layers=0, decoder_layers=1, **settings)


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_recipe_has_a_weight_that_its_losses_leave_untrained_or_a_setting_without_effect(recipe, make_batch, caplog):
    is_large = not recipe.endswith("_small") and "_" in recipe and recipe.startswith(("drnet", "univtg", "vms"))
    model, batch = create_model(recipe, 12, 12, **({"hidden_dim": 16} if is_large else {})), make_batch(*SHAPES)
    model.prepare(batch.annotations)
    if model.needs_checkpoint:
        sum(model.losses(batch).values()).backward()
        assert [name for name, x in model.named_parameters() if x.grad is None] == []
    assert model.eval()(batch).mask[:, 0].all() and "no effect" not in caplog.text


def test_no_recipe_trains_a_generator_whose_proposals_it_discards(make_batch):
    batch = make_batch(*SHAPES)
    for recipe in (x for x in RECIPES if x.startswith("ddcnet")):
        (model := create_model(recipe, 12, 12, hidden_dim=16)).prepare(batch.annotations)
        prediction = model.eval()(batch)
        if model.network.proposer is not None:
            assert torch.equal(prediction.spans.sort(1).values, prediction.proposals.sort(1).values), recipe


@pytest.mark.parametrize("recipe", SUPERVISED)
def test_the_overlay_denoise_masks_any_supervised_model(recipe, make_batch, tmp_path):
    model, batch = create_model([recipe, "denoise"], 12, 12), make_batch(*SHAPES)
    for x in model.parameters():  # Some corrections start at 0, and would hide the network.
        x.data += 0.05 * torch.randn_like(x)
    terms = model.losses(batch)
    # Without its own term, the mask still learns from the network's, through the gate.
    sum(x for name, x in terms.items() if name != "mask").backward()
    assert terms["mask"] > 0 and model.denoiser.denoiser.score.weight.grad.any()

    answers = []
    for threshold in (0.0, 0.999):
        model.eval().denoiser.denoiser.threshold = threshold
        answers.append(model(batch))
    assert [x.kept.sum(1).tolist() for x in answers] == [[9, 6], [1, 1]]
    assert not torch.allclose(answers[0].scores, answers[1].scores) or not answers[0].spans.equal(answers[1].spans)

    model.save_pretrained(tmp_path / "saved")
    assert load(tmp_path / "saved", strict=True).hparams == model.hparams


def test_a_mask_takes_the_inputs_of_the_network_behind_it():
    embedding = create_model(["qd_detr_small", "denoise"], 12, 12).denoiser.embedding
    assert embedding.centre_video and embedding.shared_space


def test_a_dropped_clips_content_does_not_reach_the_network(make_batch):
    model, batch = create_model("qd_detr_qvh", 12, 12, hidden_dim=16).eval(), make_batch(SHAPES[0])
    gate, other = torch.ones(1, 9, 1), batch.video.clone()
    gate[0, 4], other[0, 4] = 0, torch.randn(12)
    outputs = [model.outputs(replace(batch, video=x, gate=gate)).saliency for x in (batch.video, other)]
    assert torch.equal(*outputs) and not model.outputs(replace(batch, video=other)).saliency.equal(outputs[0])


def test_create_model_brings_the_recipes_scheduler(data_folder):
    data = MomentDataModule(data_folder)
    model = create_model("qd_detr_charades", data.video_dim, data.text_dim, hidden_dim=16, lr=0.01)
    (fitted := trainer()).fit(model, data)
    assert isinstance(fitted.lr_scheduler_configs[0].scheduler, torch.optim.lr_scheduler.StepLR)
    assert fitted.optimizers[0].param_groups[0]["lr"] == 0.01


def test_a_torch_optimiser_is_a_part_too(data_folder):
    model = tiny(data := MomentDataModule(data_folder), optimizer=torch.optim.SGD, lr=0.02)
    (fitted := trainer()).fit(model, data)
    assert type(fitted.optimizers[0]) is torch.optim.SGD and fitted.optimizers[0].param_groups[0]["lr"] == 0.02


def test_an_added_term_is_logged_and_trains_its_own_weights(data_folder):
    class Probed(DRNetLoss):
        def __init__(self, dim, **kwargs):
            super().__init__(**kwargs)
            self.probe = torch.nn.Linear(dim, 1)

        def forward(self, output, batch):
            return super().forward(output, batch) | {"probe": self.probe(output.clips).square().mean()}

    model = tiny(data := MomentDataModule(data_folder), loss=Probed)
    before = model.loss.probe.weight.clone()
    (fitted := trainer()).fit(model, data)
    assert fitted.callback_metrics["train/probe"] > 0 and not model.loss.probe.weight.equal(before)


class MeanLength(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("lengths", [], dist_reduce_fx="cat")

    def update(self, preds, target):
        self.lengths += [x[0, 1] - x[0, 0] for x in preds]

    def compute(self):
        return torch.stack(self.lengths).mean()


def test_an_added_metric_is_logged_after_every_pass(data_folder):
    model = tiny(data := MomentDataModule(data_folder, batch_size=4))
    model.evaluator.add("R3@0.2", RecallAtIoU(3, 0.2))
    model.evaluator.add("again", RecallAtIoU(5, 0.1))
    model.evaluator.add("length", MeanLength())
    (fitted := trainer()).fit(model, data)
    assert "val/R3@0.2" in fitted.callback_metrics

    (scores,), answers = fitted.test(model, data, verbose=False), [x for _, x in model.results]
    assert scores["test/again"] == pytest.approx(evaluate([answers], data.annotations("test"))["R5@0.1"])
    assert scores["test/length"] == pytest.approx(sum(x.moments[0].end - x.moments[0].start for x in answers) / 6)
    with pytest.raises(InputError, match="called mAP already"):
        model.evaluator.add("mAP", MeanLength())


def test_a_plain_trainer_gets_each_callback_once_and_cannot_lose_them(data_folder):
    model = tiny(data := MomentDataModule(data_folder))
    (fitted := trainer()).fit(model, data)
    fitted.test(model, data, verbose=False)
    assert [type(x).__name__ for x in fitted.callbacks] == ["DataChecks", "Provenance", "Divergence"]
    assert model.trained_on.video[0].width == data.video_dim

    model.configure_callbacks = list
    with pytest.raises(InputError, match="must also return those of its base class"):
        trainer().fit(model, data)


def test_load_from_checkpoint_takes_short_names_over_the_stored_settings(data_folder, tmp_path, caplog):
    model = tiny(data := MomentDataModule(data_folder), top_k=4, round_to=2)
    (fitted := trainer()).fit(model, data)
    fitted.save_checkpoint(tmp_path / "model.ckpt")
    changed = DRNet.load_from_checkpoint(tmp_path / "model.ckpt", top_k=2, voting=True).postprocessor
    assert (type(changed).__name__, changed.top_k, changed.round_to) == ("Voting", 2, 2)
    assert "was trained with" not in caplog.text


@pytest.mark.slow
def test_a_recipes_model_learns_under_a_plain_trainer(demo_folder):
    data = MomentDataModule(demo_folder, batch_size=16)
    model = create_model("drnet_plus_small", data.video_dim, data.text_dim)
    (fitted := trainer(max_epochs=3, limit_val_batches=0)).fit(model, data)
    assert fitted.test(model, data, verbose=False)[0]["test/R1@0.5"] > 60


def test_a_denoised_run_starts_from_the_command_line(vmr_zoo, data_folder):
    options = ["--config=qd_detr_small", f"--data.root={data_folder}", "--model.hidden_dim=16"]
    fit = vmr_zoo("fit", *options, "--config=denoise", "--model.denoiser.denoiser_layers=1", "--trainer.max_epochs=1")
    assert fit.status == 0, fit.err
    assert re.search(r"clips-kept +100", vmr_zoo("test", *options, "--model.denoiser.noise_threshold=0").out)
