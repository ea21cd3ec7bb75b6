"""A model knows the data and the code that it was trained with."""

import json
import shutil
import subprocess
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer

from vmr_zoo import InputError, UniVTG, evaluate, load
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.features import video_store
from vmr_zoo.data.provenance import sample_hashes
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.models.callbacks import check_data
from vmr_zoo.training.callbacks import record
from vmr_zoo.training.code import describe_code

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|smaller than the logging)")

RUNS = Path("runs/univtg_small")
OPTIONS = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
LAYER = """
from torch import nn
from {name}_constants import SCALE

class Layer(nn.Module):
    def __init__(self, dim, dropout):
        super().__init__()

    def forward(self, x, mask):
        return SCALE * x
"""


def negate(source, target):
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        np.savez(target / path.name, **{name: -x for name, x in np.load(path).items()})


@pytest.fixture
def root(data_folder):
    """With a second stream, and second text features, as wide as the first."""
    negate(data_folder / "video", data_folder / "other")
    negate(data_folder / "text", data_folder / "other_text")
    return data_folder


@pytest.fixture
def run(tiny):
    return lambda *flags, **options: tiny(*flags, recipe="univtg_small", **options)


@pytest.fixture
def rows(vmr_zoo):
    return lambda: pd.read_csv(StringIO(vmr_zoo("report", "runs", "--format=csv").out))[
        ["run", "seeds"]
    ].values.tolist()


@pytest.fixture
def model(root, tmp_path):
    """Trained from Python on two streams, saved, and opened again."""
    data = MomentDataModule(root, ["video", "other"])
    trained = UniVTG(data.video_dim, data.text_dim, hidden_dim=8, layers=1)
    Trainer(max_steps=1, **OPTIONS).fit(trained, data)
    trained.save_pretrained(tmp_path / "saved")
    assert load(tmp_path / "saved").trained_on == trained.trained_on
    return load(tmp_path / "saved")


def test_a_plain_trainer_refuses_another_order_under_any_names(model, root):
    assert [(x.name, x.width) for x in model.trained_on.video] == [("video", 12), ("other", 12)]
    shutil.copytree(root / "video", root / "first")
    shutil.copytree(root / "other", root / "second")
    for command, names in [("test", ["other", "video"]), ("validate", ["second", "first"])]:
        with pytest.raises(InputError, match=r"another order.*'\[video, other\]'"):
            getattr(Trainer(**OPTIONS), command)(model, MomentDataModule(root, names))


def test_other_values_are_refused_and_each_other_difference_is_named_once(model, root, tmp_path, caplog):
    def said(folder=root, video=("video", "other"), **options):
        caplog.clear()
        check_data(model, MomentDataModule(folder, list(video), **options), "test")
        return " ".join(caplog.messages)

    shutil.copytree(root / "other", root / "renamed")
    negate(root / "video", root / "third")
    next((root / "third").glob("*train*")).write_bytes(next((root / "video").glob("*test*")).read_bytes())
    assert said() == said(video=["video", "renamed"]) == said(text_features="text") == ""
    for options in [{"video": ["video", "third"]}, {"text_features": "other_text"}]:
        with pytest.raises(InputError, match=r"(third|other_text) holds other values.*allow_other_features"):
            said(**options)
    allowed = {"allow_other_features": True}
    assert "streams [video, other], but reads [video, third]" in said(video=["video", "third"], **allowed)
    assert "usual text features, but reads the text features other_text" in said(text_features="other_text", **allowed)
    assert "videos that are not pooled, but this data has videos pooled to 9 clips" in said(max_clips=9)
    assert said(max_clips=9) == ""

    negate(root / "text", root / "text")
    with pytest.raises(InputError, match="text holds other values"):
        said()


def test_a_model_without_names_still_refuses_its_widths_in_another_order(root):
    for path in (root / "other").iterdir():
        np.savez(path, features=np.load(path)["features"][:, :5])
    model = UniVTG(17, 8, hidden_dim=8, layers=1)
    model.preprocessing = MomentDataModule(root, ["video", "other"]).preprocessing
    with pytest.raises(InputError, match=r"widths \[12, 5\], but these have \[5, 12\]"):
        check_data(model, MomentDataModule(root, ["other", "video"]), "test")


@pytest.mark.parametrize("released", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_scoring_takes_the_trained_features_and_refuses_a_reordering(released, run, root):
    flags = "--data.video_features=[other,video]", "--data.text_features=other_text"
    run("fit", *flags)
    if released:  # Such a checkpoint has the settings of its run, and none of the later facts.
        checkpoint = torch.load(path := RUNS / "version_0/best.ckpt")
        checkpoint["vmr_zoo"]["format_version"] = 1
        del checkpoint["vmr_zoo"]["trained_on"]
        del checkpoint["vmr_zoo_training"]["features"], checkpoint["vmr_zoo_training"]["code"]
        torch.save(checkpoint, path)
    assert "The model was" not in run("test", *flags).err
    assert "video_features=[other, video], which replaces" in run("test").err
    assert len({(RUNS / f"version_{n}/predictions.jsonl").read_text() for n in (1, 2)}) == 1
    for swapped in ("--data.video_features=[video,other]", "--data={init_args: {video_features: [video, other]}}"):
        assert "another order" in run("test", swapped, status=1).err
    assert not (RUNS / "version_3").exists()


@pytest.mark.slow
def test_a_stream_as_wide_as_the_usual_one_is_not_taken_for_it(run, root, tmp_path):
    run("fit", "--data.video_features=[other]")
    assert run("test").out == run("test", "--data.video_features=[other]").out
    assert "video holds other values" in run("test", "--data.video_features=[video]", status=1).err
    write_synthetic_data(tmp_path / "elsewhere", videos=(2, 2, 2), video_dim=12, text_dim=8, seed=1)
    assert (
        "streams [other], but reads [video]"
        in run("test", "--data.root=elsewhere", f"--ckpt_path={RUNS}/version_0/best.ckpt").err
    )


@pytest.mark.slow
def test_a_changed_train_split_is_named_on_resuming_and_gets_its_own_row(run, root, rows):
    run("fit", "--seed_everything=1")
    resume = "--trainer.max_epochs=2", f"--ckpt_path={RUNS}/version_0/last.ckpt"
    train = root / "train.jsonl"
    train.write_text("".join(train.read_text().splitlines(keepends=True)[1:]))
    assert run("fit", *resume).err.count("train split's labels have changed") == 1
    run("fit", "--trainer.max_epochs=2")
    assert [seeds for _, seeds in rows()] == [1, 1, 1]
    shutil.copy(train, root / "test.jsonl")
    assert "6 of the test split's 6 videos" in run("test", status=1).err


@pytest.mark.slow
def test_seeds_are_pooled_only_on_the_same_features_and_source(run, root, rows, tmp_path, monkeypatch):
    (tmp_path / "pooled.py").write_text(LAYER.format(name="pooled"))
    (tmp_path / "pooled_constants.py").write_text("SCALE = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def seed(number):
        run("fit", "--model.layer=pooled.Layer", f"--seed_everything={number}")
        run("test")

    seed(0)
    seed(1)
    assert rows() == [["univtg_small", 2]]
    negate(root / "video", root / "video")
    seed(2)
    assert [("train_features=" in name, "code=" in name, n) for name, n in rows()] == [(True, False, n) for n in (2, 1)]
    (tmp_path / "pooled_constants.py").write_text("SCALE = 2")
    seed(3)
    assert [("code=" in name, seeds) for name, seeds in rows()] == [(True, 2), (True, 1), (True, 1)]
    assert json.loads((RUNS / "version_0/run.json").read_text())["code"]["modules"] == ["pooled", "vmr_zoo"]


def test_the_code_has_its_commit_and_follows_what_a_layer_imports(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    (tmp_path / "tracked.py").write_text(LAYER.format(name="tracked"))
    (tmp_path / "tracked_constants.py").write_text("SCALE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    layer = __import__("tracked").Layer(1, 0)
    layer.hparams = {}  # It stands in for a model.
    git("init")
    git("commit", "--allow-empty", "-m", "Start")
    assert describe_code(layer, None)["model_commit"] is None
    git("add", "tracked.py")
    git("commit", "-m", "Add a layer")
    before = describe_code(layer, None)
    assert before["model_commit"] == git("rev-parse", "HEAD")
    (tmp_path / "tracked_constants.py").write_bytes(b"SCALE = 1\r\n")
    assert describe_code(layer, None) == before
    (tmp_path / "tracked_constants.py").write_text("SCALE = 2\n")
    assert describe_code(layer, None)["source"] != before["source"]


def test_the_source_hash_follows_all_of_the_zoo_that_decides_a_score(repository, tmp_path, monkeypatch):
    copy = shutil.copytree(repository / "src/vmr_zoo", tmp_path / "vmr_zoo")
    model = UniVTG(12, 8, hidden_dim=8, layers=1)
    before = describe_code(model, None)["source"]
    monkeypatch.setattr("vmr_zoo.training.code._ZOO", copy)

    def after_editing(name):
        (copy / name).write_bytes((copy / name).read_bytes() + b"EDITED = True\n")
        return describe_code(model, None)["source"]

    for package in ("cli", "export", "plots", "reports", "video"):
        assert after_editing(f"{package}/__init__.py") == before
    assert after_editing("vectors.py") != before


def test_the_sample_of_features_is_bounded_and_ignores_order_and_format(root, monkeypatch):
    vids = [x.stem for x in (root / "video").iterdir()]
    (root / "wide").mkdir()
    for vid in vids:
        np.save(root / f"wide/{vid}.npy", np.load(root / f"video/{vid}.npz")["features"].astype(float))
    monkeypatch.setattr("vmr_zoo.data.provenance.SAMPLED_ARRAYS", 4)
    sample = sample_hashes(video_store(root / "video"), vids)
    assert len(sample) == 4 and sample == sample_hashes(video_store(root / "wide"), vids[::-1])
    monkeypatch.setattr("vmr_zoo.data.provenance.SAMPLED_VALUES", 1)
    assert len(sample_hashes(video_store(root / "video"), vids)) == 1


def test_bare_loaders_keep_the_preparation_and_refuse_another_order(model, root):
    with pytest.raises(InputError, match="another order"):
        Trainer(**OPTIONS).test(model, MomentDataModule(root, ["other", "video"]).test_dataloader())
    data, fresh = MomentDataModule(root, ["video", "other"], max_clips=8), UniVTG(24, 8, hidden_dim=8, layers=1)
    Trainer(max_steps=1, limit_val_batches=0, **OPTIONS).fit(fresh, data.train_dataloader())
    assert fresh.preprocessing == data.preprocessing


def test_a_trainer_names_the_settings_in_which_its_checkpoint_differs(root):
    data, trainer = MomentDataModule(root), Trainer(max_steps=1, **OPTIONS)
    trainer.fit(UniVTG(12, 8, hidden_dim=8, layers=1, centre_video=True), data)
    trainer.save_checkpoint(root / "model.ckpt")
    other = UniVTG(12, 8, hidden_dim=8, layers=1, top_k=3)
    with pytest.raises(InputError, match=r"trained with inputs.centre_video=True \(here False\)\. "):
        Trainer(**OPTIONS).predict(other, data, ckpt_path=root / "model.ckpt")
    other = UniVTG(12, 8, hidden_dim=8, layers=1, top_k=3, centre_video=True)
    answers = Trainer(**OPTIONS).predict(other, data, ckpt_path=root / "model.ckpt")
    with pytest.raises(InputError, match="names another video"):
        evaluate(answers, [replace(x, vid="else") for x in data.annotations("test")])


def test_a_val_split_that_is_the_test_split_is_named(run, root):
    shutil.copy(root / "test.jsonl", root / "val.jsonl")
    run("fit")
    assert "was validated on this test split" in run("test").err


def test_a_score_by_other_source_is_named(run, monkeypatch):
    run("fit")
    assert "source" not in run("test").err
    monkeypatch.setattr(record, "describe_code", lambda *_: {"source": "sha256:0", "modules": ["mine"]})
    assert "and this run has [mine]" in run("test").err


def test_a_frozen_mask_refuses_streams_in_another_order(tiny, run, root):
    tiny("fit", "--data.video_features=[video,other]")
    mask = "--config=denoise", "--model.denoiser.init_args.checkpoint=runs/drnet_small/version_0/best.ckpt"
    assert "another order" in run("fit", *mask, "--data.video_features=[other,video]", status=1).err


def test_the_labels_of_training_are_not_read_without_their_unit(tiny, data_folder, write_jsonl):
    def run(*flags, status=0):
        return tiny(*flags, recipe="univtg_small", status=status)

    for path in data_folder.glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        write_jsonl(path, [x | {"relevant_windows": (np.array(x["relevant_windows"]) / 2).tolist()} for x in rows])
    run("fit", unit := "--data.label_unit=0.5fps")
    assert "with --data.label_unit 0.5fps" in run("test", status=1).err
    run("test", unit)
    run("test", "--data.label_unit=seconds")
    write_synthetic_data(other := data_folder.with_name("other"), videos=(9, 2, 2), video_dim=12, text_dim=8, seed=1)
    run("test", f"--data.root={other}", "--ckpt_path=runs/univtg_small/version_0/best.ckpt")
