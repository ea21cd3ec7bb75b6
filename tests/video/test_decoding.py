import subprocess
import sys

import av
import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.video import Hit, cut
from vmr_zoo.video.decoding import Clips, frame_at

SCENES = [("red", 2), ("green", 3), ("blue", 1.3)]
SUFFIXES = [".mp4", ".mov", ".mkv", ".webm"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("options", [{}, {"rates": [30, 1 / 3, 10]}, {"offset": 100}, {"sound": 9}], ids=str)
def test_each_clip_gets_the_frame_at_its_centre(suffix, options, film, tmp_path):
    path = film(tmp_path / f"a: é{suffix}", SCENES, **options)
    clips = Clips(path, 1.0)
    assert [film.colour(x) for x in clips] == 2 * ["red"] + 3 * ["green"] + 2 * ["blue"]
    assert clips.duration == pytest.approx(6.3, abs=0.03)
    assert [film.colour(frame_at(path, x)) for x in (0, 1.95, 2.05, 4.9, 6.2)] == [
        "red",
        "red",
        "green",
        "green",
        "blue",
    ]


@pytest.mark.parametrize("seconds", [0.1, 0.4])
def test_a_video_shorter_than_a_clip_is_one_clip(seconds, film, tmp_path):
    clips = Clips(film(tmp_path / "a.mp4", [("blue", seconds)]), 2.0)
    assert [film.colour(x) for x in clips] == ["blue"] and clips.duration == pytest.approx(seconds)


def test_a_phones_video_comes_upright(film, tmp_path):
    # A portrait video is stored on its side with a turn of -90, which players undo clockwise: its left edge is the top.
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:, :16] = 255
    path = film.frames(tmp_path / "phone.mov", [(0, 1, stored), (1, 2, stored)], rotation=-90)
    cut(Hit(str(path), "", 0, 2, 0), tmp_path / "cut.mp4")
    for image in (*Clips(path, 1.0), frame_at(tmp_path / "cut.mp4", 0)):
        assert image.shape == (48, 32, 3) and image[:14].min() > 200 and image[18:].max() < 50


@pytest.mark.parametrize(("suffix", "options"), [*((x, {}) for x in SUFFIXES), (".mp4", {"movflags": "faststart"})])
def test_a_truncated_or_empty_file_is_refused(suffix, options, film, tmp_path):
    rng = np.random.default_rng(0)
    frames = [(n / 10, (n + 1) / 10, rng.integers(255, size=(32, 48, 3), dtype=np.uint8)) for n in range(80)]
    path = film.frames(tmp_path / f"a{suffix}", frames, options=options)
    whole = path.read_bytes()
    for share, message in [(0.6, "truncated"), (0.01, "truncated"), (0, "is empty")]:
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=rf"a\{suffix}.*{message}"):
            list(Clips(path, 1.0))


def test_sound_alone_is_refused(film, tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as file:
        film.sound(file, file.add_stream("aac", 48000), 1)
    with pytest.raises(InputError, match="no video stream"):
        Clips(tmp_path / "a.mp4", 1.0)


@pytest.mark.parametrize("options", [{"sound": 7}, {"offset": 100}, {"rates": [30, 1 / 3, 10]}], ids=str)
def test_a_cut_holds_just_its_moment(options, film, tmp_path):
    hit, path = Hit(str(film(tmp_path / "a.mkv", SCENES, **options)), "", 3, 6, 0), tmp_path / "cut.mp4"
    cut(hit, path)
    clips = Clips(path, 1.0)
    assert [film.colour(x) for x in clips] == ["green", "green", "blue"] and clips.duration == pytest.approx(
        3, abs=0.11
    )
    with av.open(path) as file:
        lengths = [float(x.duration * x.time_base) for x in file.streams.audio]
    assert lengths == pytest.approx([3] * ("sound" in options), abs=0.1)
    with pytest.raises(InputError, match="exists already"):
        cut(hit, path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in other units")
def test_memory_does_not_grow_with_the_videos_length(film, encoder, tmp_path):
    image = np.zeros((480, 640, 3), np.uint8)  # Holding the longer video's frames would take 900 MB.
    paths = [film.frames(tmp_path / f"{n}.mp4", [(t, t + 1, image) for t in range(n)]) for n in (100, 1000)]
    code = """if True:
        import pathlib, resource, sys
        from vmr_zoo.video.decoding import Clips
        from vmr_zoo.video import Encoder
        encoder = Encoder(sys.argv[1], "cpu")
        for path in sys.argv[2:]:
            encoder.frames(Clips(pathlib.Path(path), 1.0))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    short, long = map(int, subprocess.check_output([sys.executable, "-c", code, encoder, *paths]).split())
    assert long - short < 50_000
