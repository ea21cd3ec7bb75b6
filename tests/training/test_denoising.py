"""The overlay `denoise`, through the command line."""

import re
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from vmr_zoo import load


@pytest.fixture
def overlay(repository):
    return ["--config", repository / "recipes/overlays/denoise.yaml"]


def test_a_joint_mask_trains_and_its_checkpoint_stands_in_for_the_overlay(tiny, overlay):
    tiny("fit", *overlay, "--model.denoiser.denoiser_layers=1", recipe="vms_small")
    logged = pd.read_csv("runs/vms_small/version_0/metrics.csv")
    assert logged["train/mask"].max() > 0 and logged["val/clips-kept"].max() > 0
    assert tiny("test", recipe="vms_small").out == tiny("test", *overlay, recipe="vms_small").out

    tiny("test", "--model.denoiser.noise_threshold=0", recipe="vms_small")
    assert pd.read_csv("runs/vms_small/version_3/metrics.csv")["test/clips-kept"][0] == 100
    refused = tiny("test", *overlay, "--model.denoiser.kernels=5", recipe="vms_small", status=1)
    assert "trained with denoiser.kernels=64 (here 5)." in refused.err


@pytest.mark.slow
def test_a_frozen_mask_keeps_drnets_weights_and_needs_its_file_no_more(tiny, overlay, vmr_zoo):
    tiny("fit")
    source, run = Path("runs/drnet_small/version_0/best.ckpt"), Path("runs/univtg_small/version_0")
    tiny("fit", *overlay, f"--model.denoiser.checkpoint={source}", recipe="univtg_small")
    theirs = load(source).network.state_dict()
    source.unlink()

    assert "test/mIoU" in tiny("test", *overlay, recipe="univtg_small").out
    resumed = vmr_zoo(
        "fit", "--config", run / "config.yaml", "--ckpt_path", run / "last.ckpt", "--trainer.max_epochs=2"
    )
    assert resumed.status == 0, resumed.err
    last = run.with_name("version_2") / "last.ckpt"
    ours = load(last).denoiser.state_dict()
    assert torch.load(last)["global_step"] == 6
    assert_close(ours, {name: theirs[name] for name in ours}, atol=0, rtol=0)


@pytest.mark.slow
def test_a_checkpoint_never_replaces_the_mask_that_was_asked_for(tiny, overlay):
    for seed in (0, 1):
        tiny("fit", f"--seed_everything={seed}")
    masks = [f"runs/drnet_small/version_{n}/best.ckpt" for n in (0, 1)]
    tiny("fit", recipe="vms_small")
    for version, mask in enumerate(masks):  # From a plain network, and then from one that has the other mask.
        start = f"--init_from=runs/vms_small/version_{version}/last.ckpt"
        tiny("fit", *overlay, f"--model.denoiser.checkpoint={mask}", start, recipe="vms_small")
        ours = load(f"runs/vms_small/version_{version + 1}/last.ckpt").denoiser.denoiser
        assert torch.equal(ours.score.weight, load(mask).network.denoiser.score.weight)
    tiny("test", *overlay, f"--model.denoiser.checkpoint={masks[1]}", recipe="vms_small")
    refused = tiny("test", *overlay, f"--model.denoiser.checkpoint={masks[0]}", recipe="vms_small", status=1)
    assert "other weights as its denoiser" in refused.err


@pytest.mark.slow
def test_a_masked_model_has_one_row_whichever_flags_its_scoring_repeats(tiny, overlay, vmr_zoo):
    tiny("fit")
    mask = Path("runs/drnet_small/version_0/best.ckpt")
    frozen = [[*overlay, f"--model.denoiser.checkpoint={path}"] for path in (mask, mask.resolve())]
    tiny("fit", *overlay, recipe="vms_small")
    tiny("validate", recipe="vms_small")
    tiny("fit", *frozen[0], "--model.denoiser.noise_threshold=0", recipe="vms_small")
    for flags in ([], *frozen, ["--model.denoiser.noise_threshold=0.9"]):
        tiny("validate", *flags, recipe="vms_small")
    assert pd.read_csv("runs/vms_small/version_4/metrics.csv")["val/clips-kept"][0] == 100

    labels = pd.read_csv(StringIO(vmr_zoo("report", "runs/vms_small", "--format=csv").out))["run"]
    assert [re.findall(r"(?:frozen|noise_threshold|hidden_dim)=(\S+)", x) for x in labels] == [
        ["False", "0.5"],
        ["True", "0.0"],
        ["True", "0.9"],
    ]
