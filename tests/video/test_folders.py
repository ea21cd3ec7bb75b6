"""Which files of a folder are searched, and that one bad file stops no other."""

import errno
import os
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure

from vmr_zoo import InputError
from vmr_zoo.video import Encoder, Searcher, decoding
from vmr_zoo.video.folders import list_videos, video_files
from vmr_zoo.video.search import library, results


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def test_videos_are_told_from_other_files_with_their_suffix(tmp_path):
    program, transport = b"\0\0\1\xba\x44", b"\x47\x40\x00\x10\x00"
    videos = {"a/b.3gpp": b"", "a.MOD": program, "b.insv": b"", "c.MTS": bytes(4) + transport, "d.ts": transport[2:]}
    others = {"go.mod": b"module a\n", "song.mod": bytes(20), "e.ts": "let é".encode(), "GL01.LRV": b"", "notes": b""}
    write(tmp_path, videos | others | {".hidden.mp4": b""})
    listing = list_videos([tmp_path])
    assert listing.videos == [tmp_path / x for x in videos]
    assert listing.left_out == {".mod": 2, ".ts": 1, ".lrv": 1, "": 1}
    write(tmp_path, {"e.ts": transport})
    assert tmp_path / "e.ts" in video_files(tmp_path)


def test_a_systems_folders_are_left_out_unless_named(tmp_path):
    hidden = ["@eaDir/a.mp4", "#recycle", "trip/#snapshot", "@Recycle", "$Recycle.Bin", "lost+found", ".Trash-1000"]
    write(tmp_path, {f"{x}/a.mp4": b"" for x in (*hidden, "#1 hits", "@channel")})
    assert video_files(tmp_path) == [tmp_path / "#1 hits/a.mp4", tmp_path / "@channel/a.mp4"]
    assert video_files(tmp_path / "#recycle") == [tmp_path / "#recycle/a.mp4"]


def test_the_summary_counts_what_was_not_read(film, encoder, vmr_zoo, tmp_path, monkeypatch, caplog):
    film(tmp_path / "videos/open/a.mp4", [("red", 1)])
    write(tmp_path / "videos", dict.fromkeys(["closed/b.mp4", "a.jpg", "b.JPG", "c.lrv"], b""))

    def scandir(path, real=os.scandir):  # A folder's mode does not bind root.
        if str(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert len(video_files(Path("videos"))) == 1 and not caplog.text
    result = vmr_zoo("index", "videos", "--encoder", encoder)
    assert result.out.endswith("Passed over: 1. Files left out by their suffix: 3 (2 .jpg, 1 .lrv).\n")
    assert result.status == 0 and "closed: Permission denied" in result.err
    with pytest.raises(InputError, match="closed: Permission denied"):
        video_files(Path("videos/closed"))


def test_folders_on_two_drives_have_a_home(monkeypatch):
    import ntpath

    monkeypatch.setattr(library, "os", SimpleNamespace(path=ntpath))
    paths = [SimpleNamespace(resolve=lambda x=x: PureWindowsPath(x)) for x in ("E:/c", "D:/films/a", "D:/films/b")]
    assert PureWindowsPath(library.common_folder(paths)) == PureWindowsPath("D:/films")


def test_an_unforeseen_error_costs_one_video_and_is_not_remembered(film, encoder, tmp_path, monkeypatch):
    for name in ("blue", "red"):
        film(tmp_path / f"videos/{name}.mp4", [(name, 1)])

    def upright(*arguments, real=decoding.upright, **options):
        if film.colour(image := real(*arguments, **options)) == "blue":
            raise ValueError("odd\nframe")
        return image

    searcher = Searcher(encoder=Encoder(encoder))
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "upright", upright)
        found = searcher.index(tmp_path / "videos")
    assert len(found) == 1 and found.failures == [f"Cannot use {tmp_path / 'videos/blue.mp4'}: odd frame (ValueError)."]
    assert len(searcher.index(tmp_path / "videos")) == 2


def test_an_output_that_fails_stops_no_other(film, encoder, vmr_zoo, tmp_path, monkeypatch):
    for name, seconds in {"a": 2, "b": 3}.items():
        film(tmp_path / f"videos/{name}.mp4", [("red", seconds)])

    def failing_once(real):
        calls = []
        return lambda *x, **y: real(*x, **y) if calls else calls.append(1) or 1 / 0

    for home, name in [(results, "cut"), (results, "as_webvtt"), (Figure, "savefig")]:
        monkeypatch.setattr(home, name, failing_once(getattr(home, name)))
    flags = "--top_k=2", "--cut=out", "--plot=out", "--vtt=out"
    result = vmr_zoo("search", "videos", "a red scene", "--encoder", encoder, *flags)
    assert sorted(x.suffix for x in Path("out").iterdir()) == [".mp4", ".png", ".vtt"]
    assert result.status == 1 and result.err.count("division by zero") == 3 and "3 of the files" in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take only Unicode names")
def test_a_name_that_is_not_utf8_works_in_every_output(film, encoder, vmr_zoo, tmp_path):
    film(tmp_path / os.fsdecode(b"videos/caf\xe9.mp4"), [("red", 2)])
    sys.stderr.reconfigure(errors="backslashreplace")  # As it is outside pytest.
    (tmp_path / os.fsdecode(b"videos/a.\xe9")).touch()
    flags = "--top_k=1", "--cut=out", "--plot=out", "--vtt=out", "--csv=out/a.csv"
    result = vmr_zoo("search", "videos", "a red scene", "--encoder", encoder, *flags)
    assert result.status == 0 and "caf?.mp4" in result.out and "caf?.mp4" in Path("out/a.csv").read_text()
    names = sorted(os.fsencode(x.name) for x in Path("out").iterdir())
    assert names == [b"a-red-scene_caf\xe9.png", b"a.csv", b"caf\xe9.vtt", b"caf\xe9_0.0-2.0s.mp4"]
    assert vmr_zoo("index", "videos", "--encoder", encoder).status == 0
