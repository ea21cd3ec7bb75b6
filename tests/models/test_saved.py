import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from vmr_zoo import DDCNet, DRNet, FixedSpan, InputError, QueryOnly, Similarity, load
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.files import atomic
from vmr_zoo.types import Annotation

RECORDS = [Annotation(0, "v", "un café noir", 10, ((2, 6),))]
VIDEO = np.random.default_rng(0).normal(size=(9, 6))
MODELS = {
    "DRNet": lambda: DRNet(6, 0, 8, layer={"class_path": "vmr_zoo.components.CIO", "init_args": {"expand": 1}}),
    "DDCNet": lambda: DDCNet(np.int64(6), 0, 8, layers=1, vocabulary_size=5),
    "FixedSpan": FixedSpan,
    "QueryOnly": QueryOnly,
    "Similarity": lambda: Similarity(6, 6, level=0.1),
}


@pytest.fixture
def folder(tmp_path):
    model = MODELS["DDCNet"]()
    model.prepare(RECORDS)
    model.save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_the_same_moments(name, tmp_path):
    model = MODELS[name]()
    model.prepare(RECORDS)
    model.preprocessing, model.longest_video = Preprocessing((2, 4), 2.0, 5, "owner/encoder", "abc"), 30.0
    model.save_pretrained(str(tmp_path))
    opened, text = load(tmp_path), VIDEO[:2] if name == "Similarity" else "café"
    assert opened.retrieve(VIDEO, text, 17) == model.retrieve(VIDEO, text, 17)
    assert (opened.metadata, opened.preprocessing.encoder) == (model.metadata, "owner/encoder")
    with pytest.raises(InputError, match="not empty"):
        model.save_pretrained(tmp_path)


def test_the_drafts_of_a_killed_writer_make_way_but_no_other_hidden_file(folder, tmp_path):
    (out := tmp_path / "out").mkdir()
    writer = atomic(out / "model.safetensors")  # It never ends.
    writer.__enter__().touch()
    (out / ".notes").touch()
    with pytest.raises(InputError, match="not empty"):
        load(folder).save_pretrained(out)
    (out / ".notes").unlink()
    load(folder).save_pretrained(out)
    assert sorted(x.name for x in out.iterdir()) == ["config.json", "model.safetensors"]


def test_a_cached_model_is_not_asked_of_the_hub(folder, tmp_path, monkeypatch):
    asked, repository = [], tmp_path / "hub/models--owner--model"
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or folder)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    snapshot = shutil.copytree(folder, repository / "snapshots" / (commit := 40 * "a"))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    load("owner/model"), load("owner/model", revision=commit), load(f"owner/model@{commit}")
    assert asked == []
    load("owner/model", revision="v2")
    (snapshot / "model.safetensors").unlink()
    load("owner/model")
    assert len(asked) == 2


def test_the_config_is_readable_and_damage_is_named(folder):
    path = folder / "config.json"
    config = json.loads(path.read_text(encoding="utf-8"))
    assert list(config["vocabularies"].values()) == [["café", "noir", "un"]]
    assert len({x.stat().st_mode for x in folder.iterdir()}) == 1
    changes = {
        "format version 99": {"vmr_zoo": config["vmr_zoo"] | {"format_version": 99}},
        "do not fit its weights": {"settings": config["settings"] | {"hidden_dim": 16}},
    }
    for message, change in changes.items():
        path.write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            load(folder)
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="truncated"):
        load(folder)


def test_the_hubs_reason_for_a_refusal_is_told(monkeypatch):
    def download(*_, **__):
        raise OSError("403 Client Error. (Request ID: Root=1-2)\n\nCannot access gated repo.\nAsk for access.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=r"Hub: 403 Client Error\. Cannot access gated repo\. Ask for access\.$"):
        load("owner/gated")


def test_only_a_hub_id_is_downloaded(folder, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or folder)
    monkeypatch.chdir(tmp_path)
    assert isinstance(load("owner/model"), DDCNet)
    for typo in ("saved/typo", "runs/best.ckpt", "./owner/model", "a/b/c", "typo", Path("owner/model")):
        with pytest.raises(InputError, match="no checkpoint file"):
            load(typo)
    assert asked == ["owner/model"]


def test_a_users_class_still_opens_when_the_zoo_has_one_of_its_name(tmp_path, request):
    class Own(Similarity):
        pass

    Own.__name__ = "VMS"
    request.addfinalizer(lambda: setattr(Own, "__name__", "Own"))  # The class outlives the test.
    Own(4, 4).save_pretrained(tmp_path / "model")
    assert type(load(tmp_path / "model")) is Own
