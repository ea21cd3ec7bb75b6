import math

import pytest
import torch
from torch.testing import assert_close

from vmr_zoo.components import GaussianMaskGenerator
from vmr_zoo.components.attention import MultiHeadAttention
from vmr_zoo.components.gaussian import gaussian_masks
from vmr_zoo.models.ddcnet.reconstructor import Cloze, Reconstructor

T = torch.tensor


def reconstructing(depth, heads, segments=None):
    """A reconstructor of width 8, as a function of (video, mask, weights, text)."""
    torch.manual_seed(0)
    reconstructor = Reconstructor(8, 8, words=5, depth=depth, heads=heads, dropout=0, segments=segments).eval()
    return lambda video, mask, weights, text: reconstructor(Cloze(video, mask, text, ids=None, hidden=None), weights)


def test_masks_on_paper():
    # The first has a sigma of 0.1. The second is so narrow that it would underflow at every clip.
    times, mask = T([[0.3, 0.5, 0.6, 0.5]]), T([[True, True, True, False]])
    masks = gaussian_masks(T([[0.5, 0.0]]), T([[0.9, 0.01]]), times, mask, sigmas=9)
    assert_close(masks[0], T([[math.exp(-2), 1, math.exp(-0.5), 0], [1, 0, 0, 0]]))


@pytest.mark.parametrize("pointing", [False, True])
def test_spans_keep_within_the_video_and_their_width_and_hold_their_masks_peak(pointing):
    generator = GaussianMaskGenerator(8, proposals=4, depth=1, max_width=0.45, min_width=0.01, pointing=pointing)
    torch.nn.init.normal_(generator.head.weight)
    times, mask = ((torch.arange(200) + 0.5) / 200).expand(16, -1), torch.ones(16, 200, dtype=torch.bool)
    spans, masks = generator(torch.randn(16, 1, 8).expand(-1, 200, -1), mask, torch.randn(16, 3, 8), mask[:, :3], times)
    (starts, ends), peaks = spans.unbind(-1), times[0, masks.argmax(-1)]
    assert ((starts >= 0) & (starts <= peaks) & (peaks <= ends) & (ends <= 1)).all()
    assert (ends - starts).max().item() == pytest.approx(0.44, abs=0.0101)


@pytest.mark.parametrize(("logit", "width"), [(-50, 0.2), (0, 0.3), (50, 0.4)])
def test_a_width_lies_between_its_floor_and_its_cap(logit, width):
    generator = GaussianMaskGenerator(2, proposals=1, depth=0, heads=1, min_width=0.2, max_width=0.4)
    generator.head.weight.data, generator.head.bias.data = torch.zeros(2, 2), T([0.0, logit])
    video, mask = torch.randn(1, 2, 2), torch.ones(1, 2, dtype=torch.bool)
    spans = generator(video, mask, video, mask, T([[0.25, 0.75]])).relative_spans
    assert_close(spans, T([[[0.5 - width / 2, 0.5 + width / 2]]]))


def test_a_pointing_proposal_is_centred_on_the_clip_that_it_attends_to():
    generator = GaussianMaskGenerator(2, proposals=1, depth=0, heads=1, min_width=0.01, max_width=0.21)
    generator.head.weight.data = T([[50.0, 0], [0, 0]])
    video, times = T([[[0.0, 1], [1, 0], [0, 1], [1, 0]]]), T([[0.1, 0.3, 0.5, 0.7]])
    mask = T([[True, True, True, False]])
    assert_close(generator(video, mask, video, mask, times).relative_spans, T([[[0.245, 0.355]]]))


def test_a_key_of_weight_two_counts_as_two_keys():
    attention, x, source = MultiHeadAttention(8, heads=2).eval(), torch.randn(1, 3, 8), torch.randn(1, 3, 8)
    with torch.no_grad():
        weighted = attention(x, T([[2.0, 1, 0]]).log(), source)
        assert_close(weighted, attention(x, torch.ones(1, 3, dtype=torch.bool), source[:, [0, 0, 1]]))


def test_segments_are_the_means_of_their_clips_and_of_their_weights():
    video, weights, text = torch.randn(1, 8, 8), torch.rand(1, 2, 8), torch.randn(1, 4, 8)
    mask = torch.arange(8)[None] < 6
    halved = video[:, :6].view(1, 3, 2, 8).mean(2), mask[:, :3], weights[..., :6].view(1, 2, 3, 2).mean(3)
    assert_close(reconstructing(2, 2, segments=3)(video, mask, weights, text), reconstructing(2, 2)(*halved, text))


@pytest.mark.parametrize("segments", [None, 8])
def test_the_reconstructor_sees_neither_masked_clips_nor_later_words(segments):
    reconstructor = reconstructing(depth=2, heads=4, segments=segments)
    video, text, weights = torch.randn(1, 4, 8), torch.randn(1, 3, 8), T([[1, 0.5, 0, 0]])

    def change(clip=None, word=None):
        """For each word, whether its logits move when that clip or word is replaced."""
        changed = video.clone(), text.clone()
        (changed[0][0, clip] if word is None else changed[1][0, word]).normal_()
        before, after = (reconstructor(v, weights >= 0, weights[None], t)[0, 0] for v, t in [(video, text), changed])
        return ((before - after).abs().amax(1) > 1e-4).tolist()

    assert change(clip=1) == [True] * 3
    assert change(clip=2) == [False] * 3
    assert change(word=1) == [False, True, True]


def test_a_long_video_is_reconstructed_alike_with_no_matrix_of_all_pairs_of_clips():
    reconstructor, clips = reconstructing(depth=1, heads=1), 600
    video, weights, text = torch.randn(2, clips, 8), torch.rand(2, 3, clips), torch.randn(2, 4, 8)
    mask = torch.arange(clips) < T([[clips], [100]])
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        logits = reconstructor(video, mask, weights, text)
    assert [clips, clips] not in [shape[-2:] for event in profile.events() for shape in event.input_shapes]
    assert_close(logits, reconstructor(video, mask, weights.requires_grad_(), text))
