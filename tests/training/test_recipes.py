"""Every recipe, through the command line, on a few random files in its data set's published layout."""

import json
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from vmr_zoo.data import write_synthetic_data

TINY = ["--model.hidden_dim=16", "--data.num_workers=0"]
ANY_DEVICE = "--trainer.accelerator=auto"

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
    "ddcnet_plus_charades": ("charades", (1024, 0, 256), [12404]),
    "cpl_charades": ("charades", (1024, 0, 256), [12404]),
    "ddcnet_activitynet": ("activitynet", (500, 0, 256), ["v_d_0", "v_d_1"]),
    "ddcnet_charades_clip_slowfast": ("charades", (2816, 0, 256), [12404]),
    "ddcnet_activitynet_clip_slowfast": ("activitynet", (2816, 0, 256), ["v_d_0", "v_d_1"]),
}
DETRS = ("moment_detr", "qd_detr", "tr_detr", "cg_detr")
BENCHMARKS |= {f"{name}_qvh": ("qvhighlights", (2816, 512, 256), [20, 21, 22, 23]) for name in DETRS}
BENCHMARKS |= {f"{name}_charades": ("charades", (2816, 512, 256), [12404]) for name in DETRS}
YOUTUBE = ("moment_detr_youtube", "qd_detr_youtube", "cg_detr_youtube")
RECIPES = {path.stem for path in Path(__file__).parents[2].glob("recipes/*.yaml")}
SMALL = sorted(x for x in RECIPES if x.endswith("_small"))
# The R1@0.5 that each baseline must reach, and stay under, where a sentence's vector is its scene's.
BASELINES = {"fixed_span": (10, 60), "query_only": (10, 60), "similarity": (100, 100), "similarity_plus": (100, 100)}


def recall(result):
    assert result.status == 0, result.err
    return float(re.search(r"R1@0\.5 +(\S+)", result.out)[1])


def test_no_recipe_goes_untested():
    assert {*BENCHMARKS, *SMALL, *YOUTUBE, *BASELINES} == RECIPES


@pytest.mark.parametrize("recipe", ["ddcnet_charades", "ddcnet_activitynet"])
def test_a_recipe_on_other_features_keeps_the_papers_settings(recipe, repository):
    papers, other = ((repository / f"recipes/{recipe}{x}.yaml").read_text() for x in ("", "_clip_slowfast"))
    wanted = yaml.safe_load(papers.replace(recipe, f"{recipe}_clip_slowfast"))
    wanted["data"]["init_args"]["video_features"] = ["slowfast", "clip"]
    assert yaml.safe_load(other) == wanted


@pytest.mark.parametrize(
    ("recipe", "size"),
    [pytest.param(x, TINY, id=f"{x}-tiny") for x in BENCHMARKS if not x.endswith("detr_charades")]
    + [pytest.param(x, [], id=f"{x}-full size", marks=pytest.mark.slow) for x in BENCHMARKS],
)
def test_a_benchmark_recipe_trains_and_tests(recipe, size, vmr_zoo, repository, benchmark_files, tmp_path):
    files, (video_dim, text_dim, hidden_dim), qids = BENCHMARKS[recipe]
    benchmark_files(files)
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", "root", *size, ANY_DEVICE]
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
def test_a_small_recipe_finds_planted_moments_as_shipped(recipe, vmr_zoo, demo_folder, tmp_path):
    """The blind guess scores 25. With the wrong videos, so must the model."""
    options = ["--config", recipe, "--data.root", demo_folder]
    if recipe == "drnet_clip_small":  # Told of a shared space, it must still learn which word goes with which clip.
        write_synthetic_data(tmp_path / "equal", video_dim=32)
        options[-1:] = tmp_path / "equal", "--data.shared_stream=video"
    if recipe == "cpl_small":  # It is the authors' method: the width is a setting, and the warm-up outlasts this run.
        options += ["--model.loss.diversity_target=0.26", "--model.warmup_steps=20"]
    assert (fit := vmr_zoo("fit", *options)).status == 0, fit.err
    assert recall(vmr_zoo("test", *options)) > 60
    assert recall(vmr_zoo("test", *options, "--data.shuffle_videos=true")) < 35


@pytest.mark.slow
@pytest.mark.parametrize("recipe", BASELINES)
def test_a_baseline_scores_as_shipped(recipe, vmr_zoo, clip_folder):
    options = ["--config", recipe, "--data.root", clip_folder((8, 2, 20)), "--data.video_features=[clip]"]
    if recipe == "query_only":
        assert vmr_zoo("fit", *options).status == 0
    low, high = BASELINES[recipe]
    assert low <= recall(vmr_zoo("test", *options, *["--data.shared_stream=clip"] * (low == 100))) <= high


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
def test_a_checkpoint_of_another_protocol_on_the_same_files_is_never_taken(vmr_zoo, repository, benchmark_files):
    benchmark_files("charades")
    for split, vids in {"train": ["AAAAA", "BBBBB"], "test": ["CCCCC"]}.items():
        rows = [[vid, 39.5, [1, 9], "a query"] for vid in vids]
        Path(f"root/{split}.json").write_text(json.dumps(rows))
    options = ["--config", repository / "recipes/query_only.yaml", "--data.root=root", "--trainer.max_epochs=1"]
    vmr_zoo("fit", *options, "--data=CharadesCNM")
    refused = vmr_zoo("test", *options, "--data=CharadesSTA")
    assert refused.status == 1 and "trained on other data" in refused.err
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
    vmr_zoo("fit", *options, ANY_DEVICE)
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
