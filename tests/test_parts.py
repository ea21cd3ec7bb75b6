"""Parts and settings: each setting has one home, layers merge predictably, and nothing is ignored in silence."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from torch import nn

import vmr_zoo
from vmr_zoo import CGDETR, QDDETR, TRDETR, DDCNet, DRNet, InputError, create_model, load
from vmr_zoo.components import CIO, TransformerLayer
from vmr_zoo.data import MomentDataModule
from vmr_zoo.io.migrations import migrate_flags
from vmr_zoo.models.ddcnet import DDCNetLoss
from vmr_zoo.models.drnet import DRNetLoss, TemporalMapHead
from vmr_zoo.parts import parameters, part
from vmr_zoo.postprocessing import NMS, Voting
from vmr_zoo.settings import completed, flattened, merged
from vmr_zoo.training.layers import Layers

MODELS = [x for x in map(vmr_zoo.__getattr__, vmr_zoo.__all__) if getattr(x, "short_names", None)]


def settings_of(model):
    return flattened(model.hparams)


class Halving(nn.Module):
    def __init__(self, dim, factor: float = 0.5):
        super().__init__()
        self.scale = nn.Parameter(torch.full((dim,), factor))

    def forward(self, x, mask):
        return x * self.scale


class WithSmoothness(DRNetLoss):
    def __init__(self, smooth_weight: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.smooth_weight = smooth_weight

    def forward(self, output, batch):
        return super().forward(output, batch) | {
            "smooth": self.smooth_weight * output.clips.diff(dim=1).square().mean()
        }


@pytest.mark.parametrize(
    "layer",
    [
        TransformerLayer,
        "vmr_zoo.components.TransformerLayer",
        "vmr_zoo.components.encoder.TransformerLayer",
        {"class_path": TransformerLayer},
        part(TransformerLayer, heads=8),
    ],
)
def test_every_form_of_a_part_is_stored_as_the_same_plain_values(layer):
    model = DRNet(4, 4, 8, layer=layer)
    expected = {"class_path": "vmr_zoo.components.TransformerLayer", "init_args": {"heads": 8, "expand": 4}}
    assert model.hparams["layer"] == expected and isinstance(model.network.decoder.layers[0], TransformerLayer)
    assert json.loads(json.dumps(model.hparams)) == model.hparams


def test_a_class_that_no_import_finds_serves_too_but_not_in_strict_mode(tmp_path):
    class Local(Halving):
        pass

    DRNet(4, 4, 8, layer=part(Local, factor=0.25)).save_pretrained(tmp_path / "saved")
    layer = load(tmp_path / "saved").network.decoder.layers[0]
    assert type(layer) is Local and layer.scale[0] == 0.25
    with pytest.raises(InputError):
        load(tmp_path / "saved", strict=True)


def test_numpys_numbers_and_paths_are_stored_as_plain_values():
    stored = settings_of(DRNet(np.int64(4), 0, 8, lr=np.float32(0.5), glove=Path("words.txt"), round_to=2))
    picked = [stored[x] for x in ("video_dim", "optimizer.lr", "inputs.glove", "postprocessor.round_to")]
    assert picked == [4, 0.5, "words.txt", 2.0] and [*map(type, picked)] == [int, float, str, float]


@pytest.mark.parametrize("cls", MODELS, ids=lambda x: x.__name__)
def test_a_short_name_changes_its_home_and_nothing_else(cls):
    defaults = flattened(completed(cls, {}))
    homes = {name: x for name, x in cls.short_names.items() if isinstance(x, str) and x in defaults}
    numbers = {name: x for name, x in homes.items() if type(defaults[x]) in (int, float)}
    assert numbers and not cls.short_names.keys() & parameters(cls).keys()
    for name, home in numbers.items():
        changed = flattened(completed(cls, merged(cls, {}, {name: defaults[home] + 1})))
        assert changed == defaults | {home: defaults[home] + 1}


def test_flat_settings_reach_the_part_that_was_named():
    model = DRNet(8, 8, 16, top_k=3, round_to=2.0, postprocessor=Voting, temperature=0.5)
    assert (type(model.postprocessor), model.postprocessor.top_k, model.postprocessor.round_to) == (Voting, 3, 2)
    assert model.loss.intra_loss.temperature == model.loss.inter_loss.temperature == 0.5


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (DRNet, {"top_k": 3, "postprocessor": part(NMS, top_k=5)}, "top_k=3 contradicts postprocessor.top_k=5"),
        (DRNet, {"voting": True, "postprocessor": "vmr_zoo.postprocessing.NMS"}, "voting=True contradicts"),
        (DRNet, {"voting": True, "nms_threshold": 0.5}, "threshold is no setting of Voting"),
        (DRNet, {"evidence_weight": 2}, "evidence_weight is no setting of DenseHead"),
        (DRNet, {"denoiser": {"kernels": 8}}, "The model sets the kernels"),
        (DRNet, {"loss": {"intra_wieght": 1}}, "Did you mean intra_weight"),
        (DRNet, {"learning_rate": 1}, "learning_rate is no setting of DRNet"),
        (DRNet, {"glove": "words.txt"}, "text_features false"),
        (DRNet, {"lr": "fast"}, "optimizer.lr must be float"),
        (DRNet, {"schedule": "linear"}, "must be constant or cosine or inverse_sqrt"),
        (DRNet, {"text_weight": float("nan")}, "loss.text_weight must not be negative"),
        (DRNet, {"layer": Halving(8)}, "A part is a class"),
        (DRNet, {"postprocessor": CIO}, "must be a PostProcessor"),
        (DDCNet, {"generator": {"sigmas": 2}}, "The model sets the sigmas"),
        (DDCNet, {"alignment_window": 0.1}, "has no alignment"),
        (DDCNet, {"generator": None}, "the ranker must be GridRanker"),
        (DDCNet, {"denoiser": "vmr_zoo.models.NoiseMask"}, "denoiser is no setting of DDCNet"),
        (TRDETR, {"background_weight": 0.5}, "background_weight is no setting of TRDETRLoss"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(cls, settings, message):
    with pytest.raises(InputError, match=message):
        cls(8, 8, 16, **settings)


def test_the_settings_of_an_ablated_module_are_named(caplog):
    DRNet(8, 8, 16, denoiser_layers=0)
    assert not caplog.text
    DRNet(8, 8, 16, denoiser_layers=0, noise_threshold=0.3)
    assert "no effect: denoiser.threshold." in caplog.text


@pytest.mark.parametrize("cls", [DRNet, QDDETR])
def test_the_size_of_word_vectors_is_named_beside_text_features(cls, make_batch, caplog):
    records = make_batch((6, 4, [(0, 4)])).annotations
    cls(8, 0, 16, word_dim=12).prepare(records)
    assert "no effect" not in caplog.text
    cls(8, 8, 16, word_dim=12).prepare(records)
    assert "no effect: inputs.word_dim." in caplog.text


def test_a_parts_weight_never_changes_the_network():
    def shapes(model):
        return {name: x.shape for name, x in model.named_parameters()}

    assert shapes(DRNet(8, 8, 16, head=part(TemporalMapHead, weight=0))) == shapes(
        DRNet(8, 8, 16, head=TemporalMapHead)
    )
    guided = [DDCNet(8, 8, 16, guidance={"class_path": "vmr_zoo.models.ddcnet.Guidance", "weight": x}) for x in (0, 1)]
    assert shapes(guided[0]) == shapes(guided[1]) != shapes(DDCNet(8, 8, 16))


def test_another_class_keeps_the_settings_that_it_shares_through_a_base_class():
    smooth = settings_of(create_model("drnet_small", 8, 8, loss=WithSmoothness))
    assert (smooth["loss.boundary_iou_weight"], smooth["loss.smooth_weight"]) == (3, 1)
    assert create_model("drnet_qvh", 8, 8, hidden_dim=8, postprocessor=Voting).postprocessor.round_to == 2
    # Both layers have an `expand`, and mean different things by it.
    assert settings_of(create_model("drnet_small", 8, 8, layer=TransformerLayer))["layer.expand"] == 4


def test_arguments_alone_change_the_part_and_its_own_class_changes_nothing():
    changed = settings_of(create_model("drnet_small", 8, 8, layer={"conv_size": 2}))
    assert [changed[f"layer.{x}"] for x in ("state_dim", "conv_size")] == [8, 2]
    assert settings_of(create_model("drnet_small", 8, 8, layer=CIO))["layer.state_dim"] == 8
    assert QDDETR(8, 8, 16, postprocessor={"top_k": 3}).postprocessor.threshold == 1
    assert QDDETR(8, 8, 16, postprocessor=NMS).postprocessor.threshold == 0.7


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [("drnet_plus_small", {"loss": WithSmoothness}), ("qd_detr_qvh", {"postprocessor": Voting})],
)
def test_the_flags_of_a_fit_change_nothing_in_its_checkpoint(recipe, changes):
    model = create_model(recipe, 8, 8, **changes)
    assert merged(type(model), dict(model.hparams), changes) == dict(model.hparams)


@pytest.mark.parametrize("cls", [QDDETR, DDCNet])
def test_a_post_processor_in_place_of_sorting_has_its_own_defaults(cls):
    stored = dict(cls(8, 8, 16).hparams)
    nms = flattened(completed(cls, merged(cls, stored, {"postprocessor": part(NMS, round_to=2)})))
    assert [nms[f"postprocessor.{x}"] for x in ("threshold", "top_k", "round_to")] == [0.7, 10, 2]


def test_a_detrs_nms_threshold_keeps_its_number_of_moments():
    built = [QDDETR(8, 8, 16, nms_threshold=0.5, **x).postprocessor for x in ({}, {"top_k": 3})]
    assert [(type(x), x.threshold, x.top_k) for x in built] == [(NMS, 0.5, None), (NMS, 0.5, 3)]


@pytest.mark.parametrize(
    ("ablation", "name", "value"),
    [
        ("drnet_b1", "denoiser.denoiser.cross_attention", False),
        ("drnet_no_mask", "denoiser.denoiser.threshold", None),
        ("drnet_a5", "denoiser.layer", "vmr_zoo.components.TransformerLayer"),
    ],
)
def test_a_mask_in_front_of_drnet_keeps_its_ablation(ablation, name, value):
    for overlays in ([ablation, "denoise"], ["denoise", ablation]):
        assert settings_of(create_model(["drnet_small", *overlays], 8, 8))[name] == value


@pytest.mark.parametrize(
    ("recipe", "changes", "name"),
    [
        ("drnet_small", {"feedback_layers": 0, "text_weight": 9}, "loss.text_weight"),
        ("drnet_small", {"noise_weight": 5}, "loss.noise_weight"),
        ("drnet_small", {"denoiser_layers": 0, "mask_weight": 3}, "loss.mask_weight"),
        ("drnet_small", {"global_tokens": 0, "global_l1_weight": 9}, "loss.global_l1_weight"),
        ("drnet_small", {"head": TemporalMapHead, "evidence_weight": 3}, "head.evidence_weight"),
        ("ddcnet_small", {"reconstructor": None, "intra_weight": 5}, "loss.intra_weight"),
        ("ddcnet_plus_small", {"easy_margin": 0.5}, "loss.intra_loss.easy_margin"),
    ],
)
def test_a_setting_whose_module_is_absent_is_named(recipe, changes, name, caplog):
    create_model(recipe, 8, 8, **dict([*changes.items()][:-1]))
    assert name not in caplog.text
    create_model(recipe, 8, 8, **changes)
    assert name in caplog.text


def test_strict_mode_opens_a_model_with_one_of_torchs_optimisers(tmp_path):
    DRNet(8, 8, 16, optimizer=torch.optim.Adam, lr=0.5).save_pretrained(tmp_path / "saved")
    assert settings_of(load(tmp_path / "saved", strict=True))["optimizer.lr"] == 0.5


def test_create_model_takes_a_configs_optimizer_section(tmp_path):
    (overlay := tmp_path / "sgd.yaml").write_text("optimizer: {class_path: SGD, init_args: {lr: 0.01}}")
    (config,) = create_model(["drnet_small", overlay], 8, 8).configure_optimizers()
    assert (type(config["optimizer"]), config["optimizer"].defaults["lr"]) == (torch.optim.SGD, 0.01)
    with pytest.raises(InputError, match="give its settings there"):
        create_model(["drnet_small", overlay], 8, 8, lr=0.5)


def test_an_old_overlay_brings_no_old_defaults(tmp_path):
    text = "{format_version: 1, model: {class_path: vmr_zoo.DDCNet, init_args: {lr: 0.5}}}"
    (old := tmp_path / "old.yaml").write_text(text)
    expected = settings_of(create_model("ddcnet_small", 8, 8, lr=0.5))
    assert settings_of(create_model(["ddcnet_small", old], 8, 8)) == expected
    assert settings_of(create_model(old, 8, 8))["generator.pointing"] is False


def test_an_old_run_with_a_users_part_differs_from_its_peers_in_that_part_alone():
    flags = {"format_version": 1, "model": "vmr_zoo.DRNet", "model.lr": 0.5, "model.temperature": 0.1}
    own = {"model.layer": "absent.Layer", "model.layer.dilation": 2, "model.noise_loss": "absent.Loss"}
    theirs, plain = migrate_flags(flags | own), migrate_flags(flags)
    assert dict(theirs.items() - plain.items()) == {
        "model.layer": "absent.Layer",
        "model.layer.dilation": 2,
        "model.loss.noise_loss": "absent.Loss",
    }


class Forgetful(DRNetLoss):
    def __init__(self, extra_weight: float = 1.0):
        super().__init__()


def test_a_loss_that_would_drop_the_recipes_weights_is_refused():
    assert isinstance(DRNet(8, 8, 16, loss=Forgetful).loss, Forgetful)
    with pytest.raises(InputError, match="Forgetful would lose the recipe's background_weight"):
        create_model("drnet_small", 8, 8, loss=Forgetful)


@pytest.mark.parametrize(
    ("slot", "forward", "message"),
    [
        ("loss", lambda _, output, batch: {"mine": output.clips.mean((1, 2))}, r"'mine' has the shape \(2,\)"),
        ("loss", lambda _, output, batch: {"mine": 0.5}, "'mine' is a float"),
        ("loss", lambda _, output, batch: output.clips.mean(), "dictionary of named terms"),
        ("layer", lambda _, x, mask: (x, None), "Mistaken must return one tensor"),
        ("layer", lambda _, x, mask: x.repeat(1, 1, 2), "Mistaken must return one tensor"),
    ],
)
def test_a_mistake_in_a_users_part_is_named(slot, forward, message, make_batch):
    batch = make_batch((9, 3, [(2, 8)]), (6, 4, [(0, 4)]))
    with pytest.raises(InputError, match=message):
        DRNet(12, 12, 16, **{slot: type("Mistaken", (nn.Module,), {"forward": forward})}).losses(batch)


def test_a_term_called_loss_does_not_hide_the_total(data_folder):
    own = type("Named", (nn.Module,), {"forward": lambda _, x, batch: dict.fromkeys(("loss", "b"), x.clips.std())})
    data, trainer = MomentDataModule(data_folder), Trainer(fast_dev_run=True, accelerator="cpu")
    trainer.fit(DRNet(data.video_dim, data.text_dim, 8, loss=own), data)
    logged = trainer.callback_metrics
    assert logged["train/loss"] == logged["train/loss_term"] + logged["train/b"]


def test_fine_tuning_may_add_or_drop_a_loss_with_layers(vmr_zoo, data_folder, tmp_path, monkeypatch):
    (tmp_path / "probing.py").write_text(
        "import torch\nfrom vmr_zoo.models.drnet import DRNetLoss\n"
        "class Probing(DRNetLoss):\n"
        "    def __init__(self, dim, **kwargs):\n"
        "        super().__init__(**kwargs)\n"
        "        self.probe = torch.nn.Linear(dim, 1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    fit = "fit", "--config=drnet_small", "--data.root", data_folder, "--trainer.max_epochs=1", "--model.lr=0"
    runs = [f"runs/drnet_small/version_{n}/last.ckpt" for n in range(3)]
    vmr_zoo(*fit, "--seed_everything=1")
    assert vmr_zoo(*fit, "--init_from", runs[0], "--model.loss=probing.Probing").status == 0
    assert vmr_zoo(*fit, "--init_from", runs[1], "--model.loss=vmr_zoo.models.drnet.DRNetLoss").status == 0
    torch.testing.assert_close(*(load(runs[n]).state_dict() for n in (0, 2)))


class WithLayers(DDCNetLoss):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = nn.Linear(1, 1), nn.Linear(1, 1)

    def reconstructor_terms(self, output, batch):
        return super().reconstructor_terms(output, batch) | {"first": self.first(torch.ones(1)).sum()}

    def generator_terms(self, output, batch):
        return super().generator_terms(output, batch) | {"second": self.second(torch.ones(1)).sum()}


def test_both_of_ddcnets_updates_train_the_layers_of_its_loss(data_folder):
    data = MomentDataModule(data_folder)
    model = DDCNet(data.video_dim, hidden_dim=8, layers=1, loss=WithLayers, lr=0.1)
    before = [x.item() for x in model.loss.parameters()]
    Trainer(fast_dev_run=True, accelerator="cpu", enable_progress_bar=False).fit(model, data)
    # Adam's first step has the size of the learning rate.
    assert [x.item() for x in model.loss.parameters()] == pytest.approx([x - 0.1 for x in before], abs=1e-4)


def test_a_forward_that_ddcnet_would_never_call_is_refused():
    with pytest.raises(InputError, match="Extend reconstructor_terms"):
        DDCNet(8, loss=type("Mistaken", (DDCNetLoss,), {"forward": lambda *_: {}}))


def test_the_order_within_a_layer_does_not_matter():
    changes = {"voting": True, "top_k": 4, "postprocessor.exactness": 0.2, "span_map_weight": 2, "alignment_dim": 8}
    changes |= {"loss": WithSmoothness, "loss.smooth_weight": 3, "intra_weight": 0.5, "evidence_weight": 1}
    expected, rng = flattened(merged(DRNet, {}, changes)), random.Random(0)
    assert (expected["postprocessor.exactness"], expected["head.evidence_weight"]) == (0.2, 1)
    for _ in range(20):
        assert flattened(merged(DRNet, {}, dict(rng.sample([*changes.items()], len(changes))))) == expected


class Wider(DRNet):
    def __init__(self, video_dim, text_dim, half_dim=4, **kwargs):
        super().__init__(video_dim, text_dim, 2 * half_dim, **kwargs)
        self.save_hyperparameters()


class Voted(DRNet):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, postprocessor=Voting, **kwargs)


class WithOwnRate(CGDETR):
    def __init__(self, video_dim, text_dim, lr=0.1, layer=Halving, **kwargs):
        super().__init__(video_dim, text_dim, 16, lr=lr, **kwargs)
        self.save_hyperparameters(ignore="layer")


class Smoothed(DRNet):
    def __init__(self, video_dim, text_dim, loss=WithSmoothness, postprocessor=NMS, **kwargs):
        super().__init__(video_dim, text_dim, loss=loss, postprocessor=postprocessor, **kwargs)


class SmoothedAlone(DRNet):
    def __init__(self, video_dim, text_dim, loss: type = part(WithSmoothness, smooth_weight=2)):  # noqa: B008
        super().__init__(video_dim, text_dim, 8, loss=loss)


@pytest.mark.parametrize(("cls", "weight"), [(Smoothed, 1), (SmoothedAlone, 2)])
def test_a_subclasss_default_part_takes_the_recipes_arguments(cls, weight):
    recipe = ["--config", str(Path(__file__).parents[1] / "recipes" / "drnet_plus_small.yaml")]
    theirs = create_model("drnet_plus_small", 4, 4)
    assert theirs.loss.intra_weight != DRNet(4, 4, 8).loss.intra_weight
    model = cls(4, 4, **Layers([*recipe, "--model", f"{__name__}.{cls.__name__}"]).model_settings())
    assert type(model.loss) is WithSmoothness
    assert (model.loss.smooth_weight, model.loss.intra_weight) == (weight, theirs.loss.intra_weight)
    if cls is Smoothed:  # The recipe chose this class, which wins over a default.
        assert type(model.postprocessor) is Voting
    assert type(cls(4, 4, loss={"intra_weight": 3}).loss) is WithSmoothness


@pytest.mark.parametrize(
    "build",
    [
        lambda: Smoothed(4, 4, hidden_dim=8, top_k=3),
        lambda: Wider(4, 4, half_dim=6, layer=Halving, top_k=3),
        lambda: Voted(4, 4, 8, top_k=3),
        lambda: WithOwnRate(4, 4, lr=0.2, top_k=3, dummies=2),
    ],
    ids=["own default part", "own argument", "fixed part", "own short name"],
)
def test_a_subclass_opens_as_it_was_built(build, tmp_path):
    (model := build()).save_pretrained(tmp_path / "saved")
    again = load(tmp_path / "saved")
    assert again.hparams == model.hparams and again.postprocessor.top_k == 3
    assert type(again.postprocessor) is type(model.postprocessor)


def test_a_subclass_that_fixes_another_value_than_was_stored_is_refused(tmp_path):
    def define(sigmas):
        class Fixed(DDCNet):
            def __init__(self, video_dim):
                super().__init__(video_dim, hidden_dim=8, sigmas=sigmas)

        return Fixed

    (before := define(9.0))(4).save_pretrained(tmp_path / "saved")
    assert type(load(tmp_path / "saved")) is before
    after = define(3.0)
    with pytest.raises(InputError, match=r"sigmas=9.0 \(here 3.0\)"):
        assert type(load(tmp_path / "saved")) is after
