"""Several data sets in one run. The synthetic folders here have the same ids, for other videos."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

import vmr_zoo as zoo
from vmr_zoo import DRNet, InputError
from vmr_zoo.data import MomentDataModule, YouTubeHighlights, write_synthetic_data
from vmr_zoo.data.loader import SeedingSampler
from vmr_zoo.data.provenance import Origin
from vmr_zoo.data.samples import collate
from vmr_zoo.parts import part
from vmr_zoo.types import Batch

pytestmark = pytest.mark.filterwarnings("ignore")
TINY = ["--config=drnet_small", "--model.hidden_dim=16", "--trainer.max_epochs=1", "--data.batch_size=4"]


@pytest.fixture
def roots(tmp_path):
    for name, videos, seed in [("a", (6, 2, 3), 0), ("b", (3, 3, 2), 1)]:
        write_synthetic_data(tmp_path / name, videos, video_dim=12, text_dim=8, seed=seed)
    return [tmp_path / "a", tmp_path / "b"]


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(accelerator="cpu", **{"max_epochs": 1} | quiet | options)


def small(video_dim=12):
    return DRNet(video_dim, 8, hidden_dim=8, denoiser_layers=1, decoder_layers=1)


def test_each_data_sets_scores_are_those_of_scoring_it_alone(roots, vmr_zoo):
    fit = vmr_zoo(
        "fit", *TINY, "--data.root", "[a, b]", "--monitor", "val/b/mAP", "--config=augment", "--data.weights=[1, 2]"
    )
    assert fit.status == 0 and "val/a/mAP" in fit.out, fit.err
    test = vmr_zoo("test", *TINY, "--data.root", "[a, b]")
    assert test.status == 0 and "all queries" in test.out and "trained" not in test.err, test.err
    runs = Path("runs/drnet_small")
    together = pd.read_csv(runs / "version_1/metrics.csv").iloc[0]
    names = ["mIoU", "a/mIoU", "b/mIoU"]
    reported = zoo.report(runs / "version_1", metrics=names)[names].iloc[0].tolist()
    assert reported == pytest.approx([together[f"test/{x}"] for x in names], abs=1e-3)
    assert reported[0] == pytest.approx((6 * reported[1] + 4 * reported[2]) / 10)
    for number, name in enumerate("ab", start=2):
        alone = vmr_zoo("test", "--config", runs / "version_0/config.yaml", "--data.root", name)
        assert alone.status == 0, alone.err
        scores = pd.read_csv(runs / f"version_{number}/metrics.csv").iloc[0]
        own = zoo.evaluate(runs / f"version_1/predictions.{name}.jsonl", f"{name}/test.jsonl")
        assert own["mIoU"] == pytest.approx(scores["test/mIoU"], abs=1e-3)
        assert scores["test/mIoU"] == pytest.approx(together[f"test/{name}/mIoU"], abs=1e-3)
    assert vmr_zoo("fit", "--config", runs / "version_0/config.yaml").status == 0
    weights = [zoo.load(runs / f"version_{n}/last.ckpt").state_dict() for n in (0, 4)]
    assert all(x.equal(weights[1][name]) for name, x in weights[0].items())


def test_a_sample_has_its_own_folders_features_and_equal_ids_are_not_one_video(roots):
    dataset = MomentDataModule(roots).dataset("train")
    for root, index in zip(roots, (0, 12), strict=True):
        features = torch.from_numpy(np.load(root / "video/synthetic_train_0.npz")["features"]).float()
        assert dataset[index].annotation.vid == f"{root.name}/synthetic_train_0"
        assert torch.allclose(dataset[index].video, features / features.norm(dim=1, keepdim=True))
    assert collate([dataset[n] for n in (0, 1, 12)]).same_video[0].tolist() == [True, True, False]


def test_weights_are_shares_of_an_epoch_and_a_data_set_is_read_evenly():
    def epoch(number, processes=1, rank=0):
        sampler = SeedingSampler(range(100), processes, rank, sizes=[90, 10], weights=[3, 1])
        sampler.set_epoch(number)
        return [*sampler]

    counts = Counter(index for index, _ in epoch(0))
    assert sorted(counts[n] for n in range(90, 100)) == [2] * 5 + [3] * 5
    assert sorted(counts[n] for n in range(90)) == [0] * 15 + [1] * 75
    assert len({seed for _, seed in epoch(0)}) == 100 and {x for x, _ in epoch(1)} != {*counts}
    assert sorted(epoch(0, 2, 0) + epoch(0, 2, 1)) == sorted(epoch(0))


def test_weights_reach_a_trainers_batches_and_a_bare_loaders(roots):
    class Counting(DRNet):
        def on_train_batch_start(self, batch, batch_idx):
            seen.update(x.vid[0] for x in batch.annotations)

    seen, data = Counter(), MomentDataModule(roots, weights=[1, 5])
    bare = Counter(x.vid[0] for _ in range(30) for batch in data.train_dataloader() for x in batch.annotations)
    assert bare["b"] / bare.total() == pytest.approx(5 / 6, abs=0.05)
    trainer().fit(Counting(12, 8, hidden_dim=8), data)
    assert seen == {"a": 3, "b": 15}


def test_the_vocabulary_has_every_data_sets_words(roots):
    labels = roots[1] / "train.jsonl"
    labels.write_text(labels.read_text().replace('"a ', '"zebra '))
    trainer().fit(model := DRNet(12, 0, hidden_dim=8), MomentDataModule(roots, text_features=False))
    assert {"a", "zebra"} <= {*next(iter(model.word_embeddings.values())).vocabulary}


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("command", ["fit", "check"])
def test_one_data_sets_training_video_in_anothers_scored_split_is_refused(command, split, roots, vmr_zoo):
    rows = [json.loads(x) for x in (roots[0] / "train.jsonl").read_text().splitlines()]
    shutil.copy(roots[0] / "video/synthetic_train_0.npz", roots[1] / "video/copy.npz")
    shutil.copy(roots[0] / "text/qid0.npz", roots[1] / "text/qid99.npz")
    with (roots[1] / f"{split}.jsonl").open("a") as file:
        print(json.dumps(rows[0] | {"qid": 99, "vid": "copy"}), file=file)
    result = vmr_zoo(command, *TINY, "--data.root", "[a, b]")
    assert result.status == 1 and f"{roots[1]}: 1 of the {split} split's" in result.err and "copy" in result.err
    if (command, split) == ("fit", "val"):
        assert vmr_zoo("fit", *TINY, "--data.root", "[a, b]", "--data.allow_seen_videos=true").status == 0
        assert zoo.report("runs")["note"].tolist() == ["scored on training videos"]


def test_a_model_knows_the_videos_of_every_data_set_and_of_its_earlier_training(roots):
    trainer().fit(mixed := small(), MomentDataModule(roots))
    tuned = small()
    for root in roots:
        trainer().fit(tuned, MomentDataModule(root))
    for model, root in ((x, y) for x in (mixed, tuned) for y in roots):
        assert trainer().test(model, MomentDataModule(root), verbose=False)
        with pytest.raises(InputError, match="training videos"):
            trainer().test(model, MomentDataModule(root, test_labels="train.jsonl"))
    for file in roots[1].glob("video/*"):
        np.savez(file, features=np.load(file)["features"] + 1)
    with pytest.raises(InputError, match="other values"):
        trainer().test(mixed, MomentDataModule(roots[1]))


def test_earlier_videos_are_known_after_a_change_of_features(roots, vmr_zoo):
    root = roots[0]
    (root / "wide").mkdir()
    for file in root.glob("video/*"):
        np.savez(root / "wide" / file.name, features=np.tile(np.load(file)["features"], 2))
    lines = (root / "train.jsonl").read_text().splitlines()
    (root / "most.jsonl").write_text("\n".join(lines[2:]))
    (root / "first.jsonl").write_text("\n".join(lines[:2]))
    assert vmr_zoo("fit", *TINY, "--data.root=a").status == 0
    flags = ["--data.video_features=[wide]", "--data.train_labels=most.jsonl", "--data.val_labels=first.jsonl"]
    result = vmr_zoo("fit", *TINY, "--data.root=a", "--init_from=runs/drnet_small/version_0/best.ckpt", *flags)
    assert result.status == 1 and "training videos" in result.err


@pytest.mark.parametrize("streams", [("[audio, video]", "[video]"), ("[video]", "[audio, video]")])
def test_earlier_videos_are_known_under_other_sentences_after_a_stream_has_come_or_gone(streams, roots, vmr_zoo):
    root = roots[0]
    (root / "audio").mkdir()
    for file in root.glob("video/*"):
        np.savez(root / "audio" / file.name, features=np.load(file)["features"][:, :5])
    (root / "reworded.jsonl").write_text((root / "train.jsonl").read_text().replace('"a ', '"now a '))
    flags = [*TINY, "--data.root=a", "--data.text_features=false", "--data.video_features"]
    assert vmr_zoo("fit", *flags, streams[0]).status == 0
    flags += [streams[1], "--init_from=runs/drnet_small/version_0/best.ckpt"]
    fair = vmr_zoo("fit", *flags)
    assert fair.status == 0 and "another order" not in fair.err, fair.err
    leaking = vmr_zoo("fit", *flags, "--data.train_labels=test.jsonl", "--data.test_labels=reworded.jsonl")
    assert leaking.status == 1 and "6 of the test split's 6 videos" in leaking.err


def test_training_videos_are_known_by_their_sentences_in_other_features_of_the_same_width(tmp_path):
    write_synthetic_data(tmp_path / "a", (9, 2, 9), video_dim=12, text_dim=8)  # It has just 16 sentences.
    roots = [tmp_path / "a"]
    again, rotation = (
        shutil.copytree(roots[0], roots[0].with_name("again")),
        np.random.default_rng(0).normal(size=(12, 12)),
    )
    for file in again.glob("video/*"):
        np.savez(file, features=np.load(file)["features"] @ rotation)
    swapped = {"train_labels": "test.jsonl", "test_labels": "train.jsonl"}
    trainer().fit(model := small(), MomentDataModule(roots[0]))
    mixed = MomentDataModule([roots[0], {"root": again, "scored": False, **swapped}])
    for fitted, data in [(model, MomentDataModule(again, **swapped)), (small(), mixed)]:
        with pytest.raises(InputError, match=r"(\d) of the test split's \1 videos"):
            trainer().fit(fitted, data)


def test_one_folders_different_queries_under_one_id_need_names(roots, write_jsonl):
    rows = [json.loads(x) for x in (roots[0] / "test.jsonl").read_text().splitlines()]
    files = [write_jsonl(f"{n}.jsonl", [x | {"qid": 100} for x in rows[n : n + 1]]) for n in (0, 2)]
    entries = [{"root": roots[0], "test_labels": str(x)} for x in files]
    with pytest.raises(InputError, match="different queries as a/100"):
        MomentDataModule(entries, text_features=False).dataset("test")
    named = MomentDataModule([x | {"name": y} for x, y in zip(entries, "xy", strict=True)], text_features=False)
    assert [x.qid for x in named.dataset("test").annotations] == ["x/100", "y/100"]


def test_the_order_of_the_roots_does_not_change_the_scored_splits(roots):
    one, other = MomentDataModule(roots), MomentDataModule(roots[::-1])
    assert (one.annotations("test"), one.features_hash("test")) == (
        other.annotations("test"),
        other.features_hash("test"),
    )


def test_a_subclass_is_mixed_with_all_it_does_or_refused(roots):
    class OwnLoader(MomentDataModule):
        def train_dataloader(self): ...

    class Fixed(MomentDataModule):
        def __init__(self, streams, root=roots[0]):
            super().__init__(root, streams)

    class Halved(MomentDataModule):
        def annotations(self, split):
            return super().annotations(split)[::2]

    assert len(Halved(roots).dataset("train")) == 9 and Fixed(["video"]).video_dim == 12
    with pytest.raises(InputError, match="its own train_dataloader"):
        OwnLoader(roots)
    with pytest.raises(InputError, match="given to Fixed itself"):
        Fixed(["video"], roots)


def test_a_data_set_may_be_for_training_alone(roots, vmr_zoo):
    assert MomentDataModule([roots[0], {"root": roots[1], "scored": False}]).scored_names == ["a"]
    for split in ("val", "test"):
        (roots[1] / f"{split}.jsonl").unlink()
    for command in ("check", "fit", "test"):
        result = vmr_zoo(command, *TINY, "--data.root", "[a, b]")
        assert result.status == 0, result.err
    assert "has no test split" in result.err and "Wrote answers to 6 queries" in result.err


def test_a_folder_that_is_listed_twice_is_scored_once_and_folders_of_one_name_are_told_apart(roots, tmp_path):
    data = MomentDataModule([roots[0], {"root": roots[0], "transforms": "Speed"}])
    assert (
        [len(data.dataset(x)) for x in ("train", "val")]
        == [24, 4]
        == [len(data.annotations(x)) for x in ("train", "val")]
    )
    other = shutil.copytree(roots[1], tmp_path / "elsewhere/a")
    assert MomentDataModule([roots[0], other]).names == ["a#1", "a#2"]


def test_a_highlight_benchmark_trains_beside_windows_but_is_not_scored_with_them(highlight_root, tmp_path):
    write_synthetic_data(tmp_path / "a", (3, 2, 2), video_dim=6, text_dim=8)
    (tmp_path / "a/video").rename(tmp_path / "a/clip")
    rated = {"root": highlight_root("youtube_highlight"), "domain": "dog"}

    def fit(**more):
        roots = [tmp_path / "a", part(YouTubeHighlights, **rated, **more)]
        (fitting := trainer()).fit(small(6), MomentDataModule(roots, video_features=["clip"]))
        return fitting.callback_metrics

    assert "val/a/mAP" in fit(scored=False)
    with pytest.raises(InputError, match="different kinds"):
        fit()


def _other_width(roots, **widths):
    shutil.rmtree(roots[1])
    write_synthetic_data(roots[1], (3, 3, 2), **{"video_dim": 12, "text_dim": 8} | widths, seed=1)


@pytest.mark.parametrize(
    ("spoil", "root", "message"),
    [
        (lambda x: _other_width(x, video_dim=10), "[a, b]", "video features must be equally wide, but have 12 in"),
        (lambda x: _other_width(x, text_dim=6), "[a, b]", "text features must be equally wide"),
        (lambda x: shutil.rmtree(x[1] / "text"), "[a, b]", "and none in"),
        (lambda x: [Origin(y.name, y.name, 2.0).write(y) for y in x], "[a, b]", "agree in their encoder"),
        (
            lambda x: (x[1] / "video").rename(x[1] / "i3d"),
            "[a, {root: b, video_features: [i3d]}]",
            "same video streams",
        ),
        (None, "[a, {root: b, max_clips: 9}]", "agree in max_clips"),
        (None, "[a, {root: b, batch_size: 9}]", "one for the whole run"),
        (None, "[a, {root: b, clip_second: 2}]", "Did you mean clip_seconds"),
        (None, "[a, {clip_seconds: 2}]", "with one as `root`"),
        (None, "[a, missing]", "missing"),
        (None, "[]", "at least one"),
        (None, "[a, b] --data.weights=[1]", "one number above 0 for each"),
        (None, "[a, b] --data.weights=[1,0]", "one number above 0 for each"),
        (None, "[a, b] --data.weights=[100,1]", "no sample of b"),
        (None, "[a, b] --data.min_score=0.5", "no data set has any"),
        (None, "a --data.weights=[1]", "weights are for several"),
    ],
)
def test_data_sets_that_do_not_go_together_are_refused(spoil, root, message, roots, vmr_zoo):
    if spoil:
        spoil(roots)
    root, *flags = root.split(" --")
    result = vmr_zoo("fit", *TINY, "--data.root", root, *(f"--{x}" for x in flags))
    assert result.status == 1 and message in result.err and not Path("runs").exists(), result.err


# A plain DataLoader


class Opaque(Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index]


WRAPPERS = {
    "concatenated": ConcatDataset,
    "subsets": lambda x: Subset(ConcatDataset([Subset(y, range(4)) for y in x]), [7, 0, 1, -2]),
    "a user's": lambda x: Opaque(ConcatDataset(x)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_plain_loader_carries_the_preprocessing_to_the_model(wrapper, roots):
    for root in roots:
        shutil.copytree(root / "video", root / "second")
    modules = [MomentDataModule(x, video_features=["video", "second"], max_clips=12, crop=False) for x in roots]
    dataset = WRAPPERS[wrapper]([x.dataset("train") for x in modules])
    trainer().fit(model := small(24), DataLoader(dataset, 4, collate_fn=collate))
    assert (model.preprocessing.stream_dims, model.preprocessing.max_clips) == ((12, 12), 12)

    answers = [x for batch in trainer().predict(model, modules[0]) for x in batch]
    for record, answer in zip(modules[0].annotations("test"), answers, strict=True):
        video = np.tile(np.load(roots[0] / f"video/{record.vid}.npz")["features"], 2)
        text = np.load(roots[0] / f"text/qid{record.qid}.npz")["last_hidden_state"]
        assert model.retrieve(video, text, record.duration)[0] == pytest.approx(answer.moments[0], abs=1e-3)
    if wrapper != "a user's":
        with pytest.raises(InputError, match="training videos"):
            trainer().test(model, DataLoader(dataset, 4, collate_fn=collate))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_plain_loader_over_data_that_is_prepared_in_two_ways_is_refused(batch_size, wrapper, roots):
    datasets = [MomentDataModule(x, max_clips=y).dataset("train") for x, y in zip(roots, (40, 50), strict=True)]
    with pytest.raises(InputError, match="must agree in max_clips"):
        trainer().fit(small(), DataLoader(WRAPPERS[wrapper](datasets), batch_size, collate_fn=collate))


def test_a_plain_loader_that_crops_by_timestamps_is_refused_under_weak_supervision(roots):
    loader = MomentDataModule(roots[0], transforms="Crop").train_dataloader()
    model = zoo.create_model("ddcnet_small", 12, 8)
    model.prepare(loader.dataset.annotations)
    with pytest.raises(InputError, match="DDCNet must not see"):
        trainer().fit(model, loader)


def test_a_list_of_loaders_is_refused(roots):
    modules = [MomentDataModule(x) for x in roots]
    train, val = [x.train_dataloader() for x in modules], [x.val_dataloader() for x in modules]
    for loaders in ([train], [train[0], val], [dict(zip("ab", train, strict=True))]):
        with pytest.raises(InputError, match=r"MomentDataModule\(\[A, B\]\)"):
            trainer().fit(small(), *loaders)


def test_features_that_a_users_own_batches_hold_unscaled_stay_so(make_batch):
    batch = make_batch((9, 4, [(2, 8)]), text_dim=8)
    own = Batch(**vars(batch) | {"video": 5 * batch.video, "preprocessing": None})
    trainer().fit(model := small(), DataLoader([own], batch_size=None))
    assert (model.preprocessing.scale_video, model.preprocessing.scale_text) == (False, True)
