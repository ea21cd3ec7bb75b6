"""Every recipe, through the command line, on a few random files in its data set's published layout."""

import json
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch

TINY = ["--model.hidden_dim=16", "--data.num_workers=0"]

# The files, the widths of video, text and network, and the qids of the test split.
BENCHMARKS = {
    "drnet_qvh": ("qvhighlights", (2816, 512, 1024), [20, 21, 22, 23]),
    "drnet_plus_qvh": ("qvhighlights", (2816, 512, 1024), [20, 21, 22, 23]),
    "drnet_clip_qvh": ("qvhighlights", (2816, 512, 256), [20, 21, 22, 23]),
    "univtg_qvh": ("qvhighlights", (2816, 512, 1024), [20, 21, 22, 23]),
    "vms_qvh": ("qvhighlights", (2816, 512, 1024), [20, 21, 22, 23]),
    "drnet_charades": ("charades", (2816, 512, 1024), [12404]),
    "drnet_charades_vgg": ("charades", (4096, 512, 1024), [12404]),
    "ddcnet_charades": ("charades", (1024, 0, 256), [12404]),
    "ddcnet_activitynet": ("activitynet", (500, 0, 256), ["v_d_0", "v_d_1"]),
}
DETRS = ("moment_detr", "qd_detr", "tr_detr", "cg_detr")
BENCHMARKS |= {f"{name}_qvh": ("qvhighlights", (2816, 512, 256), [20, 21, 22, 23]) for name in DETRS}
BENCHMARKS |= {f"{name}_charades": ("charades", (2816, 512, 256), [12404]) for name in DETRS}
YOUTUBE = ("moment_detr_youtube", "qd_detr_youtube", "cg_detr_youtube")
# Epochs on the demo's data. With no aligner or denoiser, a model stays at chance until its encoder ties words to clips.
SMALL = {"drnet_plus_small": 3, "ddcnet_plus_small": 3, "univtg_small": 12, "vms_small": 24}
SMALL |= {"moment_detr_small": 50, "qd_detr_small": 20, "tr_detr_small": 40, "cg_detr_small": 22}
TESTED_ELSEWHERE = {
    "drnet_small",
    "ddcnet_small",
    "fixed_span",
    "query_only",
    "similarity",
    "similarity_plus",
    "drnet_clip_small",
}


def test_no_recipe_goes_untested(repository):
    tested = {*BENCHMARKS, *SMALL, *YOUTUBE, *TESTED_ELSEWHERE}
    assert {path.stem for path in (repository / "recipes").glob("*.yaml")} == tested


@pytest.mark.parametrize(
    ("recipe", "size"),
    [pytest.param(x, TINY, id=f"{x}-tiny") for x in BENCHMARKS if not x.endswith("detr_charades")]
    + [pytest.param(x, [], id=f"{x}-full size", marks=pytest.mark.slow) for x in BENCHMARKS],
)
def test_a_benchmark_recipe_trains_and_tests(recipe, size, vmr_zoo, repository, benchmark_files, tmp_path):
    files, (video_dim, text_dim, hidden_dim), qids = BENCHMARKS[recipe]
    benchmark_files(files)
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", "root", *size]
    fit = vmr_zoo("fit", *options, "--trainer.max_epochs=1", "--data.batch_size=2", "--trainer.log_every_n_steps=1")
    assert fit.status == 0, fit.err

    run = tmp_path / "runs" / recipe / "version_0"
    losses = pd.read_csv(run / "metrics.csv")["train/loss"].dropna()
    assert len(losses) == 2 and np.isfinite(losses).all()
    saved = torch.load(run / "last.ckpt", mmap=True)["hyper_parameters"]
    assert (saved["video_dim"], saved["text_dim"], saved["hidden_dim"]) == (
        video_dim,
        text_dim,
        16 if size else hidden_dim,
    )

    test = vmr_zoo("test", *options)
    assert test.status == 0, test.err
    assert "Nothing was scored" in test.err if files == "qvhighlights" else "test/mIoU" in test.out
    rows = [json.loads(line) for line in (run.with_name("version_1") / "predictions.jsonl").read_text().splitlines()]
    assert [row["qid"] for row in rows] == qids
    for checkpoint in run.glob("*.ckpt"):
        checkpoint.unlink()  # DRNet's are 1.6 GB each.


@pytest.mark.slow
@pytest.mark.parametrize("recipe", SMALL)
def test_a_small_recipe_finds_planted_moments(recipe, vmr_zoo, repository, demo_folder):
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", demo_folder]
    epochs = SMALL[recipe]
    fit = vmr_zoo("fit", *options, f"--trainer.max_epochs={epochs}", f"--trainer.check_val_every_n_epoch={epochs}")
    assert fit.status == 0, fit.err
    assert float(re.search(r"R1@0\.5 +(\S+)", vmr_zoo("test", *options).out)[1]) > 60


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [*YOUTUBE, "tr_detr_small"])
def test_a_detr_learns_planted_highlights_from_ratings_alone(recipe, vmr_zoo, highlight_root):
    options = ["--config", recipe, "--data=YouTubeHighlights", "--data.root", highlight_root(), "--data.domain=dog"]
    options += ["--model.hidden_dim=32", "--model.lr=3e-3", "--model.warmup_steps=0", "--model.input_dropout=0"]
    fit = vmr_zoo("fit", *options, "--trainer.max_epochs=20", "--trainer.check_val_every_n_epoch=20")
    assert fit.status == 0, fit.err
    assert float(re.search(r"YouTube-mAP +(\S+)", vmr_zoo("test", *options).out)[1]) > 85


@pytest.mark.slow
def test_weak_training_keeps_the_reversed_spans_that_have_no_text_features(vmr_zoo, repository, benchmark_files):
    benchmark_files("charades")
    with Path("root/charades_sta_train.txt").open("a") as file:
        file.write("00607 9.0 3.0##zebra\nAAAAA 9.0 3.0##zebra\n")
    options = ["--config", repository / "recipes/ddcnet_small.yaml", "--data=CharadesSTA", "--data.root=root"]
    for size in (1, 8):
        fit = vmr_zoo("fit", *options, "--trainer.max_epochs=1", f"--data.batch_size={size}")
        assert fit.status == 0 and "Vocabulary: 3 words" in fit.err, fit.err


@pytest.mark.slow
def test_a_checkpoint_of_another_protocol_on_the_same_files_is_the_last_resort(vmr_zoo, repository, benchmark_files):
    benchmark_files("charades")
    for split in ("train", "test"):
        rows = [[vid, 39.5, [1, 9], "a query"] for vid in ("AAAAA", "BBBBB")]
        Path(f"root/{split}.json").write_text(json.dumps(rows))
    options = ["--config", repository / "recipes/query_only.yaml", "--data.root=root", "--trainer.max_epochs=1"]
    vmr_zoo("fit", *options, "--data=CharadesCNM")
    assert "trained on other data" in vmr_zoo("test", *options, "--data=CharadesSTA").err
    vmr_zoo("fit", *options, "--data=CharadesSTA")
    assert "version_0/best.ckpt\n" in vmr_zoo("test", *options, "--data=CharadesCNM").err


def test_qvhighlights_published_test_labels_are_scored(vmr_zoo, benchmark_files):
    benchmark_files("qvhighlights")
    rows = map(json.loads, Path("root/data/highlight_test_release.jsonl").read_text().splitlines())
    labels = [
        json.dumps(row | {"relevant_windows": [[4, 8], [20, 22]] if row["qid"] > 20 else [[90, 99]]}) for row in rows
    ]
    Path("root/data/highlight_test_with_gt.jsonl").write_text("\n".join(labels))
    test = vmr_zoo("test", "--config=fixed_span", "--data=QVHighlights", "--data.root=root")
    assert re.search(r"test/R1@0\.5 +75", test.out), test.out + test.err


def test_predicting_on_qvhighlights_writes_the_submission(vmr_zoo, repository, benchmark_files):
    benchmark_files("qvhighlights")
    options = ["--config", repository / "recipes/drnet_qvh.yaml", "--data.root=root", *TINY, "--trainer.max_epochs=1"]
    vmr_zoo("fit", *options)
    assert vmr_zoo("predict", *options).status == 0
    Path("root/data/highlight_val_release.jsonl").unlink()
    assert "will lack the val split" in vmr_zoo("predict", *options).err

    def qids(version):
        with ZipFile(f"runs/drnet_qvh/version_{version}/submission.zip") as archive:
            return {
                name: [json.loads(x)["qid"] for x in archive.read(name).splitlines()] for name in archive.namelist()
            }

    assert qids(2) == {"hl_test_submission.jsonl": [20, 21, 22, 23]}
    assert qids(1) == qids(2) | {"hl_val_submission.jsonl": [10, 11, 12, 13]}
    assert vmr_zoo("report", "runs", "--format=csv").out.count("drnet_qvh") == 1
