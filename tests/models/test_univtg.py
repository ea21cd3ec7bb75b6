"""UniVTG and VMS, and the noise mask in front of them."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from vmr_zoo import VMS, DRNet, InputError, UniVTG, load
from vmr_zoo.components import CIO, TransformerLayer
from vmr_zoo.models import NoiseMask

SHAPES = [(17, 3, [(4, 12), (20, 30)]), (1, 9, [(0, 2)]), (8, 6, [(0, 16)])]
MASK = {"class_path": "vmr_zoo.models.NoiseMask", "denoiser_layers": 1}
each_model = pytest.mark.parametrize("cls", [UniVTG, VMS])
each_mask = pytest.mark.parametrize("denoiser", [None, MASK], ids=["plain", "denoised"])


def small(cls, denoiser=None, text_dim=12, **options):
    return cls(12, text_dim, 16, layers=1, denoiser=denoiser, **options)


def saved_drnet(folder, batch, text_dim=12, **options):
    """Of another width than the networks, and with a mask that drops about half of the clips."""
    drnet = DRNet(12, text_dim, 8, kernels=4, **{"denoiser_layers": 1, "vocabulary_size": 9} | options).eval()
    drnet.prepare(batch.annotations)
    if denoiser := drnet.network.denoiser:
        denoiser.score.bias.data -= drnet.network(batch).denoised.logits[batch.video_mask].median().detach() + 1e-4
    drnet.save_pretrained(folder)
    return drnet


@pytest.mark.parametrize(("cls", "layer", "count"), [(UniVTG, TransformerLayer, 4), (VMS, CIO, 6)])
def test_the_default_encoder_is_the_originals(cls, layer, count):
    with torch.device("meta"):
        model = cls(2816, 512)
    assert [type(x) for x in model.network.encoder.layers] == [layer] * count


@each_model
@each_mask
def test_a_sample_scores_the_same_alone_and_in_a_padded_batch(cls, denoiser, make_batch):
    model = small(cls, denoiser, centre_video=True, similarity_input=True).eval()
    together = model(make_batch(*SHAPES))
    for index, shape in enumerate(SHAPES):
        alone = model(make_batch(shape))
        assert_close(together.spans[index, together.mask[index]], alone.spans[alone.mask], atol=1e-4, rtol=0)
        assert_close(together.scores[index, together.mask[index]], alone.scores[alone.mask])
        assert_close(together.saliency[index, : shape[0]], alone.saliency[0])


@each_model
@each_mask
def test_every_parameter_gets_a_gradient(cls, denoiser, make_batch):
    model = small(cls, denoiser)
    sum(model.losses(make_batch(*SHAPES)).values()).backward()
    trained = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    assert [name for name, grad in trained.items() if grad is None or not grad.any()] == []


def test_the_networks_own_losses_reach_a_joint_mask(make_batch):
    model = small(VMS, MASK)
    model.losses(make_batch(*SHAPES))["foreground"].backward()
    assert model.denoiser.denoiser.score.weight.grad.any()


@each_model
def test_a_masked_clip_tells_the_encoder_nothing(cls, make_batch):
    network, batch = small(cls).network.eval(), make_batch((6, 3, []))
    gate = torch.tensor([[1.0, 1, 0, 1, 1, 1]])[..., None]
    masked, whole = network(replace(batch, gate=gate)).foreground_logits, network(batch).foreground_logits
    batch.video[0, 2] = torch.randn(12)
    assert torch.equal(network(replace(batch, gate=gate)).foreground_logits, masked)
    assert not torch.equal(network(batch).foreground_logits, whole)


@pytest.mark.parametrize("text_dim", [12, 0], ids=["features", "words"])
def test_a_frozen_mask_is_drnets_and_is_saved_with_its_network(text_dim, make_batch, tmp_path):
    batch = make_batch(*SHAPES)
    kept = saved_drnet(tmp_path / "drnet", batch, text_dim, centre_video=True)(batch).kept
    assert 0 < kept[0].sum() < 17
    model = small(UniVTG, MASK | {"checkpoint": str(tmp_path / "drnet")}, text_dim)
    model.prepare(make_batch((3, 2, [])).annotations)  # Its own vocabulary is another.
    assert torch.equal(model.train()(batch).kept, kept)
    assert "mask" not in model.losses(batch) and not any(x.requires_grad for x in model.denoiser.parameters())

    model.save_pretrained(tmp_path / "univtg")
    (tmp_path / "drnet").rename(tmp_path / "gone")
    again = load(tmp_path / "univtg").eval()(batch)
    assert torch.equal(again.kept, kept) and torch.equal(again.spans, model.eval()(batch).spans)


def test_what_cannot_be_a_mask_is_named(make_batch, tmp_path):
    batch = make_batch(*SHAPES)
    saved_drnet(tmp_path / "drnet", batch)
    saved_drnet(tmp_path / "a1", batch, denoiser_layers=0)
    small(VMS).save_pretrained(tmp_path / "vms")
    for name, options, message in [
        ("vms", {}, "holds a VMS"),
        ("a1", {}, "has no denoiser of its own to give"),
        ("drnet", {"video_dim": 5}, "widths 12 and 12, but these have 5 and 12"),
        ("drnet", {"hidden_dim": 16}, "do not fit the settings"),
        ("drnet", {"lr": 1}, "lr is no setting"),
    ]:
        with pytest.raises(InputError, match=message):
            NoiseMask(**{"video_dim": 12, "text_dim": 12, "checkpoint": str(tmp_path / name)} | options)
    with pytest.raises(InputError, match="has no weights"):
        NoiseMask(12, 12, hidden_dim=8, frozen=True)(batch)
