import errno
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml

from vmr_zoo import DDCNet, DRNet
from vmr_zoo.data.synthetic import write_synthetic_data

RECIPES = {"drnet_small": DRNet, "ddcnet_small": DDCNet}


def weights(version, recipe="drnet_small", name="last"):
    return torch.load(f"runs/{recipe}/version_{version}/{name}.ckpt")["state_dict"]


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_seed_alone_decides_the_weights(recipe, tiny):
    for seed, workers in [(1, 0), (1, 1), (2, 0)]:
        tiny("fit", f"--seed_everything={seed}", f"--data.num_workers={workers}", recipe=recipe)
    assert same(weights(0, recipe), weights(1, recipe)) and not same(weights(0, recipe), weights(2, recipe))


@pytest.mark.parametrize(
    ("epoch", "workers"), [(1, 0), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(0, 0), (2, 1)])]
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_resuming_gives_the_weights_of_never_stopping(recipe, epoch, workers, tiny, monkeypatch):
    flags = "--trainer.max_epochs=3", f"--data.num_workers={workers}"
    tiny("fit", *flags, "--seed_everything=5", recipe=recipe)

    def stop(model, batch, index):
        if (model.current_epoch, index) == (epoch, 1):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RECIPES[recipe], "on_train_batch_start", stop)
        tiny("fit", *flags, "--seed_everything=5", recipe=recipe, status=1)
    tiny("fit", *flags, f"--ckpt_path=runs/{recipe}/version_1/last.ckpt", recipe=recipe)
    assert not same(weights(0, recipe), weights(1, recipe))
    for name in ("last", "best"):
        assert same(weights(0, recipe, name), weights(2, recipe, name))


def test_a_write_that_is_cut_short_leaves_the_checkpoint_before_it(tiny, monkeypatch):
    save = torch.save

    def dying(checkpoint, file):
        if checkpoint["epoch"] == 1:
            file.write(b"the first bytes")
            raise OSError(errno.EIO, "The disk has gone")
        save(checkpoint, file)

    monkeypatch.setattr(torch, "save", dying)
    assert "The disk has gone" in tiny("fit", "--trainer.max_epochs=2", status=1).err
    assert [torch.load(f"runs/drnet_small/version_0/{name}.ckpt")["epoch"] for name in ("best", "last")] == [0, 0]


# Every file takes its time, in its draft and before the next, so that training runs ahead and kills land in between.
ON_A_SLOW_DISK = """
import pathlib, sys, threading, time
from vmr_zoo.cli import main

def replace(draft, path, replace=pathlib.Path.replace):
    delay = 0.05 * (threading.current_thread() is not threading.main_thread())
    time.sleep(delay), replace(draft, path), time.sleep(delay / 2)

pathlib.Path.replace = replace
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_ten_kills_during_writes_lose_nothing(vmr_zoo, data_folder):
    def run(command, root, *flags):
        result = vmr_zoo(command, *options, f"--trainer.default_root_dir=runs/{root}", *flags)
        assert result.status == 0, result.err
        return Path(result.err.partition("Writing to ")[2].split()[0])

    options = ["--config=drnet_small", f"--data.root={data_folder}", "--data.prefetch=true", "--model.hidden_dim=16"]
    options += ["--trainer.max_epochs=12", "--data.batch_size=6", "--model.warmup_steps=4", "--trainer.accelerator=cpu"]
    whole, rng = run("fit", "whole"), random.Random(0)
    for kill in range(10):
        killed, drafts, wanted = Path(f"runs/{kill}/version_0"), set(), rng.randint(2, 10)
        command = [sys.executable, "-c", ON_A_SLOW_DISK, "fit", *options, f"--trainer.default_root_dir={killed.parent}"]
        with subprocess.Popen(command) as process:
            while len(drafts) < wanted and process.poll() is None:
                drafts |= {*killed.glob(".*.ckpt")}
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.25))
            process.kill()
        assert not json.loads((killed / "run.json").read_text())["finished"]
        if (killed / "best.ckpt").exists():
            scored = run("validate", "scored", f"--ckpt_path={killed}/best.ckpt")
            assert all(x.read_text() == (scored / x.name).read_text() for x in killed.glob("val_*"))

        resumed = run("fit", kill, f"--ckpt_path={killed}/last.ckpt")
        assert all(same(weights(1, kill, name), weights(0, "whole", name)) for name in ("best", "last"))
        assert all(x.read_text() == (resumed / x.name).read_text() for x in whole.glob("val_*"))


@pytest.mark.parametrize(("recipe", "term"), [("drnet_small", "text"), ("ddcnet_small", "alignment")])
def test_a_loss_that_is_not_finite_is_named_and_spoils_no_checkpoint(recipe, term, tiny, monkeypatch):
    cls, method, steps = RECIPES[recipe], "losses" if recipe == "drnet_small" else "reconstructor_terms", []
    original = getattr(cls, method)

    def poisoned(model, *arguments):
        terms, step = original(model, *arguments), model.trainer.fit_loop.total_batch_idx
        steps.append(step)
        return terms | {term: terms[term] * torch.nan} if step == 6 and term in terms else terms

    monkeypatch.setattr(cls, method, poisoned)
    flags = "--trainer.max_epochs=3", "--data.batch_size=2"
    assert f"not finite: {term}." in tiny("fit", *flags, recipe=recipe, status=1).err
    assert max(steps) == 8
    assert all(x.isfinite().all() for x in weights(0, recipe).values())


def test_weights_that_a_gradient_spoilt_are_not_saved(tiny, monkeypatch):
    def poison(model):
        if model.trainer.is_last_batch:
            next(model.parameters()).grad.fill_(torch.nan)

    monkeypatch.setattr(DRNet, "on_after_backward", poison)
    assert "weights that are not finite" in tiny("fit", status=1).err
    assert all(x.isfinite().all() for x in weights(0).values())


def test_a_run_records_what_it_depends_on(tiny, data_folder):
    def fit():
        tiny("fit")
        return json.loads(max(Path("runs").rglob("run.json")).read_text())

    first, train = fit(), data_folder / "train.jsonl"
    assert (first["finished"], first["scan_backends"], first["versions"]["torch"]) == (True, ["cpu"], torch.__version__)
    train.write_bytes(train.read_bytes().replace(b"\n", b"\r\n"))
    assert fit()["annotations"] == first["annotations"]
    train.write_text(train.read_text().replace("dog", "cat", 1))
    assert [split for split, x in fit()["annotations"].items() if x != first["annotations"][split]] == ["train"]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_fine_tuning_starts_afresh_from_a_checkpoints_weights(recipe, tiny, tmp_path):
    tiny("fit", "--trainer.max_epochs=2", recipe=recipe)
    write_synthetic_data(tmp_path / "other", videos=(4, 2, 2), video_dim=12, text_dim=8, seed=1)
    flags = f"--init_from=runs/{recipe}/version_0/last.ckpt", "--data.root=other"
    tiny("fit", *flags, "--model.lr=0", recipe=recipe)
    tiny("fit", *flags, recipe=recipe)
    assert same(weights(0, recipe), weights(1, recipe)) and not same(weights(0, recipe), weights(2, recipe))
    assert torch.load(f"runs/{recipe}/version_2/last.ckpt")["epoch"] == 0
    assert "hidden_dim=16 (here 8)" in tiny("fit", *flags, "--model.hidden_dim=8", recipe=recipe, status=1).err


@pytest.mark.slow
def test_the_config_of_a_resumed_run_tests_that_runs_checkpoint(tiny, vmr_zoo):
    tiny("fit")
    tiny("fit", "--trainer.max_epochs=2", "--ckpt_path=runs/drnet_small/version_0/last.ckpt")
    assert "version_1/best.ckpt" in vmr_zoo("test", "--config=runs/drnet_small/version_1/config.yaml").err


@pytest.mark.slow
def test_a_resumed_run_keeps_its_seed_and_its_config_starts_afresh(tiny, vmr_zoo):
    tiny("fit", "--seed_everything=3")
    resume = "--trainer.max_epochs=2", "--ckpt_path=runs/drnet_small/version_0/last.ckpt"
    tiny("fit", *resume)
    config = Path("runs/drnet_small/version_1/config.yaml")
    assert yaml.safe_load(config.read_text())["seed_everything"] == 3
    assert "Epoch 0" in vmr_zoo("fit", "--config", config).err
    assert "just one of them" in tiny("fit", *resume, "--init_from=runs/drnet_small/version_0/best.ckpt", status=1).err


@pytest.mark.slow
def test_a_run_resumed_on_other_data_inherits_no_best_score(tiny, tmp_path):
    tiny("fit")
    write_synthetic_data(tmp_path / "other", videos=(4, 1, 1), video_dim=12, text_dim=8, seed=1)
    flags = "--trainer.max_epochs=2", "--ckpt_path=runs/drnet_small/version_0/last.ckpt", "--data.root=other"
    assert "validated on other queries" in tiny("fit", *flags).err
    assert same(weights(1, name="best"), weights(1))


@pytest.mark.slow
def test_an_overlay_is_never_undone_by_a_checkpoint(tiny, repository):
    tiny("fit")
    overlay = "--config", repository / "recipes/ablations/drnet_b1.yaml"
    assert "cross_attention=True (here False)" in tiny("test", *overlay, status=1).err
    tiny("fit", *overlay, "--init_from=runs/drnet_small/version_0/best.ckpt")
    assert {x.split(".")[2] for x in weights(0).keys() - weights(1).keys()} == {"attention"}


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--trainer.max_steps=2", "--trainer.val_check_interval=2"])
def test_divergence_is_caught_in_the_middle_of_an_epoch(flag, tiny):
    assert "not finite" in tiny("fit", "--model.lr=1e30", "--data.batch_size=2", flag, status=1).err
    assert all(x.isfinite().all() for x in weights(0).values())
