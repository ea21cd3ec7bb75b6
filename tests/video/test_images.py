import struct
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from vmr_zoo import InputError
from vmr_zoo.video import Encoder
from vmr_zoo.video.images import read_image


def saved(image, form, **options):
    image.save(file := BytesIO(), form, **options)
    file.seek(0)
    return file


def test_a_photo_comes_upright():
    stored, exif = np.zeros((32, 48, 3), np.uint8), Image.Exif()
    stored[:, :16], exif[0x0112] = 255, 6  # In orientation 6, the first column is the top.
    image = read_image(saved(Image.fromarray(stored), "JPEG", exif=exif))
    assert image.shape == (48, 32, 3) and image[:14].min() > 200 and image[18:].max() < 50


@pytest.mark.parametrize(
    ("mode", "stored", "form", "options", "shown"),
    [
        ("RGBA", (0, 0, 200, 51), "PNG", {}, (204, 204, 244)),
        ("LA", (0, 0), "PNG", {}, (255, 255, 255)),
        ("P", 0, "GIF", {"transparency": 0}, (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG", {}, (255, 0, 0)),
        ("I;16", 0x8000, "PNG", {}, (128, 128, 128)),
        ("1", 1, "BMP", {}, (255, 255, 255)),
        ("RGB", (9, 99, 199), "PNG", {"icc_profile": b"broken"}, (9, 99, 199)),
    ],
)
def test_any_mode_becomes_rgb(mode, stored, form, options, shown):
    image = read_image(saved(Image.new(mode, (8, 6), stored), form, **options))
    assert image.dtype == np.uint8
    np.testing.assert_allclose(image, np.full((6, 8, 3), shown), atol=2)


def test_a_colour_profile_is_honoured():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    image = read_image(saved(Image.new("RGB", (8, 6), (200, 100, 50)), "PNG", icc_profile=swapped))
    np.testing.assert_allclose(image[0, 0], (50, 100, 200), atol=2)


def test_what_is_no_image_is_refused(tmp_path):
    whole, path = saved(Image.linear_gradient("L"), "PNG").read(), tmp_path / "a.png"
    with pytest.raises(InputError, match=r"a\.png: No such file"):
        read_image(path)
    for content, message in [(b"", "no JPEG"), (b"%!PS-Adobe-3.0 EPSF-3.0", "no JPEG"), (whole[:200], "truncated")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"a\.png.*{message}"):
            read_image(str(path))


def test_an_image_is_nearest_to_the_sentence_that_names_it(encoder):
    encoder = Encoder(encoder, "cpu")
    images = encoder.images([saved(Image.new("RGB", (40, 30), x), "PNG") for x in ("blue", "red")])
    assert (images @ encoder.sentences(["a red scene", "a blue scene"]).T).argmax(1).tolist() == [1, 0]


def claiming(size, form, mode="RGB", **options):
    """A file whose header gives that size, so that decoding it would fail."""
    content = saved(Image.new(mode, (258, 259)), form, **options).read()
    layout = {"PNG": ">II", "GIF": "<HH", "BMP": "<II", "JPEG": ">HH"}[form]
    order = -1 if form == "JPEG" else 1
    return BytesIO(content.replace(struct.pack(layout, *(258, 259)[::order]), struct.pack(layout, *size[::order])))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("size", "form", "options", "message"),
    [
        ((13000, 13000), "PNG", {"mode": "RGBA"}, "too many pixels .13,000 x 13,000"),
        ((13000, 13000), "GIF", {"disposal": 2}, "too many pixels .13,000 x 13,000"),
        ((13000, 13000), "BMP", {}, "too many pixels .13,000 x 13,000"),
        ((13000, 13000), "JPEG", {"progressive": True}, "too many pixels .13,000 x 13,000"),
        ((60000, 60000), "JPEG", {}, "too many pixels .60,000 x 60,000"),
        ((60000, 1), "PNG", {}, "100 times as long"),
    ],
)
def test_a_huge_picture_is_refused_from_its_header(size, form, options, message):
    with pytest.raises(InputError, match=message):
        read_image(claiming(size, form, **options))


@pytest.mark.filterwarnings("error")
def test_a_phones_largest_photo_is_read_small():
    limit = Image.MAX_IMAGE_PIXELS
    assert read_image(claiming((16320, 12240), "JPEG")).shape == (1530, 2040, 3)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(("mode", "form"), [("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF")])
def test_a_large_picture_is_shrunk_and_upright(mode, form):
    blocks, exif = np.random.default_rng(0).choice([0, 102, 255], (21, 25, 3)).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(blocks).convert(mode).resize((2500, 2100), Image.Resampling.NEAREST)
    wanted = np.rot90(blocks, -1).repeat(50, 0).repeat(50, 1)
    np.testing.assert_array_equal(read_image(saved(stored, form, exif=exif, compress_level=1)), wanted)
