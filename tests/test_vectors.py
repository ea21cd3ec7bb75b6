import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from vmr_zoo.vectors import cosines, own_cosines, unit


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cosines, lambda clips, sentences: F.cosine_similarity(clips[:, :, None], sentences, dim=-1)),
        (own_cosines, lambda clips, sentences: F.cosine_similarity(clips, sentences[:, None], dim=-1)),
        (lambda x, y: unit(x) * y[:, None], lambda x, y: F.normalize(x, dim=-1) * y[:, None]),
    ],
)
def test_values_and_gradients_are_torchs(ours, theirs):
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((3, 5, 8), (3, 8))]
    found, expected = ours(*inputs), theirs(*inputs)
    upstream = torch.randn_like(found)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (found, expected)))


def test_a_zero_vector_has_cosine_0_and_a_finite_gradient():
    clips = torch.tensor([[[0.0, 0], [3, 4]]], requires_grad=True)
    found = own_cosines(clips, torch.tensor([[2.0, 0]]))
    assert found[0].tolist() == pytest.approx([0, 0.6])
    assert torch.autograd.grad(found.sum(), clips)[0].isfinite().all()


def test_cosines_keep_float32_under_autocast():
    clips, sentences = torch.randn(2, 5, 8), torch.randn(2, 8)
    with torch.autocast("cpu", torch.bfloat16):
        found = cosines(clips, sentences)
    assert torch.equal(found, cosines(clips, sentences))
