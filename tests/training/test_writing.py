"""Checkpoints that are written while training goes on."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from vmr_zoo import InputError, UniVTG, from_recipe
from vmr_zoo.training import writing
from vmr_zoo.training.callbacks import checkpoints
from vmr_zoo.training.writing import CheckpointWriter, Snapshot

RUN = Path("runs/univtg_small/version_0")


@pytest.fixture
def fit(tiny):
    return lambda *flags, **options: tiny("fit", *flags, recipe="univtg_small", **options)


@pytest.fixture
def disk(monkeypatch):
    """Nothing is written until this is set."""
    ready, save = threading.Event(), torch.save
    monkeypatch.setattr(torch, "save", lambda *x: ready.wait(20) and save(*x))
    yield ready
    ready.set()


@pytest.fixture
def snapshots(monkeypatch):
    taken = []
    monkeypatch.setattr(writing, "Snapshot", lambda *x: taken.append(Snapshot(*x)) or taken[-1])
    return taken


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_snapshot_keeps_its_values_its_ties_and_its_layouts_and_reuses_memory(device):
    network = torch.nn.BatchNorm1d(3, device=device)
    matrix, counts = torch.arange(6.0, device=device).view(2, 3), [1]
    state = {"weights": network.state_dict(), "a": matrix, "tied": matrix.detach(), "turned": matrix.T}
    first = Snapshot(state | {"counts": counts, "sparse": torch.eye(2).to_sparse()})
    matrix += 10
    counts.append(2)
    kept = first.checkpoint()
    assert kept["a"].tolist() == kept["turned"].T.tolist() == [[0, 1, 2], [3, 4, 5]] and kept["counts"] == [1]
    assert kept["tied"] is kept["a"] and kept["turned"].stride() == (1, 3) and kept["sparse"].is_sparse
    assert kept["weights"]._metadata == state["weights"]._metadata
    later = Snapshot(state, first).checkpoint()
    assert later["a"] is kept["a"] and later["a"][0, 0] == 10


def test_a_slow_disk_holds_up_the_third_snapshot_and_files_come_in_order(disk, snapshots, tmp_path):
    writer, x = CheckpointWriter(), torch.zeros(1)

    def save():
        for moment in range(3):
            with writer.deferred(moment):
                for name in (moment, "last"):
                    writer.save_checkpoint({"x": x}, tmp_path / f"{name}.ckpt")
            x.add_(1)

    (thread := threading.Thread(target=save)).start()
    thread.join(0.3)
    assert len(snapshots) <= 2 and not [*tmp_path.glob("[!.]*")]
    disk.set()
    thread.join()
    writer.teardown()
    assert [torch.load(tmp_path / f"{name}.ckpt")["x"] for name in (0, 1, 2, "last")] == [0, 1, 2, 2]
    assert len(snapshots) == 3 and len({id(x.checkpoint()["x"]) for x in snapshots}) == 2


def test_nothing_is_written_after_a_failure(disk, tmp_path):
    writer = CheckpointWriter()
    (tmp_path / "best.ckpt").mkdir()
    with writer.deferred(0):
        for name in ("best", "last"):
            writer.save_checkpoint({}, tmp_path / f"{name}.ckpt")
    disk.set()
    with pytest.raises(InputError, match=r"Cannot write .*best\.ckpt"):
        writer.wait()
    assert [x.name for x in tmp_path.iterdir()] == ["best.ckpt"]


@pytest.mark.parametrize("stop", [None, "SIGTERM", "Ctrl-C", "error"])
def test_training_runs_ahead_of_the_disk_and_ends_with_all_on_it(stop, fit, disk, snapshots, monkeypatch):
    seen = {}

    def start(model, batch, index):
        if (model.current_epoch, index) == (1, 0):
            seen["weights"] = {name: x.clone() for name, x in model.state_dict().items()}
        if (model.current_epoch, index) == (1, 1):
            seen["files"], seen["snapshots"] = [*RUN.glob("[!.]*.ckpt"), *RUN.glob("val_*")], len(snapshots)
            threading.Timer(0.2, disk.set).start()
            if stop == "SIGTERM":
                signal.raise_signal(signal.SIGTERM)
            elif stop:
                raise KeyboardInterrupt if stop == "Ctrl-C" else InputError("A mistake.")

    monkeypatch.setattr(UniVTG, "on_train_batch_start", start)
    said = fit("--trainer.max_epochs=2", status={None: 0, "SIGTERM": 143}.get(stop, 1)).err
    assert not seen["files"] and seen["snapshots"] == 2  # That of the start, and one for both of the epoch's files.
    assert ("Resume it with" in said) == (stop == "SIGTERM")
    assert torch.load(RUN / "last.ckpt")["epoch"] == (0 if stop else 1) and (RUN / "val_queries.csv").is_file()
    for name in ("best", "last") if stop else ():
        torch.testing.assert_close(torch.load(RUN / f"{name}.ckpt")["state_dict"], seen["weights"], rtol=0, atol=0)
    assert not [*RUN.glob(".*")] and not [x for x in threading.enumerate() if x.name.startswith("checkpoints")]


def test_results_that_cannot_be_written_leave_none_of_an_earlier_epoch(fit, monkeypatch):
    write = checkpoints.write_results

    def fail_later(run, *arguments):
        if torch.load(run / "best.ckpt")["epoch"] == 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(run, *arguments)

    monkeypatch.setattr(checkpoints, "write_results", fail_later)
    monkeypatch.setattr(checkpoints.BestCheckpoint, "check_monitor_top_k", lambda *_: True)
    assert "No space left" in fit("--trainer.max_epochs=2", status=1).err
    assert not [*RUN.glob("val_*")] and torch.load(RUN / "last.ckpt")["epoch"] == 0
    monkeypatch.setattr(checkpoints, "write_results", write)
    assert "has no val_predictions.jsonl" in fit("--trainer.max_epochs=2", f"--ckpt_path={RUN}/last.ckpt").err


def test_a_users_own_save_and_a_logger_that_uploads_find_their_files(data_folder, tmp_path, monkeypatch, snapshots):
    monkeypatch.chdir(tmp_path)
    epochs = []
    monkeypatch.setattr(
        CSVLogger, "after_save_checkpoint", lambda _, x: epochs.append(torch.load(x.best_model_path)["epoch"])
    )
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    settings = {"model.hidden_dim": 16, "trainer.max_epochs": 1, "trainer.logger": logger}
    model, data, trainer = from_recipe("univtg_small", root=data_folder, settings=settings)
    trainer.fit(model, data)
    trainer.save_checkpoint("own.ckpt")
    assert set(epochs) == {0} and Path("own.ckpt").is_file() and not snapshots
