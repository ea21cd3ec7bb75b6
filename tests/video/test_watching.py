import os
import shutil
from threading import Event

import pytest

from vmr_zoo.video.cache import Digests, VideoCache
from vmr_zoo.video.search import watching


@pytest.fixture
def videos(film, tmp_path, monkeypatch):
    for name, seconds in (("_TICK", 0.01), ("_LEAST_PAUSE", 0.02), ("_QUIET", 0.05), ("_FIRST_RETRY", 0.05)):
        monkeypatch.setattr(watching, name, seconds)
    monkeypatch.setattr(watching, "_CHEAP_SCAN", 60)
    film(tmp_path / "videos/a.mp4", [("red", 4)], rates=[1])
    film(tmp_path / "videos/b.mp4", [("green", 5)], rates=[1])
    return tmp_path / "videos"


@pytest.fixture
def client(videos, served):
    client = served()
    client.site.watcher.start()
    return client


@pytest.fixture
def add(film, videos):
    """Puts a whole video into the folder at once."""
    return lambda name, colour, seconds=3: film(videos / ".new.mp4", [(colour, seconds)], [1]).replace(videos / name)


def library(client):
    return client.get("/api/library").json()


def found(client, colour):
    return [x["video"] for x in client.get(f"/api/search?q=a {colour} scene").json()["hits"]]


def test_new_renamed_changed_and_removed_videos_are_noticed(client, served, videos, add, until):
    ids, versions = {name: x["id"] for name, x in client.videos().items()}, {library(client)["version"]}
    add("c.mp4", "blue")
    until(lambda: "c.mp4" in client.videos())
    assert found(client, "blue")[0] == "c.mp4"
    versions.add(library(client)["version"])

    (videos / "sub").mkdir()
    (videos / "a.mp4").rename(videos / "sub/z.mp4")
    until(lambda: "sub/z.mp4" in client.videos())
    assert client.get(f"/api/videos/{ids['a.mp4']}").json()["video"] == "sub/z.mp4"
    versions.add(library(client)["version"])

    add("b.mp4", "white", 7)
    until(lambda: client.videos().get("b.mp4", {}).get("duration") == 7)
    assert client.get(f"/api/videos/{ids['b.mp4']}/file").status_code == 410
    assert library(client)["version"] not in versions and len(versions) == 3
    assert library(served()) == library(client) and served().videos() == client.videos()


def test_a_request_between_two_scans_meets_no_dead_path(videos, served, monkeypatch):
    client = served()
    key = client.videos()["a.mp4"]["id"]
    (videos / "a.mp4").rename(videos / "y.mp4")
    assert client.get(f"/api/videos/{key}/thumbnail?time=1").status_code == 200
    (videos / "y.mp4").rename(videos / "z.mp4")
    assert client.get("/api/search?q=a red scene&format=csv").text.splitlines()[1].startswith("z.mp4,")

    monkeypatch.setattr(watching, "_CHEAP_SCAN", 0)
    (videos / "z.mp4").unlink()
    answer = client.get("/api/search?q=a red scene").json()
    assert {x["video"] for x in answer["hits"]} == {"b.mp4"} and "left out" in answer["notes"][0]


def test_a_chmod_or_a_touch_orphans_nothing(videos, served):
    client = served()
    before = client.videos(), library(client)
    (videos / "a.mp4").chmod(0o600)
    os.utime(videos / "b.mp4", (1, 1))
    for _ in range(2):
        assert {client.get(f"/api/videos/{x['id']}/file").status_code for x in before[0].values()} == {200}
        assert (client.videos(), library(client)) == before and {*found(client, "red")} == {"a.mp4", "b.mp4"}
        client.site.watcher.refresh()


def test_copies_keep_their_ids_and_one_stands_in_for_another(client, videos, until):
    first = client.videos()["b.mp4"]
    shutil.copy(videos / "b.mp4", videos / "0.mp4")
    copy = until(lambda: client.videos().get("0.mp4"))
    assert client.videos()["b.mp4"] == first and copy["id"] != first["id"] and copy["hash"] == first["hash"]
    (videos / "b.mp4").unlink()
    assert client.get(f"/api/videos/{first['id']}").json() == copy


def test_a_folder_that_vanishes_comes_back(client, videos, until):
    before = client.videos()
    away = videos.rename(videos.with_name("away"))
    until(lambda: library(client)["videos"] == 0)
    assert found(client, "red") == []
    away.rename(videos)
    until(lambda: client.videos() == before)


def test_a_file_is_not_read_while_it_grows(videos, served, film, tmp_path, until, monkeypatch):
    clock, read, identify = [0.0], [], Digests.identify
    monkeypatch.setattr(watching, "monotonic", lambda: clock[0])
    client, content = served(), film(tmp_path / "c.mp4", [("blue", 3)]).read_bytes()
    monkeypatch.setattr(Digests, "identify", lambda self, path: read.append(path.read_bytes()) or identify(self, path))
    client.site.watcher.start()
    with (videos / "c.mp4").open("wb", buffering=0) as file:
        for first in range(0, len(content), 100):
            file.write(content[first : first + 100])
            client.site.watcher.refresh()
            clock[0] += 0.04
            assert (library(client)["indexing"], library(client)["passed_over"]) == (1, [])
    clock[0] += 1
    until(lambda: "c.mp4" in client.videos())
    assert {*read} == {content} and library(client)["indexing"] == 0


def test_nothing_waits_for_a_long_encoding(client, videos, add, loaded, until, monkeypatch):
    began, release, frames = Event(), Event(), loaded.frames
    monkeypatch.setattr(loaded, "frames", lambda images: (began.set(), release.wait(60), frames(images))[-1])
    add("c.mp4", "blue")
    until(began.is_set)
    shutil.copy(videos / "b.mp4", videos / "moved.mp4")
    (videos / "b.mp4").unlink()
    (videos / "a.mp4").rename(videos / "z.mp4")
    until(lambda: [*client.videos()] == ["moved.mp4", "z.mp4"])
    assert found(client, "red")[0] == "z.mp4" and library(client)["indexing"] == 1

    (videos / "c.mp4").rename(videos / "d.mp4")
    client.site.watcher.refresh()
    release.set()
    until(lambda: "d.mp4" in client.videos())
    assert library(client)["passed_over"] == []


def test_no_fault_stops_the_watcher(client, served, videos, add, until, monkeypatch):
    def failing_once(name):
        def fail(*_):
            monkeypatch.setattr(watching, name, real)
            raise RuntimeError("A fault.")

        real = getattr(watching, name)
        monkeypatch.setattr(watching, name, fail)

    for name in ("list_videos", "encode_missing", "Library"):
        failing_once(name)
    add("c.mp4", "blue")
    until(lambda: "c.mp4" in client.videos())
    (videos / "broken.mp4").write_text("no video")
    add("d.mp4", "white")
    until(lambda: "d.mp4" in client.videos() and library(client)["passed_over"])
    for each in (client, served()):
        (message,) = library(each)["passed_over"]
        assert "broken.mp4" in message and library(each)["indexing"] == 0
    add("broken.mp4", "red", 2)
    until(lambda: "broken.mp4" in client.videos() and not library(client)["passed_over"])


def test_a_subfolder_that_cannot_be_listed_is_reported(client, videos, until):
    (videos / "loop").symlink_to("loop")
    assert "loop" in until(lambda: library(client)["passed_over"])[0]
    (videos / "loop").unlink()
    until(lambda: not library(client)["passed_over"])


def test_a_scan_asks_the_cache_nothing_about_unchanged_files(videos, served, monkeypatch):
    watcher = served().site.watcher
    monkeypatch.delattr(Digests, "recall")
    monkeypatch.delattr(VideoCache, "extent")
    snapshot = watcher.snapshot
    assert watcher.refresh() is snapshot
