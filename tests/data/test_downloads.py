"""Each published archive, under the names that its project's own scripts read, unpacked in a clone with its labels."""

import json

import h5py
import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.data import ActivityNetCaptions, CharadesCNM, CharadesSTA, QVHighlights, TACoS, TVSum

ROW = {"qid": 7, "vid": "v", "query": "a query", "duration": 8, "relevant_windows": [[2, 4]]}
CG_DETR = "slowfast_features", "clip_features", "clip_text_features"
LIGHTHOUSE = "slowfast", "clip", "clip_text"
UNIVTG = "vid_slowfast", "vid_clip", "txt_clip"
UNIVTG_TAR = "data/home/qinghonglin/univtg/data"


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)


def unpack(folder, names, width=3):
    save(folder / names[0] / "v.npz", features=np.ones((4, 5)))
    save(folder / names[1] / "v.npz", features=np.ones((4, 2)))
    save(folder / names[2] / "qid7.npz", last_hidden_state=np.ones((6, width)), pooler_output=np.ones(width))


@pytest.mark.parametrize(
    ("benchmark", "labels", "folder", "names"),
    [
        *[
            (QVHighlights, "data/highlight_test_release.jsonl", x, CG_DETR)
            for x in (".", "features", "qvhighlight", "features/qvhighlight", "QVHighlight/features")
        ],
        (QVHighlights, "data/qvhighlight/highlight_test_release.jsonl", "features/QVHighlight", LIGHTHOUSE),
        (QVHighlights, "data/qvhighlights/metadata/qvhighlights_test.jsonl", f"{UNIVTG_TAR}/qvhighlights", UNIVTG),
        (CharadesSTA, "data/charades_sta/charades_sta_test_tvr_format.jsonl", "charades", CG_DETR),
        (CharadesSTA, "data/charades/charades_test_release.jsonl", "features/Charades", LIGHTHOUSE),
        (CharadesSTA, "metadata/charades_test.jsonl", f"{UNIVTG_TAR}/charades", UNIVTG),
        (TACoS, "data/tacos/test.jsonl", "features/tacos", CG_DETR),
        (TACoS, "data/tacos/tacos_test_release.jsonl", "tacos", LIGHTHOUSE),
    ],
)
def test_an_archive_is_read_as_it_unpacks(benchmark, labels, folder, names, tmp_path, write_jsonl):
    write_jsonl(labels, [ROW])
    unpack(tmp_path / folder, names)
    data = benchmark(tmp_path)
    assert data.preprocessing.stream_dims == (5, 2) and data.dataset("test")[0].text.shape == (6, 3)


def test_a_clone_with_two_data_sets_gives_each_its_own_features(tmp_path, write_jsonl):
    write_jsonl("data/highlight_test_release.jsonl", [ROW])
    write_jsonl("data/charades_sta/charades_sta_test_tvr_format.jsonl", [ROW])
    unpack(tmp_path / "features", CG_DETR, width=3)
    unpack(tmp_path / "features/charades", CG_DETR, width=4)
    assert (QVHighlights(tmp_path).text_dim, CharadesSTA(tmp_path).text_dim) == (3, 4)


@pytest.mark.parametrize(
    ("benchmark", "labels", "names", "other_labels"),
    [
        (QVHighlights, "highlight_test_release.jsonl", CG_DETR, "qvhighlights_test.jsonl"),
        (CharadesSTA, "charades_test.jsonl", UNIVTG, "charades_test_release.jsonl"),
        (TACoS, "tacos_test_release.jsonl", LIGHTHOUSE, "test.jsonl"),
    ],
)
def test_a_root_with_several_releases_takes_all_from_one(benchmark, labels, names, other_labels, tmp_path, write_jsonl):
    write_jsonl(labels, [ROW | {"query": "the first"}])
    write_jsonl(other_labels, [ROW])
    for each in (CG_DETR, UNIVTG, LIGHTHOUSE):
        unpack(tmp_path, each)
    dataset = benchmark(tmp_path).dataset("test")
    assert dataset[0].annotation.query == "the first"
    assert tuple(x.path.name for x in (*dataset.video, dataset.text)) == names


@pytest.mark.parametrize(
    ("benchmark", "labels", "stream", "store"),
    [
        (CharadesCNM, "data/charades/test.json", "vgg", "features/charades/vgg_features/rgb_features"),
        (CharadesCNM, "test.json", "vgg", "data/Charades-STA/charades_vgg_rgb.hdf5"),
        (CharadesCNM, "data/charades/test.json", "i3d", "charades/features/i3d_finetuned"),
        (CharadesCNM, "data/charades/test.json", "clip", "Charades/clip"),
        (ActivityNetCaptions, "data/ActivityNet/test.json", "c3d", "data/ActivityNet/sub_activitynet_v1-3.c3d.hdf5"),
        (ActivityNetCaptions, "val_2.json", "slowfast", "features/ActivityNet/slowfast"),
        (ActivityNetCaptions, "val_2.json", "clip", f"{UNIVTG_TAR}/anet/vid_clip"),
    ],
)
def test_a_stream_is_found_by_its_name(benchmark, labels, stream, store, tmp_path, write_jsonl):
    write_jsonl(labels, [[["v", 8, [1, 2], "q"]]])
    if store.endswith(".hdf5"):
        (tmp_path / store).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(tmp_path / store, "w") as file:
            file["v/c3d_features" if stream == "c3d" else "v"] = np.ones((4, 5))
    else:
        save(tmp_path / store / "v.npz", features=np.ones((4, 5)))
    assert benchmark(tmp_path, [stream]).dataset("test")[0].video.shape == (4, 5)


def test_lighthouses_activitynet_text_goes_with_its_labels(tmp_path, write_jsonl):
    unpack(tmp_path / "features/ActivityNet", LIGHTHOUSE)
    write_jsonl("val_1.json", [{"v": {"duration": 8, "timestamps": [[2, 4]], "sentences": ["a query"]}}])
    with pytest.raises(InputError, match=r"need its labels.*--data\.text_features false"):
        ActivityNetCaptions(tmp_path, ["clip"]).dataset("val")
    write_jsonl("data/activitynet/activitynet_val_release.jsonl", [ROW])
    assert ActivityNetCaptions(tmp_path, ["clip"]).dataset("val")[0].text.shape == (6, 3)


def test_cg_detrs_tvsum_has_i3d_in_two_files_and_the_words_as_token(tmp_path):
    (tmp_path / "data/tvsum").mkdir(parents=True)
    row = ROW | {"qid": "v", "duration": 4, "relevant_windows": None, "domain": "BK", "label": [[1, 5]] * 4}
    (tmp_path / "data/tvsum/tvsum_val.jsonl").write_text(json.dumps(row))
    save(tmp_path / "tvsum/query_features/v.npz", text=np.ones((1, 3)), token=np.eye(3)[[2, 0]])
    (i3d := tmp_path / "tvsum/video_features").mkdir()
    np.save(i3d / "v_rgb.npy", np.full((4, 1), 3))
    np.save(i3d / "v_opt.npy", np.full((4, 1), 4))
    sample = TVSum(tmp_path, domain="BK").dataset("val")[0]
    assert sample.text.tolist() == [[0, 0, 1], [1, 0, 0]]
    np.testing.assert_allclose(sample.video, [[0.6, 0.8]] * 4)

    (tmp_path / "tvsum/clip").mkdir()
    assert TVSum(tmp_path, domain="BK").video_names == ["slowfast", "clip"]


@pytest.mark.parametrize(
    ("benchmark", "hint"),
    [
        (QVHighlights, "wjun0830/CGDETR"),
        (CharadesCNM, "ddcnet_charades_clip_slowfast.*line/lighthouse"),
        (ActivityNetCaptions, "2D-TAN links to a copy.*ddcnet_activitynet_clip_slowfast.*line/lighthouse"),
    ],
)
def test_missing_features_are_sent_to_a_copy(benchmark, hint, tmp_path, write_jsonl):
    write_jsonl("labels.jsonl", [ROW])
    with pytest.raises(InputError, match=hint):
        benchmark(tmp_path, test_labels="labels.jsonl").dataset("test")
