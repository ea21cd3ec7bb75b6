import pytest
import torch

from vmr_zoo import spans


@pytest.mark.parametrize(
    ("a", "b", "iou", "giou"),
    [
        ([0, 4], [2, 8], 0.25, 0.25),
        ([0, 2], [6, 10], 0, -0.4),
        ([1, 3], [1, 3], 1, 1),
        ([0, 10], [2, 7], 0.5, 0.5),
        ([3, 3], [3, 3], 0, 0),
    ],
)
def test_iou_on_paper(a, b, iou, giou):
    a, b = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (a, b))
    assert spans.iou(a, b) == spans.iou(b, a) == iou
    assert spans.generalized_iou(a, b).item() == pytest.approx(giou)
    assert torch.autograd.grad(spans.generalized_iou(a, b), a)[0].isfinite().all()


def test_iou_equals_counting_cells():
    a, b = torch.randint(0, 30, (2, 300, 2)).sort(-1).values
    for x, y, iou in zip(a.tolist(), b.tolist(), spans.iou(a.double(), b.double()), strict=True):
        x, y = set(range(*x)), set(range(*y))
        assert iou == len(x & y) / max(len(x | y), 1)


def test_centre_and_width():
    assert spans.to_centre_width(torch.tensor([2.0, 8.0])).tolist() == [5, 6]
    assert spans.from_centre_width(torch.tensor([5.0, 6.0])).tolist() == [2, 8]


def test_snap_never_leaves_an_empty_span():
    snapped = spans.snap(torch.tensor([[0.9, 5.2], [3.2, 4.4], [4.1, 4.2]]), 2)
    assert snapped.tolist() == [[0, 6], [2, 4], [4, 6]]


@pytest.mark.parametrize("threshold", [0.0, 0.5, 1.0])
def test_nms_equals_the_textbook_loop(threshold):
    candidates, scores, mask = (
        torch.rand(20, 9, 2).sort(-1).values,
        torch.rand(20, 9),
        torch.rand(20, 9) > 0.3,
    )
    kept, kept_scores, found = spans.nms(candidates, scores, mask, threshold, top_k=6)
    for b in range(20):
        expected = []
        for i in scores[b].argsort(descending=True).tolist():
            if mask[b, i] and all(spans.iou(candidates[b, i], candidates[b, j]) <= threshold for j in expected):
                expected.append(i)
        assert torch.equal(kept[b, found[b]], candidates[b, expected[:6]])
        assert torch.equal(kept_scores[b, found[b]], scores[b, expected[:6]])
