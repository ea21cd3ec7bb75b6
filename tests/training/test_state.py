"""What a run says of itself is true, however it ended."""

import errno
import json
import os
import shutil
import signal
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import CSVLogger

from vmr_zoo import UniVTG, evaluate, from_recipe
from vmr_zoo.annotations import read_annotations
from vmr_zoo.cli import main
from vmr_zoo.data.synthetic import write_synthetic_data

RUNS = Path("runs/univtg_small")


@pytest.fixture
def run(tiny):
    return lambda *flags, **options: tiny(*flags, recipe="univtg_small", **options)


@pytest.fixture
def terminated(run, monkeypatch):
    """A `fit` of two epochs that gets SIGTERM in a hook of the second."""

    def fit(*flags, hook="on_train_batch_start"):
        def terminate(model, *_):
            if model.current_epoch == 1:
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch:
            patch.setattr(UniVTG, hook, terminate)
            return run("fit", "--trainer.max_epochs=2", *flags, status=143)

    return fit


@pytest.fixture
def report(vmr_zoo):
    def table(*flags):
        result = vmr_zoo("report", "runs", "--format=csv", *flags)
        return pd.read_csv(StringIO(result.out)), result.err

    return table


def test_sigterm_fails_the_run_and_gives_the_command_that_finishes_it(run, terminated, vmr_zoo):
    command = terminated().err.partition("Resume it with: vmr-zoo ")[2].split()
    assert f"`fit --ckpt_path {RUNS}/version_0/last.ckpt`" in run("test", status=1).err
    assert vmr_zoo(*command).status == 0
    said = run("test").err
    assert "version_1/best.ckpt" in said and "unfinished" not in said
    run("fit", "--trainer.max_epochs=2")
    resumed, whole = (torch.load(RUNS / f"version_{n}/last.ckpt")["state_dict"] for n in (1, 3))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.slow
def test_a_run_stopped_after_its_last_epoch_can_be_finished(run, terminated):
    terminated(hook="on_train_epoch_end")
    assert torch.load(RUNS / "version_0/last.ckpt")["epoch"] == 1
    run("fit", "--trainer.max_epochs=2", f"--ckpt_path={RUNS}/version_0/last.ckpt")
    assert "version_1/best.ckpt" in run("test").err


@pytest.mark.slow
def test_sigterm_that_also_ends_the_workers_is_no_crash(run, monkeypatch):
    def terminate(model, *_):
        signal.raise_signal(signal.SIGTERM)
        raise RuntimeError("DataLoader worker (pid 1) is killed by signal: Terminated.")

    monkeypatch.setattr(UniVTG, "on_train_batch_start", terminate)
    assert "Resume it with" in run("fit", status=143).err


def test_an_unfinished_seed_is_passed_over_and_named(run, terminated, report):
    run("fit", "--trainer.max_epochs=2")
    terminated("--seed_everything=1")
    said = run("test").err
    assert f"Passed over, as unfinished: {RUNS}/version_1" in said and "version_0/best.ckpt" in said
    assert "No finished run of this recipe with seed_everything=1" in run("test", "--seed_everything=1", status=1).err

    assert "is unfinished" in run("test", f"--ckpt_path={RUNS}/version_1/best.ckpt").err
    run("test", f"--ckpt_path={shutil.copy(RUNS / 'version_1/best.ckpt', 'copy.ckpt')}")
    for split in ("val", "test"):
        table, said = report(f"--split={split}")
        assert table["seeds"].tolist() == [1] and "version_1" in said
    assert "version_3" in said and "version_4" in said
    shutil.rmtree(RUNS / "version_1")
    assert "version_3" in report()[1]


@pytest.mark.slow
def test_a_seed_chooses_its_own_checkpoint(run, vmr_zoo):
    for seed in (0, 1):
        run("fit", f"--seed_everything={seed}")
    assert "version_0/best.ckpt" in run("test", "--seed_everything", "0").err
    assert "version_1/best.ckpt" in run("test").err
    assert "version_1/best.ckpt" in vmr_zoo("test", f"--config={RUNS}/version_0/config.yaml", "--seed_everything=1").err
    said = run("test", "--seed_everything=0", f"--ckpt_path={RUNS}/version_1/best.ckpt").err
    assert "trained with the seed 1" in said


@pytest.mark.slow
def test_a_fold_chooses_its_own_checkpoint(run):
    for fold in (0, 1):
        run("fit", f"--data.fold={fold}")
    assert "version_0/best.ckpt" in run("test", "--data.fold=0").err


@pytest.mark.slow
def test_a_small_number_and_an_emoji_are_values_like_any_other(vmr_zoo, data_folder, report, monkeypatch):
    monkeypatch.setattr("vmr_zoo.training.sweeps.subprocess", InProcess)
    command = ["${env}", "${interpreter}", "-m", "vmr_zoo", "fit", "--config=univtg_small", "${args}"]
    sweep = {"method": "grid", "command": command, "parameters": {"model.lr": {"values": [1e-5]}}}
    Path("small.json").write_text(json.dumps(sweep))
    flags = "--trainer.max_epochs=1", "--trainer.enable_progress_bar=false", "--model.hidden_dim=16"
    result = vmr_zoo("sweep", "small.json", "--test", "--data.root", data_folder.rename("films 🎬"), *flags)
    assert result.status == 0, result.err
    assert report("--cost")[0]["minutes"].notna().tolist() == [True]


class InProcess:
    @staticmethod
    def run(command, check):
        main(command[3:])


def test_a_full_disk_is_one_message(run, monkeypatch):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(model):
        model.trainer.strategy.checkpoint_io.wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))

    try:
        with monkeypatch.context() as patch:
            patch.setattr(UniVTG, "on_validation_epoch_start", lambda model: model.global_step and fill(model))
            said = run("fit", "--trainer.num_sanity_val_steps=0", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said.splitlines()[-1].endswith("version_0/best.ckpt: File too large.")
    assert torch.load(RUNS / "version_0/last.ckpt")["global_step"] == 0
    assert not list((RUNS / "version_0").glob(".*"))

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(CSVLogger, "save", full)
    assert run("fit", status=1).err.splitlines()[-1] == "error: Cannot write a file: No space left on device."


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model=mine.Model", "Cannot use the class mine.Model: No module named 'absent_package'"),
        ("--data=nowhere.Data", "Cannot use the class nowhere.Data: No module named 'nowhere'"),
        ("--model=typo.Model", "Cannot use the class typo.Model: invalid syntax (typo.py, line 1)"),
        ("--model=absent.yaml", "Cannot read absent.yaml: No such file"),
    ],
)
def test_a_class_that_does_not_import_gives_its_error(flag, message, vmr_zoo, tmp_path, monkeypatch):
    Path("mine.py").write_text("import absent_package")
    Path("typo.py").write_text("def f(:")
    monkeypatch.syspath_prepend(tmp_path)
    result = vmr_zoo("fit", "--config=univtg_small", flag)
    assert result.status == 1 and result.err.startswith(f"error: {message}")


def test_a_name_in_place_of_a_list_shows_how_to_write_the_list(vmr_zoo):
    result = vmr_zoo("fit", "--config=univtg_small", "--data.root=data", "--data.video_features=feats")
    assert result.status == 1 and result.err.startswith("error: video_features: Expected a list in brackets")


def test_one_video_is_too_few_and_a_label_is_no_formula(run, vmr_zoo, report, tmp_path):
    write_synthetic_data(tmp_path / "one", videos=(2, 1, 1), video_dim=12, text_dim=8)
    for name in ("=SUM(A1)", "a=b"):
        run("fit", "--data.root=one", f"--recipe={name}")
    table, said = report()
    assert table["run"].tolist() == ["'=SUM(A1)", "a=b"]
    assert table.loc[1, ["difference", "low", "high"]].isna().tolist() == [False, True, True]
    assert "one video, which is too few to tell" in said
    assert "+0.00 (too few videos to tell)" in vmr_zoo("report", "runs").out


@pytest.mark.filterwarnings("ignore:1 of")
def test_the_labelled_queries_of_a_split_are_scored_and_reported(run, data_folder, write_jsonl, report):
    def unlabel(split, count):
        rows = [json.loads(line) for line in (data_folder / f"{split}.jsonl").read_text().splitlines()]
        bare = [{name: row[name] for name in ("qid", "vid", "query", "duration")} for row in rows[:count]]
        write_jsonl(f"data/{split}.jsonl", bare + rows[len(bare) :])

    unlabel("val", 1)
    unlabel("test", 1)
    run("fit")
    assert "Nothing was scored" not in run("test").err
    labelled = read_annotations(data_folder / "test.jsonl")[1:]
    expected = evaluate(RUNS / "version_1/predictions.jsonl", labelled, subset=True)["mAP"]
    assert report()[0]["mAP"].tolist() == pytest.approx([expected], abs=1e-3)

    unlabel("val", 99)
    unlabel("test", 99)
    assert "no query of the test split has relevant_windows" in run("test").err
    assert "No validation query has relevant_windows" in run("fit", status=1).err


def test_auto_never_means_a_macs_gpu(data_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("lightning.fabric.accelerators.mps.MPSAccelerator.is_available", lambda: True)
    monkeypatch.setattr("lightning.pytorch.accelerators.mps.MPSAccelerator.is_available", lambda: True)
    for wanted, device in {"auto": "cpu", "mps": "mps"}.items():
        *_, trainer = from_recipe("univtg_small", root=data_folder, settings={"trainer.accelerator": wanted})
        assert trainer.strategy.root_device.type == device
    assert "accelerator: auto" in (RUNS / "version_0/config.yaml").read_text()


def test_a_part_of_a_split_is_named_and_takes_no_whole_runs_place(run, report):
    assert "Only" not in run("fit").err + run("test").err
    assert "Only 4 of the split's 6 queries" in run("predict", "--trainer.limit_predict_batches=1").err
    table, said = report()
    assert [*table["run"]] == ["univtg_small", "univtg_small queries=4"] and "part of the split" in said


def test_a_time_limit_is_named_by_the_run_and_by_the_report(run, report, monkeypatch):
    monkeypatch.setattr(Timer, "time_elapsed", lambda *_: 60 * bool(list(RUNS.glob("*/best.ckpt"))))
    assert "max_time stopped" in run("fit", "--trainer.max_epochs=9", "--trainer.max_time=00:00:00:30").err
    run("test")
    assert "max_time stopped" in report()[1]


def test_flags_are_never_lost_in_silence(run, vmr_zoo):
    run("fit")
    run("fit", "--seed_everything=1")
    run("fit", "--seed_everything=2", "--trainer.check_val_every_n_epoch=2")
    assert "version_2, which wrote no best.ckpt" in run("test").err
    assert "version_0/best.ckpt" in run("test", "--seed", "0").err
    lost = vmr_zoo("test", "--ckpt_path", RUNS / "version_0/best.ckpt", "--config", RUNS / "version_0/config.yaml")
    assert lost.status == 1 and "comes after --ckpt_path" in lost.err
    assert "comes after --data.batch_size 2" in run("test", "--data.batch_size=2", "--config={data.batch_size: 3}").err


def test_a_run_that_resumes_with_other_settings_is_not_pooled(run, report):
    optimizer = "--optimizer=AdamW", "--optimizer.lr=0.001"
    later = *optimizer, "--trainer.max_epochs=2", "--data.batch_size=2"
    run("fit", *optimizer)
    run("fit", *later, "--seed_everything=1")
    resume = f"--ckpt_path={RUNS}/version_0/last.ckpt"
    assert (
        "optimizer.lr=0.001, which would replace 0.1" in run("fit", resume, *later, "--optimizer.lr=0.1", status=1).err
    )
    assert "data.batch_size=4 (here 2)" in run("fit", resume, *later).err
    assert [*report()[0]["seeds"]] == [1, 1, 1]


def test_a_copied_checkpoint_is_known_by_its_weights_and_named_without_its_run(run, report):
    for seed in (0, 1):
        run("fit", f"--seed_everything={seed}", "--trainer.default_root_dir=elsewhere")
        shutil.copy(f"elsewhere/version_{seed}/best.ckpt", "start.ckpt")
        run("fit", f"--seed_everything={seed}", "--init_from=start.ckpt")
    table, said = report()
    assert [*table["seeds"]] == [1, 1] and "No `fit`" not in said
    run("test", "--ckpt_path=start.ckpt")
    assert "No `fit` was found" in report()[1]
