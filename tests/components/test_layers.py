from copy import deepcopy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from vmr_zoo import InputError
from vmr_zoo.components import CIO, Mamba, TransformerLayer
from vmr_zoo.components.encoder import JointEncoder
from vmr_zoo.components.masking import pool_to_length

MASK = torch.tensor([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0], [0, 1, 0, 0, 1, 1, 0], [0, 0, 0, 1, 0, 0, 0]]).bool()


def test_mamba_has_the_parameters_of_mamba_ssm():
    block = Mamba(40)
    assert {name: tuple(x.shape) for name, x in block.state_dict().items()} == {
        "A_log": (80, 16),
        "D": (80,),
        "in_proj.weight": (160, 40),
        "conv1d.weight": (80, 1, 4),
        "conv1d.bias": (80,),
        "x_proj.weight": (35, 80),
        "dt_proj.weight": (80, 3),
        "dt_proj.bias": (80,),
        "out_proj.weight": (40, 80),
    }
    assert_close(block.A_log.exp(), torch.arange(1.0, 17).expand(80, 16))
    steps = F.softplus(block.dt_proj.bias)
    assert 0.001 <= steps.min() < 0.002 and 0.05 < steps.max() <= 0.1


def test_reverse_is_flipping_before_and_after():
    block, x = Mamba(10), torch.randn(2, 9, 10)
    assert_close(block(x, reverse=True), block(x.flip(1)).flip(1))


@pytest.mark.parametrize("dim", [5, 24])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_bidirectional_block_is_the_sum_of_the_two_blocks_that_its_seed_gives(dim, reverse):
    x = torch.randn(4, 7, dim, requires_grad=True)
    torch.manual_seed(1)
    both = Mamba(dim, bidirectional=True)
    torch.manual_seed(1)
    first, second = Mamba(dim, backend="reference"), Mamba(dim, backend="reference")
    outputs = both(x, MASK, reverse), first(x, MASK, reverse) + second(x, MASK, not reverse)
    assert_close(*outputs)
    sum(y.square().sum() for y in outputs).backward()
    for (name, joined), *halves in zip(both.named_parameters(), first.parameters(), second.parameters(), strict=True):
        assert_close(joined.grad, torch.cat([half.grad for half in halves], dim=int(name == "out_proj.weight")))


def test_a_cio_inside_any_module_loads_a_separate_block_for_each_direction():
    """Those are the names under which a user's own state dict of version 0.2.0 holds them."""
    first, second, norm, x = Mamba(6), Mamba(6), torch.nn.LayerNorm(6), torch.randn(2, 7, 6)
    apart = torch.nn.ModuleDict({"norm": norm, "forward_block": first, "backward_block": second})
    weights = torch.nn.Sequential(apart).state_dict()
    names, network = [*weights], deepcopy(torch.nn.Sequential(CIO(6))).eval()
    network.load_state_dict(weights)
    assert_close(network(x), x + first(norm(x)) + second(norm(x), reverse=True))
    assert [*weights] == names
    del weights["0.backward_block.D"]
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.mamba\.D"):
        network.load_state_dict(weights)


def test_weights_move_between_back_ends():
    fused, plain, x = CIO(10, backend="cpu"), CIO(10, backend="reference"), torch.randn(4, 7, 10)
    plain.load_state_dict(fused.state_dict())
    outputs = [layer(x, MASK) for layer in (fused, plain)]
    assert_close(*outputs)
    assert_close(
        *(torch.autograd.grad(y.sum(), list(m.parameters())) for y, m in zip(outputs, (fused, plain), strict=True))
    )


@pytest.mark.parametrize("build", [CIO, *(partial(CIO, backend=x) for x in ("chunked", "reference")), TransformerLayer])
def test_a_sample_is_the_same_alone_and_in_a_padded_batch(build):
    layer, x = build(16), torch.randn(4, 7, 16).masked_fill(~MASK[..., None], torch.nan)
    together = layer(x, MASK)
    for sample, mask, y in zip(x, MASK, together, strict=True):
        assert_close(y[mask], layer(sample[None, mask])[0])
    assert not together[~MASK].any()


def test_the_transformer_layer_is_torchs():
    ours, x = TransformerLayer(16, dropout=0.5, heads=2).eval(), torch.randn(4, 7, 16)
    for parameter in ours.parameters():
        parameter.data.normal_(std=0.3)
    assert_close(ours(x, MASK)[MASK], ours.layer(x, src_key_padding_mask=~MASK)[MASK])


def test_cio_carries_context_both_ways():
    x = torch.randn(1, 15, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(CIO(8)(x)[0, 7].sum(), x)
    assert gradient[0].abs().sum(-1).all()


def test_cio_under_bf16_stays_close_to_float32():
    layer, x = CIO(32), torch.randn(4, 7, 32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(x, MASK)
    assert_close(mixed, layer(x, MASK), atol=0.02, rtol=0)


def test_a_mask_that_is_not_boolean_is_refused():
    with pytest.raises(ValueError, match="boolean mask"):
        CIO(8)(torch.randn(4, 7, 8), MASK.float())


@pytest.mark.parametrize("length", [1, 2, 3, 8])
def test_pooling_equals_torch_on_the_valid_steps(length):
    x = torch.randn(4, 7, 5)
    for sample, mask, pooled in zip(x, MASK, pool_to_length(x, MASK, length), strict=True):
        assert_close(pooled, F.adaptive_avg_pool1d(sample[mask].T, length).T)


def test_joint_encoding_equals_encoding_the_joined_sequence():
    encoder, a, b = JointEncoder(8, 2), torch.randn(4, 7, 8), torch.randn(4, 7, 8)
    first, second = encoder((a, MASK), (b, MASK.flip(0)))
    joined = torch.cat([a[1, MASK[1]], b[1, MASK[2]]])[None]
    (alone,) = encoder((joined, torch.ones(1, 6, dtype=torch.bool)))
    assert_close(torch.cat([first[1, MASK[1]], second[1, MASK[2]]]), alone[0])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("vmr_zoo.components.Nothing", "Cannot import"),
        ("vmr_zoo.types.Batch", "must be a Module, which vmr_zoo.types.Batch is not"),
        ({"class_path": "vmr_zoo.components.CIO", "init_args": {"heads": 2}}, "'heads'"),
        ({"class": "vmr_zoo.components.CIO"}, "class_path"),
    ],
)
def test_a_wrong_layer_is_named(layer, message):
    with pytest.raises(InputError, match=message):
        JointEncoder(8, 1, layer)
