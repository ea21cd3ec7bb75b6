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


def test_what_is_no_image_is_refused(tmp_path, monkeypatch):
    whole, path = saved(Image.linear_gradient("L"), "PNG").read(), tmp_path / "a.png"
    with pytest.raises(InputError, match=r"a\.png: No such file"):
        read_image(path)
    for content, message in [(b"", "no JPEG"), (b"%!PS-Adobe-3.0 EPSF-3.0", "no JPEG"), (whole[:200], "truncated")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"a\.png.*{message}"):
            read_image(str(path))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match="too many pixels"):
        read_image(BytesIO(whole))


def test_an_image_is_nearest_to_the_sentence_that_names_it(encoder):
    encoder = Encoder(encoder, "cpu")
    images = encoder.images([saved(Image.new("RGB", (40, 30), x), "PNG") for x in ("blue", "red")])
    assert (images @ encoder.sentences(["a red scene", "a blue scene"]).T).argmax(1).tolist() == [1, 0]
