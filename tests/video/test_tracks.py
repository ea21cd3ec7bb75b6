"""Which tracks are read, and whether a cut's sound is whole and in step. Each tone starts at a known second."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.stream import Disposition
from safetensors.numpy import save_file

from vmr_zoo import InputError
from vmr_zoo.video import Hit, Searcher, cut, extract
from vmr_zoo.video.decoding import Clips, frame_at

RED, GREEN, BLUE = (220, 30, 30), (30, 200, 30), (30, 30, 220)
DEFAULT, NONE = Disposition.default, Disposition(0)


def picture(codec="libx264", colours=(RED, BLUE), frames=120, disposition=None):
    """At 10 frames a second, with the second colour from 6 s."""

    def add(file):
        stream = file.add_stream(codec, 10, width=128, height=96, options={"g": "10"})
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if disposition is not None:
            stream.disposition = disposition
        yield
        for n in range(frames):
            frame = av.VideoFrame.from_ndarray(np.full((96, 128, 3), colours[n >= 60], np.uint8))
            frame.pts, frame.time_base = n, Fraction(1, 10)
            yield from stream.encode(frame)
        yield from stream.encode()

    return add


def sound(codec="aac", rate=48000, layout="mono", pitch=500, span=(0, 12), disposition=None):
    """With a tone in every channel for half a second, from 1, 6 and 11 s."""

    def add(file):
        stream = file.add_stream(codec, rate, layout=layout, bit_rate=64000 * (1 + 4 * (layout == "5.1")))
        if disposition is not None:
            stream.disposition = disposition
        yield
        for first in range(span[0] * rate, span[1] * rate, rate // 10):
            time = (first + np.arange(rate // 10)) / rate
            wave = (8000 * np.sin(2 * np.pi * pitch * time) * ((time - 1) % 5 < 0.5)).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(wave.repeat(stream.channels)[None], format="s16", layout=layout)
            frame.rate, frame.pts, frame.time_base = rate, first, Fraction(1, rate)
            yield from stream.encode(frame)
        yield from stream.encode()

    return add


def made(path, *tracks):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as file:
        sources = [x(file) for x in tracks]
        for source in sources:
            next(source)
        file.start_encoding()
        file.mux(sorted((x for source in sources for x in source), key=lambda x: x.dts * x.time_base))
    return path


def heard(path, start, end):
    """The cut's left channel."""
    cut(Hit(str(path), "", start, end, 0), out := path.with_name(f"{path.stem}_{start}_{end}.mp4"))
    with av.open(out) as file:
        assert (file.streams.audio[0].rate, file.streams.audio[0].channels) == (48000, 2)
        return np.concatenate([x.to_ndarray()[0] for x in file.decode(audio=0)])


def onsets(wave):
    loud = np.flatnonzero(np.abs(wave) > 0.08) / 48000
    return loud[np.diff(loud, prepend=-1) > 0.02].tolist()


def pitch(wave):
    return np.abs(np.fft.rfft(wave)).argmax() * 48000 / len(wave)


@pytest.mark.parametrize(
    ("name", "tracks"),
    [
        ("a.wmv", [picture("wmv2"), sound("wmav2", 44100)]),
        ("a.avi", [picture("mpeg4"), sound("pcm_u8", 8000)]),
        ("a.3gp", [picture("h263"), sound("aac", 8000)]),
        ("a.mpg", [picture("mpeg2video"), sound("mp2")]),
        ("surround.mp4", [picture(), sound(layout="5.1")]),
        ("unplaced.mkv", [picture(), sound("pcm_s16le", 8000, "9 channels")]),
    ],
)
def test_sound_is_in_step_from_the_start_the_middle_and_the_end(name, tracks, tmp_path):
    path = made(tmp_path / name, *tracks)
    for start, end in [(0, 2), (5, 8), (10, 12)]:
        wave = heard(path, start, end)
        assert onsets(wave) == pytest.approx([1], abs=0.06) and pitch(wave) == pytest.approx(500, abs=3)
        assert len(wave) / 48000 == pytest.approx(end - start, abs=0.06)


def test_frames_that_share_a_packet_follow_each_other(tmp_path):
    """As phones store AMR. No encoder is at hand, so the frames are random bits, which decode to noise."""
    rng = np.random.default_rng(0)
    frames = [b"\x44" + rng.bytes(60) for _ in range(600)]
    (raw := tmp_path / "a.amr").write_bytes(b"#!AMR-WB\n" + b"".join(frames))

    def speech(file):
        with av.open(raw) as source:
            stream = file.add_stream_from_template(source.streams.audio[0], opaque=True)
        yield
        for n in range(60):
            packet = av.Packet(b"".join(frames[10 * n : 10 * (n + 1)]))
            packet.stream, packet.time_base = stream, Fraction(1, 5)
            packet.pts, packet.dts, packet.duration = n, n, 1
            yield packet

    path = made(tmp_path / "a.3gp", picture("h263"), speech)
    with av.open(path) as file:
        decoded = list(file.decode(audio=0))
    assert sum(x.pts is None for x in decoded) > 500
    whole = np.concatenate([x.to_ndarray()[0] for x in decoded])
    for start in (0, 5, 10):
        assert np.corrcoef(heard(path, start, start + 2)[:96000:3], whole[16000 * start :][:32000])[0, 1] > 0.8


@pytest.mark.parametrize("later", [{"layout": "5.1"}, {"rate": 32000}])
def test_sound_may_change_its_form_in_mid_file(later, tmp_path):
    def changing(file):
        first = sound("ac3", layout="stereo", span=(0, 4))(file)
        next(first)
        yield
        yield from first
        with av.open(tmp_path / "later.ac3", "w") as other:
            for packet in filter(None, sound("ac3", **{"layout": "stereo"} | later, span=(4, 12))(other)):
                packet.stream, packet.pts, packet.dts = file.streams.audio[0], packet.pts + 1536, packet.dts + 1536
                yield packet

    wave = heard(made(tmp_path / "a.ts", picture(), changing), 0.5, 7)
    assert onsets(wave) == pytest.approx([0.5, 5.5], abs=0.06) and pitch(wave[-96000:]) == pytest.approx(500, abs=3)


def without_decoder(path):
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ").replace(b"V_MPEG2", b"V_OTHER"))
    return path


@pytest.mark.parametrize(
    "first",
    [{"disposition": NONE}, {"codec": "ac3", "disposition": DEFAULT}, {"disposition": DEFAULT | Disposition.comment}],
)
def test_a_cut_has_the_sound_that_a_player_plays(first, tmp_path, caplog):
    second = NONE if first["disposition"] else DEFAULT
    path = made(tmp_path / "a.mkv", picture(), sound(**first), sound(pitch=900, disposition=second))
    assert pitch(heard(without_decoder(path), 0, 2)) == pytest.approx(900, abs=3) and not caplog.text


def test_sound_whose_packets_all_fail_gives_way(tmp_path):
    def scrambled(file):
        for packet in sound("ac3", disposition=DEFAULT)(file):
            if packet is not None:
                packet.update(bytes(packet.size))
            yield packet

    path = made(tmp_path / "a.mkv", picture(), scrambled, sound(pitch=900, disposition=NONE))
    assert pitch(heard(path, 0, 2)) == pytest.approx(900, abs=3)


def test_a_cut_warns_of_sound_that_cannot_be_decoded(tmp_path, caplog):
    path = without_decoder(made(tmp_path / "a.mkv", picture(), sound("ac3")))
    cut(Hit(str(path), "", 0, 2, 0), tmp_path / "cut.mp4")
    assert "the cut is silent" in caplog.text and len(list(Clips(tmp_path / "cut.mp4", 1))) == 2


def test_a_cut_can_be_stopped_within_a_long_silence(tmp_path):
    path, calls = made(tmp_path / "a.mkv", picture(frames=20), sound(rate=8000, span=(600, 601))), []

    def check():
        calls.append(1)
        if len(calls) > 50:  # The file has only 30 frames.
            raise RuntimeError

    with pytest.raises(RuntimeError):
        cut(Hit(str(path), "", 0, 601, 0), tmp_path / "out/cut.mp4", check=check)
    assert not any((tmp_path / "out").iterdir())


STILL = {"codec": "mjpeg", "colours": (GREEN, GREEN), "frames": 1}


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STILL | {"disposition": NONE}, DEFAULT),
        (STILL | {"disposition": DEFAULT}, NONE),
        ({"colours": (GREEN, GREEN), "disposition": NONE}, DEFAULT),
    ],
)
def test_the_picture_is_the_default_film(suffix, first, second, film, tmp_path):
    path = made(tmp_path / f"a{suffix}", picture(**first), picture(disposition=second))
    cut(Hit(str(path), "", 5, 7, 0), tmp_path / "cut.mp4")
    for images in (Clips(path, 6), Clips(tmp_path / "cut.mp4", 1), (frame_at(path, x) for x in (5, 7))):
        assert [film.colour(x) for x in images] == ["red", "blue"]


def test_a_still_does_not_stand_in_for_a_film_that_cannot_be_decoded(tmp_path):
    with pytest.raises(InputError, match="a codec that FFmpeg lacks"):
        Clips(without_decoder(made(tmp_path / "a.mkv", picture(**STILL), picture("mpeg2video"))), 1)


def test_a_stream_with_no_timestamps_is_counted_from_its_start(film, tmp_path):
    path = made(tmp_path / "a.h264", picture())
    assert [film.colour(frame_at(path, x)) for x in (5.7, 6.3)] == ["red", "blue"]


def test_only_features_of_the_wrong_track_are_made_again(encoder, tmp_path, monkeypatch):
    made(tmp_path / "videos/plain.mkv", picture())
    made(tmp_path / "videos/two.mkv", picture(disposition=NONE), picture(colours=(BLUE, RED), disposition=DEFAULT))
    searcher = Searcher(encoder=encoder)
    library = searcher.index(tmp_path / "videos")
    first_track = library.cache.read(next(iter(library.files))).astype(np.float16)
    for path in library.cache.folder.glob("??/*.safetensors"):
        save_file({"features": first_track}, path, {"duration": "12.0"})
    assert searcher.index(tmp_path / "videos").encoded == 1
    monkeypatch.delattr(av, "open")
    hits = searcher.search(tmp_path / "videos", "a blue scene", top_k=2)
    assert {(Path(x.video).stem, x.start) for x in hits} == {("plain", 6), ("two", 0)}


def test_extract_replaces_only_features_of_the_wrong_track(encoder, tmp_path):
    made(tmp_path / "videos/plain.mkv", picture())
    made(tmp_path / "videos/two.mkv", picture(**STILL), picture(colours=(GREEN, RED)))
    (labels := tmp_path / "labels.csv").write_text("vid,query,start,end\nplain,a red scene,0,6\ntwo,a red scene,6,12\n")
    extract(tmp_path / "videos", labels, tmp_path / "out", encoder)
    paths, right = sorted((tmp_path / "out/video").iterdir()), []
    for path in paths:
        with np.load(path) as arrays:
            old = {x: arrays[x] for x in ("source", "duration", "features")}
        right.append(old["features"])
        np.savez(path, **old | {"features": -old["features"]})
    extract(tmp_path / "videos", labels, tmp_path / "out", encoder)
    for path, wanted in zip(paths, [-right[0], right[1]], strict=True):
        with np.load(path) as arrays:
            np.testing.assert_array_equal(arrays["features"], wanted)


def test_a_cut_of_an_avi_with_reordered_frames_has_them_all(tmp_path):
    with av.open(tmp_path / "a.avi", "w") as file:
        stream = file.add_stream("libx264", 10, options={"x264-params": "bframes=2:b-adapt=0:keyint=10:scenecut=0"})
        stream.width = stream.height = 32
        for level in range(0, 240, 4):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))))
        file.mux(stream.encode())
    cut(Hit(str(tmp_path / "a.avi"), "", 3.5, 5.5, 0), tmp_path / "cut.mp4")
    with av.open(tmp_path / "cut.mp4") as file:
        levels = [x.to_ndarray(format="rgb24").mean() for x in file.decode(video=0)]
    assert levels == pytest.approx(range(140, 220, 4), abs=7) and sorted(levels) == levels
