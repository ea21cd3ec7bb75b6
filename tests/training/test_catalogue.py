"""Recipes by name, from a folder that has none."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from vmr_zoo import InputError, catalogue, evaluate, from_recipe, load

TINY = {"model.hidden_dim": 16, "trainer.max_epochs": 1, "trainer.accelerator": "cpu", "trainer.log_every_n_steps": 1}


def test_no_two_packaged_files_share_a_name(repository):
    assert sorted(catalogue.packaged().values()) == sorted((repository / "recipes").rglob("*.yaml"))


@pytest.mark.parametrize(
    "flags",
    [
        "--config drnet_small --config drnet_a1",
        "--config=recipes/drnet_small.yaml -c ./recipes/ablations/drnet_a1.yaml",
        '--config drnet_small --config {"model":{"init_args":{"denoiser_layers":0}}}',
    ],
)
def test_a_recipe_is_found_by_its_name_or_its_path_in_the_repository(flags, vmr_zoo):
    config = yaml.safe_load(vmr_zoo("fit", *flags.split(), "--data.root=x", "--print_config").out)
    assert (config["recipe"], config["model"]["init_args"]["denoiser_layers"]) == ("drnet_small", 0)


def test_a_copy_is_never_overwritten_or_mistaken_for_the_packaged_file(vmr_zoo):
    assert "  drnet_a1 " in (listed := vmr_zoo("recipes").out) and "sweeps:" in listed
    assert vmr_zoo("recipes", "fixed_span").out == "fixed_span.yaml\n"
    Path("fixed_span.yaml").write_text(
        Path("fixed_span.yaml").read_text().replace("recipe: fixed_span", "recipe: mine")
    )
    assert "exists already" in vmr_zoo("recipes", "fixed_span").err

    theirs, mine = (vmr_zoo("fit", f"--config=fixed_span{x}", "--data.root=x", "--print_config") for x in ("", ".yaml"))
    assert "recipe: mine" in mine.out and "recipe: fixed_span" in theirs.out and "give fixed_span.yaml" in theirs.err
    assert vmr_zoo("recipes", "denoise", "--out=recipes/overlays").status == 0
    assert catalogue.find_config("recipes/overlays/denoise.yaml") == Path("recipes/overlays/denoise.yaml")


@pytest.mark.parametrize("name", ["drnet_smal", "recipes/drnet_smal.yaml", "mine/drnet_small.yaml"])
def test_a_mistyped_config_is_named_before_torch_loads(name, tmp_path):
    code = f"import sys; from vmr_zoo.cli import main; main(['fit', '--config', '{name}']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "Did you mean drnet_small?" in done.stderr and "torch" not in done.stdout.split()


@pytest.mark.filterwarnings("error:.*directory .* exists", "ignore:.*(many workers|LeafSpec)")
def test_one_call_gives_the_run_of_the_command_line(vmr_zoo, data_folder):
    model, data, trainer = from_recipe("drnet_small", "drnet_a2", root=data_folder, settings=TINY)
    trainer.fit(model, data)
    answers = trainer.predict(model, data)

    options = ["--config=drnet_small", "--config=drnet_a2", f"--data.root={data_folder}"]
    vmr_zoo("fit", *options, *(f"--{name}={value}" for name, value in TINY.items()))
    vmr_zoo("test", *options)
    theirs = evaluate("runs/drnet_small/version_2/predictions.jsonl", data_folder / "test.jsonl")
    assert evaluate(answers, data_folder / "test.jsonl") == evaluate(answers, data.annotations("test")) == theirs
    assert load("runs/drnet_small/version_0/best.ckpt").hparams.feedback_layers == 0
    assert "repeats" in vmr_zoo("report", "runs/drnet_small", "--split=val").err  # The two fits are one seed.
    for wrong in (data, ["labels.jsonl"], 2 * data.annotations("test")):
        with pytest.raises(InputError):
            evaluate(answers, wrong)


@pytest.mark.parametrize("recipe", ["drnet_small", "ddcnet_small", "query_only"])
@pytest.mark.parametrize("own", [True, False], ids=["own optimiser", "SGD"])
def test_lightnings_optimizer_flags_set_the_rate_of_each_epoch(recipe, own, tiny):
    flags = ["--model.lr=0.008"] if own else ["--optimizer=SGD", "--optimizer.lr=0.008"]
    flags += ["--lr_scheduler=StepLR", "--lr_scheduler.step_size=1", "--lr_scheduler.gamma=0.5"]
    tiny("fit", *flags, "--trainer.max_epochs=2", "--trainer.log_every_n_steps=1", recipe=recipe)
    rates = pd.read_csv(f"runs/{recipe}/version_0/metrics.csv").dropna(subset="pace/lr").groupby("epoch")["pace/lr"]
    assert rates.first().tolist() == pytest.approx([0.008, 0.004])
    states = torch.load(f"runs/{recipe}/version_0/last.ckpt")["optimizer_states"]
    assert ["momentum" in x["param_groups"][0] for x in states] == [not own] * (1 + (recipe == "ddcnet_small"))
    assert states[-1]["param_groups"][0]["lr"] == pytest.approx(0.002)


@pytest.mark.parametrize("recipe", ["drnet_small", "ddcnet_small"])
def test_a_plateau_lowers_the_rate_and_resuming_needs_the_same_optimiser(recipe, tiny):
    plateau = {"monitor": "val/mAP", "patience": 0, "threshold": 1000, "threshold_mode": "abs"}
    flags = ["--optimizer=SGD", "--optimizer.lr=0.01", "--lr_scheduler=ReduceLROnPlateau"]
    flags += [f"--lr_scheduler.{name}={value}" for name, value in plateau.items()]
    tiny("fit", *flags, recipe=recipe)
    resume = [f"--ckpt_path=runs/{recipe}/version_0/last.ckpt", "--trainer.max_epochs=4"]
    assert "Give --optimizer torch.optim.SGD" in tiny("fit", *resume, recipe=recipe, status=1).err
    tiny("fit", *flags, *resume, recipe=recipe)
    assert pd.read_csv(f"runs/{recipe}/version_1/metrics.csv")["pace/lr"].min() < 0.002


def test_a_saved_folder_is_scored_and_fine_tuned_as_its_checkpoint_is(tiny):
    fit = tiny("fit", recipe="ddcnet_small")
    assert "Device: cpu" in fit.err and "Precision: 32-true" in fit.err and fit.err.count("Scan back end: cpu") == 1
    checkpoint = "runs/ddcnet_small/version_0/best.ckpt"
    load(checkpoint).save_pretrained("saved")
    for path in (checkpoint, "saved"):
        tiny("test", f"--ckpt_path={path}", recipe="ddcnet_small")
        tiny("fit", f"--init_from={path}", recipe="ddcnet_small")
    for first, name in [(1, "predictions.jsonl"), (2, "val_queries.csv")]:
        ours, theirs = (Path(f"runs/ddcnet_small/version_{n}", name).read_text() for n in (first, first + 2))
        assert ours == theirs
    assert "with --init_from" in tiny("fit", "--ckpt_path=saved", recipe="ddcnet_small", status=1).err
