"""Two CPU processes, started by Lightning or by torchrun."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from vmr_zoo import CGDETR, DDCNet, DRNet
from vmr_zoo.annotations import read_predictions
from vmr_zoo.data import MomentDataModule

pytestmark = pytest.mark.slow


@pytest.fixture
def odd_folder(data_folder):
    """Eleven queries to train on, three to validate and five to test."""
    for path in data_folder.glob("*.jsonl"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    return data_folder


def scores(run, split):
    table = pd.read_csv(run / "metrics.csv").filter(like=f"{split}/").dropna(how="all")
    return table.drop(columns="val/loss", errors="ignore").iloc[-1].to_dict()  # A contrastive loss depends on batches.


def assert_same_answers(path, other):
    for ours, theirs in zip(read_predictions(path), read_predictions(other), strict=True):
        assert ours.qid == theirs.qid
        np.testing.assert_allclose(ours.moments, theirs.moments, atol=2e-4)
        np.testing.assert_allclose(ours.saliency or [], theirs.saliency or [], atol=1e-5)


@pytest.mark.parametrize(("recipe", "torchrun"), [("drnet_small", False), ("ddcnet_small", True)])
def test_two_processes_train_and_score_as_one_does(recipe, torchrun, vmr_zoo, repository, odd_folder):
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", odd_folder, "--data.batch_size=2"]

    def in_two(command, *flags):
        port = f"--master-port={find_free_network_port()}"
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", port] * torchrun
        flags += "--config", repository / "recipes/overlays/ddp.yaml", "--trainer={accelerator: cpu, devices: 2}"
        arguments = [sys.executable, *launcher, "-m", "vmr_zoo", command, *options, *flags]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done

    fit = in_two("fit", "--trainer.max_epochs=2")
    assert fit.stderr.count("Epoch 1: val") == 1
    runs = [Path("runs", recipe, f"version_{number}") for number in range(5)]
    assert in_two("test").stdout.count("test/mIoU") == 1
    in_two("predict")
    assert vmr_zoo("test", *options).status == 0
    assert vmr_zoo("validate", *options, "--ckpt_path", runs[0] / "last.ckpt").status == 0

    assert sorted(runs[0].parent.iterdir()) == runs
    assert scores(runs[0], "val") == pytest.approx(scores(runs[4], "val"), abs=1e-4)
    assert scores(runs[1], "test") == pytest.approx(scores(runs[3], "test"))
    assert len(read_predictions(runs[3] / "predictions.jsonl")) == 5
    for run in runs[1:3]:
        assert_same_answers(run / "predictions.jsonl", runs[3] / "predictions.jsonl")


def test_two_processes_predict_a_single_query(repository, data_folder, tmp_path):
    (data_folder / "test.jsonl").write_text((data_folder / "test.jsonl").read_text().splitlines()[0])
    options = ["--config", repository / "recipes/fixed_span.yaml", "--data.root", data_folder]
    command = [sys.executable, "-m", "vmr_zoo", "predict", *options, "--trainer={accelerator: cpu, devices: 2}"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    assert len(read_predictions(tmp_path / "runs/fixed_span/version_0/predictions.jsonl")) == 1


class SaveWeights(Callback):
    def on_train_start(self, trainer, model):
        self.before = {name: x.detach().clone() for name, x in model.named_parameters()}

    def on_train_end(self, trainer, model):
        after = {name: x.detach() for name, x in model.named_parameters()}
        torch.save((self.before, after), Path(trainer.default_root_dir, f"{trainer.global_rank}.pt"))


@pytest.mark.parametrize("model", ["DRNet", "DDCNet", "CGDETR"])
def test_the_processes_keep_the_same_weights(model, odd_folder, tmp_path):
    script = shutil.copy(__file__, tmp_path)
    subprocess.run([sys.executable, script, model, odd_folder], cwd=tmp_path, check=True, timeout=300)
    (before, first), (_, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    unchanged = [name for name in first if torch.equal(before[name], first[name])]
    # A DETR's first decoder layer starts from zeros, so its attention among queries has nothing to choose from.
    assert [name for name in unchanged if "decoder.layers.0.own." not in name] == []


if __name__ == "__main__":
    data = MomentDataModule(sys.argv[2], batch_size=3)
    model = {"DRNet": DRNet, "DDCNet": DDCNet, "CGDETR": CGDETR}[sys.argv[1]](data.video_dim, data.text_dim, 16)
    Trainer(accelerator="cpu", devices=2, max_epochs=2, logger=False, callbacks=SaveWeights()).fit(model, data)
