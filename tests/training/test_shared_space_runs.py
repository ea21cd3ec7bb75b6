"""The shared space, the baselines after `fit`, and corpus retrieval, through the command line."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vmr_zoo import InputError, evaluate, from_recipe, load
from vmr_zoo.annotations import read_annotations, read_predictions
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.provenance import Origin

CLIP, BOTH = "--data.video_features=[clip]", "--data.video_features=[motion,clip]"
BRIEF = "--trainer.max_epochs=1", "--model.hidden_dim=16"


def figure(result, name):
    assert result.status == 0, result.err
    return [float(x) for x in re.search(rf"{re.escape(name)} (.*)", result.out)[1].split()]


def test_a_cosine_takes_pooler_output_where_the_files_have_it(clip_folder, vmr_zoo):
    options = "--data.root", clip_folder((30, 2, 6)), CLIP
    assert figure(vmr_zoo("test", "--config=similarity", *options), "R1@0.7") == [100]
    assert vmr_zoo("fit", "--config=drnet_small", *options, *BRIEF).status == 0
    prepared = load("runs/drnet_small/version_0/best.ckpt").preprocessing
    assert prepared.pooled_sentence and prepared.related


@pytest.fixture
def tokens_alone(clip_folder):
    """As wide as the clips, and unrelated to them."""
    root = clip_folder((60, 2, 6))
    for path in (root / "text").iterdir():
        np.savez(path, last_hidden_state=np.load(path)["last_hidden_state"])
    return "--data.root", root, CLIP


@pytest.mark.parametrize("command", [("test", "similarity"), ("test", "similarity_plus"), ("fit", "drnet_clip_small")])
def test_a_model_that_rests_on_a_cosine_refuses_unrelated_features(command, tokens_alone, vmr_zoo):
    refused = vmr_zoo(command[0], "--config", command[1], *tokens_alone)
    assert refused.status == 1 and "share no space" in refused.err and not Path("runs").exists()


@pytest.mark.parametrize("videos", [(7, 7, 7), (90, 2, 2)])
def test_small_splits_and_repeated_sentences_are_measured_too(videos, clip_folder):
    data = MomentDataModule(root := clip_folder(videos), ["clip"])
    assert data.is_related(0)
    for path in (root / "clip").iterdir():
        np.save(path, np.random.default_rng(list(path.stem.encode())).normal(size=(18, 12)))
    assert MomentDataModule(root, ["clip"]).is_related(0) is False


def test_a_space_that_the_user_names_is_not_measured(tokens_alone, vmr_zoo):
    assert vmr_zoo("test", "--config=similarity", *tokens_alone, "--data.shared_stream=clip").status == 0


@pytest.mark.parametrize("recipe", ["drnet_plus_small", "qd_detr_small", "ddcnet_plus_small"])
def test_a_cue_is_off_for_unrelated_features(recipe, tokens_alone, vmr_zoo):
    fit = vmr_zoo("fit", "--config", recipe, *tokens_alone, "--trainer.max_epochs=1")
    assert "takes no cosine" in fit.err and "no score of similarity_plus" in fit.err
    model = load(f"runs/{recipe}/version_0/best.ckpt")
    query = np.random.default_rng(0).normal(size=(18, 12)), np.eye(12)[:2], 18, "kind 1"
    blind_to_it = model.highlights(*query)
    model.preprocessing = replace(model.preprocessing, related=True)
    assert model.highlights(*query) != blind_to_it


def test_fit_says_that_the_cue_is_off_and_that_no_training_is_better(clip_folder, vmr_zoo):
    options = "--data.root", clip_folder(), BOTH
    fit = vmr_zoo("fit", "--config=drnet_small", *options, *BRIEF)
    assert "takes no cosine" in fit.err
    assert re.search(r"no better than the recipe similarity_plus.* queries \(6\)", fit.err)
    recipes = "drnet_small", "fixed_span", "similarity_plus"
    assert figure(fit, "val/mAP") == [figure(vmr_zoo("validate", "--config", x, *options), "mAP ")[0] for x in recipes]


def test_fit_says_why_a_baseline_is_missing(data_folder, vmr_zoo):
    fit = vmr_zoo("fit", "--config=query_only", "--data.root", data_folder, "--trainer.max_epochs=1")
    assert len(figure(fit, "val/mAP")) == 2 and "no score of similarity_plus" in fit.err


def test_the_table_never_fails_a_fit(data_folder, tmp_path, monkeypatch, capsys):
    class ForOneModel(MomentDataModule):
        def dataset(self, split):
            assert not self.needs.shared_space
            return super().dataset(split)

    monkeypatch.chdir(tmp_path)
    model, data, trainer = from_recipe("query_only", root=data_folder, settings={"trainer.max_epochs": 1})
    model.prepare(data.annotations("train"))
    trainer.fit(model, data.train_dataloader(), data.val_dataloader())
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, datamodule=ForOneModel(data_folder))
    assert "fixed_span" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_resumed_on_other_val_queries_shows_its_own_scores(clip_folder, vmr_zoo, write_jsonl):
    options = "--config=drnet_clip_small", "--data.root", (root := clip_folder((1, 2, 1))), *BRIEF
    streams = "--data.video_features=[motion,other]", "--data.shared_stream=other"
    (root / "clip").rename(root / "other")
    first = vmr_zoo("fit", *options, *streams)
    assert figure(first, "val/R1@0.7")[0] == 100 and "No training batch has a second video" in first.err

    rows = [json.loads(line) for line in (root / "val.jsonl").read_text().splitlines()]
    write_jsonl("clip_data/val.jsonl", [x | {"relevant_windows": [[0, 1]]} for x in rows])
    resumed = vmr_zoo(
        "fit", *options, "--trainer.max_epochs=2", "--ckpt_path=runs/drnet_clip_small/version_0/last.ckpt"
    )
    assert figure(resumed, "val/R1@0.7")[0] == 0 and "has shared_stream=other" in resumed.err


def test_similarity_plus_needs_no_features_of_the_train_split(clip_folder, vmr_zoo):
    for path in (root := clip_folder((2, 1, 2))).glob("clip/train*"):
        path.unlink()
    result = vmr_zoo("test", "--config=similarity_plus", "--data.root", root, CLIP)
    assert figure(result, "R1@0.7") == [100] and "gives no bank" in result.err


def test_a_folder_of_one_extracted_video_asks_for_a_second(clip_folder):
    Origin("encoder", "0", 1.0).write(root := clip_folder((1, 0, 0)))
    (root / "val.jsonl").unlink()
    with pytest.raises(InputError, match="labels on a second video"):
        MomentDataModule(root).annotations("val")


def test_a_shortlist_is_refused_where_no_space_is_shared(data_folder, vmr_zoo):
    result = vmr_zoo("test", "--config=fixed_span", "--data.root", data_folder, "--corpus=2")
    assert result.status and "--corpus 3 needs no shortlist" in result.err


def test_a_trained_model_is_saved_with_its_need_for_the_vector(clip_folder, vmr_zoo):
    options = "--config=drnet_clip_small", "--data.root", (root := clip_folder()), BOTH
    assert "48 valid sentence vectors" in vmr_zoo("check", *options).out
    vmr_zoo("fit", *options, *BRIEF)
    assert figure(vmr_zoo("test", *options), "R1@0.7") == [100]

    load("runs/drnet_clip_small/version_0/best.ckpt").save_pretrained("saved")
    video = np.hstack([np.load(root / f"{stream}/test0.npy") for stream in ("motion", "clip")])
    model, text = load("saved"), np.load(root / "text/qid30.npz")
    moments = model.retrieve(video, text["last_hidden_state"], 18, sentence_vector=text["pooler_output"])
    written = read_predictions("runs/drnet_clip_small/version_1/predictions.jsonl")[0]
    np.testing.assert_allclose(moments[:3], written.moments[:3], atol=1e-4)
    with pytest.raises(InputError, match="Give it as sentence_vector"):
        model.retrieve(video, text["last_hidden_state"], 18)
    with pytest.raises(InputError, match="has width 5"):
        model.retrieve(video, text["last_hidden_state"], 18, sentence_vector=np.ones(5))


@pytest.mark.parametrize("recipe", ["similarity_plus", "similarity"])
def test_a_shortlist_finds_what_asking_about_every_pair_does(recipe, clip_folder, vmr_zoo):
    options = "--config", recipe, "--data.root", (root := clip_folder()), CLIP, "--data.shared_stream=clip"
    results = [vmr_zoo("test", *options, f"--corpus={count}") for count in (6, 4)]
    whole, short = (read_predictions(f"runs/{recipe}/version_{n}/predictions.jsonl") for n in (0, 1))
    assert [{len({y.vid for y in x.corpus}) for x in answers} for answers in (whole, short)] == [{6}, {4}]
    assert [x.corpus[0][:3] for x in whole] == [x.corpus[0][:3] for x in short]
    assert "shortlist of 4" in results[1].err

    labels = read_annotations(root / "test.jsonl")
    shown = {(x.vid, *x.windows[0]): x.query for x in labels}
    if recipe == "similarity_plus":
        assert [shown[x.corpus[0][:3]] for x in short] == [x.query for x in labels]
    scores = evaluate(whole, labels)
    assert figure(results[0], "right video") == pytest.approx([scores[f"VR@{n}"] for n in (1, 5, 10)], abs=0.01)


def test_a_submission_is_written_beside_corpus_moments(clip_folder, vmr_zoo):
    root = clip_folder((1, 1, 2))
    (root / "text").rename(root / "clip_text")
    for split in ("train", "val", "test"):
        (root / f"{split}.jsonl").rename(root / f"highlight_{split}_release.jsonl")
    data = "--data=vmr_zoo.data.QVHighlights", "--data.root", root, CLIP, "--data.clip_seconds=1"
    assert "Wrote the submission" in vmr_zoo("predict", "--config=similarity_plus", *data, "--corpus").err


def test_a_run_scores_queries_with_no_moment(clip_folder, vmr_zoo, write_jsonl):
    root = clip_folder(videos=(8, 2, 2))
    rows = [json.loads(line) for line in (root / "test.jsonl").read_text().splitlines()]
    shown = {x["query"] for x in rows[:3]}
    rows[3:] = [x | {"vid": "test0", "relevant_windows": [[0, 0]]} for x in rows[3:] if x["query"] not in shown]
    write_jsonl("clip_data/test.jsonl", rows)
    result = vmr_zoo("test", "--config=similarity_plus", "--data.root", root, CLIP)
    assert figure(result, "AUROC") == figure(result, "R1@0.7") == [100]
    counts = vmr_zoo("check", "--config=similarity_plus", "--data.root", root, CLIP)
    assert figure(counts, "queries with no moment") == [0, 0, len(rows) - 3]
    assert len(Path("runs/similarity_plus/version_0/test_queries.csv").read_text().splitlines()) == 4


@pytest.mark.slow
def test_drnet_clip_learns_what_the_shared_space_gets_wrong(clip_folder, vmr_zoo):
    """Each sentence lies a little closer to the next kind of scene than to its own."""
    root = clip_folder((120, 10, 12), sentence=lambda kind: np.eye(12)[kind] + 1.3 * np.eye(12)[(kind + 1) % 12])
    options, scores = ("--data.root", root, CLIP), {}
    assert (
        vmr_zoo("fit", "--config=drnet_clip_small", *options, "--model.lr=1e-2", "--trainer.max_epochs=12").status == 0
    )
    for recipe, first in {"similarity_plus": 0, "drnet_clip_small": 1}.items():
        vmr_zoo("test", "--config", recipe, *options, "--corpus")
        scores[recipe] = evaluate(f"runs/{recipe}/version_{first}/predictions.jsonl", root / "test.jsonl")
    for name in ("R1@0.7", "VCMR-R5@0.7"):
        assert scores["drnet_clip_small"][name] > scores["similarity_plus"][name] + 8, scores
