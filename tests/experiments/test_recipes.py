"""Every recipe, through the command line, on a few random files in its data set's published layout."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

TINY = ["--model.hidden_dim=16", "--data.num_workers=0"]

# The files, the widths of video, text and network, and the qids of the test split.
BENCHMARKS = {
    "drnet_qvh": ("qvhighlights", (2816, 512, 1024), [20, 21, 22, 23]),
    "drnet_charades": ("charades", (2816, 512, 1024), [12404]),
    "drnet_charades_vgg": ("charades", (4096, 512, 1024), [12404]),
    "ddcnet_charades": ("charades", (1024, 0, 256), [12404]),
    "ddcnet_activitynet": ("activitynet", (500, 0, 256), ["v_d_0", "v_d_1"]),
}
TESTED_ELSEWHERE = {"drnet_small", "ddcnet_small", "fixed_span", "query_only"}


def test_no_recipe_goes_untested(repository):
    assert {path.stem for path in (repository / "recipes").glob("*.yaml")} == {*BENCHMARKS, *TESTED_ELSEWHERE}


@pytest.mark.parametrize("size", [TINY, pytest.param([], marks=pytest.mark.slow)], ids=["tiny", "full size"])
@pytest.mark.parametrize("recipe", BENCHMARKS)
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
    assert "Nothing was scored" in test.err if recipe == "drnet_qvh" else "test/mIoU" in test.out
    rows = [json.loads(line) for line in (run.with_name("version_1") / "predictions.jsonl").read_text().splitlines()]
    assert [row["qid"] for row in rows] == qids
    for checkpoint in run.glob("*.ckpt"):
        checkpoint.unlink()  # DRNet's are 1.6 GB each.
