import math

import pytest
import torch
from pytest import approx

from vmr_zoo.losses import InterVideoContrastiveLoss, IntraVideoContrastiveLoss
from vmr_zoo.losses.localisation import boundary_losses, foreground_loss
from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.models.drnet.losses import consistency_loss, global_losses

T = torch.tensor


def test_targets_on_paper(make_batch):
    # Clip centres are 1, 3, 5 ... s. The window (9.2, 9.6) holds none, and takes the clip at 9 s.
    foreground, spans, relevance = clip_targets(make_batch((5, 1, [(0, 4), (9.2, 9.6)]), (2, 1, [(2, 4)])))
    assert foreground.int().tolist() == relevance.tolist() == [[1, 1, 0, 0, 1], [0, 1, 0, 0, 0]]
    assert spans[foreground].flatten().tolist() == approx([0, 0.4, 0, 0.4, 0.92, 0.96, 0.5, 1])


def test_the_global_span_answers_to_its_nearest_real_window():
    windows = T([[[0.0, 0.1], [0.5, 0.9], [0.4, 0.6]]])
    l1, iou = global_losses(T([[[0.4, 0.6]]]), windows, T([[True, True, False]]))
    assert l1.item() == approx(0.2 + 0.2)
    assert iou.item() == approx(1 - 0.1 / 0.5)


def test_boundaries_count_on_the_foreground_alone():
    l1, iou = boundary_losses(T([[[0.0, 0.2], [0.0, 1.0]]]), T([[[0.4, 0.5]] * 2]), T([[True, False]]))
    assert l1.item() == approx((0.4**2 + 0.3**2) / 2)
    assert iou.item() == approx(1 + 0.2 / 0.5)


def test_foreground_loss_on_paper():
    logits = T([[math.log(3), math.log(3), 50.0]])
    loss = foreground_loss(logits, T([[True, False, False]]), T([[True, True, False]]), background_weight=0.1)
    assert loss.item() == approx((-math.log(0.75) - 0.1 * math.log(0.25)) / 2)


def test_consistency_moves_the_rebuilt_sentence_alone():
    rebuilt, sentence = T([[3.0, 4.0]], requires_grad=True), T([[2.0, 0.0]], requires_grad=True)
    loss = consistency_loss(rebuilt, sentence)
    loss.backward()
    assert loss.item() == approx(0.4)
    assert rebuilt.grad.any() and sentence.grad is None


def test_intra_loss_equals_equation_14_clip_by_clip():
    clips, sentences = torch.randn(6, 9, 4, requires_grad=True), torch.randn(6, 4)
    relevance, mask = torch.randint(0, 4, (6, 9)).float(), torch.arange(9) < torch.randint(3, 10, (6, 1))
    relevance[:, 0] = relevance[0] = 2

    per_sample = []
    for b in range(6):
        odds = (torch.cosine_similarity(clips[b], sentences[b], dim=-1) / 0.2).exp()[mask[b]]
        grades = relevance[b, mask[b]]
        terms = [-(x / (x + odds[grades < g].sum())).log() for x, g in zip(odds, grades, strict=True) if g > 0]
        per_sample.append(sum(terms) / len(terms))
    expected, loss = sum(per_sample) / 6, IntraVideoContrastiveLoss(0.2)(clips, sentences, relevance, mask)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, clips), torch.autograd.grad(expected, clips))


@pytest.mark.parametrize("one_video", [False, True])
def test_inter_loss_on_paper(one_video):
    clips, sentences = T([[[1.0, 0], [0, 1]], [[3, 4], [9, 9]]]), T([[2.0, 0], [0, 5]])
    same_video = torch.eye(2, dtype=torch.bool) | one_video
    loss = InterVideoContrastiveLoss(0.5)(clips, sentences, T([[True, False]] * 2), T([[True] * 2] * 2), same_video)
    # Own and other cosines are (1, 0) and (0.8, 0.6).
    expected = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-0.4))) / 2
    assert loss.item() == approx(0 if one_video else expected)
