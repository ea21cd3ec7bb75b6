"""Runs on data sets that report metrics of their own."""

import json
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

from vmr_zoo.cli import main
from vmr_zoo.data import TVSum, YouTubeHighlights
from vmr_zoo.training import runs, sweeps

RUNS = Path("runs/drnet_small")


def logged(run):
    return pd.read_csv(run / "metrics.csv").max()


def test_tacos_reports_its_own_metrics(tiny, vmr_zoo, data_folder):
    (data_folder / "metadata").mkdir()
    for split in ("train", "val", "test"):
        (data_folder / f"{split}.jsonl").rename(data_folder / f"metadata/{split}.jsonl")
    (data_folder / "video").rename(data_folder / "vid_clip")
    (data_folder / "text").rename(data_folder / "txt_clip")
    flags, metrics = ["--data=TACoS", "--data.video_features=[clip]"], ["R1@0.3", "R1@0.5", "R1@0.7", "mIoU"]
    assert "does not report mAP. Give --monitor" in tiny("fit", *flags, "--monitor=val/mAP", status=1).err
    assert "val/R1@0.3 chooses best.ckpt" in tiny("fit", *flags).err
    assert "test/mIoU" in tiny("test", *flags).out
    assert [x[5:] for x in logged(RUNS / "version_1").index if "/" in x and "kept" not in x] == metrics
    assert list(pd.read_csv(StringIO(vmr_zoo("report", RUNS, "--format=csv").out)))[3:11:2] == metrics


def test_a_domain_is_scored_by_its_own_model_as_evaluate_scores_it(tiny, vmr_zoo, highlight_root):
    root = highlight_root("tvsum")
    flags = "--data=TVSum", f"--data.root={root}", "--data.domain"
    checked = tiny("check", *flags, "BK").out
    assert "rated clips" in checked and "window" not in checked
    for domain in ("BK", "VT"):
        assert "flatters the score" in tiny("fit", *flags, domain).err
    assert "version_0/best.ckpt was validated on this test split" in tiny("test", *flags, "BK").err
    labels = root / "tvsum_val_release.jsonl"
    scores = json.loads(
        vmr_zoo("evaluate", RUNS / "version_2/predictions.jsonl", "--annotations", labels, "--json").out
    )
    assert scores["TVSum-mAP"] == pytest.approx(logged(RUNS / "version_2")["test/TVSum-mAP"], abs=0.006)
    assert "with data.domain=GA" in tiny("test", *flags, "GA", status=1).err


def test_a_data_folder_may_hold_ratings_alone(tiny, highlight_root):
    root = highlight_root()
    for split in ("train", "val"):
        (root / f"youtube_highlight_{split}_release.jsonl").rename(root / f"{split}.jsonl")
    assert "Epoch 0: val/YouTube-mAP" in tiny("fit", f"--data.root={root}", "--data.video_features=[clip]").err


@pytest.mark.filterwarnings("ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning")
def test_a_sweep_over_domains_is_reported_with_their_mean(vmr_zoo, highlight_root, monkeypatch):
    monkeypatch.setattr(sweeps, "subprocess", SimpleNamespace(run=lambda command, check: main(command[3:])))
    flags = f"--data.root={highlight_root()}", "--model.hidden_dim=8", "--trainer.max_epochs=1"
    for seed, domains in enumerate([("dog", "skiing"), ("dog", "skiing"), ("dog",)]):
        result = vmr_zoo("sweep", "youtube_highlights_domains", *flags, f"--seed_everything={seed}", "--only", *domains)
        assert result.status == 0, result.err

    shared = [x for x in Path("runs").glob("*/*/version_0") if runs.settings(x)["seed_everything"] < 2]
    by_seed = pd.DataFrame({"seed": runs.settings(x)["seed_everything"], **logged(x)} for x in shared).groupby("seed")
    means = by_seed["val/YouTube-mAP"].mean()
    table = pd.read_csv(StringIO(vmr_zoo("report", "runs", "--format=csv").out))
    names = ["drnet_small data.domain=dog", "drnet_small data.domain=skiing", "drnet_small, mean of 2 domains"]
    assert table["run"].tolist() == names and table["seeds"].tolist() == [3, 2, 2]
    assert table.loc[2, ["YouTube-mAP", "YouTube-mAP sd"]].tolist() == pytest.approx(
        [means.mean(), means.std()], abs=1e-3
    )
    assert vmr_zoo("report", "runs", "--format=markdown", "--cost").out.endswith("|  |  |  |\n")


@pytest.mark.parametrize(("name", "benchmark"), [("tvsum", TVSum), ("youtube_highlights", YouTubeHighlights)])
def test_a_packaged_sweep_has_every_domain(name, benchmark, repository):
    sweep = yaml.safe_load((repository / f"recipes/sweeps/{name}_domains.yaml").read_text())
    assert sweep["parameters"] == {"data.domain": {"values": [*benchmark.domains]}}
    assert sweep["metric"]["name"] == f"val/{benchmark.metrics[0]}"
    assert f"--data=vmr_zoo.data.{benchmark.__name__}" in sweep["command"]
