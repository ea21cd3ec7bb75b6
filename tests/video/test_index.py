import errno
import multiprocessing
import os
import random
import re
import shutil
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from vmr_zoo.cli import main
from vmr_zoo.errors import InputError
from vmr_zoo.video import Encoder, Searcher
from vmr_zoo.video.cache import FileState, VideoCache, VideoFeatures, VideoFile, short_hash
from vmr_zoo.video.jobs import Outcome
from vmr_zoo.video.search import index as indexes
from vmr_zoo.video.search import library as libraries
from vmr_zoo.video.search.index import Index
from vmr_zoo.video.search.ranking import SearchOptions, rank
from vmr_zoo.video.search.scores import image_query


@pytest.fixture
def index(vmr_zoo, encoder):
    def run(folder="videos"):
        result = vmr_zoo("index", folder, "--encoder", encoder)
        assert result.status == 0, result.err
        result.encoded = encoded(result.err)
        return result

    return run


def encoded(log):
    return [Path(x).name for x in re.findall(r"Encoding \d+ of .*: (.*)\n", log)]


def test_a_video_is_encoded_once_whatever_its_name_or_the_command(film, index, vmr_zoo, search, encoder, tmp_path):
    for colour in ("blue", "green", "red"):
        film(tmp_path / f"videos/{colour}.mp4", [(colour, 3)])
    first = index()
    assert first.encoded == ["blue.mp4", "green.mp4", "red.mp4"] and re.search(
        r"2 of 3, about 0:00:\d\d left", first.err
    )
    assert "Videos in the index: 3" in first.out

    Path("videos").rename("moved")
    Path("moved/red.mp4").rename("moved/a.mp4")
    shutil.copy("moved/a.mp4", "moved/b.mp4")
    Path("moved/green.mp4").unlink()
    film(tmp_path / "moved/white.mp4", [("white", 3)])
    assert index("moved").encoded == ["white.mp4"]
    assert [x["video"] for x in search("moved", "a red scene", "--encoder", encoder)][:2] == [
        "moved/a.mp4",
        "moved/b.mp4",
    ]

    Path("labels.csv").write_text("vid,query\na,a red scene\nblue,a blue scene\nwhite,a white scene\n")
    extract = "extract", "moved", "--annotations=labels.csv", "--out=data", "--encoder", encoder
    assert not encoded(vmr_zoo(*extract).err)
    shutil.copy("moved/blue.mp4", "moved/a.mp4")
    assert not encoded(vmr_zoo(*extract).err)
    np.testing.assert_array_equal(*(np.load(f"data/video/{x}.npz")["features"] for x in ("a", "blue")))


def test_a_change_that_keeps_the_size_and_the_time_is_seen(film, encoder, search, tmp_path):
    contents = [film(tmp_path / "a.mp4", [(x, 2), (y, 2)]).read_bytes() for x, y in (("red", "blue"), ("blue", "red"))]
    starts = []
    for content in contents:
        Path("a.mp4").write_bytes(content.ljust(max(map(len, contents)), b"\0"))
        os.utime("a.mp4", ns=(1, 1))
        starts.append(search("a.mp4", "a red scene", "--encoder", encoder)[0]["start"])
    assert starts[0] < 1 < starts[1]


def test_a_hopeless_video_is_not_tried_again_until_it_changes(film, index, tmp_path, monkeypatch):
    film(tmp_path / "videos/good.mp4", [("red", 1)])
    Path("videos/bad.mp4").write_text("no video")
    assert "Cannot decode videos/bad.mp4" in index().err
    Path("videos/bad.mp4").rename("videos/worse.mp4")
    with monkeypatch.context() as patch:
        patch.delattr(av, "open")
        assert "Cannot decode videos/worse.mp4" in index().err
    film(tmp_path / "videos/worse.mp4", [("blue", 1)])
    assert "Encoded now: 1. Passed over: 0" in index().out


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.ENOMEM])
def test_a_fault_of_the_machine_is_not_held_against_a_video(code, film, encoder, tmp_path, monkeypatch):
    path, searcher = film(tmp_path / "a.mp4", [("red", 1)]), Searcher(encoder=encoder)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Cannot decode"):
        patch.setattr(av, "open", lambda *_, **__: av.error.err_check(-code))
        searcher.index(path)
    assert searcher.index(path).encoded == 1


def test_a_damaged_or_unwritable_cache_costs_only_time(film, index, search, encoder, tmp_path, monkeypatch):
    film(tmp_path / "videos/a.mp4", [("red", 2), ("blue", 2)])
    wanted = search("videos", "a blue scene", "--encoder", encoder)
    for path in filter(Path.is_file, Path("cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:-9])
    assert index().encoded == ["a.mp4"]
    assert search("videos", "a blue scene", "--encoder", encoder) == wanted
    monkeypatch.setenv("VMR_ZOO_CACHE", "videos/a.mp4/cache")
    assert index().err.count("Nothing is cached") == 1
    assert search("videos", "a blue scene", "--encoder", encoder) == wanted


def test_slurm_tasks_start_apart(film, index, tmp_path, monkeypatch):
    for number in range(4):
        film(tmp_path / f"videos/{number}.mp4", [("red", 1 + number)], rates=[1])
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2")
    assert index().encoded == ["2.mp4", "3.mp4", "0.mp4", "1.mp4"]


def stored(videos):
    cache, outcome = VideoCache("made", 1), Outcome()
    for features in videos:
        digest = short_hash(features.tobytes())
        cache.write(digest, VideoFeatures(features, len(features)))
        outcome.videos.append(VideoFile(Path(digest), digest, FileState(0, 0, 0)))
        outcome.extents[digest] = cache.extent(digest)
    return cache, outcome


def scenes(count, rng, width=24):
    """Each video is a run of scenes, and a scene is a random direction."""
    for _ in range(count):
        clips = np.repeat(rng.normal(size=(4, width)), rng.integers(7, 14, 4), axis=0)
        yield clips + 0.2 * rng.normal(size=clips.shape)


@pytest.fixture
def exact_and_indexed(tmp_path, monkeypatch):
    def make(videos):
        cache, outcome = stored(videos)
        exact = libraries.Library(outcome, cache, tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr(libraries, "_BUDGET", 0)
            indexed = libraries.Library(outcome, cache, tmp_path)
        assert indexed.index and not exact.index
        return exact, indexed

    return make


@pytest.mark.parametrize(("width", "length"), [(24, None), (21, 2), (64, 40)])
def test_the_index_gives_the_hits_of_an_exact_scan_and_reads_a_part(width, length, exact_and_indexed):
    rng = np.random.default_rng(0)
    exact, indexed = exact_and_indexed(scenes(90, rng, width))
    for _ in range(5):
        query = image_query("", rng.normal(size=width).astype("f4"))
        assert len(indexed.shortlist(query, 3, length)) == 3
        ours, theirs = ([x.hit for x in rank(y, query, SearchOptions(3, length))] for y in (indexed, exact))
        assert ours == theirs


def test_the_index_finds_a_peak_at_any_clip_of_a_video_of_any_length(exact_and_indexed):
    rng, spikes = np.random.default_rng(0), np.eye(64, dtype="f4")
    places = [(clips, first) for clips in range(1, 12) for first in range(max(clips - 3, 1))]
    videos = [0.1 * rng.normal(size=(clips, 64)) for clips, _ in places]
    for video, spike, (_, first) in zip(videos, spikes, places, strict=False):
        video[first : first + 4] += spike
    exact, indexed = exact_and_indexed(videos)
    for digest, spike in zip(exact.files, spikes, strict=False):
        assert indexed.shortlist(image_query("", spike), 1, None) == [digest]


def test_parts_of_a_cache_file_are_those_that_safetensors_reads():
    cache, outcome = stored([np.random.default_rng(0).normal(size=(9, 5))])
    (digest,), parts = outcome.extents, [(0, 9), (3, 4), (7, 9), (0, 2)]
    for (first, stop), clips in zip(parts, cache.parts(digest, 5, parts), strict=True):
        np.testing.assert_array_equal(clips, cache.read(digest)[first:stop])
    with pytest.raises(InputError, match="has lost features"):
        next(cache.parts(digest, 5, [(7, 10)]))


def test_a_video_that_matches_throughout_hides_no_other_and_a_nan_stops_nothing(exact_and_indexed, monkeypatch):
    monkeypatch.setattr(indexes, "_SHARDS", 1)
    rng, topic = np.random.default_rng(0), np.eye(24)[0]
    videos = [*scenes(60, rng), topic + 0.01 * rng.normal(size=(400, 24))]
    exact, indexed = exact_and_indexed(videos)
    query = image_query("", topic.astype("f4"))
    ours, theirs = ([x.hit for x in rank(y, query, SearchOptions(sys.maxsize, 200))] for y in (indexed, exact))
    assert ours == theirs and len({x.video for x in ours[:6]}) > 1
    assert indexed.shortlist(query, 4, None) == [*dict.fromkeys(x.video for x in theirs)][:4]

    videos[0][3] = np.nan
    assert exact_and_indexed(videos)[1].shortlist(query, 1, None) == [theirs[0].video]


def test_a_new_video_rebuilds_one_shard_and_a_removed_one_is_gone(tmp_path, monkeypatch):
    cache, outcome = stored(scenes(20, np.random.default_rng(1)))
    *_, newest = outcome.extents
    earlier = {digest: x for digest, x in outcome.extents.items() if digest != newest}
    direction, built, build = cache.read(newest)[:4].mean(0), [], Index._build
    Index(earlier, cache, tmp_path)
    monkeypatch.setattr(Index, "_build", lambda self, digests: built.append(digests) or build(self, digests))
    assert next(Index(outcome.extents, cache, tmp_path).places(direction))[0] == newest and len(built) == 1
    assert {x for x, _ in Index(earlier, cache, tmp_path).places(direction)} == earlier.keys()

    for path in cache.folder.glob("index-*/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert next(Index(outcome.extents, cache, tmp_path).places(direction))[0] == newest


@pytest.fixture
def start_index(film, encoder, tmp_path):
    """Starts `vmr-zoo index` on 40 videos. A fork has all imported, so it spends its short life on the job."""
    for number in range(40):
        film(tmp_path / f"videos/{number}.mp4", [("red", 20 + number), ("blue", 30)], rates=[2, 2])
    Encoder(encoder)
    processes = []

    def run(log):
        torch.set_num_threads(1)
        sys.stdout = sys.stderr = log.open("a", buffering=1)
        sys.exit(main(["index", str(tmp_path / "videos"), f"--encoder={encoder}"]))

    def start():
        (log := tmp_path / f"{len(processes)}.log").touch()
        processes.append(multiprocessing.get_context("fork").Process(target=run, args=[log]))
        processes[-1].start()
        return processes[-1], log

    yield start
    for process in processes:
        process.kill()


@pytest.mark.slow
def test_ten_kills_lose_only_the_video_in_hand(start_index, index, encoder, tmp_path, monkeypatch):
    rng, finished = random.Random(0), set()
    for _ in range(10):
        process, log = start_index()
        while process.is_alive() and len(encoded(log.read_text())) < 2:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.04))
        process.kill()
        process.join()
        *done, in_hand = encoded(log.read_text())
        assert process.exitcode == -9 and not finished & {*done, in_hand}
        finished.update(done)
    last = index()
    assert not finished & set(last.encoded) and "Videos in the index: 40" in last.out

    survivor = Searcher(encoder=encoder).index("videos")
    monkeypatch.setenv("VMR_ZOO_CACHE", str(tmp_path / "fresh"))
    fresh = Searcher(encoder=encoder).index("videos")
    for digest in fresh.extents:
        np.testing.assert_allclose(survivor.cache.read(digest), fresh.cache.read(digest), atol=2e-3)


@pytest.mark.slow
def test_processes_share_a_job_and_finish_that_of_one_that_is_killed(start_index):
    (victim, its_log), *others = [start_index() for _ in range(3)]
    while victim.is_alive() and not encoded(its_log.read_text()):
        time.sleep(0.002)
    victim.kill()
    for process, log in others:
        process.join(120)
        assert process.exitcode == 0 and "Videos in the index: 40" in log.read_text()
    first, second = (set(encoded(log.read_text())) for _, log in others)
    assert first and second and not first & second
    assert len(first | second | set(encoded(its_log.read_text()))) == 40
