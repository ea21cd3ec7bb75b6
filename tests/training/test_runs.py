"""Run folders and checkpoints, through the command line with `drnet_small`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from vmr_zoo import evaluate
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.training.devices import supported_precision

RUNS = Path("runs/drnet_small")


@pytest.fixture
def small(vmr_zoo, repository, data_folder):
    def run(command, *flags, status=0):
        recipe = repository / "recipes/drnet_small.yaml"
        result = vmr_zoo(command, "--config", recipe, "--data.root", data_folder, "--trainer.max_epochs=1", *flags)
        assert result.status == status, result.err
        return result

    return run


def test_fit_then_test_logs_what_evaluate_gives(small, data_folder):
    fit = small("fit", "--model.hidden_dim=16", "--trainer.max_epochs=3")
    assert "this model" in fit.out and "Epoch" not in fit.out
    assert {"config.yaml", "best.ckpt", "last.ckpt", "metrics.csv"} <= {x.name for x in (RUNS / "version_0").iterdir()}
    history = pd.read_csv(RUNS / "version_0/metrics.csv").set_index("epoch")["val/mAP"].dropna()
    assert torch.load(RUNS / "version_0/best.ckpt")["epoch"] == history.idxmax()
    assert torch.load(RUNS / "version_0/last.ckpt")["epoch"] == 2

    result = small("test")
    assert f"Using the checkpoint {RUNS / 'version_0/best.ckpt'}" in result.err
    assert "hidden_dim=16, which replaces the recipe's" in result.err
    scores = evaluate(RUNS / "version_1/predictions.jsonl", data_folder / "test.jsonl")
    logged = pd.read_csv(RUNS / "version_1/metrics.csv").iloc[-1]
    for name in ("R1@0.3", "mIoU", "mAP"):
        assert logged[f"test/{name}"] == pytest.approx(scores[name], abs=1e-4)
        assert f"test/{name} {scores[name]:.2f}" in " ".join(result.out.split())

    small("validate")
    assert evaluate(RUNS / "version_2/val_predictions.jsonl", data_folder / "val.jsonl")["mAP"] == pytest.approx(
        history.max()
    )


def test_the_saved_config_repeats_its_run_and_finds_its_checkpoint(small, vmr_zoo):
    small("fit", "--model.hidden_dim=16", "--seed_everything=3")
    assert vmr_zoo("fit", "--config", RUNS / "version_0/config.yaml").status == 0
    first, second = (torch.load(RUNS / f"version_{n}/last.ckpt")["state_dict"] for n in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "version_0/best.ckpt" in vmr_zoo("validate", "--config", RUNS / "version_0/config.yaml").err


@pytest.mark.slow
def test_the_newest_checkpoint_of_this_recipe_and_data_is_taken(small, data_folder, tmp_path):
    other = shutil.copytree(data_folder, tmp_path / "other")
    for flags in ([], [], ["--recipe=another"], ["--data.root", other], ["--data.fold=0"]):
        small("fit", "--model.hidden_dim=8", *flags)
    assert "version_1/best.ckpt" in small("validate").err


def test_random_weights_are_never_scored(small):
    for command in ("validate", "test", "predict"):
        assert "Run `fit` first" in small(command, status=1).err
    assert not RUNS.exists()


def test_predict_needs_an_unlabelled_test_split_alone_and_obeys_model_flags(small, data_folder, write_jsonl):
    small("fit")
    rows = [json.loads(line) for line in (data_folder / "test.jsonl").read_text().splitlines()]
    write_jsonl("data/test.jsonl", [{k: row[k] for k in ("qid", "vid", "query", "duration")} for row in rows])
    (data_folder / "train.jsonl").unlink()
    (data_folder / "val.jsonl").unlink()
    small("predict", "--ckpt_path", RUNS / "version_0/last.ckpt", "--model.top_k", "2")
    predicted = [json.loads(line) for line in (RUNS / "version_1/predictions.jsonl").read_text().splitlines()]
    assert [(x["qid"], len(x["pred_relevant_windows"])) for x in predicted] == [(row["qid"], 2) for row in rows]


def test_a_checkpoint_that_does_not_fit_is_named(small, tmp_path):
    small("fit")
    write_synthetic_data(tmp_path / "wider", videos=(2, 2, 2), video_dim=20, text_dim=8)
    assert "version_0/best.ckpt was trained on other data" in small("test", "--data.root=wider", status=1).err
    named = f"--ckpt_path={RUNS}/version_0/best.ckpt"
    assert "video_dim=12 (here 20)" in small("test", "--data.root=wider", named, status=1).err
    assert "decoder_layers=2 (here 1)" in small("test", "--model.decoder_layers=1", status=1).err
    assert "centre_video=True (here False)" in small("test", "--model.centre_video=false", status=1).err
    assert "no checkpoint file at none.ckpt" in small("test", "--ckpt_path=none.ckpt", status=1).err
    (path,) = tmp_path.glob("runs/*/version_0/best.ckpt")
    checkpoint = torch.load(path)
    (tmp_path / "truncated.ckpt").write_bytes(path.read_bytes()[:999])
    for name, change in {"Upgrade": {"format_version": 99}, "DDCNet": {"model": "DDCNet"}}.items():
        torch.save(checkpoint | {"vmr_zoo": checkpoint["vmr_zoo"] | change}, tmp_path / f"{name}.ckpt")
    for name in ("truncated", "Upgrade", "DDCNet"):
        assert name in small("test", f"--ckpt_path={name}.ckpt", status=1).err.replace(f"{name}.ckpt", "")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.root=nowhere", "train.jsonl"),
        ("--data.batch_size=0", "batch_size must be positive"),
        ("--model.decoder_layers=-1", "decoder_layers must not be negative"),
        ("--monitor=val/map", "--monitor val/map is not among"),
        ("--format_version=3", "Upgrade"),
        ("--model.dropout=2", "dropout probability"),
        ("--model.hiden_dim=3", "hiden_dim"),
        ("--model.lr=fast", "fast"),
        ("--model.noise_loss.init_args.form=determinant", "needs its class_path"),
        ("--trainer.gradient_clip_algorithm=gentle", "gentle"),
        ("--trainer.precision=bf16-true", "must stay in float32"),
    ],
)
def test_a_wrong_setting_is_one_message(flag, message, small):
    last_line = small("fit", flag, status=1).err.splitlines()[-1]
    assert last_line.startswith("error: ") and message in last_line


def test_forgetting_the_data_is_one_message(vmr_zoo, repository):
    result = vmr_zoo("fit", "--config", repository / "recipes/drnet_small.yaml")
    assert (result.status, result.err) == (1, "error: Give the folder that holds the data, with --data.root DIR.\n")


def test_a_layer_takes_flags_and_a_run_takes_more_callbacks(small):
    flags = "--model.layer.init_args.state_dim=3", "--trainer.callbacks+=ModelCheckpoint"
    small("fit", *flags)
    weights = torch.load(RUNS / "version_0/best.ckpt")["state_dict"]
    assert weights["network.decoder.layers.0.mamba.A_log"].shape[1] == 3
    small("test", *flags)
    small("test")


@pytest.mark.slow
def test_a_resumed_run_keeps_the_best_checkpoint_and_leaves_the_first_run_alone(small):
    small("fit", "--model.lr=0")  # So no later epoch is better.
    before = {path: path.read_bytes() for path in (RUNS / "version_0").iterdir()}
    resume = "--ckpt_path", RUNS / "version_0/last.ckpt"
    assert "has done 1 epochs" in small("fit", *resume, status=1).err
    assert "lr=0.0 (here 0.5)" in small("fit", *resume, "--trainer.max_epochs=3", "--model.lr=0.5", status=1).err

    small("fit", *resume, "--trainer.max_epochs=3")
    assert [torch.load(RUNS / f"version_1/{name}.ckpt")["epoch"] for name in ("best", "last")] == [0, 2]
    assert before == {path: path.read_bytes() for path in (RUNS / "version_0").iterdir()}


def test_a_broken_file_met_by_a_worker_is_one_message(small, data_folder):
    (data_folder / "text/qid7.npz").write_text("broken")
    message = small("fit", "--data.num_workers=1", status=1).err
    assert "error: Cannot read" in message and "qid7.npz" in message and "Traceback" not in message


def test_mixed_precision_gives_way_where_the_cpu_lacks_it(small, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    (tmp_path / "mixed.yaml").write_text("trainer: {precision: bf16-mixed, accelerator: cpu}")
    assert "no fast bf16-mixed" in small("fit", "--config=mixed.yaml").err
    small("fit", "--config=mixed.yaml", "--trainer.precision=bf16-mixed", "--model.hidden_dim=8")
    configs = [yaml.safe_load((RUNS / f"version_{n}/config.yaml").read_text()) for n in (0, 1)]
    assert [config["trainer"]["precision"] for config in configs] == ["32-true", "bf16-mixed"]


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16-mixed"), (False, "16-mixed")])
def test_an_older_gpu_gets_fp16(has_bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert supported_precision("bf16-mixed", "auto") == expected


def test_a_checkpoint_from_before_an_option_is_scored_without_it(vmr_zoo, repository):
    release = repository / "tests/released/d35ab9f"
    checkpoint = torch.load(release / "runs/drnet/version_0/best.ckpt")
    for name in ("neighbour_input", "span_map_weight", "alignment_dim", "evidence_weight", "voting"):
        checkpoint["hyper_parameters"].pop(name, None)
    torch.save(checkpoint, "old.ckpt")
    flags = "--ckpt_path=old.ckpt", f"--data.root={release / 'data'}"
    plain, plus = (vmr_zoo("test", f"--config={recipe}", *flags).out for recipe in ("drnet_small", "drnet_plus_small"))
    assert "test/mAP" in plain and plus == plain
