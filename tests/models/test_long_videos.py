"""Videos that are longer than those of training: answering in chunks, and training on crops."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning import Trainer
from torch.utils.data import DataLoader

from vmr_zoo import DDCNet, DRNet, InputError, Similarity, create_model, load
from vmr_zoo.data import MomentDataModule, read_annotations
from vmr_zoo.data.crops import crop_sizes, random_crop
from vmr_zoo.data.matcher import Matcher
from vmr_zoo.data.samples import Preprocessing, collate
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.models import MomentModel
from vmr_zoo.postprocessing import Chunking
from vmr_zoo.types import Annotation, Prediction

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
TEXT = [[1.0, 0.0]]


class Marks(MomentModel):
    """Finds the clips that point along axis 0. Where there are none, it is surer still of the first two."""

    def __init__(self, cue="saliency", longest=40.0):
        super().__init__(2, 2)
        self.cue, self.longest_video, self.shapes = cue, longest, []

    def clip_fit(self, batch):
        return batch.video[..., 0] if self.cue == "fit" else None

    def forward(self, batch):
        self.shapes.append(batch.video.shape[:2])
        marked = batch.video[..., 0] > 0.5
        found = marked.any(1, keepdim=True)
        inside = torch.where(found, marked, torch.arange(marked.shape[1]) < 2)
        starts, ends = batch.clip_spans.unbind(-1)
        spans = torch.stack([starts.where(inside, torch.inf).amin(1), ends.where(inside, 0).amax(1)], dim=-1)
        scores = torch.where(found, 0.5, 0.1 if self.cue == "scores" else 0.9)
        saliency = None if self.cue == "scores" else marked.float()
        return Prediction(spans[:, None], scores, torch.ones_like(found), saliency)


def marked(clips, *spans):
    video = torch.tensor([[0.0, 1.0]]).repeat(clips, 1)
    for first, stop in spans:
        video[first:stop] = torch.tensor([1.0, 0.0])
    return video


@pytest.fixture
def hours(tmp_path, write_jsonl):
    """Writes videos of clips of 1 s, each with one plain moment of 10 s, in the space of its sentence."""

    def write(clips=600, videos=2):
        rng, qid = np.random.default_rng(0), 0
        for folder in ("video", "text"):
            (tmp_path / "hours" / folder).mkdir(parents=True)
        for split in ("train", "val", "test"):
            rows = []
            for _ in range(videos):
                video, text, start = rng.normal(size=(clips, 64)), rng.normal(size=64), int(rng.integers(clips - 10))
                video[start : start + 10] += 2 * text
                np.save(tmp_path / f"hours/video/v{qid}.npy", video)
                np.save(tmp_path / f"hours/text/qid{qid}.npy", text[None])
                rows.append({"qid": qid, "vid": f"v{qid}", "query": "it happens", "duration": clips})
                rows[-1]["relevant_windows"], qid = [[start, start + 10]], qid + 1
            write_jsonl(f"hours/{split}.jsonl", rows)
        return tmp_path / "hours"

    return write


@pytest.mark.parametrize("cue", ["fit", "saliency", "scores"])
@pytest.mark.parametrize("length", [1, 6, 15])
def test_a_moment_anywhere_comes_back_whole_and_first(length, cue):
    for first in {*range(0, 67 - length, 3), 67 - length}:
        best = Marks(cue).retrieve(marked(67, (first, first + length)), TEXT, 134)[0]
        assert best == (2 * first, 2 * (first + length), 0.5)


def test_moments_far_apart_are_all_found():
    spans = [(10, 14), (500, 504), (996, 1000)]
    moments = Marks().retrieve(marked(1000, *spans), TEXT, 2000)
    assert (moments[0].start / 2, moments[0].end / 2) in spans
    highlights = Marks("fit").highlights(marked(1000, *spans), TEXT, 2000)
    assert [x[:2] for x in highlights] == [(2 * n, 2 * n + 2) for n in range(1000)]
    assert [n for n, x in enumerate(highlights) if x.score > 0] == [n for x in spans for n in range(*x)]


def test_a_video_is_read_whole_up_to_a_fifth_past_those_of_training():
    for clips, way, read in [(24, "windows", 24), (25, "windows", 20), (90, "pool", 90), (24, Chunking(16), 8)]:
        (model := Marks()).retrieve(marked(clips), TEXT, 2 * clips, long_videos=way)
        assert {x[1] for x in model.shapes} == {read}


def test_a_few_long_training_videos_do_not_switch_chunks_off():
    model = Marks(longest=250)
    model.preprocessing = Preprocessing(chunk_seconds=30)
    assert model.retrieve(marked(140, (100, 104)), TEXT, 280)[0][:2] == (200, 208)
    assert {x[1] for x in model.shapes} == {15}


def test_a_cheap_fit_spares_the_model_all_but_a_shortlist():
    (model := Marks("fit")).retrieve(marked(20_000, (7, 9)), TEXT, 40_000)
    assert model.shapes == [(16, 20)]
    (model := Marks()).retrieve(marked(20_000, (7, 9)), TEXT, 40_000)
    assert sum(x[0] for x in model.shapes) == 1000 + 16 and max(x.numel() for x in model.shapes) <= 4096


def test_each_chunk_is_pooled_as_the_training_videos_were():
    model = Marks()
    model.preprocessing = Preprocessing(max_clips=10)
    assert model.retrieve(marked(200, (104, 108)), TEXT, 400)[0][:2] == (208, 216)
    assert {x[1] for x in model.shapes} == {10}


def test_a_model_learns_its_length_from_any_data_loader(make_batch):
    model = DRNet(12, 12, 8, denoiser_layers=0, feedback_layers=0, decoder_layers=0)
    batches = [make_batch((clips, 2, [(2, 4)])) for clips in (5, 20, 9)]
    Trainer(max_epochs=1, limit_val_batches=0, **QUIET).fit(model, DataLoader(batches, batch_size=None))
    assert model.whole_up_to == 48


def test_a_training_free_model_has_no_length_to_keep_to():
    model, video = Similarity(2, 2), marked(100, (10, 80))
    model.longest_video = 10
    assert model.retrieve(video, TEXT, 100)[0][:2] == (10, 80)


def test_one_pass_refuses_to_explain_a_long_video():
    model = DRNet(2, 2, 8, denoiser_layers=1, decoder_layers=1)
    model.longest_video = 10
    with pytest.raises(InputError, match="reads up to 12 s"):
        model.explain(marked(13), TEXT, 13)


@pytest.mark.parametrize("recipe", ["drnet_plus_small", "qd_detr_small", "ddcnet_plus_small", "drnet_clip_small"])
def test_a_trainer_answers_as_retrieve_does(recipe, hours, tmp_path):
    root, model = hours(clips=200), create_model(recipe, 64, 64)
    short = np.load(root / "video/v0.npy")[:30] + 1  # Between the two long ones.
    np.save(root / "video/short.npy", short)
    np.save(root / "text/qid9.npy", short[:1])
    one, other = (root / "test.jsonl").read_text().splitlines()
    row = json.dumps(json.loads(one) | {"qid": 9, "vid": "short", "duration": 30, "relevant_windows": [[2, 20]]})
    (root / "test.jsonl").write_text("\n".join([one, row, other]))
    Trainer(max_steps=1, limit_val_batches=0, **QUIET).fit(model, MomentDataModule(root, max_clips=32))
    model.save_pretrained(tmp_path / "saved")

    data, trainer = MomentDataModule(root, max_clips=7), Trainer(**QUIET)  # The model's own pooling counts.
    bare = DataLoader(MomentDataModule(root, max_clips=32).dataset("test"), 3, collate_fn=collate)
    for source in (data, bare):
        trainer.test(model, source, verbose=False)
        assert [x.qid for x, _ in model.results] == [4, 9, 5]
        for record, answer in model.results:
            query = np.load(root / f"video/{record.vid}.npy"), np.load(root / f"text/qid{record.qid}.npy")
            wanted = load(tmp_path / "saved").retrieve(*query, record.duration, record.query)
            np.testing.assert_allclose(answer.moments[:1], wanted[:1], atol=1e-3)
            assert len(answer.saliency) == record.duration / 2


def test_a_crop_holds_a_window_with_its_own_clips_and_ratings():
    rng = np.random.default_rng(0)
    for seed in range(50):
        first, length = int(rng.integers(0, 90)), int(rng.integers(1, 11))
        ratings = {n: (float(1 + n % 3),) for n in range(first, first + length)}
        record = Annotation(0, "v", "x", 200, ((2 * first, 2 * (first + length)),), ratings)
        sample = Preprocessing(max_clips=10)(record, marked(100, (first, first + length)), torch.tensor(TEXT))
        batch = collate([random_crop(sample, 10, 10, seed)])
        ((start, end),), inside = batch.windows[0].tolist(), batch.video[0, :, 0] == 1
        assert batch.duration == 20 and inside.tolist() == [start <= 2 * n < end for n in range(10)]
        assert (
            batch.ratings[0, inside].tolist() == [x for (x,) in ratings.values()]
            and batch.ratings[0, ~inside].sum() == 0
        )


def test_a_crop_is_long_enough_for_long_windows():
    def size(window, clips=10_000):
        return crop_sizes([Annotation(0, "v", "x", clips / 10, ((0, window),))], {"v": clips}, 256).get("v")

    assert [size(5), size(100), size(500), size(5, clips=300)] == [256, 2000, None, None]
    unlabelled = [Annotation(0, "v", "x", 1000)], {"v": 1000}, 64
    assert (crop_sizes(*unlabelled), crop_sizes(*unlabelled, supervised=False)) == ({"v": 64}, {"v": 200})


def test_crops_change_with_the_epoch_and_repeat_with_the_seed(hours):
    root = hours()

    def windows(seed, **options):
        class Noting(DRNet):
            def losses(self, batch):
                seen.append(batch.windows.flatten().tolist())
                return super().losses(batch)

        torch.manual_seed(seed)
        seen, model = [], Noting(64, 64, 8, denoiser_layers=0, feedback_layers=0, decoder_layers=0)
        Trainer(max_epochs=2, limit_val_batches=0, **QUIET).fit(model, MomentDataModule(root, max_clips=100, **options))
        assert model.longest_video == 100
        return seen

    first, second = windows(0)
    assert len(first) == 2 * 12 and sorted(first) != sorted(second)  # Each of two videos holds six crops.
    assert windows(0, cache_gb=0) == [first, second] != windows(1)


def test_weak_supervision_trains_on_the_chunk_that_fits_best(hours):
    data, model = MomentDataModule(hours(clips=2000), max_clips=200), create_model("ddcnet_plus_small", 64, 64)
    hits, losses = [], model.losses

    def noting(batch):
        clips, sentence = batch.shared_space
        hits.extend((torch.cosine_similarity(clips, sentence[:, None], dim=-1) > 0.7).sum(1).tolist())
        assert batch.video.shape[1] == 200 and not batch.window_mask.any()
        return losses(batch)

    model.losses = noting
    Trainer(max_epochs=1, limit_val_batches=0, **QUIET).fit(model, data)
    assert len(hits) == 2 and min(hits) >= 4


def test_pooling_that_erases_the_moments_is_refused(hours, vmr_zoo):
    options = "--config=drnet_plus_small", "--data.root", hours(), "--data.max_clips=20"
    for command in ("check", "fit"):
        refused = vmr_zoo(command, *options, "--data.crop=false")
        assert refused.status == 1 and "2 training windows would be shorter" in refused.out + refused.err
    assert "2 training videos are cropped to 20 clips" in vmr_zoo("check", *options).out


def test_a_config_of_the_first_format_still_pools(hours, vmr_zoo):
    config = {"format_version": 1, "model": "vmr_zoo.DRNet", "data": {"init_args": {"max_clips": 100}}}
    config["data"]["class_path"] = "vmr_zoo.data.MomentDataModule"
    old = "check", "--config", json.dumps(config), "--data.root", hours()
    assert "videos over 100 clips" in (out := vmr_zoo(*old).out) and "cropped" not in out
    assert "cropped to 100 clips" in vmr_zoo(*old, "--data.crop=true").out


@pytest.mark.parametrize("text_features", [True, False])
def test_the_matcher_leads_an_untrained_model_to_the_moment_with_no_shared_space(text_features, demo_folder, tmp_path):
    data = MomentDataModule(demo_folder, text_features=text_features)
    model = DRNet(48, data.text_dim, 8, denoiser_layers=0, feedback_layers=0, decoder_layers=0)
    Trainer(max_steps=1, limit_val_batches=0, **QUIET).fit(model, data)
    model.save_pretrained(tmp_path / "saved")
    model, samples = load(tmp_path / "saved"), [*data.dataset("test")]

    def found(target):
        """Whether the answer lies within a chunk of the one scene of its kind, among some 200."""
        scenes = [x.video[slice(*(int(t / 2) for t in x.annotation.windows[0]))] for x in (target, *samples)]
        others = [scene for scene, x in zip(scenes[1:], samples, strict=True) if x.annotation.query != sentence]
        video, first = torch.cat([*others, scenes[0], *others]), 2 * sum(map(len, others))
        start, end, _ = model.retrieve(video, target.text if text_features else sentence, 2 * len(video))[0]
        return abs((start + end) / 2 - first) < model.longest_video

    hits = {"with": 0, "without": 0}
    for name in hits:
        for target in samples[:12:2]:
            sentence = target.annotation.query
            hits[name] += found(target)
        model.matcher = None
    assert hits["with"] == 6 and hits["without"] <= 2


def test_no_matcher_is_kept_that_does_no_better_than_chance(tmp_path):
    write_synthetic_data(tmp_path / "data", videos=(100, 1, 1))
    dataset = MomentDataModule(tmp_path / "data").dataset("train")
    matcher, mismatched = Matcher.fitted(dataset), replace(dataset, queries=dataset.queries[::-1])
    assert matcher.weight > 0.8 and Matcher.fitted(mismatched) is None
    # Fine-tuning on a few labels keeps it, unless they show that it no longer applies.
    assert Matcher.fitted(dataset.subset(range(30)), earlier=matcher) is matcher
    assert Matcher.fitted(mismatched.subset(range(30)), earlier=matcher) is None


@pytest.mark.slow
def test_the_recipe_as_shipped_learns_from_two_hours(hours, vmr_zoo):
    options = "--config=drnet_plus_small", "--data.root", hours(clips=7500)
    fit = vmr_zoo("fit", *options)
    assert re.search(r"val/R1@0.5 +100.00 +0.00 +100.00", fit.out)  # The model, the blind guess, and similarity_plus.
    assert re.search(r"test/R1@0.5 +100", vmr_zoo("test", *options).out)


def test_ddcnets_best_score_compares_between_videos():
    model = DDCNet(3, 3, 8, layers=1, similarity_input=True, rank_by="similarity")
    model.prepare([Annotation(0, "v", "scene", 8)])
    # So the features' own cosine alone differs between clips.
    torch.nn.init.zeros_(model.network.inputs.aligner.video[-1].weight)

    def best_score(cosines):
        video = [[x, (1 - x * x) ** 0.5, 0] for x in cosines]
        return model.retrieve(video, [[1, 0, 0]], 8, "scene")[0].score

    # The video's own level hides a shift of all its cosines, which make up half of the similarity.
    cosines = np.array([0, 0, 0.1, 0.3, 0.3, 0.1, 0, 0])
    assert best_score(cosines + 0.6) - best_score(cosines) == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_drnet_finds_a_moment_near_the_end_of_two_hours(vmr_zoo, tmp_path):
    vmr_zoo("demo", "--out=.")
    model, data = load("version_0/runs/version_0/best.ckpt"), tmp_path / "version_0/data"
    target, *others = read_annotations(data / "test.jsonl")

    def scene(record):
        return np.load(data / f"video/{record.vid}.npz")["features"][slice(*(int(x / 2) for x in record.windows[0]))]

    unlike = [scene(x) for x in others if x.query != target.query]
    filler = np.concatenate([unlike[n] for n in np.random.default_rng(0).integers(len(unlike), size=1000)])
    video = np.concatenate([filler[:3570], scene(target), filler[3570:]])[:3600]
    text = np.load(data / f"text/qid{target.qid}.npz")["last_hidden_state"]
    start, end, _ = model.retrieve(video, text, 7200)[0]
    true_end = 7140 + 2 * len(scene(target))
    assert (min(end, true_end) - max(start, 7140)) / (max(end, true_end) - min(start, 7140)) >= 0.5
