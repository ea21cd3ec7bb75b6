"""TACoS, the highlight benchmarks, named label files, and streams at another rate."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vmr_zoo import InputError
from vmr_zoo.data import CharadesSTA, MomentDataModule, TACoS, TVSum, YouTubeHighlights
from vmr_zoo.data.audit import Survey
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.types import Prediction

BENCHMARKS = {"tvsum": (TVSum, "BK"), "youtube_highlight": (YouTubeHighlights, "dog")}


def first_batch(data):
    return next(iter(data.val_dataloader()))


def answered(batch, saliency):
    nothing = torch.zeros(len(batch), 0)
    return answers(batch, Prediction(batch.windows, nothing, nothing.bool(), saliency))


@pytest.mark.parametrize("surplus", [-1, 0, 2])
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_feature_clip_gets_its_own_rating_and_gives_its_own_score(name, surplus, highlight_root):
    root, (benchmark, domain) = highlight_root(name, max(surplus, 0)), BENCHMARKS[name]
    for path in (root / "slowfast").iterdir() if surplus < 0 else ():
        np.savez(path, features=np.load(path)["features"][:surplus])
    data = benchmark(root, domain=domain)
    batch = first_batch(data)
    assert batch.windows.shape == (3, 0, 2) and len(data.dataset("train")) == 8 and not Survey(data).problems
    found = answered(batch, torch.arange(batch.video.shape[1]).expand(3, -1).float())
    for record, ratings, mask, answer in zip(batch.annotations, batch.ratings, batch.video_mask, found, strict=True):
        means = np.mean(record.rating_table(), 1)
        clips = len(means) + min(surplus, 0)
        np.testing.assert_allclose(ratings[mask], (3 * (means - 1) if name == "tvsum" else means)[:clips], rtol=1e-6)
        assert answer.saliency == [min(x, clips - 1) for x in range(len(means))]
        assert record.duration == pytest.approx(len(means) * (2 if name == "tvsum" else 1.67))


def test_features_at_twice_the_rate_of_the_ratings(highlight_root):
    root = highlight_root()
    for path in (root / "clip").iterdir():
        np.savez(path, features=np.load(path)["features"].repeat(2, axis=0))
    batch = first_batch(YouTubeHighlights(root, domain="skiing", video_features=["clip"]))
    label = [x for (x,) in batch.annotations[0].rating_table()]
    assert batch.ratings[0].tolist() == np.repeat(label, 2).tolist()
    assert answered(batch, batch.ratings)[0].saliency == label


def test_a_checkout_of_lighthouse_with_i3d_in_two_files(highlight_root, tmp_path):
    root, checkout = highlight_root("tvsum"), tmp_path / "lighthouse"
    shutil.copytree(root, checkout / "data/tvsum", ignore=shutil.ignore_patterns("clip*", "slowfast"))
    shutil.copytree(root / "clip_text", checkout / "features/tvsum/clip_text")
    (i3d := checkout / "features/tvsum/i3d").mkdir()
    for path in (root / "clip").iterdir():
        for part, half in zip(["rgb", "opt"], np.split(np.load(path)["features"], 2, axis=1), strict=True):
            np.save(i3d / f"{path.stem}_{part}.npy", half)
    whole = first_batch(TVSum(root, domain="BK", video_features=["clip"]))
    assert torch.equal(first_batch(TVSum(checkout, domain="BK", video_features=["i3d"])).video, whole.video)
    (i3d / "-BK_val1_opt.npy").unlink()
    with pytest.raises(InputError, match=r"No such file.*BK_val1_opt\.npy"):
        TVSum(checkout, domain="BK", video_features=["i3d"]).dataset("val")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give --data.domain as one of dog, gymnastics"),
        ({"domain": "cat"}, "not 'cat'"),
        ({"domain": "parkour"}, "has no video of the domain parkour"),
        ({"domain": "dog", "fold": 0}, "a fold would train on test videos"),
        ({"domain": "dog", "val_labels": "../tvsum/tvsum_val_release.jsonl"}, "as YouTubeHighlights"),
    ],
)
def test_mistakes_with_a_highlight_benchmark(settings, message, highlight_root):
    highlight_root("tvsum")
    with pytest.raises(InputError, match=message):
        YouTubeHighlights(highlight_root(), **settings).setup("fit")


def test_one_split_is_val_and_test_unless_another_is_named(highlight_root, caplog):
    root = highlight_root()
    data = YouTubeHighlights(root, domain="dog", val_labels="youtube_highlight_train_release.jsonl")
    data.setup("fit")
    assert (len(data.dataset("val")), len(data.dataset("test"))) == (8, 3) and not caplog.text
    data = YouTubeHighlights(root, domain="dog")
    data.setup("fit")
    assert data.annotations("val") == data.annotations("test") and "flatters the score" in caplog.text


def test_a_named_label_file_replaces_one_split(data_folder, tmp_path):
    usual = MomentDataModule(data_folder)
    shutil.copy(data_folder / "val.jsonl", tmp_path / "other.jsonl")
    data = MomentDataModule(data_folder, train_labels="test.jsonl", test_labels=str(tmp_path / "other.jsonl"))
    assert [data.annotations(x) for x in ("train", "val", "test")] == [
        usual.annotations(x) for x in ("test", "val", "val")
    ]
    with pytest.raises(InputError, match=r"the val split\. Looked for lost\.jsonl"):
        MomentDataModule(data_folder, val_labels="lost.jsonl").annotations("val")


def test_a_named_val_split_leaves_charades_training_videos_whole(data_folder):
    usual = MomentDataModule(data_folder)
    data = CharadesSTA(data_folder, train_labels="train.jsonl", val_labels="val.jsonl")
    assert [data.annotations(x) for x in ("train", "val")] == [usual.annotations(x) for x in ("train", "val")]


@pytest.mark.parametrize("rate", [3, 0.5])
def test_a_stream_at_another_rate_is_resampled(rate, tmp_path, write_jsonl):
    write_jsonl("val.jsonl", [{"qid": 0, "vid": "a", "query": "q", "duration": 16, "relevant_windows": [[0, 4]]}])
    audio = torch.randn(int(8 * rate), 4)
    for name, features in {"audio": audio, "video": torch.randn(8, 5)}.items():
        (tmp_path / name).mkdir()
        torch.save(features, tmp_path / name / "a.pt")
    settings = {"root": tmp_path, "video_features": ["audio", "video"], "clip_seconds": 2}
    expected = audio.view(8, 3, 4).mean(1) if rate == 3 else audio.repeat_interleave(2, 0)
    batch = first_batch(MomentDataModule(**settings, resample=["audio"]))
    torch.testing.assert_close(batch.video[0, :, :4], F.normalize(expected, dim=-1))

    with pytest.raises(InputError, match=r"name it in --data\.resample"):
        MomentDataModule(**settings).dataset("val")
    for names in (["sound"], ["audio", "video"]):
        with pytest.raises(InputError, match="resample must name some of the streams"):
            MomentDataModule(**settings, resample=names)


@pytest.mark.realdata
def test_the_published_labels(real_data, caplog):
    def count(benchmark, folder, split):
        datasets = (benchmark(real_data / "annotations" / folder, domain=x) for x in benchmark.domains)
        return sum(len(x.annotations(split)) for x in datasets)

    assert [count(TVSum, "tvsum", x) for x in ("train", "test")] == [40, 10]
    assert [count(YouTubeHighlights, "youtube-highlights", x) for x in ("train", "test")] == [233, 152]
    assert not caplog.text
    assert [len(TACoS(real_data / "annotations/tacos").annotations(x)) for x in ("train", "val")] == [9790, 4436]
