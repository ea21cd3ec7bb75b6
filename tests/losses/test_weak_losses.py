"""DDCNet's losses, each against a case worked out by hand or by another method."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from scipy.stats import norm

from vmr_zoo.losses import (
    DMILoss,
    InterVideoContrastiveLoss,
    IntraVideoContrastiveLoss,
    IntraVideoRankingLoss,
    RankWeightedContrastiveLoss,
    VideoSentenceContrastiveLoss,
)
from vmr_zoo.losses.proposals import diversity_loss, mask_overlaps
from vmr_zoo.models.ddcnet.reconstructor import Cloze, Reconstructor
from vmr_zoo.vectors import cosines

T = torch.tensor
log = math.log


def everything(*shape):
    return torch.ones(shape, dtype=torch.bool)


def word_errors(logits, ids, training=False):
    """Those of a reconstructor that gives these (batch, words, vocabulary) logits."""
    reconstructor = Reconstructor(1, 1, words=1, depth=0, heads=1, dropout=0).train(training)
    reconstructor.forward = lambda *_: logits[:, None]
    return reconstructor.errors(Cloze(None, None, None, ids, None), masks=torch.ones(len(ids), 1, 1))[:, 0]


def test_word_errors_are_a_mean_over_known_words():
    logits = T([[[1.0, 3], [4, 1], [1, 99]], [[1, 1], [1, 9], [1, 9]]]).log()
    # Word 0 is the unknown one, and the padding. No sentence gives it any chance here.
    errors = word_errors(F.pad(logits, (1, 0), value=-torch.inf), T([[2, 1, 0], [1, 0, 0]]))
    assert errors.tolist() == approx([-(log(0.75) + log(0.8)) / 2, log(2)])


@pytest.mark.parametrize(("training", "share"), [(True, 0.05), (False, 0)])
def test_labels_are_smoothed_in_training_alone(training, share):
    error = word_errors(T([[[1.0, 3]]]).log(), T([[1]]), training)
    assert error.item() == approx(-(1 - share) * log(0.75) - share * log(0.25))


def test_ranking_loss_on_paper():
    loss = IntraVideoRankingLoss(0.1, 0.15)(positive=T([2.0, 1.0]), easy=T([2.04, 3.0]), hard=T([3.0, 0.9]))
    assert loss.item() == approx((0.06 + 0.25) / 2)


@pytest.mark.parametrize(("allowance", "expected"), [(0, (0.5 + 0.5 + 0) / 3), (0.2, (0.3 + 0.3 + 0) / 3)])
def test_diversity_on_paper(allowance, expected):
    # The first two masks meet at 45 degrees, and the third meets neither.
    masks = T([[[0.3, 0, 0], [1, 1, 0], [0, 0, 0.5]]])
    assert diversity_loss(cosines(masks, masks), allowance).item() == approx(expected, abs=1e-6)


@pytest.mark.parametrize("clips", [40, 333])
def test_the_overlap_of_two_gaussians_is_the_density_of_their_difference(clips):
    times = (torch.arange(clips) + 0.5) / clips
    masks = T([[3.0], [0.2]]) * (-0.5 * ((times - T([[0.4], [0.5]])) / T([[0.03], [0.04]])).square()).exp()
    first, second, both = norm(0, 0.03 * 2**0.5).pdf(0), norm(0, 0.04 * 2**0.5).pdf(0), norm(0, 0.05).pdf(0.1)
    expected = [[first, both], [both, second]]
    torch.testing.assert_close(mask_overlaps(F.pad(masks, (0, 7))[None], clips)[0], T(expected).float())


def test_dmi_on_paper():
    # The joint distribution is [[0.4, 0.1], [0.1, 0.4]], with singular values 0.5 and 0.3.
    scores, mask = T([[0.9, 0.7, 0.3, 0.1, 0.8]]), T([[True] * 4 + [False]])
    assert DMILoss()(scores, mask).item() == approx(log(0.5 / 0.3), abs=1e-4)
    assert DMILoss("determinant")(scores, mask).item() == approx(-log(0.15), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_dmi_equals_numpys_condition_number_and_determinant(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(9) < rng.integers(1, 9)
    scores = 0.4 * labels + 0.6 * rng.random(9)
    joint = np.stack([scores, 1 - scores]) @ np.stack([labels, ~labels], axis=1) / 9
    arguments = T(scores)[None], everything(1, 9), T(labels)[None]
    assert DMILoss()(*arguments).item() == approx(log(np.linalg.cond(joint)), abs=1e-3)
    assert DMILoss("determinant")(*arguments).item() == approx(-log(abs(np.linalg.det(joint))), abs=1e-3)


def test_dmi_skips_a_sample_with_one_class():
    scores = T([[0.8, 0.2], [0.9, 0.6]])
    assert DMILoss()(scores, everything(2, 2)).item() == approx(log(0.5 / 0.3) / 2, abs=1e-4)


def test_rank_weighted_loss_on_paper():
    # Each video is a foreground clip and a background clip, as unit vectors at these angles.
    degrees = T([[0.0, 180], [60, 180], [90, 180]]).deg2rad()
    clips, foreground = torch.stack([degrees.cos(), degrees.sin()], dim=-1), T([[True, False]] * 3)
    arguments = clips, None, foreground, everything(3, 2), torch.eye(3, dtype=torch.bool)

    at_30, at_60, at_90 = -log((1 + math.sqrt(3) / 2) / 2), -log(0.75), -log(0.5)
    # With a decay of log 2, the less similar of a foreground's two partners counts half. Backgrounds are all alike.
    pull = ((at_60 + at_90 / 2) + (at_30 + at_60 / 2) + (at_30 + at_90 / 2)) / 6
    push = (0 + at_60 + at_90) / 3
    for options, expected in [({"negative": False}, pull), ({"positive": False}, push), ({}, pull + push)]:
        assert RankWeightedContrastiveLoss(decay=log(2), **options)(*arguments).item() == approx(expected, abs=1e-3)


def test_rank_weighted_loss_pulls_no_pair_of_one_video_and_reads_no_padding():
    clips, foreground, mask = torch.randn(3, 5, 4), torch.rand(3, 5), torch.arange(5).expand(3, 5) < 4
    assert RankWeightedContrastiveLoss(negative=False)(clips, None, foreground, mask, everything(3, 3)) == 0
    loss, apart = RankWeightedContrastiveLoss(), torch.eye(3, dtype=torch.bool)
    unpadded = loss(clips[:, :4], None, foreground[:, :4], mask[:, :4], apart)
    torch.testing.assert_close(loss(clips, None, foreground, mask, apart), unpadded)


def test_video_sentence_contrast_on_paper():
    clips, sentences = T([[[1.0, 0], [0, 1]], [[0, 1], [0, 1]]]), T([[1.0, 0], [0, 1]])
    windows = T([[1.0, 0], [0.5, 0.5]]).expand(2, 2, 2)
    loss = VideoSentenceContrastiveLoss(0.5)(clips, sentences, windows, torch.eye(2, dtype=torch.bool))
    # Summed over its windows, video 0 has odds e^2 + e and 1 + e for the two sentences; video 1 has 2 and 2e^2.
    a, b, c, d = math.e**2 + math.e, 1 + math.e, 2, 2 * math.e**2
    assert loss.item() == approx(-(log(a / (a + b)) + log(a / (a + c)) + log(d / (d + c)) + log(d / (d + b))) / 4)

    # A sharp pooling leaves each video its best window: cosines of 1 and 0.5 for video 0, and 0 and 1 for video 1.
    loss = VideoSentenceContrastiveLoss(0.5, pooling=1e-5)(clips, sentences, windows, torch.eye(2, dtype=torch.bool))
    assert loss.item() == approx((log(1 + math.exp(-1)) + log(1 + math.exp(-2))) / 2, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("foreground", ["some", "all", "none"])
@pytest.mark.parametrize(("size", "steps"), [(1, 1), (1, 6), (3, 1), (3, 6)])
def test_every_loss_and_gradient_is_finite(size, steps, foreground, dtype):
    x, sentences = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(size, steps, 3), (size, 3)])
    weights = {"some": torch.rand, "all": torch.ones, "none": torch.zeros}[foreground](size, steps, dtype=dtype)
    weights.requires_grad_()
    mask, apart = everything(size, steps), torch.eye(size, dtype=torch.bool)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        losses = [
            word_errors(x, (weights > 0.5).long()).mean(),
            IntraVideoRankingLoss()(*sentences.T),
            IntraVideoContrastiveLoss()(x, sentences, weights.detach(), mask),
            InterVideoContrastiveLoss()(x, sentences, weights, mask, apart),
            RankWeightedContrastiveLoss()(x, sentences, weights, mask, apart),
            VideoSentenceContrastiveLoss()(x, sentences, torch.ones(size, 2, steps) / steps, apart),
            DMILoss()(weights, mask),
            DMILoss("determinant")(weights, mask),
            DMILoss()(weights, mask, (torch.arange(steps) < 3).expand(size, steps)),
            diversity_loss(mask_overlaps(weights[:, None].expand(-1, 3, -1), 5)),
        ]
    for index, loss in enumerate(losses):
        gradients = torch.autograd.grad(loss, (x, sentences, weights), materialize_grads=True)
        assert loss.dtype == torch.float32 and loss.isfinite(), index
        assert all(gradient.isfinite().all() for gradient in gradients), index
