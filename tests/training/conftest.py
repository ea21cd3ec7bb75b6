import json

import h5py
import numpy as np
import pytest

rng = np.random.default_rng(0)


def save(path, key, *shape):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{key: rng.normal(size=shape).astype(np.float16)})


def qvhighlights(root):
    """Moment-DETR's layout, with an unlabelled test split."""
    (root / "data").mkdir(parents=True)
    for first, split in [(0, "train"), (10, "val"), (20, "test")]:
        rows = []
        for qid in range(first, first + 4):
            vid = f"-x_{qid}_60.0_210.0"
            save(root / f"features/slowfast_features/{vid}.npz", "features", 75, 2304)
            save(root / f"features/clip_features/{vid}.npz", "features", 75 + qid % 2, 512)
            save(root / f"features/clip_text_features/qid{qid}.npz", "last_hidden_state", 7 + qid % 5, 512)
            rows.append({"qid": qid, "query": "a query", "duration": 150, "vid": vid})
            if split != "test":
                rows[-1] |= {"relevant_windows": [[4, 8], [20, 22]], "relevant_clip_ids": [2, 3, 10]}
                rows[-1] |= {"saliency_scores": [[4, 2, 3], [1, 1, 0], [2, 4, 4]]}
        (root / f"data/highlight_{split}_release.jsonl").write_text("\n".join(map(json.dumps, rows)))


def charades(root):
    """The original text files, Lighthouse's feature folders, 2D-TAN's VGG file and CPL's I3D file."""
    root.mkdir()
    for first, split, vids in [
        (0, "train", ["00607", "50E06", "AAAAA", "BBBBB"]),
        (12404, "test", ["CCCCC"]),
    ]:
        (root / f"charades_sta_{split}.txt").write_text("".join(f"{vid} 2.5 41.0##a query\n" for vid in vids))
        (root / f"Charades_v1_{split}.csv").write_text("id,length\n" + "".join(f"{vid},39.5\n" for vid in vids))
        for qid, vid in enumerate(vids, start=first):
            save(root / f"slowfast/{vid}.npz", "features", 40, 2304)
            save(root / f"clip/{vid}.npz", "features", 39, 512)
            save(root / f"clip_text/qid{qid}.npz", "last_hidden_state", 6, 512)
            for name, width in [("vgg_rgb_features", 4096), ("i3d_features", 1024)]:
                with h5py.File(root / f"{name}.hdf5", "a") as file:
                    file[vid] = rng.random((237, width), dtype=np.float32)


def activitynet(root):
    """The three JSON files, the challenge's C3D file with a group per video, and Lighthouse's feature folders."""
    root.mkdir()
    video = {"duration": 82.73, "timestamps": [[0.83, 19.86], [60, 17]], "sentences": ["A woman stands.", " She sits."]}
    for split, vids in [("train", ["v_a", "v_-b"]), ("val_1", ["v_c", "v_d"]), ("val_2", ["v_d"])]:
        (root / f"{split}.json").write_text(json.dumps(dict.fromkeys(vids, video)))
    with h5py.File(root / "sub_activitynet_v1-3.c3d.hdf5", "w") as file:
        for vid, clips in {"v_a": 309, "v_-b": 14, "v_c": 200, "v_d": 950}.items():
            file[f"{vid}/c3d_features"] = rng.normal(size=(clips, 500))
            save(root / f"ActivityNet/slowfast/{vid}.npz", "features", 42, 2304)
            save(root / f"ActivityNet/clip/{vid}.npz", "features", 41, 512)


@pytest.fixture
def benchmark_files(tmp_path):
    """Fills the folder `root` with a few random files, in a data set's published layout."""
    writers = {x.__name__: x for x in (qvhighlights, charades, activitynet)}
    return lambda name: writers[name](tmp_path / "root")


@pytest.fixture
def tiny(vmr_zoo, repository, data_folder):
    """Runs a command of a small recipe, at a tiny size."""

    def run(command, *flags, recipe="drnet_small", status=0):
        options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", data_folder, "--data.batch_size=4"]
        options += ["--model.hidden_dim=16", "--trainer.max_epochs=1", "--trainer.enable_progress_bar=false"]
        result = vmr_zoo(command, *options, "--trainer.accelerator=cpu", "--trainer.log_every_n_steps=3", *flags)
        assert result.status == status, result.err
        return result

    return run
