import pytest
import torch
from torch import nn
from torch.testing import assert_close

from vmr_zoo.components.pointwise import Dropout, PReLU
from vmr_zoo.components.post_norm import Attention, BlockShape


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_rate_independently_and_keeps_the_mean(rate):
    dropout, x = Dropout(rate), torch.ones(333, 1001)
    torch.manual_seed(1)
    first, second = dropout(x), dropout(x)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.003)
    for other in (second, first.roll(1, 1)):
        assert (first + other == 0).float().mean() == pytest.approx(rate**2, abs=0.003)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first) and torch.equal(dropout.eval()(x), x)


@pytest.mark.parametrize("slope", [0.25, -0.5, 0.0, 1.5])
def test_prelu_has_torchs_values_and_gradients(slope):
    x, grad, found = torch.randn(3, 5, 7, requires_grad=True), torch.randn(3, 5, 7), []
    for layer in (PReLU(), nn.PReLU()):
        layer.weight.data.fill_(slope)
        found.append([y := layer(x), *torch.autograd.grad(y, (x, layer.weight), grad)])
    assert_close(*found)


def test_attention_is_the_same_on_the_path_that_dropout_takes():
    attention, x = Attention(BlockShape(16, 2, dropout=1e-9)), torch.randn(2, 5, 16)
    mask = torch.arange(5) < torch.tensor([[5], [2]])
    assert_close(attention.train()(x[:, :3], x, x, mask), attention.eval()(x[:, :3], x, x, mask))


def test_both_give_each_samples_gradient_under_vmap():
    layers = torch.nn.Sequential(PReLU(), Dropout(0.5))
    slopes = torch.func.vmap(torch.func.grad(lambda x: layers(x).sum()), randomness="different")(-torch.ones(2, 100))
    assert slopes.unique().tolist() == [0, 0.5] and not slopes[0].equal(slopes[1])
