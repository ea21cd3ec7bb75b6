"""An encoder in Hugging Face's cache. The Hub is a stand-in that copies a folder."""

import json
import shutil
from dataclasses import replace
from string import ascii_lowercase
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch

from vmr_zoo import QDDETR, InputError
from vmr_zoo.data.streams import CLIP_ENCODER
from vmr_zoo.hub import is_hub_id
from vmr_zoo.video import Encoder, Searcher
from vmr_zoo.video.encoder import DEFAULT_ENCODER


@pytest.fixture(scope="module")
def whole(encoder, tmp_path_factory):
    """With CLIP's own class of tokenizer, which needs no file to be built, and with weights in a pickle as CLIP's."""
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    folder = shutil.copytree(encoder, tmp_path_factory.mktemp("hub") / "whole")
    words = [*ascii_lowercase, *(f"{x}</w>" for x in ascii_lowercase), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= {"vocab_size": len(words), "eos_token_id": len(words) - 1}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").unlink()
    torch.save(CLIPModel(CLIPConfig.from_pretrained(folder)).state_dict(), folder / "pytorch_model.bin")
    return folder


@pytest.fixture
def hub(whole, tmp_path, monkeypatch):
    """owner/clip is cached. Whatever transformers is asked for by an id counts as a visit, and completes the cache."""
    from transformers import AutoModel, AutoProcessor

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, visits = tmp_path / "hub/models--owner--clip", []
    snapshot = shutil.copytree(whole, repository / "snapshots" / (commit := 40 * "a"))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    for cls in (AutoModel, AutoProcessor):

        def from_pretrained(source, real=cls.from_pretrained, **options):
            if source == "owner/clip":
                visits.append(source)
                source = shutil.copytree(whole, snapshot, dirs_exist_ok=True)
            return real(source, **options)

        monkeypatch.setattr(cls, "from_pretrained", from_pretrained)
    return SimpleNamespace(snapshot=snapshot, visits=visits)


def test_a_cached_encoder_never_contacts_the_hub(hub):
    assert Encoder("owner/clip").name == "owner/clip" and hub.visits == []


@pytest.mark.parametrize("missing", ["tokenizer.json", "tokenizer*", "processor_config.json", "pytorch_model.bin"])
def test_an_unfinished_download_is_refused_as_a_folder_and_finished_under_its_id(missing, hub, whole):
    for file in hub.snapshot.glob(missing):
        file.unlink()
    with pytest.raises(InputError, match="Cannot load the encoder"):
        Encoder(hub.snapshot)
    ours, wanted = (Encoder(x).sentences(["a dog", "a cat"]) for x in ("owner/clip", whole))
    assert hub.visits and torch.equal(ours, wanted) and not torch.equal(*ours)


def test_another_repository_is_no_copy_of_a_converted_models_encoder(hub):
    model = QDDETR(16, 16, 16, feedforward_dim=8)
    model.preprocessing = replace(model.preprocessing, token_features=True, encoder="openai/clip-vit-base-patch32")
    with pytest.raises(InputError, match="needs the features of openai/clip-vit-base-patch32, not owner/clip"):
        Searcher(model, "owner/clip")


@pytest.mark.parametrize("name", [DEFAULT_ENCODER, CLIP_ENCODER])
def test_a_folder_named_as_its_owner_does_not_hide_the_zoos_encoder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir()
    assert is_hub_id(name) and not is_hub_id(f"{name}-typo")
    (tmp_path / name).mkdir()
    assert not is_hub_id(name)
