from dataclasses import replace

import numpy as np
import pytest
import torch

from vmr_zoo import DRNetCLIP, InputError, SimilarityPlus
from vmr_zoo.models.drnet.clip.adapter import Presence, held_out

SHAPES = (9, 3, [(2, 8)]), (14, 2, [(0, 4), (20, 28)]), (40, 5, [(30, 50)]), (6, 1, [(2, 4)]), (11, 4, [(4, 9)])


def disturbed(**options):
    model = DRNetCLIP(12, 12, 16, **options)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def test_untrained_it_has_the_training_free_answers(make_batch):
    batch = make_batch(*SHAPES)
    ours, theirs = DRNetCLIP(12, 12, feature_input=True).eval()(batch), SimilarityPlus(12, 12)(batch)
    assert ours.spans.equal(theirs.spans) and ours.scores[:, 0].argsort().equal(theirs.scores[:, 0].argsort())


def test_padding_and_batch_mates_change_nothing(make_batch):
    model = disturbed(feature_input=True).eval()
    alone, padded = model(make_batch(SHAPES[0])), model(make_batch(*SHAPES))
    torch.testing.assert_close(alone.saliency[0], padded.saliency[0, :9], atol=1e-4, rtol=0)
    for name in ("spans", "scores"):
        torch.testing.assert_close(getattr(alone, name)[0, :5], getattr(padded, name)[0, :5], atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", [None, torch.bfloat16])
def test_every_weight_gets_a_finite_gradient(precision, make_batch):
    model = disturbed(feature_input=True)
    with torch.autocast("cpu", precision, enabled=precision is not None):
        sum(model.losses(make_batch(*SHAPES, (1, 1, [(0, 2)]), (5, 2, []))).values()).backward()
        assert model(make_batch(*SHAPES)).scores.dtype == torch.float32
    assert all(x.grad.isfinite().all() for x in model.parameters())


def test_no_adapter_learns_from_a_video_that_it_serves(make_batch):
    def gradient(batch):
        model.zero_grad()
        sum(model.losses(batch).values()).backward()
        return model.adapter.weight.grad.clone()

    model, batch = disturbed().eval(), make_batch(*SHAPES)
    serves = held_out(batch)
    assert serves.sum(0).eq(1).all() and serves.sum(1).max() < 4
    other = replace(batch, video=torch.cat([batch.video[:1].flip(-1), batch.video[1:]]))
    assert (gradient(batch) != gradient(other)).flatten(1).any(1).equal(~serves[:, 0])


def test_presence_is_the_posterior_of_two_normal_distributions():
    presence, same = Presence(), torch.eye(200, dtype=torch.bool)
    for _ in range(50):
        presence.observe(0.1 + 0.2 * same + 0.1 * torch.randn(200, 200), same)
    scores = torch.tensor([0.05, 0.2, 0.3])
    own, other = (torch.distributions.Normal(mean, 0.1).log_prob(scores).exp() for mean in (0.3, 0.1))
    torch.testing.assert_close(presence(scores), own / (own + other), atol=0.02, rtol=0)


def test_windows_that_no_span_can_match_are_counted(make_batch, caplog):
    records = make_batch(*SHAPES).annotations
    with pytest.raises(InputError, match="1 of 6 training windows last over 16 s"):
        DRNetCLIP(12, 12, length=1).prepare(records)
    DRNetCLIP(12, 12, length=1).prepare([*records, *20 * [replace(records[0], windows=((0, 2),))]])
    assert "1 of 26 training windows last over 16 s" in caplog.text


def test_a_long_video_is_read_in_one_pass():
    video = np.random.default_rng(0).normal(np.eye(12)[np.repeat([0, 1, 0], [2000, 12, 988])], 0.02)
    assert DRNetCLIP(12, 12, 16).retrieve(video, np.eye(12)[[1]], 3000)[0][:2] == (2000, 2012)
