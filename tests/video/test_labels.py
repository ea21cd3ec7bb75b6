import errno
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from filelock import FileLock

from vmr_zoo.annotations import read_annotations
from vmr_zoo.video.naming import attach
from vmr_zoo.video.search import label_file

RELEASED = Path(__file__).parents[1] / "released/74614ac/videos"


@pytest.fixture
def file(film, tmp_path):
    for name, colour in (("a", "red"), ("b", "green"), ("sub/c", "blue")):
        film(tmp_path / f"videos/{name}.mp4", [(colour, 30)], rates=[1])
    return tmp_path / "labels.jsonl"


@pytest.fixture
def client(file, served):
    return served()


def line(qid, vid="a", query="red", windows=((1, 2),), **others):
    return json.dumps({"qid": qid, "vid": vid, "query": query, "duration": 30, "relevant_windows": windows, **others})


def said(label):
    return {name: label[name] for name in ("query", "start", "end")}


def make(client, key, video="a.mp4", query="red", start=1, end=2):
    body = {"id": client.videos()[video]["id"], "query": query, "start": start, "end": end, "was": None}
    return client.put(f"/api/labels/{key}", json=body)


def change(client, label, **changes):
    return client.put(f"/api/labels/{label['id']}", json={"id": None, **said(label), "was": said(label), **changes})


def remove(client, label):
    return client.request("DELETE", f"/api/labels/{label['id']}", json={"was": said(label)})


def restore(client, label):
    return client.post(f"/api/labels/{label['id']}/restore")


def rows(file):
    return [json.loads(x) for x in file.read_text("utf-8-sig").splitlines() if x]


def test_a_post_replaces_one_label_at_most_and_only_one_that_is_nearly_the_same(client, file):
    def post(start, end):
        body = {"id": client.videos()["a.mp4"]["id"], "query": "red", "start": start, "end": end}
        return client.post("/api/labels", json=body).json()

    answers = [post(*x) for x in [(0, 5), (10, 15), (20, 25), (0, 30), (3, 4), (10, 13.9)]]
    assert [x["replaced"] for x in answers] == 6 * [None]
    last = post(10, 14.6)
    assert last["replaced"] == answers[1]["label"] and last["label"]["id"] == last["replaced"]["id"]
    (row,) = rows(file)
    assert sorted(row["relevant_windows"]) == [[0, 5], [0, 30], [3, 4], [10, 13.9], [10, 14.6], [20, 25]]


def test_a_request_may_be_repeated_and_a_stale_one_is_refused(client, file):
    first = make(client, "x").json()["label"]
    assert make(client, "x").json()["label"] == first
    moved = change(client, first, end=3.00004).json()["label"]
    assert moved["end"] == 3 and change(client, first, end=3.00004).json()["label"] == moved
    other, before = make(client, "y", start=5, end=6).json()["label"], file.read_bytes()
    for refused in (
        make(client, "x"),
        make(client, "z", end=3),
        change(client, first, end=4),
        change(client, other, start=1, end=3),
        change(client, first | {"id": "gone"}, end=4),
        remove(client, first),
    ):
        assert refused.status_code == 409 and file.read_bytes() == before
    assert make(client, "a b").status_code == change(client, first | {"id": "new"}, was=None).status_code == 400
    assert restore(client, other).status_code == client.delete("/api/labels/z").status_code == 404
    assert client.delete("/api/labels/y").json()["label"] == other
    assert [restore(client, other).json()["moments"] for _ in range(2)] == [2, 2] and file.read_bytes() == before


@pytest.mark.parametrize("seed", range(4))
def test_any_run_of_edits_by_two_servers_matches_a_dict(seed, file, served, caplog):
    chance, untouched = random.Random(seed), line(3, "sub/c", "kept", note="é") + "  \n"
    file.write_text(untouched + line(5, "a", "one", [[4, 6], [1, 2]], note=1) + "\n" + line(9, "b", "two") + "\n")
    clients = [served(), served()]
    caplog.clear()
    ids = {name: x["id"] for name, x in clients[0].videos().items()}
    model = {x["id"]: (x["video"], *said(x).values()) for x in clients[0].labels()}
    kept, removed, retired, qids = next(iter(model)), [{}, {}], set(), {3, 5, 9}

    for step in range(120):
        side = chance.randrange(2)
        client, action = clients[side], chance.choice(["make", "make", "change", "change", "remove", "restore"])
        start, key = chance.randrange(3), chance.choice(sorted(model.keys() - {kept}) or [None])
        new = chance.choice(["a.mp4", "b.mp4"]), chance.choice(["one", "two", "三\u2028é"]), start, start + 2
        old = key and {"id": key} | dict(zip(("query", "start", "end"), model[key][1:], strict=True))
        if action == "restore" and removed[side]:
            key, new = removed[side].popitem() if step % 2 else (x := min(removed[side]), removed[side].pop(x))
            response = restore(client, {"id": key})
        elif action == "remove" and old:
            assert remove(client, old).status_code == 200
            removed[side][key], response = model.pop(key), None
        elif action == "change" and old:
            response = change(client, old, id=ids[new[0]], query=new[1], start=new[2], end=new[3])
        else:
            response = make(client, key := f"new{step}", *new)
        if response is not None:
            is_twin = any(x == new for other, x in model.items() if other != key)
            assert response.status_code == (409 if is_twin else 200)
            model |= {} if is_twin else {key: new}

        assert {x["id"]: (x["video"], *said(x).values()) for x in clients[1 - side].labels()} == model
        records = read_annotations(file)  # It refuses a qid that recurs.
        stored = [(x.vid.removesuffix(".mp4") + ".mp4", x.query, *span) for x in records for span in x.windows]
        assert sorted(stored) == sorted(model.values()) and file.read_text().startswith(untouched)
        now = {x.qid for x in records}
        assert action == "restore" or now.isdisjoint(retired)
        retired, qids = (retired | qids) - now, now
    assert not caplog.text
    assert served().labels() == clients[0].labels()


def test_the_labels_of_a_release_open_whole_and_are_not_rewritten(served, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "videos")
    file = tmp_path / "videos/labels.jsonl"
    before, client = file.read_bytes(), served(file)
    labels = client.labels()
    wanted = [(x["vid"], x["query"], *span) for x in rows(file) for span in x["relevant_windows"]]
    assert [(x["video"], *said(x).values()) for x in labels] == wanted and all(x["video_id"] for x in labels)
    assert served(file).labels() == labels and file.read_bytes() == before

    change(client, labels[3], start=5)
    assert file.read_bytes().splitlines()[:2] == before.splitlines()[:2] and "scène" in file.read_text("utf-8")
    assert served(file).labels() == [*labels[:3], labels[3] | {"start": 5}]
    assert (rows(file)[2]["vmr_zoo_format"], rows(file)[2]["vmr_zoo_hash"]) == (2, labels[3]["hash"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_an_editor_keeps_its_bytes(encoding, file, served):
    empty = [line(n, windows=x) for n, x in enumerate(([], [[0, 0]], None))]
    theirs = "\r\n".join([*empty, "", line("x", 7, "é", [[0.12345, 99]], note=[1]), line(4, "b")]).encode(encoding)
    file.write_bytes(theirs)
    client = served()
    orphan, last = client.labels()
    assert (orphan["video"], orphan["video_id"], orphan["hash"]) == ("7", None, None)
    for label in (orphan, last):
        assert remove(client, label).status_code == 200
        assert restore(client, label).json()["label"] == label and file.read_bytes() == theirs

    make(client, "new")
    assert file.read_bytes().startswith(theirs) and file.read_text(encoding).count("\n") == 7
    assert change(client, orphan, query="e").json()["label"] == orphan | {"query": "e"}
    assert file.read_bytes().decode(encoding).count("\r\n") == 7


def test_other_keys_go_with_an_edited_label(client, file):
    ratings = {"relevant_clip_ids": [0], "saliency_scores": [[1]]}
    file.write_text(f"{line(0, windows=[[1, 2], [3, 4]], split='test', **ratings)}\n{line(1, query='blue')}\n")
    first, second, _ = client.labels()
    change(client, second, query="blue")
    change(client, first, id=client.videos()["b.mp4"]["id"])
    assert [(x["qid"], x["vid"], x["query"], x.get("split"), "saliency_scores" in x) for x in rows(file)] == [
        (0, "b.mp4", "red", "test", True),
        (1, "a", "blue", None, False),
        (2, "a", "blue", "test", False),
    ]


def test_ids_outlast_edits_by_hand(client, served, file):
    for key, start in (("x", 1), ("y", 5)):
        make(client, key, start=start, end=start + 1)
    (row,) = rows(file)

    def starts(*windows):
        file.write_text("".join(json.dumps(row | {"relevant_windows": x}) + "\n" for x in windows))
        return {x["id"]: x["start"] for x in client.labels()}

    assert starts([[9, 10], [5, 6], [1, 2]]).items() > {("x", 1), ("y", 5)}
    assert starts([[5, 6]]) == {"y": 5}
    assert starts([[1, 2], [4, 6]]) == {"x": 1, "y": 4}
    assert len(starts([[1, 2], [5, 6]], [[1, 2], [5, 6]])) == 4
    labels, copy = client.labels(), file.read_text().splitlines()[1]
    assert served().labels() == labels
    change(client, labels[0], end=3)
    assert client.labels() == [labels[0] | {"end": 3}, *labels[1:]]
    assert file.read_text().splitlines()[1] == copy and len(read_annotations(file)) == 2


def test_a_name_that_is_not_utf_8_is_stored_exactly(file, served, tmp_path):
    (tmp_path / "videos/a.mp4").rename(tmp_path / "videos" / (name := os.fsdecode(b"\xff.mp4")))
    assert make(served(), "x", "?.mp4", "雪\u2028\x85é").status_code == 200
    assert [(x["vid"], x["query"]) for x in rows(file)] == [(name, "雪\u2028\x85é")] and "雪" in file.read_text("utf-8")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"qid": 1,', "line 2: not a label"),
        ("[]", "line 2: not a label"),
        (line(1, windows=[[1, "2"]]), "line 2: not a label"),
        (line(1, vmr_zoo_hash="abc"), "line 2: vmr_zoo_hash must be"),
        ('{"vmr_zoo_format": 3}', "line 2: it has format version 3"),
        ("\udcff", "not UTF-8"),
    ],
)
def test_a_file_that_turns_bad_is_left_alone_and_search_goes_on(bad, message, client, file):
    label, good = make(client, "x").json()["label"], file.read_bytes()
    version = client.get("/api/library").json()["labels_version"]
    assert version == client.get("/api/labels").json()["version"]
    file.write_bytes(broken := good + os.fsencode(bad))
    for response in (client.get("/api/labels"), make(client, "y", end=9), remove(client, label)):
        assert response.status_code == 400 and message in response.json()["error"]
    assert file.read_bytes() == broken and client.get("/api/search?q=red").json()["hits"]
    assert client.get("/api/library").json()["labels_version"] != version
    file.write_bytes(good)
    assert client.labels() == [label]


def test_a_save_keeps_a_link_and_a_mode_and_refuses_a_read_only_file(client, file, tmp_path):
    (target := tmp_path / "videos/sub/real.jsonl").touch(0o600)
    file.symlink_to(target)
    make(client, "x")
    assert file.is_symlink() and target.stat().st_mode & 0o777 == 0o600 and len(rows(target)) == 1
    assert target.with_name(".real.jsonl.lock").stat().st_mode & 0o060 == 0o060
    target.chmod(0o400)
    assert "is read-only" in make(client, "y", end=9).json()["error"] and len(client.labels()) == 1


def test_a_failure_to_lock_or_to_write_is_an_error(client, file, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lock = file.with_name(".labels.jsonl.lock")
    lock.mkdir()
    assert "cannot be locked" in make(client, "x").json()["error"]
    lock.rmdir()
    monkeypatch.setattr(label_file, "_LOCK_SECONDS", 0.01)
    with FileLock(lock):
        assert "another program holds" in make(client, "x").json()["error"]
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in make(client, "x").json()["error"]
    assert client.labels() == [] and not [*file.parent.glob("*.jsonl")]


def test_labels_follow_their_videos_and_only_moved_ones_get_a_hash(client, served, file, tmp_path):
    file.write_text("".join(f"{line(n, vid)}\n" for n, vid in enumerate(("a", "b.mp4", "c"))))
    make(client, "x", query="new")
    videos, before = tmp_path / "videos", file.read_text().splitlines()
    for source, target in (("a", "t"), ("b", "a"), ("t", "b"), ("sub/c", "c")):
        (videos / f"{source}.mp4").rename(videos / f"{target}.mp4")
    client.site.watcher.refresh()
    for each in (client, served()):
        assert [x["video"] for x in each.labels()] == ["b.mp4", "a.mp4", "c.mp4", "b.mp4"]
    assert [a == b for a, b in zip(before, file.read_text().splitlines(), strict=True)] == [False, False, True, True]

    (videos / "a.mp4").replace(videos / "c.mp4")
    client.site.watcher.refresh()
    for each in (client, served()):
        assert [x["video_id"] and x["video"] for x in each.labels()] == ["b.mp4", "c.mp4", None, "b.mp4"]
    orphan = client.labels()[2]
    assert change(client, orphan, id=client.videos()["c.mp4"]["id"], end=5).json()["label"]["video"] == "c.mp4"


def test_an_old_label_goes_to_no_namesake_and_waits_for_its_video(file, served, tmp_path):
    videos = tmp_path / "videos"
    (videos / "sub/c.mp4").rename(videos / "sub/a.mp4")
    file.write_text(line(0, "a.mp4"))
    client = served()
    (videos / "a.mp4").rename(tmp_path / "away.mp4")
    client.site.watcher.refresh()
    (videos / "b.mp4").rename(videos / "a.mp4")
    client.site.watcher.refresh()
    assert [x.labels()[0]["video_id"] for x in (client, served())] == [None, None]
    (tmp_path / "away.mp4").rename(videos / "back.mp4")
    assert served().labels()[0]["video"] == "back.mp4"


def test_a_vid_that_is_edited_by_hand_overrules_the_hash(client, file):
    make(client, "x")
    (row,) = rows(file)
    file.write_text("\n".join(map(json.dumps, [row, row | {"qid": 9, "vid": "b.mp4", "vmr_zoo_format": "2"}])))
    assert [x["video"] for x in client.labels()] == ["a.mp4", "b.mp4"]
    assert [x.name for x in attach(read_annotations(file), file.with_name("videos")).paths.values()] == [
        "a.mp4",
        "b.mp4",
    ]
    change(client, client.labels()[1], end=3)
    assert [x["vmr_zoo_hash"] for x in rows(file)] == [client.videos()[x]["hash"] for x in ("a.mp4", "b.mp4")]


def test_an_edit_of_a_label_that_was_moved_to_another_video_is_refused(client):
    label = make(client, "x").json()["label"]
    change(client, label, id=client.videos()["b.mp4"]["id"])
    assert change(client, label, id=label["video_id"], end=5, was=label).status_code == 409
    assert client.request("DELETE", "/api/labels/x", json={"was": label}).status_code == 409


def test_a_folder_that_has_moved_is_not_made_again(file, served, tmp_path):
    client = served(tmp_path / "videos/labels.jsonl")
    label = make(client, "x").json()["label"]
    (tmp_path / "videos").rename(tmp_path / "moved")
    assert "has gone or moved" in remove(client, label).json()["error"] and not (tmp_path / "videos").exists()


@pytest.mark.slow
def test_two_server_processes_with_their_own_caches_lose_nothing(file, server_process, tmp_path):
    servers = [server_process(env=os.environ | {"VMR_ZOO_CACHE": str(tmp_path / f"cache{n}")}) for n in range(2)]
    assert servers[0].token == servers[1].token

    def save(number):
        server = servers[number % 2]
        with httpx2.Client(base_url=server.origin, params={"token": server.token}, trust_env=False) as client:
            key = client.get("/api/videos").json()["videos"][0]["id"]
            for start in range(25):
                body = {"id": key, "query": f"{number} {start % 5}", "start": start, "end": start + 1}
                client.post("/api/labels", json=body).raise_for_status()

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(save, range(8))]
    stored = [(x.query, start) for x in read_annotations(tmp_path / "videos/labels.jsonl") for start, _ in x.windows]
    assert sorted(stored) == sorted((f"{n} {start % 5}", start) for n in range(8) for start in range(25))
