"""Every recipe, through the command line, on a few random files in its data set's published layout."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

TINY = ["--model.hidden_dim=16", "--data.num_workers=0"]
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
    """The original text files, Lighthouse's feature folders, and 2D-TAN's VGG file."""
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
            with h5py.File(root / "vgg_rgb_features.hdf5", "a") as file:
                file[vid] = rng.random((237, 4096), dtype=np.float32)


BENCHMARKS = {
    "drnet_qvh": (qvhighlights, 2816),
    "drnet_charades": (charades, 2816),
    "drnet_charades_vgg": (charades, 4096),
}


def test_no_recipe_goes_untested(repository):
    assert {path.stem for path in (repository / "recipes").glob("*.yaml")} == {*BENCHMARKS, "drnet_small"}


@pytest.mark.parametrize("size", [TINY, pytest.param([], marks=pytest.mark.slow)], ids=["tiny", "full size"])
@pytest.mark.parametrize("recipe", BENCHMARKS)
def test_a_benchmark_recipe_trains_and_tests(recipe, size, vmr_zoo, repository, tmp_path):
    write_data, video_dim = BENCHMARKS[recipe]
    write_data(tmp_path / "root")
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", "root", *size]
    fit = vmr_zoo("fit", *options, "--trainer.max_epochs=1", "--data.batch_size=2", "--trainer.log_every_n_steps=1")
    assert fit.status == 0, fit.err

    run = tmp_path / "runs" / recipe / "version_0"
    losses = pd.read_csv(run / "metrics.csv")["train/loss"].dropna()
    assert len(losses) == 2 and np.isfinite(losses).all()
    saved = torch.load(run / "last.ckpt", mmap=True)["hyper_parameters"]
    assert (saved["video_dim"], saved["text_dim"], saved["hidden_dim"]) == (
        video_dim,
        512,
        16 if size else 1024,
    )

    test = vmr_zoo("test", *options)
    assert test.status == 0, test.err
    assert "Nothing was scored" in test.err if recipe == "drnet_qvh" else "test/mIoU" in test.out
    rows = [json.loads(line) for line in (run.with_name("version_1") / "predictions.jsonl").read_text().splitlines()]
    assert [row["qid"] for row in rows] == ([20, 21, 22, 23] if recipe == "drnet_qvh" else [12404])
    for checkpoint in run.glob("*.ckpt"):
        checkpoint.unlink()  # 1.6 GB each, at full size.
