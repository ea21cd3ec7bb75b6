"""Each overlay on its model's small recipe: the part is there, trains, and survives the checkpoint."""

from pathlib import Path

import pandas as pd
import pytest

from vmr_zoo import load

# The modules that the overlay brings and removes, and a term that must be logged.
OVERLAYS = {
    "drnet_transformer": ("TransformerLayer", "CIO", "mask"),
    "drnet_dmi": ("DMILoss", None, "noise"),
    "drnet_rank_weighted": ("RankWeightedContrastiveLoss", "InterVideoContrastiveLoss", "inter"),
    "drnet_own_layer": ("DilatedConv", "CIO", "mask"),
    "ddcnet_cio": ("CIO", "TransformerLayer", "intra"),
    "ddcnet_frozen_generator": ("GaussianMaskGenerator", None, "reconstruction"),
    "ddcnet_one_proposal": ("GaussianMaskGenerator", None, "intra"),
    "ddcnet_paper_method": ("TransformerLayer", "CIO", "denoise"),
}


def test_no_overlay_goes_untested(repository):
    elsewhere = {"augment", "ddp", "denoise", "ema", "wandb"}
    assert {path.stem for path in (repository / "recipes/overlays").iterdir()} == {*OVERLAYS, *elsewhere}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_plugs_its_part_in(overlay, vmr_zoo, repository, examples, data_folder, tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text(examples("extending")["my_layers.py"])
    monkeypatch.syspath_prepend(tmp_path)
    recipe = overlay.partition("_")[0] + "_small"
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root", data_folder]
    flags = ["--trainer.max_epochs=1", "--trainer.log_every_n_steps=1"]
    undone = ["--model.layer=null"] if overlay == "ddcnet_cio" else []  # The small recipe has CIO already.
    fit = vmr_zoo("fit", *options, *undone, "--config", repository / f"recipes/overlays/{overlay}.yaml", *flags)
    assert fit.status == 0, fit.err

    run, (brought, removed, term) = Path("runs", recipe, "version_0"), OVERLAYS[overlay]
    assert pd.read_csv(run / "metrics.csv")[f"train/{term}"].max() > 0
    model = load(run / "last.ckpt")
    classes = {type(module).__name__ for module in model.modules()}
    assert brought in classes and removed not in classes
    if overlay == "drnet_own_layer":
        assert model.network.decoder.layers[0].conv.dilation == (2,)
    if overlay == "ddcnet_one_proposal":
        assert model.hparams.proposals == 1
    if overlay == "ddcnet_paper_method":
        assert model.network.proposer.generator.min_width > 0.01
        assert "train/alignment" not in pd.read_csv(run / "metrics.csv")

    test = vmr_zoo("test", *options)  # The checkpoint's settings stand in for the overlay.
    assert test.status == 0 and "test/mIoU" in test.out, test.err
