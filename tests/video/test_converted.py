from dataclasses import replace

import numpy as np
import pytest
import torch

from vmr_zoo import QDDETR, InputError, UniVTG, load
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.models.convert import convert
from vmr_zoo.video import Encoder, Searcher

CLIP_ONLY = {"v_feat_dirs": ["vid_clip"], "v_feat_dim": 18, "t_feat_dim": 16}


def test_tokens_are_the_text_towers_states_without_padding(encoder):
    from transformers import AutoTokenizer, CLIPModel

    tower, tokenizer = CLIPModel.from_pretrained(encoder).text_model, AutoTokenizer.from_pretrained(encoder)
    sentences = ["a red scene", "blue"]
    for sentence, found in zip(sentences, Encoder(encoder).tokens(sentences), strict=True):
        wanted = tower(tokenizer(sentence, return_tensors="pt")["input_ids"]).last_hidden_state[0]
        torch.testing.assert_close(found, wanted)


def test_a_clip_only_model_searches_a_long_video_in_chunks(original, encoder, film, search, tmp_path, monkeypatch):
    model = convert(original(**CLIP_ONLY, max_v_l=5, without=["model_id"]))
    model.preprocessing = replace(model.preprocessing, encoder=str(encoder))  # At CLIP's width, it would name CLIP.
    model.save_pretrained(tmp_path / "saved")
    batches, forward = [], UniVTG.forward
    monkeypatch.setattr(UniVTG, "forward", lambda self, batch: batches.append(batch) or forward(self, batch))
    video = film(tmp_path / "long.mp4", [("red", 15), ("blue", 16)], rates=[1, 1])
    hits = search(video, "a red scene", "--model", "saved", "--top_k", 10, "--strict")
    assert sum(map(len, batches)) > 3 and {(x.video.shape[1], x.text.shape[1]) for x in batches} == {(5, 4)}
    assert 10 < max(x["end"] for x in hits) <= 31


def test_a_detr_gives_no_hit_twice(encoder, film, search, tmp_path):
    model = QDDETR(16, 16, 16, feedforward_dim=8, round_to=2.0)
    model.preprocessing, model.longest_video = replace(model.preprocessing, token_features=True), 150
    model.save_pretrained(tmp_path / "saved")
    video = film(tmp_path / "red.mp4", [("red", 4)])
    hits = search(video, "a red scene", "--model", "saved", "--encoder", encoder, "--top_k", 10)
    assert 0 < len(hits) == len({(x["start"], x["end"]) for x in hits}) <= 3


@pytest.mark.parametrize("folders", [["vid_slowfast", "vid_clip"], ["vid_slowfast"]])
def test_a_model_that_needs_slowfast_is_refused(folders, original, encoder, film, vmr_zoo, tmp_path):
    convert(original(**CLIP_ONLY | {"v_feat_dirs": folders})).save_pretrained(tmp_path / "saved")
    video = film(tmp_path / "red.mp4", [("red", 1)])
    result = vmr_zoo("search", video, "a red scene", "--model", "saved", "--encoder", encoder)
    assert result.status == 1 and "reads slowfast" in result.err and "CLIP features alone" in result.err


def test_an_encoder_that_cannot_be_checked_is_named(original, encoder, film, vmr_zoo, tmp_path):
    convert(original(**CLIP_ONLY | {"v_feat_dim": 514, "t_feat_dim": 512})).save_pretrained(tmp_path / "saved")
    assert load(tmp_path / "saved").preprocessing.encoder == "openai/clip-vit-base-patch32"
    video = film(tmp_path / "red.mp4", [("red", 1)])
    result = vmr_zoo("search", video, "a red scene", "--model", "saved", "--encoder", encoder)
    assert "needs the features of openai/clip-vit-base-patch32" in result.err and "but got 16 and 16" in result.err


@pytest.mark.parametrize("named", [False, True])
def test_a_model_of_word_features_from_elsewhere_is_refused(named, encoder, film, vmr_zoo, tmp_path):
    """Its widths are the encoder's, so nothing else would notice."""
    write_synthetic_data(tmp_path / "data", videos=(2, 1, 1), video_dim=16, text_dim=16)
    flags = "--config=drnet_small", "--data.root=data", "--model.hidden_dim=8", "--trainer.max_epochs=1"
    assert vmr_zoo("fit", *flags).status == 0
    video, model = film(tmp_path / "red.mp4", [("red", 1)]), "--model=runs/drnet_small/version_0/best.ckpt"
    result = vmr_zoo("search", video, "a red scene", model, *["--encoder", encoder] * named)
    assert result.status == 1 and "text features that search cannot make" in result.err
    assert "--encoder" not in result.err


def test_a_model_of_sentence_vectors_from_elsewhere_searches_with_the_encoder_that_is_named(
    encoder, film, vmr_zoo, search, tmp_path
):
    write_synthetic_data(tmp_path / "data", videos=(2, 1, 1), video_dim=16, text_dim=16)
    for file in tmp_path.glob("data/text/*.npz"):
        np.savez(file, last_hidden_state=np.load(file)["last_hidden_state"].mean(0, keepdims=True))
    flags = "--config=drnet_small", "--data.root=data", "--model.hidden_dim=8", "--trainer.max_epochs=1"
    assert vmr_zoo("fit", *flags).status == 0
    arguments = film(tmp_path / "red.mp4", [("red", 4)]), "a red scene", "--model=runs/drnet_small/version_0/best.ckpt"
    assert "name that with --encoder" in vmr_zoo("search", *arguments).err
    assert search(*arguments, "--encoder", encoder)


def test_a_converted_model_of_glove_vectors_is_refused(original, encoder):
    with pytest.raises(InputError, match="text features that search cannot make"):
        Searcher(convert(original(**CLIP_ONLY, t_feat_dir="glove")), encoder)
