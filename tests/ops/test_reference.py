import math

import pytest
import torch

from vmr_zoo.ops import reference


def silu(x):
    return x / (1 + math.exp(-x))


def column(*values):
    return torch.tensor(values, dtype=torch.float64).reshape(1, -1, 1)


@pytest.mark.parametrize(("reverse", "states"), [(False, [2, 0, 7]), (True, [5, 0, 6])])
def test_scan_on_paper(reverse, states):
    # dt = 1 and A = -log 2, so the state halves and gains 2u at each step. The middle step is masked.
    u, ones = column(1, 99, 3), column(1, 1, 1)
    A, D, bias = torch.tensor([[-math.log(2)]]), torch.tensor([10.0]), torch.tensor([math.log(math.e - 1)])
    mask = torch.tensor([[True, False, True]])
    y = reference.selective_scan(u, 0 * ones, A, 2 * ones, 3 * ones, D, ones, bias, mask, reverse)
    expected = [(3 * states[0] + 10) * silu(1), 0, (3 * states[2] + 30) * silu(1)]
    assert y.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("reverse", "sums"), [(False, [2.5, 0, 7.5]), (True, [5.5, 0, 6.5])])
def test_conv_on_paper(reverse, sums):
    mask = torch.tensor([[True, False, True]])
    y = reference.causal_conv(column(1, 99, 3), torch.tensor([[1.0, 2.0]]), torch.tensor([0.5]), mask, reverse)
    assert y.flatten().tolist() == pytest.approx([silu(total) for total in sums])


def test_two_directions_on_paper():
    x, weight = torch.stack([column(1, 99, 3), column(2, 99, 5)], dim=2), torch.tensor([[1.0, 2.0], [3.0, 1.0]])
    y = reference.causal_conv(x, weight, torch.tensor([0.5, 0]), mask=torch.tensor([[1, 0, 1]]).bool(), reverse=False)
    assert y.flatten().tolist() == pytest.approx([silu(total) for total in (2.5, 17, 0, 0, 7.5, 5)])
