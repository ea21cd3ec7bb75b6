import torch

from vmr_zoo.components import TextConditionedDenoiser

VIDEO_MASK = torch.arange(20) < torch.tensor([[20], [6]])
TEXT_MASK = torch.arange(5) < torch.tensor([[2], [5]])


def denoise(**options):
    denoiser = TextConditionedDenoiser(16, depth=1, **options)
    return denoiser, denoiser(torch.randn(2, 20, 16), VIDEO_MASK, torch.randn(2, 5, 16), TEXT_MASK)


def test_clips_at_or_below_the_threshold_become_the_fill_vector():
    denoiser, out = denoise()
    assert torch.equal(out.kept, (out.logits > 0) & VIDEO_MASK)
    assert 0 < out.kept.sum() < VIDEO_MASK.sum()
    assert torch.equal((out.video == denoiser.fill).all(-1), ~out.kept)


def test_the_best_real_clip_is_always_kept():
    _, out = denoise(threshold=0.9999)
    assert out.kept.nonzero().tolist() == [[0, out.logits[0].argmax()], [1, out.logits[1, :6].argmax()]]


def test_the_gradient_passes_through_the_hard_mask():
    denoiser, out = denoise()
    out.video.square().sum().backward()
    assert denoiser.score.weight.grad.any()
