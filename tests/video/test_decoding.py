import subprocess
import sys
from fractions import Fraction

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


def recorded(path, codec="libx264", sound=None, silent=(), metadata=(), offset=0, beep=7, **options):
    """12 s with few keyframes: red, then blue from 6 s, with a beep from `beep` s. `silent` seconds lack sound."""
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 25, width=64, height=48, options={"g": "125", "sc_threshold": "0"})
        stream.metadata.update(metadata)
        audio = file.add_stream(sound, 48000, layout="mono") if sound else None
        for n in range(300):
            image = np.full((48, 64, 3), (220, 30, 30) if n < 150 else (30, 30, 220), np.uint8)
            image[:4] = np.random.default_rng(n).integers(255, size=(4, 64, 3))
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = n + 25 * offset, Fraction(1, 25)
            file.mux(stream.encode(frame))
            if audio and n // 25 not in silent:
                wave = np.sin(np.arange(1920, dtype=np.float32) / 10)[None] * (n >= 25 * beep)
                frame = av.AudioFrame.from_ndarray(wave, format="fltp", layout="mono")
                frame.sample_rate, frame.pts = 48000, 1920 * n
                file.mux(audio.encode(frame))
        file.mux([*stream.encode(), *(audio.encode() if audio else [])])
    return path


def first_sound(path):
    with av.open(path) as file:
        return next(x.time for x in file.decode(audio=0) if x.to_ndarray().max() > 0.1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ts", {"sound": "aac"}),
        ("a.mpg", {"codec": "mpeg2video", "sound": "mp2"}),
        ("a.avi", {}),
        ("late.mkv", {"sound": "aac", "silent": range(6)}),
        ("gap.mkv", {"sound": "aac", "silent": [5]}),
        ("fragments.mp4", {"offset": 100, "movflags": "frag_keyframe+delay_moov+frag_discont"}),
    ],
)
def test_pictures_and_cuts_keep_time_in_awkward_files(name, options, film, tmp_path):
    path, out = recorded(tmp_path / name, **options), tmp_path / "new/cut.mp4"
    assert [film.colour(x) for x in Clips(path, 3)] == ["red", "red", "blue", "blue"]
    assert [film.colour(frame_at(path, x)) for x in (5.5, 11.5)] == ["red", "blue"]
    cut(Hit(str(path), "", 4, 9, 0), out)
    assert [film.colour(x) for x in Clips(out, 1)] == 2 * ["red"] + 3 * ["blue"]
    if "sound" in options:
        assert first_sound(out) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("silent", [[], [0]])
def test_a_cut_from_the_very_start_has_its_sound(silent, tmp_path):
    cut(Hit(str(recorded(tmp_path / "a.mp4", sound="aac", silent=silent, beep=0)), "", 0, 2, 0), tmp_path / "cut.mp4")
    assert first_sound(tmp_path / "cut.mp4") == pytest.approx(len(silent), abs=0.05)


def test_a_timecode_hides_no_truncation_and_joined_files_lose_nothing_silently(tmp_path):
    path = recorded(tmp_path / "a.mov", metadata={"timecode": "01:00:00:00"}, movflags="faststart")
    assert len(list(Clips(path, 1))) == 12
    with av.open(path) as file:
        half = [x.pos for x in file.demux(video=0)][150]
    path.write_bytes(path.read_bytes()[:half])
    with pytest.raises(InputError, match="is truncated"):
        list(Clips(path, 1))
    (tmp_path / "b.ts").write_bytes(2 * recorded(tmp_path / "a.ts").read_bytes())
    with pytest.raises(InputError, match="jumps back at 12"):
        list(Clips(tmp_path / "b.ts", 1))


def test_a_mirrored_video_is_mirrored_and_not_turned(tmp_path):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:16, :16] = 255
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("libx264", 1, width=48, height=32)
        stream.set_display_rotation(0, hflip=True)
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(stored)), *stream.encode()])
    np.testing.assert_allclose(frame_at(tmp_path / "a.mp4", 0), stored[:, ::-1], atol=30)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_videos_length(film, encoder, tmp_path):
    image = np.zeros((480, 640, 3), np.uint8)  # Holding the longer video's frames would take 900 MB.
    paths = [film.frames(tmp_path / f"{n}.mp4", [(t, t + 1, image) for t in range(n)]) for n in (100, 1000)]
    code = """if True:
        import pathlib, re, sys
        from vmr_zoo.video.decoding import Clips
        from vmr_zoo.video import Encoder
        encoder = Encoder(sys.argv[1], "cpu")
        for path in sys.argv[2:]:
            encoder.frames(Clips(pathlib.Path(path), 1.0))
            print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
    """
    short, long = map(int, subprocess.check_output([sys.executable, "-c", code, encoder, *paths]).split())
    assert long - short < 50_000
