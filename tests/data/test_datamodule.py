import json
import pickle
import shutil
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from vmr_zoo import InputError
from vmr_zoo.data import ActivityNetCaptions, CharadesCD, CharadesCNM, CharadesSTA, MomentDataModule, QVHighlights
from vmr_zoo.data.features import text_store, video_store
from vmr_zoo.data.splits import repaired
from vmr_zoo.types import Annotation

ROW = {"qid": 5, "vid": "-a.1", "query": "q", "duration": 8, "relevant_windows": [[2, 6]]}
TORCH_TYPES = {"|i1": torch.int8, "<f2": torch.bfloat16, ">f8": torch.float64}
VIDEO = np.array([[3, 4], [0, 5], [5, 0], [4, 3]])


@pytest.fixture
def root(tmp_path, write_jsonl):
    write_jsonl("test.jsonl", [ROW | {"relevant_clip_ids": [1, 2], "saliency_scores": [[4, 2], [1, 1]]}])
    save(tmp_path / "text", "qid5", np.ones((2, 4)), "npy")
    return tmp_path


def save(store, name, array, kind):
    if kind == "hdf5":
        with h5py.File(store.with_suffix(".hdf5"), "a") as file:
            file[name] = array
        return
    store.mkdir(exist_ok=True)
    if kind == "npy":
        np.save(store / f"{name}.npy", array)
    elif kind in ("pt", "safetensors"):
        tensors = {
            "other": torch.zeros(1),
            "features": torch.tensor(array.tolist(), dtype=TORCH_TYPES[array.dtype.str]),
        }
        (torch.save if kind == "pt" else save_file)(tensors, store / f"{name}.{kind}")
    else:
        np.savez(store / f"{name}.npz", other=np.zeros(1), features=array)


def first_batch(root, **options):
    return next(iter(MomentDataModule(root, **options).test_dataloader()))


@pytest.mark.parametrize("kind", ["npz", "npy", "hdf5", "pt", "safetensors"])
@pytest.mark.parametrize("dtype", ["int8", "float16", ">f8"])
def test_every_store_and_dtype_gives_the_same_batch(kind, dtype, root):
    save(root / "video", "-a.1", VIDEO.astype(dtype), kind)
    batch = first_batch(root)
    assert_close(batch.video[0], torch.tensor(VIDEO / 5).float())
    assert_close(batch.text[0], torch.full((2, 4), 0.5))
    assert batch.clip_spans.tolist() == [[[0, 2], [2, 4], [4, 6], [6, 8]]]
    assert batch.ratings.tolist() == [[0, 3, 1, 0]]


@pytest.mark.parametrize("kind", ["npy", "hdf5", "pt"])
@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        *[(stored, (4, 6)) for stored in [(4, 1, 1, 6), (1, 4, 6), (4, 6, 1, 1, 1)]],
        *[(stored, (1, 6)) for stored in [(1, 1, 1, 6), (1, 1, 6), (1, 6, 1, 1), (1, 6)]],
        ((4, 1, 1), (4, 1)),
    ],
)
def test_axes_of_size_one_are_dropped_but_one_clip_stays_one(stored, shape, kind, tmp_path):
    values = np.arange(np.prod(shape), dtype="int8")
    save(tmp_path / "video", "v", values.reshape(stored), kind)
    store = video_store(next(tmp_path.iterdir()))
    assert store.shape("v") == shape and store.read("v").tolist() == values.reshape(shape).tolist()


@pytest.mark.parametrize("folder", ["i3d_finetuned", "features/i3d_finetuned"])
def test_lgis_i3d_files_are_found_and_read(folder, tmp_path):
    (tmp_path / "test.json").write_text(json.dumps([["v", 8, [1, 2], "q"]]))
    (tmp_path / folder).mkdir(parents=True)
    np.save(tmp_path / folder / "v.npy", VIDEO[:, None, None])
    assert_close(CharadesCNM(tmp_path).dataset("test")[0].video, torch.tensor(VIDEO / 5).float())


def test_streams_are_trimmed_scaled_apart_and_joined(root):
    save(root / "a", "-a.1", VIDEO, "npz")
    save(root / "b", "-a.1", np.full((5, 1), 70.0), "hdf5")
    assert MomentDataModule(root, ["a", "b.hdf5"]).video_dim == 3
    assert_close(first_batch(root, video_features=["a", "b"]).video[0, 0], torch.tensor([0.6, 0.8, 1]))

    save(root / "c", "-a.1", np.ones((8, 1)), "npy")
    with pytest.raises(InputError, match=r"-a\.1\.npz has 4 and .*-a\.1\.npy has 8"):
        first_batch(root, video_features=["a", "c"])


def test_clip_length_and_pooling(root):
    save(root / "video", "-a.1", VIDEO, "npz")
    batch = first_batch(root, clip_seconds=2.5, max_clips=2)
    assert batch.clip_spans.tolist() == [[[0, 5], [5, 10]]]
    assert_close(batch.video[0], torch.tensor([[0.3, 0.9], [0.9, 0.3]]))
    with pytest.raises(InputError, match=r"lasts 8 s, but its 4 clips of 0\.5 s cover 2 s"):
        first_batch(root, clip_seconds=0.5)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(4), r"shape \(4,\)"),
        (np.ones((0, 2)), "non-empty"),
        (np.ones((4, 1, 3, 2)), r"shape \(4, 1, 3, 2\)"),
        (np.array([[np.nan, 1]]), "NaN"),
        (np.array([["a"]]), "must hold numbers"),
        (np.array([[{}]]), "allow_pickle"),
    ],
)
def test_a_bad_array_is_named(array, message, root):
    save(root / "video", "-a.1", array, "npy")
    with pytest.raises(InputError, match=rf"-a\.1\.npy.*{message}"):
        first_batch(root)


def test_a_truncated_file_is_named(root):
    save(root / "video", "-a.1", VIDEO, "npz")
    path = root / "video/-a.1.npz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"Cannot read .*-a\.1\.npz"):
        first_batch(root)


def test_an_open_hdf5_store_works_in_forked_and_spawned_workers(root):
    save(root / "video", "-a.1", VIDEO, "hdf5")
    assert torch.equal(first_batch(root, num_workers=1).video, first_batch(root).video)
    dataset = MomentDataModule(root).dataset("test")
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[0].video, dataset[0].video)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_later_epochs_come_from_memory_and_are_the_same(num_workers, data_folder):
    (expected,) = MomentDataModule(data_folder, cache_gb=0).val_dataloader()
    loader = MomentDataModule(data_folder, num_workers=num_workers).val_dataloader()
    next(iter(loader)).video.zero_()
    for folder in ("video", "text"):
        shutil.rmtree(data_folder / folder)
    (batch,) = loader
    for name in ("video", "text", "clip_spans"):
        assert torch.equal(getattr(batch, name), getattr(expected, name))


def test_the_cache_keeps_to_its_limit_and_the_rest_is_read_anew(data_folder):
    dataset = MomentDataModule(data_folder, cache_gb=4e-6).dataset("train")
    assert len(list(dataset)) == 12
    shutil.rmtree(data_folder / "video")
    kept = []
    with pytest.raises(InputError, match="Cannot read"):
        kept.extend(dataset)
    videos = {x.annotation.vid: x.video for x in kept}
    assert 2000 < sum(x.nbytes for x in videos.values()) <= 4000


@pytest.mark.parametrize(
    ("batch_size", "min_batches", "sizes"),
    [(128, None, [12]), (128, 4, [3] * 4), (5, 2, [5, 5, 2]), (128, 50, [2] * 6), (1, 4, [1] * 12)],
)
def test_a_small_train_split_gets_smaller_batches_but_no_lone_queries(batch_size, min_batches, sizes, data_folder):
    data = MomentDataModule(data_folder, batch_size=batch_size, min_batches=min_batches)
    data.setup("fit")
    assert [len(x) for x in data.train_dataloader()] == sizes
    assert data.val_dataloader().batch_size == batch_size


def test_missing_features_are_found_before_the_first_step(data_folder):
    (data_folder / "text/qid3.npz").unlink()
    (data_folder / "text/qid9.npz").unlink()
    with pytest.raises(InputError, match=r"text/qid3\.npz, and 1 more .*\(words, width\)"):
        MomentDataModule(data_folder).setup("fit")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (MomentDataModule, r"train\.jsonl.*docs/data\.md"),
        (QVHighlights, r"highlight_train_release\.jsonl.*github\.com/jayleicn/moment_detr"),
        (CharadesSTA, r"charades_sta_train\.txt.*github\.com/line/lighthouse"),
        (CharadesCNM, r"train\.json.*github\.com/minghangz/cpl"),
        (CharadesCD, r"charades_train\.json.*github\.com/yytzsy"),
        (ActivityNetCaptions, r"train\.json.*2D-TAN"),
    ],
)
def test_missing_labels_say_where_they_are_published(module, message, tmp_path):
    with pytest.raises(InputError, match=message):
        module(tmp_path).setup("fit")


def test_missing_features_say_where_they_are_published(tmp_path, write_jsonl):
    write_jsonl("highlight_test_release.jsonl", [ROW])
    with pytest.raises(InputError, match=r"'slowfast' features.*slowfast_features.*CGDETR"):
        QVHighlights(tmp_path).setup("predict")


def test_repair_cuts_and_drops_and_says_how_many(caplog):
    records = [
        Annotation(0, "v", "q", 10, ((-1, 4), (6, 12), (1, 2))),
        Annotation(1, "v", "q", 10, ((7, 3), (10, 11))),
    ]
    assert [record.windows for record in repaired(records)] == [((0, 4), (6, 10), (1, 2))]
    assert "2 windows cut to their video, 2 empty or reversed ones dropped, 1 queries left out" in caplog.text


def test_splits_that_each_count_from_zero_are_refused(data_folder, write_jsonl):
    write_jsonl("data/val.jsonl", [ROW | {"qid": "0", "vid": "synthetic_val_0"}])
    with pytest.raises(InputError, match=r"qid 0 is one sentence in .*train\.jsonl and another in .*val\.jsonl"):
        MomentDataModule(data_folder).setup("fit")


def test_only_training_labels_are_repaired(data_folder, write_jsonl):
    row = {"qid": 0, "vid": "synthetic_train_0", "query": "q", "duration": 8, "relevant_windows": [[2, 9]]}
    shutil.copy(write_jsonl("data/train.jsonl", [row]), data_folder / "test.jsonl")
    data = MomentDataModule(data_folder)
    assert data.dataset("train")[0].annotation.windows == ((2, 8),)
    assert data.dataset("test")[0].annotation.windows == ((2, 9),)


def test_shuffled_queries_come_from_other_videos_and_spare_training(data_folder):
    plain, shuffled = MomentDataModule(data_folder), MomentDataModule(data_folder, shuffle_queries=True)
    assert shuffled.dataset("train").queries == plain.dataset("train").queries
    texts = {x.annotation.qid: x.text for x in plain.dataset("test")}
    test = shuffled.dataset("test")
    for sample, original, query in zip(test, plain.dataset("test"), test.queries, strict=True):
        assert sample.annotation == replace(original.annotation, query=query.query)
        assert torch.equal(sample.video, original.video)
        assert query.vid != sample.annotation.vid and torch.equal(sample.text, texts[query.qid])


def test_shuffled_videos_are_other_ones_stretched_over_the_same_labels(data_folder):
    plain, shuffled = MomentDataModule(data_folder), MomentDataModule(data_folder, shuffle_videos=True)
    assert shuffled.dataset("train").videos == plain.dataset("train").videos
    videos = {x.annotation.vid: x.video for x in plain.dataset("test")}
    for sample, original in zip(shuffled.dataset("test"), plain.dataset("test"), strict=True):
        assert sample.annotation == original.annotation and torch.equal(sample.text, original.text)
        (shown,) = (vid for vid, video in videos.items() if torch.equal(video, sample.video))
        assert shown != sample.annotation.vid
        assert sample.clip_spans[-1, 1] == pytest.approx(sample.annotation.duration)


@pytest.mark.parametrize(
    ("module", "labels", "store", "key"),
    [
        (ActivityNetCaptions, "val_2.json", "sub_activitynet_v1-3.c3d.hdf5", "v/c3d_features"),
        (CharadesCNM, "test.json", "i3d_features.hdf5", "v"),
        (CharadesCD, "charades_test_ood.json", "i3d_features.hdf5", "v"),
        (partial(CharadesCD, test_split="iid"), "charades_test_iid.json", "i3d_features.hdf5", "v"),
    ],
)
def test_the_weak_protocols_pool_a_long_video_and_keep_its_end(module, labels, store, key, tmp_path):
    (tmp_path / labels).write_text(json.dumps([["v", 400, [1, 2], "q"]]))
    with h5py.File(tmp_path / store, "w") as file:
        file[key] = np.array(999 * [[1, 0]] + [[0, 1]])
    sample = module(tmp_path).dataset("test")[0]
    assert len(sample.video) == 200 and sample.clip_spans[-1].tolist() == [398, 400]
    assert_close(sample.video[-2:], torch.tensor([[1, 0], [0.8, 0.2]]))


@pytest.mark.realdata
def test_charades_holds_out_whole_training_videos(real_data):
    data = CharadesSTA(real_data / "annotations/charades")
    train, val = data.annotations("train"), data.annotations("val")
    assert len(train) + len(val) == 12404 and 0.04 < len(val) / 12404 < 0.06
    assert not {x.vid for x in train} & {x.vid for x in val}


@pytest.mark.realdata
def test_published_feature_files_load(real_data, write_jsonl):
    root = write_jsonl("qvhighlights_test.jsonl", []).parent
    for folder in (real_data / "formats").iterdir():
        (root / folder.name).symlink_to(folder)
    clips = {x.stem: len(np.load(x)["features"]) for x in (root / "vid_clip").iterdir()}
    write_jsonl("qvhighlights_test.jsonl", [ROW | {"qid": x, "vid": x, "duration": 2 * n} for x, n in clips.items()])
    assert [(x.video.shape[1], x.text.shape[1]) for x in QVHighlights(root).dataset("test")] == 2 * [(2816, 512)]
    assert video_store(real_data / "formats/vid_slowfast").read("K0f_DpVOjfA").shape == (8, 2304)
    assert text_store(real_data / "formats/txt_clip").read("K0f_DpVOjfA").shape == (3, 512)


@pytest.mark.parametrize(
    ("labels", "folders"),
    [
        ("metadata/qvhighlights_val.jsonl", ["vid_slowfast", "vid_clip", "txt_clip"]),
        ("highlight_val_release.jsonl", ["slowfast", "clip", "clip_text"]),
    ],
    ids=["UniVTG", "Lighthouse"],
)
def test_other_releases_folder_names_are_read(labels, folders, write_jsonl, tmp_path):
    write_jsonl(labels, [{"qid": 7, "vid": "7", "query": "q", "duration": 2, "relevant_windows": [[0, 2]]}])
    for folder, row in zip(folders, [[1, 0], [0, 1], [0, -1]], strict=True):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "7.npz", [row])
    sample = QVHighlights(tmp_path).dataset("val")[0]
    assert (sample.video.tolist(), sample.text.tolist()) == ([[1, 0, 0, 1]], [[0, -1]])


def test_each_video_of_train_and_val_is_held_out_by_one_fold(data_folder):
    whole = MomentDataModule(data_folder)
    pool, held = sorted(x.qid for split in ("train", "val") for x in whole.annotations(split)), []
    for fold in range(3):
        data = MomentDataModule(data_folder, fold=fold)
        train, val, test = (data.dataset(split).annotations for split in ("train", "val", "test"))
        assert sorted(x.qid for x in (*train, *val)) == pool and list(test) == whole.annotations("test")
        assert {x.vid for x in train}.isdisjoint(x.vid for x in val)
        held += [x.qid for x in val]
    assert sorted(held) == pool
    with pytest.raises(InputError, match="from 0 to 2, not 3"):
        MomentDataModule(data_folder, fold=3)
    with pytest.raises(InputError, match="9 folds need as many videos"):
        MomentDataModule(data_folder, fold=0, folds=9).dataset("val")
