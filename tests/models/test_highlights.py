"""Training on ratings alone, and the highlight scores of one query."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning import Trainer

from vmr_zoo import VMS, DDCNet, DRNet, FixedSpan, InputError, QueryOnly, UniVTG
from vmr_zoo.data import TVSum, YouTubeHighlights
from vmr_zoo.losses.targets import clip_targets

pytestmark = pytest.mark.filterwarnings("ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning")

SMALL = {"hidden_dim": 16, "input_dropout": 0.0, "lr": 5e-3}
DRNET = SMALL | {"denoiser_layers": 1, "feedback_layers": 1, "decoder_layers": 1, "kernels": 8}
MODELS = {
    "drnet": lambda: DRNet(12, 8, **DRNET),
    "drnet_plus": lambda: DRNet(12, 8, span_map_weight=1, alignment_dim=4, **DRNET),
    "univtg": lambda: UniVTG(12, 8, layers=1, **SMALL),
    "vms_denoised": lambda: VMS(12, 8, layers=1, denoiser="vmr_zoo.models.NoiseMask", **SMALL),
}


def trainer(**settings):
    return Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, **settings)


def test_targets_from_ratings_on_paper(make_batch):
    batch = make_batch((4, 3, []), (2, 3, []), (3, 3, []))
    ratings = torch.tensor([[0, 2, 7, 3], [0.1, 0.1, 0, 0], [0, 0, 0, 0]])
    targets = clip_targets(replace(batch, ratings=ratings))
    assert targets.foreground.int().tolist() == [[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]]
    assert torch.equal(targets.relevance, ratings)


@pytest.mark.parametrize("masked_windows", [0, 2])
@pytest.mark.parametrize("name", MODELS)
def test_span_losses_vanish_and_leave_no_weight_without_a_gradient(name, masked_windows, highlight_root, make_batch):
    def trained(batch):
        model = MODELS[name]()
        sum((terms := model.losses(batch)).values()).backward()
        return terms, {key: x.grad for key, x in model.named_parameters() if x.grad is not None}

    batch = next(iter(TVSum(highlight_root("tvsum"), domain="BK").val_dataloader()))
    windows = torch.zeros(len(batch), masked_windows, 2)
    terms, gradients = trained(replace(batch, windows=windows, window_mask=windows[..., 0].bool()))
    for key, term in terms.items():
        assert term == 0 if key.startswith(("boundary", "global", "span", "temporal_map")) else term > 0, key
    assert all(x.isfinite().all() for x in gradients.values())
    assert gradients.keys() == trained(make_batch((9, 3, [(2, 6)]), text_dim=8))[1].keys()


@pytest.mark.parametrize(("name", "files"), [("drnet", "youtube_highlight"), ("univtg", "tvsum")])
def test_a_model_learns_highlights_and_gives_them_for_one_query(name, files, highlight_root):
    root, model = highlight_root(files), MODELS[name]()
    data = (
        TVSum(root, domain="BK", batch_size=2)
        if files == "tvsum"
        else YouTubeHighlights(root, domain="dog", batch_size=2)
    )
    trainer(max_epochs=6, limit_val_batches=0).fit(model, data)
    assert trainer().test(model, data, verbose=False)[0][f"test/{data.main_metric}"] > 90

    record, answer = model.results[0]
    video = np.hstack([np.load(root / f"{x}/{record.vid}.npz")["features"] for x in ("slowfast", "clip")])
    starts, ends, scores = zip(*model.highlights(video, np.ones((3, 8)), record.duration), strict=True)
    np.testing.assert_allclose(scores, answer.saliency, atol=1e-5)
    np.testing.assert_allclose([*starts, ends[-1]], np.linspace(0, record.duration, len(video) + 1), atol=1e-3)


def test_a_weakly_supervised_model_sees_no_rating_and_is_scored(highlight_root):
    data = YouTubeHighlights(highlight_root(), domain="dog")
    (fit := trainer(max_epochs=1)).fit(DDCNet(12, hidden_dim=8, layers=1, proposals=2, vocabulary_size=9), data)
    assert not next(iter(data.train_dataloader())).ratings.any()
    assert 0 < fit.callback_metrics["val/YouTube-mAP"] <= 100


@pytest.mark.parametrize("sanity_steps", [0, 1])
@pytest.mark.parametrize("model", [QueryOnly, FixedSpan])
def test_a_model_without_saliency_is_refused(model, sanity_steps, highlight_root):
    data = YouTubeHighlights(highlight_root(), domain="dog")
    with pytest.raises(InputError, match="gives no saliency score" if model is QueryOnly else "has a window to fit"):
        trainer(max_epochs=1, num_sanity_val_steps=sanity_steps).fit(model(), data)


def test_a_blind_model_has_no_highlight_scores(make_batch):
    (model := FixedSpan()).prepare(make_batch((9, 3, [(2, 6)])).annotations)
    with pytest.raises(InputError, match="FixedSpan gives no highlight scores"):
        model.highlights(None, "a dog", 10)
