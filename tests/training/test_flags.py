"""The forms in which a command line may give a model and its settings."""

import sys
from pathlib import Path

import pytest
import yaml

from vmr_zoo import InputError, load
from vmr_zoo.settings import flattened
from vmr_zoo.training.cli import RecipeCLI

RECIPE = ["--config=drnet_small", "--data.root=data"]
LAYER = "vmr_zoo.components.TransformerLayer"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs").mkdir()
    Path("configs/model.yaml").write_text("{class_path: vmr_zoo.DRNet, init_args: {lr: 0.25}}")
    Path("configs/overlay.yaml").write_text("model: model.yaml")
    Path("empty.yaml").touch()
    Path("numbered.yaml").write_text("1: 2")


def settings_of(*flags):
    (cli := RecipeCLI("fit", [*RECIPE, *flags])).choose_settings()
    return flattened(cli.settings) | {"model": cli.layers.model_class.__name__}


@pytest.mark.parametrize(
    "flags",
    [
        ["--model.lr", "2.5e-1"],
        ["--model.init_args.lr=0.25"],
        ["--model.dict_kwargs.lr=0.25"],
        ["--model.optimizer.lr=0.25"],
        ["--model.init_args.optimizer.init_args.lr=0.25"],
        ["--model.init_args={lr: 0.25}"],
        ["--model={init_args: {lr: 0.25}}"],
        ["--model=configs/model.yaml"],
        ["--config=configs/overlay.yaml"],
        ["--config={model.init_args.lr: 0.25}"],
        ["--config={model: {init_args.lr: 0.25}}"],
        ["--model.lr=1", "--model.init_args.lr=2", "--model.lr=0.25"],
        ["--model.lr=1", "--model=configs/model.yaml"],
    ],
    ids=" ".join,
)
def test_each_form_changes_the_one_setting(flags):
    assert settings_of(*flags) == settings_of() | {"optimizer.lr": 0.25}


def test_a_later_flag_keeps_the_class_that_an_earlier_one_chose():
    found = settings_of("--model=UniVTG", "--model={hidden_dim: 16}")
    assert (found["model"], found["hidden_dim"]) == ("UniVTG", 16)


def test_a_short_name_leads_to_the_settings_of_its_part():
    found = settings_of("--model.noise_loss=vmr_zoo.losses.DMILoss", "--model.noise_loss.init_args.form=determinant")
    assert (found["loss.noise_loss"], found["loss.noise_loss.form"]) == ("vmr_zoo.losses.DMILoss", "determinant")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model", "--model needs a value"),
        ("--model.round_to --trainer.max_epochs=1", "--model.round_to needs a value"),
        ("--model=null", "model must be a class"),
        ("--model=DRNt", "no model of that name"),
        ("--model=vmr_zoo.InputError", "it is no MomentModel"),
        ("--model.init_args=3", "model.init_args must hold settings"),
        ("--model.lr -1", "lr must not be negative"),
        ("--model.voting=flase", "voting must be bool"),
        ("--model.layer.expnd=2", "Did you mean expand?"),
        ("--model.video_dim=3", "is read from the data"),
        ("--seed_everything -1", "The seed must be in"),
        ("--config=empty.yaml", "empty.yaml must hold settings"),
        ("--config=numbered.yaml", "Key must be a string"),
    ],
)
def test_a_malformed_flag_is_one_message(flags, message, vmr_zoo):
    result = vmr_zoo("fit", *RECIPE, *flags.split())
    (line,) = result.err.splitlines()
    assert result.status == 1 and line.startswith("error: ") and message in line


@pytest.mark.parametrize("name", ["lr", "weight_decay", "optimizer.lr"])
def test_a_replaced_optimiser_takes_no_settings(name, tiny):
    assert "--optimizer replaces" in tiny("fit", "--optimizer=SGD", f"--model.{name}=0.1", status=1).err
    assert not Path("runs").exists()


def test_a_flag_may_be_for_a_part_that_the_checkpoint_alone_has(tiny):
    tiny("fit", f"--model.layer={LAYER}", "--model.span_map_weight=1", "--model.alignment_dim=4")
    tiny("test", "--model.evidence_weight=0.5", "--model.alignment_dim=4")
    config = flattened(yaml.safe_load(Path("runs/drnet_small/version_1/config.yaml").read_text()))
    assert (config["model.layer"], config["model.head.evidence_weight"]) == (LAYER, 0.5)
    tiny("fit", "--init_from=runs/drnet_small/version_0/best.ckpt", "--model.layer.heads=2")
    assert load("runs/drnet_small/version_2/best.ckpt").hparams.layer["init_args"]["heads"] == 2


@pytest.mark.parametrize("version", [1, 2])
def test_strict_refuses_a_part_before_it_is_imported(version, tmp_path, monkeypatch):
    Path("never_imported.py").write_text("class Layer: ...")
    monkeypatch.syspath_prepend(tmp_path)
    config = {"format_version": version, "model": {"class_path": "vmr_zoo.DRNet", "layer": "never_imported.Layer"}}
    Path("theirs.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="strict mode refuses it"):
        RecipeCLI("fit", [*RECIPE, "--config=theirs.yaml", "--strict"]).open()
    assert "never_imported" not in sys.modules


@pytest.mark.parametrize("recipe", ["drnet_small", "ddcnet_plus_small", "qd_detr_small denoise", "fixed_span"])
def test_the_printed_config_is_whole_and_prints_itself(recipe, vmr_zoo):
    flags = [*(f"--config={name}" for name in recipe.split()), "--data.root=data"]
    Path("printed.yaml").write_text(printed := vmr_zoo("fit", *flags, "--print_config").out)
    assert printed and vmr_zoo("fit", "--print_config", *flags).out == printed
    assert yaml.safe_load(vmr_zoo("fit", "--config=printed.yaml", "--print_config").out) == yaml.safe_load(printed)


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--help", "--model.help"),
        ("--print_config=skip_null", "seed_everything: 0"),
        ("--model.help DRNet", "lr: optimizer.lr"),
        ("--model.help vmr_zoo.components.CIO", "state_dim: 16"),
        ("--config ddcnet_small --model.help", "proposals: 5"),
    ],
)
def test_help_needs_no_data(flags, shown, vmr_zoo):
    result = vmr_zoo("fit", *flags.split())
    assert result.status == 0 and shown in result.out
