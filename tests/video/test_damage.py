"""Each frame of these videos shows its own number, so a frame at the wrong time is seen."""

from fractions import Fraction

import av
import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.video import Hit, cut
from vmr_zoo.video.decoding import Clips, frame_at

RATE, FRAMES = 10, 200
CENTRES = list(range(5, FRAMES, RATE))
FORMATS = [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4")]


def numbered(path, codec="libx264", times=None, sound=False):
    """With a keyframe a second, B-frames, and noise that gives each packet some bulk. `times` are in frames."""
    noise = np.random.default_rng(0).integers(255, size=(16, 64 + FRAMES, 3))
    clusters = {"cluster_time_limit": "500"}
    options = {".mp4": {"movflags": "faststart"}, ".mkv": clusters, ".webm": clusters}.get(path.suffix)
    with av.open(path, "w", options=options) as file:
        settings = {"g": str(RATE), "bf": "3", "sc_threshold": "0", "b_strategy": "0", "qmax": "10"}
        stream = file.add_stream(codec, RATE, {"g": str(RATE)} if codec == "libvpx" else settings, width=64, height=32)
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        for number, time in enumerate(range(FRAMES) if times is None else times):
            image = np.zeros((32, 64, 3), np.uint8)
            image[:16], image[16:] = 255 * np.unpackbits(np.uint8(number)).repeat(8)[:, None], noise[:, number:][:, :64]
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = int(time), Fraction(1, RATE)
            file.mux(stream.encode(frame))
            if audio:
                frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.float32), format="fltp", layout="mono")
                frame.sample_rate, frame.pts = 8000, 800 * number
                file.mux(audio.encode(frame))
        file.mux([*stream.encode(), *(audio.encode() if audio else [])])
    return path


def number(image):
    return int(np.packbits(image[8, 4::8, 1] > 127)[0])


def wiped(path, first, last):
    """With zeros from one video packet to another, as a bad disk or an unfinished download leaves."""
    with av.open(path) as file:
        places = [x.pos for x in file.demux(video=0)]
    content = bytearray(path.read_bytes())
    content[places[first] : places[last]] = bytes(places[last] - places[first])
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_skipping_frames_never_changes_which_one_a_clip_gets(name, tmp_path, caplog):
    steps = np.random.default_rng(0).choice([1, 1, 1, 1, 2, 3, 25], 100)
    path = numbered(tmp_path / name, times=(times := steps.cumsum() - steps[0]))
    for seconds in (0.25, 0.75, 2.25):
        found = [number(x) for x in Clips(path, seconds)]
        centres = (np.arange(len(found)) + 0.5) * seconds * RATE
        assert found == list(np.searchsorted(times, centres) - 1) and centres[-1] > times[-1] - seconds * RATE
    assert not caplog.records


@pytest.mark.parametrize(("name", "codec"), FORMATS[:4])
def test_a_slightly_damaged_video_is_read_around_the_damage(name, codec, tmp_path, caplog):
    clips = Clips(path := wiped(numbered(tmp_path / name, codec), 82, 105), 1)
    found = [number(x) for x in clips]
    assert found[:8] == CENTRES[:8] and found[12:] == CENTRES[12:] and clips.duration == pytest.approx(20)
    assert caplog.messages == [clips.damage] and name in clips.damage
    assert float(clips.damage.split("first at ")[1].split()[0]) == pytest.approx(8, abs=1)
    assert number(frame_at(path, 15.05)) == 150
    cut(Hit(str(path), "", 6, 14, 0), tmp_path / "cut.mp4")
    found = [number(x) for x in Clips(tmp_path / "cut.mp4", 1)]
    assert (found[:2], found[6:]) == ([65, 75], [125, 135])


@pytest.mark.parametrize(("first", "last"), [(0, 15), (180, 199)])
def test_damage_at_either_end_moves_nothing(first, last, tmp_path):
    clips = Clips(wiped(numbered(tmp_path / "a.mp4"), first, last), 1)
    assert [number(x) for x in clips][2:-2] == CENTRES[2:-2]
    assert clips.damage and clips.duration == pytest.approx(20)


@pytest.mark.parametrize(("name", "codec"), FORMATS[:4])
def test_a_video_that_is_mostly_lost_is_refused(name, codec, tmp_path):
    with pytest.raises(InputError, match="too damaged"):
        list(Clips(wiped(numbered(tmp_path / name, codec), 32, 185), 1))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_that_lacks_just_its_end_is_read(name, tmp_path):
    path = numbered(tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(0.9 * path.stat().st_size)])
    clips = Clips(path, 1)
    assert [number(x) for x in clips][:17] == CENTRES[:17]
    assert "is truncated" in clips.damage and clips.duration == pytest.approx(18, abs=0.7)


def test_an_avi_file_whose_later_times_would_be_early_is_refused(tmp_path):
    with pytest.raises(InputError, match="an AVI file does not tell where"):
        list(Clips(wiped(numbered(tmp_path / "a.avi", "mpeg4"), 82, 105), 1))


@pytest.mark.parametrize("seconds", [-8, 3000])
def test_a_damaged_timestamp_moves_no_other_frame(seconds, tmp_path):
    path = numbered(tmp_path / "a.mp4")
    with av.open(path) as file, av.open(tmp_path / "a.ts", "w") as copy:
        stream = copy.add_stream_from_template(file.streams.video[0])
        for packet in (x for x in file.demux() if x.size):
            packet.stream = stream
            copy.mux(packet)
    with av.open(path := tmp_path / "a.ts") as file:
        packet = [*file.demux()][100]

    def stamp(ticks):  # The last four bytes of a PTS (ITU-T H.222.0, table 2-21).
        return (ticks >> 15 << 17 | (ticks & 0x7FFF) << 1 | 0x10001).to_bytes(4)

    content = path.read_bytes()
    rest = content[packet.pos :].replace(stamp(packet.pts), stamp(packet.pts + 90000 * seconds), 1)
    path.write_bytes(content[: packet.pos] + rest)
    clips = Clips(path, 1)
    assert [number(x) for x in clips] == CENTRES and clips.damage and clips.duration == pytest.approx(20)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "codec"), [*FORMATS, ("a.mov", "libx265")])
def test_random_damage_is_read_around_or_refused_in_one_message(name, codec, tmp_path):
    path, rng, read = numbered(tmp_path / name, codec, sound=codec == "libx264"), np.random.default_rng(0), 0
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    expected = [number(x) for x in Clips(path, 1)][:20]
    assert expected == pytest.approx(CENTRES, abs=2)  # The sound's priming, or AVI's want of timestamps, shifts all.
    drift = RATE if name == "a.avi" else 0  # AVI counts its frames, so those after a lost one come early.
    for trial in range(20):
        content, size = whole.copy(), rng.choice([1, 30, 1000])
        for first in rng.integers(len(whole) // 5 if trial % 4 else 0, len(whole) - size, 2):
            content[first : first + size] = rng.integers(256, size=size)
        path.write_bytes(content)
        try:
            found = [number(x) for x in Clips(path, 1)]
            cut(Hit(str(path), "", 5, 9, 0), tmp_path / f"{trial}.mp4", preview=True)
        except InputError:
            # Only damage to the header may lose the file, or to the index at the end of an MP4 or a MOV.
            assert trial % 4 == 0 or path.suffix in (".mp4", ".mov"), trial
            continue
        assert sum(abs(a - b) <= drift for a, b in zip(found, expected, strict=False)) >= 15, trial
        read += 1
    assert read >= 14
