"""What makes encoding quick leaves the features as they were."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn

from vmr_zoo import internals
from vmr_zoo.video import Encoder, quantisation
from vmr_zoo.video.decoding import Clips
from vmr_zoo.video.quantisation import Int8Linear, is_supported

on_x86 = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")


def error(ours, theirs):
    return ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max().item()


@on_x86
@pytest.mark.parametrize(("inputs", "bias"), [(768, True), (4304, True), (50, False), (7, True)])
@torch.no_grad()
def test_an_int8_layer_is_near_its_original_and_blind_to_batch_mates(inputs, bias):
    torch.manual_seed(0)
    linear, x = nn.Linear(inputs, 40, bias), torch.randn(3, 5, inputs) * torch.logspace(-3, 3, 5)[:, None]
    layer, before = Int8Linear(linear.weight, linear.bias), x.clone()
    assert error(layer(x), linear(x)) < 0.03 and torch.equal(x, before)
    torch.testing.assert_close(layer(x[1:2]), layer(x)[1:2])
    torch.testing.assert_close(layer(0 * x), linear(0 * x))
    assert error(pickle.loads(pickle.dumps(layer))(x), layer(x)) < 1e-4  # As for a worker process.


@on_x86
@torch.no_grad()
def test_one_large_channel_leaves_the_others_their_precision():
    torch.manual_seed(0)
    linear, x = nn.Linear(768, 256), torch.randn(20, 768)
    x[:, 5], linear.weight[:, 5] = 100, 0
    assert error(Int8Linear(linear.weight, linear.bias)(x), linear(x)) < 0.1  # It is 0.25 with no rotation.


@on_x86
@pytest.mark.slow
def test_no_sum_overflows_on_a_cpu_without_vnni():
    code = """if True:
        import sys, torch
        from vmr_zoo.video.quantisation import Int8Linear, is_supported
        assert is_supported() and "lightning" not in sys.modules
        x = torch.eye(64)[:1].repeat(64, 1)  # Rotated, every input and weight is the largest.
        print(Int8Linear(x, None)(x).mean().item())
    """
    found = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert float(found) == pytest.approx(1, abs=0.01)


@on_x86
@pytest.mark.parametrize("capability", ["DEFAULT", "NO AVX", "SVE256"])
def test_an_old_cpu_or_an_arm_one_keeps_float32(capability, monkeypatch):
    state = torch.get_rng_state()
    assert is_supported() and torch.equal(torch.get_rng_state(), state)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    assert not is_supported()


@pytest.mark.parametrize(
    "kernel",
    [
        lambda *_: torch.ops.onednn.renamed(),
        lambda *x: torch.ops.onednn.qlinear_pointwise(*x),
        lambda codes, _, packed, scales: internals.int8_linear(codes, 0, packed, scales),
    ],
    ids=["gone", "other arguments", "other answers"],
)
def test_a_torch_whose_kernel_has_changed_keeps_float32(kernel, monkeypatch):
    monkeypatch.setattr(quantisation, "int8_linear", kernel)
    monkeypatch.setattr(quantisation, "_pairs_saturate", lambda: True)  # It would remember this kernel's answer.
    assert not is_supported()


def slide(*lines, paper=255, ink=0):
    image = Image.new("L", (640, 360), paper)
    ImageDraw.Draw(image).text((40, 40), "\n".join(lines), ink, font_size=16)
    return np.asarray(image.convert("RGB"))


def changes(film, path, images):
    """The clips that get a new picture."""
    found = list(Clips(film.frames(path, [(n, n + 1, x) for n, x in enumerate(images)]), 1))
    return [n for n in range(1, len(images)) if not np.array_equal(found[n], found[n - 1])]


@pytest.mark.parametrize("colours", [{}, {"paper": 10, "ink": 30}], ids=["bright", "dark"])
def test_one_changed_digit_is_a_new_picture(colours, film, tmp_path):
    images = [slide("Sales rose", f"by {x}%", **colours) for x in (10, 10, 70, 70)]
    assert 2 in changes(film, tmp_path / "a.mp4", images)


def test_noise_is_no_change_and_a_slow_fade_adds_up_to_one(film, tmp_path):
    still, rng = np.full((360, 640, 3), 40), np.random.default_rng(0)
    still[:, 320:] = 200
    noisy = [(still + rng.integers(-6, 7, still.shape)).astype(np.uint8) for _ in range(5)]
    assert changes(film, tmp_path / "a.mp4", noisy) == []
    assert len(changes(film, tmp_path / "b.mp4", [(still + 2 * n).astype(np.uint8) for n in range(10)])) in (2, 3)


def test_a_run_of_equal_frames_is_encoded_once_even_from_one_buffer(encoder):
    encoder, buffer, counts = Encoder(encoder, "cpu"), np.zeros((32, 48, 3), np.uint8), []
    levels = [0, 0, 0, 50, 100, 100, 0, 150, 200, 200]
    alone = torch.cat([encoder.frames([np.full_like(buffer, x)]) for x in levels])
    encoder._model.vision_model.register_forward_hook(lambda *x: counts.append(len(x[2].pooler_output)))
    torch.testing.assert_close(encoder.frames(buffer.fill(x) or buffer for x in levels), alone, atol=1e-4, rtol=0)
    assert sum(counts) == 6


@on_x86
@pytest.mark.slow
@pytest.mark.hub
def test_the_default_encoder_in_int8_is_near_float32():
    from matplotlib.cbook import get_sample_data

    photo = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    images = [photo, photo[:300, 100:400], slide("Sales rose", "by 70%"), np.zeros_like(photo)]
    quick, exact = Encoder(device="cpu"), Encoder(device="cpu", exact=True)
    ours, theirs = quick.frames(images), exact.frames(images)
    assert torch.cosine_similarity(ours, theirs).min() > 0.99 and error(ours, theirs) > 1e-3
    assert torch.cosine_similarity(quick.frames(images[1:2]), ours[1:2]) > 0.9999
    ours, theirs = (x.sentences(["a dog jumps into the lake", "my sister at her wedding"]) for x in (quick, exact))
    assert torch.cosine_similarity(ours, theirs).min() > 0.999 and error(ours, theirs) > 1e-3
    assert quick.fingerprint == exact.fingerprint
