"""Colours and shapes in features, thumbnails and cuts. The videos hold code values worked out from the standards."""

from fractions import Fraction

import av
import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.video import Hit, cut
from vmr_zoo.video.decoding import Clips
from vmr_zoo.video.pictures import thumbnail

# ITU-T H.273's numbers for the matrix, the primaries and the transfer, and the matrix's luma weights.
BT601 = (6, 6, 6), (0.299, 0.587, 0.114)
BT709 = (1, 1, 1), (0.2126, 0.7152, 0.0722)
SDR2020, PQ, HLG = (((9, 9, transfer), (0.2627, 0.6780, 0.0593)) for transfer in (14, 16, 18))
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # ITU-R BT.2087
PATCHES = np.array(
    [[0, 0, 0], [40, 40, 40], [128, 128, 128], [200, 70, 60], [70, 190, 80], [60, 70, 200], [200, 150, 120]]
)


def pq(nits):
    power = (nits / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    scene = nits / 1000 * np.maximum(nits @ HLG[1] / 1000, 1e-9)[:, None] ** (-0.2 / 1.2)
    curve = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), curve)


def bars(path, signal, system, bits=8, full=False, tagged=True, height=32, bar=32, aspect=None, rotation=0):
    """A second of lossless bars, one for each row of R'G'B' from 0 to 1."""
    tags, weights = system
    luma = signal @ weights
    ycc = np.stack(
        [luma, (signal[:, 2] - luma) / (2 - 2 * weights[2]), (signal[:, 0] - luma) / (2 - 2 * weights[0])], 1
    )
    codes = (ycc * (255 if full else [219, 224, 224]) + [0 if full else 16, 128, 128]) * 2 ** (bits - 8)
    frame = av.VideoFrame(bar * len(signal), height, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, codes.round().T, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = values.repeat(plane.width // len(signal))
    with av.open(path, "w") as file:
        options = {"qp": "0", "preset": "ultrafast"}
        stream = file.add_stream("libx264", 1, options, width=frame.width, height=height, pix_fmt=frame.format.name)
        codec = stream.codec_context
        if tagged:
            for thing in (codec, frame):
                thing.colorspace, thing.color_primaries, thing.color_trc, thing.color_range = *tags, 1 + full
        if aspect:
            codec.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        file.mux([*stream.encode(frame), *stream.encode()])
    return path


def centres(image, count):
    image = np.asarray(image)
    return image[len(image) // 2, ((np.arange(count) + 0.5) * image.shape[1] / count).astype(int)].astype(float)


def as_a_player_shows(path, count):
    """From the file's own code values and BT.709's equations, with no help from swscale."""
    with av.open(path) as file:
        frame = next(file.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1, 1, 1, 1)
    assert frame.format.name == "yuv420p"
    planes = (np.frombuffer(x, np.uint8).reshape(x.height, -1)[:, : x.width] for x in frame.planes)
    ycc = (np.stack([centres(x, count) for x in planes], 1) - [16, 128, 128]) / [219, 224, 224]
    return 255 * ycc @ np.array([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]]).T


def everywhere(path, count):
    """The bars' colours for the encoder, in a thumbnail, in a cut and in a preview."""
    seen = [centres(x, count) for x in (*Clips(path, 1), thumbnail(path, 0))]
    for preview in (False, True):
        cut(Hit(str(path), "", 0, 1, 0), out := path.with_name(f"{preview}.mp4"), preview=preview)
        seen.append(as_a_player_shows(out, count))
    return seen


@pytest.mark.parametrize(
    ("system", "options"),
    [
        (BT709, {}),
        (BT709, {"bits": 10}),
        (BT601, {}),
        (BT601, {"full": True}),
        (BT601, {"tagged": False}),
        (BT709, {"tagged": False, "bar": 192}),
    ],
)
def test_sdr_colours_do_not_shift(system, options, tmp_path):
    quick, *others = everywhere(bars(tmp_path / "a.mp4", PATCHES / 255, system, **options), len(PATCHES))
    np.testing.assert_allclose(quick, PATCHES, atol=4)
    np.testing.assert_allclose(others, [PATCHES] * 3, atol=3)  # The wrong matrix is off by up to 20.


@pytest.mark.parametrize(("system", "signal"), [(PQ, pq), (HLG, hlg), (SDR2020, lambda x: (x / 203) ** (1 / 2.4))])
def test_sdr_colours_come_back_from_hdr_and_a_wide_gamut(system, signal, tmp_path):
    nits = 203 * (PATCHES / 255) ** 2.4 @ TO_BT2020.T  # ITU-R BT.2408's display-referred mapping.
    for seen in everywhere(bars(tmp_path / "a.mov", signal(nits), system, bits=10), len(PATCHES)):
        np.testing.assert_allclose(seen, PATCHES, atol=3.5)


@pytest.mark.parametrize(("system", "levels"), [(PQ, [0.38, 0.58, 0.65, 0.75]), (HLG, [0.38, 0.75, 0.85, 1])])
def test_reference_levels_and_highlights(system, levels, tmp_path):
    # By ITU-R BT.2408, a grey card is at 38% and 26 cd/m², and white at 58% of PQ and 75% of HLG. The last is 1,000.
    path = bars(tmp_path / "a.mov", np.repeat(levels, 3).reshape(-1, 3), system, bits=10)
    grey, white, bright, peak = centres(thumbnail(path, 0), 4)[:, 1]
    assert grey == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=2)
    assert 225 < white < bright - 5 and bright + 3 < peak < 255


@pytest.mark.parametrize("rotation", [0, 90])
def test_pixels_that_are_not_square(rotation, tmp_path):
    # A widescreen PAL DVD: 720 by 576 is shown as 1024 by 576.
    path = bars(
        tmp_path / "a.mp4", np.ones((1, 3)), BT601, height=576, bar=720, aspect=Fraction(64, 45), rotation=rotation
    )
    turn = -1 if rotation else 1
    assert thumbnail(path, 0).size == (320, 180)[::turn] and thumbnail(path, 0, None).size == (1024, 576)[::turn]
    for preview, shown in [(False, (720, 576, Fraction(64, 45) ** turn)), (True, (640, 360, 1))]:
        cut(Hit(str(path), "", 0, 1, 0), out := tmp_path / f"{preview}.mp4", preview=preview)
        with av.open(out) as file:
            stream = file.streams.video[0]
            assert (*(stream.width, stream.height)[::turn], stream.sample_aspect_ratio) == shown
        assert out.read_bytes().index(b"moov") < out.read_bytes().index(b"mdat")  # It plays while it loads.


@pytest.mark.parametrize(
    ("name", "codec", "form"),
    [
        ("a.gif", "gif", "rgb8"),
        ("a.mov", "png", "rgba"),
        ("a.mov", "png", "monob"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mkv", "ffv1", "gray16le"),
        ("a.mkv", "libx264rgb", "rgb24"),
        ("a.avi", "mjpeg", "yuvj422p"),
    ],
)
def test_unusual_pixel_formats(name, codec, form, tmp_path):
    with av.open(path := tmp_path / name, "w") as file:
        stream = file.add_stream(codec, 1, width=34, height=18, pix_fmt=form)
        for level in (0, 255, 255, 0):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((18, 34, 3), level, np.uint8))))
        file.mux(stream.encode())
    assert [x.mean() for x in Clips(path, 1)] == pytest.approx([0, 255, 255, 0], abs=4)
    assert np.mean(thumbnail(path, 1.5)) == pytest.approx(255, abs=4)


def test_constant_luminance_is_read(tmp_path):
    def curve(light):  # ITU-R BT.2020, table 4.
        return np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)

    signal, weights = ((PATCHES / 255) ** 2.4 @ TO_BT2020.T) ** (1 / 2.4), SDR2020[1]
    luma = curve(np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45)) @ weights)
    red, blue = signal[:, 0] - luma, signal[:, 2] - luma
    cr, cb = red / np.where(red > 0, 0.9936, 1.7184), blue / np.where(blue > 0, 1.5816, 1.9404)
    # `bars` applies the ordinary matrix, so it is given what that turns into these codes.
    red, blue = luma + cr * (2 - 2 * weights[0]), luma + cb * (2 - 2 * weights[2])
    given = np.stack([red, (luma - weights[0] * red - weights[2] * blue) / weights[1], blue], 1)
    for seen in everywhere(bars(tmp_path / "a.mp4", given, ((10, 9, 14), weights), bits=10), len(PATCHES)):
        np.testing.assert_allclose(seen, PATCHES, atol=3.5)


def test_a_colour_space_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(InputError, match="colour space ICtCp"):
        Clips(bars(tmp_path / "a.mp4", PATCHES / 255, ((14, 9, 16), PQ[1]), bits=10), 1)
