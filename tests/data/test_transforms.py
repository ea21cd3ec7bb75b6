"""Transforms. Each clip of these videos names its video and its place, so a test can tell where it came from."""

import json
import random
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from lightning import Trainer

from vmr_zoo import DRNet, InputError
from vmr_zoo.data import Crop, DropWords, MomentDataModule, Shift, Speed, Splice, Transform
from vmr_zoo.data.samples import Needs, Preprocessing, collate
from vmr_zoo.data.transforms import transformed
from vmr_zoo.types import Annotation, HighlightAnnotation

RAW = Preprocessing(scale_video=False, scale_text=False)
EACH = {
    "crop": [Crop(p=1)],
    "shift": [Shift()],
    "speed": [Speed(p=1, most=3)],
    "splice": [Splice(p=1)],
    "words": [DropWords(rate=0.5)],
    "all": [Shift(), Crop(), Speed(), Splice(), DropWords()],
    "reversed": [DropWords(), Splice(), Speed(), Crop(), Shift()],
}


def sample_of(number, rng, prepared=RAW, labels="windows", on_grid=False):
    """A clip is (its video, its index). With `clip_seconds`, the duration is up to a clip off."""
    clips, seconds = int(rng.integers(1, 60)), prepared.clip_seconds or rng.uniform(0.3, 3)
    duration = seconds * (clips + (rng.uniform(-0.9, 0.9) if prepared.clip_seconds and not on_grid else 0))
    ends = seconds * rng.permutation(clips + 1) if on_grid else rng.uniform(0, duration, 6)
    pairs = np.sort(ends[: 2 * min(rng.integers(1, 4), len(ends) // 2)]).reshape(-1, 2)
    record = Annotation(number, f"v{number}", "one two, three four five", duration)
    if labels == "windows":
        ratings = {n: (float(rng.integers(1, 5)),) for n in range(int(duration / 2) + 1) if rng.random() < 0.5}
        record = replace(record, windows=tuple(map(tuple, pairs.tolist())), ratings=ratings)
    elif labels == "ratings":
        rated = tuple((float(x),) for x in rng.integers(2, size=clips))
        record = HighlightAnnotation(number, record.vid, record.query, duration, clip_ratings=rated, domain="any")
    video = torch.stack([torch.full((clips,), float(number)), torch.arange(clips)], dim=1)
    return prepared(record, video, torch.arange(5.0)[:, None])._replace(unpooled=None)


def changed(sample, transforms, seed):
    return transformed(sample, transforms, seed, lambda rng: (sample_of(n, rng, labels=None) for n in count(1)))


def inside(sample, window):
    """The clips whose centre lies in the window, as the losses choose them."""
    centres = sample.clip_spans.mean(-1)
    return [tuple(x) for x in sample.video[(window[0] <= centres) & (centres <= window[1])].long().tolist()]


@pytest.mark.parametrize("prepared", [RAW, replace(RAW, clip_seconds=2.0)], ids=["even", "of 2 s"])
@pytest.mark.parametrize("on_grid", [True, False], ids=["on the grid", "anywhere"])
@pytest.mark.parametrize("name", EACH)
def test_the_clips_inside_a_window_are_still_that_windows(name, on_grid, prepared):
    rng, differs = np.random.default_rng(0), 0
    for seed in range(150):
        old = sample_of(0, rng, prepared, on_grid=on_grid)
        new, seconds = changed(old, EACH[name], seed), old.clip_seconds
        differs += not (new.video.equal(old.video) and new.text.equal(old.text))
        assert len(new.annotation.windows) == len(old.annotation.windows)
        assert new.clip_seconds == pytest.approx(seconds) and len(new.clip_spans) == len(new.video)
        assert abs(new.annotation.duration - new.covered) < 3 * seconds

        for before, after in zip(old.annotation.windows, new.annotation.windows, strict=True):
            assert 0 <= after[0] < after[1] <= new.annotation.duration + 1e-4
            if before[0] >= old.covered:  # It has no clip, and the losses take the last one.
                assert {*inside(new, after)} <= {(0, len(old.video) - 1)}
                continue
            theirs, ours = inside(old, before), inside(new, after)
            if name in ("crop", "shift", "splice", "words"):
                assert ours == theirs
                continue
            # A repeated clip that a window's end divides may fall on both sides of it.
            touched = {(0, n) for n, (a, b) in enumerate(old.clip_spans.tolist()) if a < before[1] and b > before[0]}
            assert {*ours} <= ({*theirs} if on_grid else touched) and ours == sorted(ours)
            assert ours or min(before[1], old.covered) - before[0] < seconds
            wholly = [(0, n) for n, (a, b) in enumerate(old.clip_spans.tolist()) if before[0] <= a and b <= before[1]]
            assert sum(tuple(x) in wholly for x in new.video.long().tolist()) == sum(x in wholly for x in ours)
    assert differs > 75


@pytest.mark.parametrize("labels", ["windows", "ratings"])
@pytest.mark.parametrize("name", EACH)
def test_each_clip_keeps_its_rating_and_a_foreign_one_has_none(name, labels):
    rng = np.random.default_rng(1)
    for seed in range(60):
        old = sample_of(0, rng, labels=labels)
        new, ratings = changed(old, EACH[name], seed), collate([old]).ratings[0]
        expected = [0 if video else ratings[index].item() for video, index in new.video.long().tolist()]
        assert collate([new]).ratings[0].tolist() == expected


def test_the_samples_own_methods_on_paper():
    record = Annotation(0, "v", "q", 12.0, ((4.0, 8.0),))
    sample = RAW(record, torch.arange(6.0)[:, None], torch.ones(1, 1))

    def shown(x):
        return x.video.flatten().tolist(), x.annotation.windows, x.annotation.duration

    assert shown(sample.cropped(1, 4)) == ([1, 2, 3, 4], ((2, 6),), 8)
    assert shown(sample.resampled(3)) == ([1, 3, 5], ((2, 4),), 6)
    assert shown(sample.resampled(9)) == ([0, 1, 1, 2, 3, 3, 4, 5, 5], ((6, 12),), 18)
    assert shown(sample.between(-torch.ones(2, 1), -torch.ones(1, 1))) == ([-1, -1, *range(6), -1], ((8, 12),), 18)
    assert shown(sample.rotated(1)) == ([1, 2, 3, 4, 5, 0], ((2, 6),), 12)
    assert shown(sample.rotated(4)) == ([4, 5, 0, 1, 2, 3], ((8, 12),), 12)
    with pytest.raises(InputError, match="within a window"):
        sample.rotated(3)
    with pytest.raises(InputError, match="6 clips has no 4 clips from clip 3"):
        sample.cropped(3, 4)


def test_splicing_moves_a_moment_from_the_start_and_keeps_the_length():
    record = Annotation(0, "v", "q", 40.0, ((0.0, 8.0),))
    sample = RAW(record, torch.zeros(40, 2), torch.ones(1, 1))._replace(unpooled=None)
    spliced = [changed(sample, [Splice(p=1)], seed) for seed in range(300)]
    assert {len(x.video) for x in spliced} == {40}
    assert {x.annotation.windows[0][0] for x in spliced} >= {*range(16)}


def test_a_crop_of_rated_clips_keeps_a_highlight():
    rated = tuple((float(n in (0, 29)),) for n in range(30))
    record = HighlightAnnotation(0, "v", "dog", 30.0, clip_ratings=rated, domain="dog")
    sample = RAW(record, torch.arange(30.0)[:, None], torch.ones(1, 1))
    crops = [changed(sample, [Crop(p=1)], seed) for seed in range(50)]
    assert all(x.ratings.any() for x in crops) and {x.ratings[0].item() for x in crops} == {0, 1}


def test_with_no_windows_splicing_keeps_the_whole_video():
    rng = np.random.default_rng(2)
    for seed in range(30):
        old = sample_of(0, rng, labels=None)
        new = changed(old, [Splice(p=1)], seed)
        assert new.video[new.video[:, 0] == 0].equal(old.video) and not new.annotation.windows


def test_words_are_dropped_at_their_rate_and_never_all():
    sample = sample_of(0, np.random.default_rng(0))
    for rate, expected in {0.2: 4, 0.999: 1}.items():
        dropped = [changed(sample, [DropWords(rate=rate)], seed) for seed in range(300)]
        for counts in ([len(x.text) for x in dropped], [len(x.annotation.query.split()) for x in dropped]):
            assert min(counts) >= 1 and np.mean(counts) == pytest.approx(expected, abs=0.15)


def test_the_mean_word_follows_the_words_that_stay():
    prepared = Preprocessing(stream_dims=(5,), shared_stream=0)
    sample = prepared(Annotation(0, "v", "q", 4.0), torch.ones(4, 5), torch.eye(5))
    new = changed(sample, [DropWords(rate=0.5)], seed=0)
    assert len(new.text) < 5 and (new.sentence_vector > 0).equal(new.text.sum(0) > 0)


def test_a_slowed_video_is_pooled_to_max_clips():
    prepared = replace(RAW, max_clips=10)
    sample = prepared(Annotation(0, "v", "q", 10.0, ((2.0, 4.0),)), torch.arange(10.0)[:, None], torch.ones(1, 1))

    class Twice(Transform):
        def __call__(self, sample, rng, others):
            return sample.resampled(20)

    new = changed(sample, [Twice()], seed=0)
    assert new.video.equal(sample.video) and new.covered == 20 and new.annotation.windows == ((4, 8),)
    assert len(new.unpooled) == 20  # A weakly supervised model still chooses its chunk among all the clips.


# In a DataModule


class Noise(Transform):
    """As users write one: with global generators, and into the sample's own tensor."""

    def __call__(self, sample, rng, others):
        sample.video.add_(torch.randn_like(sample.video) * random.random() * np.random.rand())
        next(others).video.zero_()
        return sample


def test_a_users_transform_is_seeded_and_spoils_neither_the_cache_nor_the_models_numbers(data_folder):
    dataset = MomentDataModule(data_folder, transforms=[Noise]).dataset("train")
    clean, state = [x.video.clone() for x in dataset.untransformed()], torch.get_rng_state()
    first = dataset[0, 7].video
    assert torch.get_rng_state().equal(state)
    torch.manual_seed(1), random.seed(1), np.random.seed(1)
    assert dataset[0, 7].video.equal(first) and not dataset[0, 8].video.equal(first)
    assert all(x.video.equal(y) for x, y in zip(dataset.untransformed(), clean, strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: None, "must return a Sample"),
        (lambda x: x._replace(video=x.video[1:]), "not one span and rating each"),
        (lambda x: x._replace(annotation=replace(x.annotation, windows=((0, 999),))), r"window \[0, 999\]"),
    ],
)
def test_an_inconsistent_sample_is_refused(change, message, data_folder):
    class Mine(Transform):
        def __call__(self, sample, rng, others):
            return change(sample)

    with pytest.raises(InputError, match=f"Mine .*{message}"):
        MomentDataModule(data_folder, transforms=Mine()).dataset("train")[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("crop", "no transform. Give one of Crop, Shift"),
        ([{"p": 1}], "no transform"),
        (["torch.nn.Dropout"], "must be a subclass"),
        ([{"class_path": "Crop", "mots": 0.5}], "Did you mean most"),
        ([{"class_path": "Crop", "p": 2}], "chance from 0 to 1"),
        ([{"class_path": "Speed", "most": 0.5}], "above 1"),
        ([{"class_path": "DropWords", "rate": 1}], "between 0 and 1"),
    ],
)
def test_bad_settings_are_refused(given, message, data_folder):
    with pytest.raises(InputError, match=message):
        MomentDataModule(data_folder, transforms=given)


def test_a_chance_that_would_be_ignored_is_refused(data_folder):
    class Rare(Noise):
        p = 0.1

    with pytest.raises(InputError, match=r"Write `p: float = 0\.1`"):
        MomentDataModule(data_folder, transforms=[Rare])


def test_only_the_train_split_is_changed(data_folder):
    plain, data = MomentDataModule(data_folder), MomentDataModule(data_folder, transforms=EACH["speed"])
    lengths = {x: [[len(y.video) for y in z.dataset(x)] for z in (plain, data)] for x in ("train", "val", "test")}
    assert [ours == theirs for ours, theirs in lengths.values()] == [False, True, True]


def test_other_videos_never_have_the_sentence(data_folder):
    class Looking(Transform):
        def __call__(self, sample, rng, others):
            vids = {next(others).annotation.vid for _ in range(40)}
            showing = {x.vid for x in data.annotations("train") if x.query == sample.annotation.query}
            checked.append((len(showing), vids & showing, len(vids) > 1))
            return sample

    data, checked = MomentDataModule(data_folder, transforms=Looking()), []
    [data.dataset("train")[n, n] for n in range(12)]
    assert max(x[0] for x in checked) > 1 and {(not x[1], x[2]) for x in checked} == {(True, True)}


def test_a_weakly_supervised_models_samples_do_not_depend_on_the_timestamps(data_folder, caplog):
    def samples():
        data = MomentDataModule(
            data_folder, transforms=[Crop(p=1), Shift(), Speed(p=1), Splice(p=1), DropWords(), Noise()]
        )
        data.needs = Needs(windows=False)
        return collate([data.dataset("train")[n, n] for n in range(12)])

    before, rows = samples(), map(json.loads, (data_folder / "train.jsonl").read_text().splitlines())
    changes = {"relevant_windows": [[0, 4]], "relevant_clip_ids": [0], "saliency_scores": [[4]]}
    (data_folder / "train.jsonl").write_text("\n".join(json.dumps(x | changes) for x in rows))
    after = samples()
    assert all(x.equal(vars(after)[name]) for name, x in vars(before).items() if isinstance(x, torch.Tensor))
    assert not (after.windows.numel() or after.ratings.any() or any(x.windows for x in after.annotations))
    assert "Crop is left out, since a cut that knows no timestamps" in caplog.text


def test_a_transform_that_can_do_nothing_is_named(data_folder, caplog):
    for file in data_folder.glob("text/*"):
        np.savez(file, last_hidden_state=np.ones((1, 8)))
    rows = map(json.loads, (data_folder / "train.jsonl").read_text().splitlines())
    (data_folder / "train.jsonl").write_text("\n".join(json.dumps(x | {"query": "dog"}) for x in rows))
    assert MomentDataModule(data_folder, transforms=EACH["all"]).dataset("train").transforms == [
        Shift(),
        Crop(),
        Speed(),
    ]
    assert "same sentences" in caplog.text and "one vector a sentence" in caplog.text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"prefetch": True}, pytest.param({"num_workers": 2}, marks=pytest.mark.slow)])
@pytest.mark.parametrize("transforms", [EACH["all"], [Noise]], ids=["ours", "a user's"])
def test_a_resumed_run_repeats_the_unbroken_one(transforms, options, data_folder, tmp_path):
    def fit(epochs, checkpoint=None, seed=0, **options):
        torch.manual_seed(seed)
        data = MomentDataModule(data_folder, batch_size=4, **{"transforms": transforms} | options)
        model = DRNet(data.video_dim, data.text_dim, hidden_dim=8, denoiser_layers=1, decoder_layers=1)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, limit_val_batches=0, **quiet)
        trainer.fit(model, data, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return torch.cat([x.flatten() for x in model.parameters()])

    whole, plain = fit(2), fit(2, transforms=None)
    fit(1, **options)
    assert fit(2, tmp_path / "last.ckpt", seed=5, **options).equal(whole) and not plain.equal(whole)
