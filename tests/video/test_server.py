import asyncio
import csv
import hashlib
import json
import mimetypes
import os
import shutil
import socket
import sys
from configparser import ConfigParser
from io import BytesIO, StringIO
from pathlib import Path

import anyio
import av
import numpy as np
import pytest
import webvtt
from PIL import Image
from starlette.testclient import TestClient

from vmr_zoo.annotations import read_annotations
from vmr_zoo.errors import InputError
from vmr_zoo.video.search import server
from vmr_zoo.video.search.access import Token
from vmr_zoo.video.search.server import application

TOKEN = Token("secret")


@pytest.fixture
def client(film, served, tmp_path):
    film(tmp_path / "videos/trip/é 1.mp4", [("red", 6), ("blue", 8), ("red", 6)], rates=3 * [1])
    film(tmp_path / "videos/b.mp4", [("green", 5)], rates=[1])
    return served()


@pytest.fixture
def site(client):
    return client.site


def best(client, sentence="a blue scene"):
    return client.get("/api/search", params={"q": sentence}).json()["hits"][0]


def test_the_api_finds_shows_and_cuts_a_moment(client, site, film, tmp_path):
    answer = client.get("/api/search?q=a blue scene&top_k=3").json()
    wanted = site.searcher.search(tmp_path / "videos", "a blue scene", top_k=3)
    assert [(x["start"], x["end"], x["score"]) for x in answer["hits"]] == [x[2:] for x in wanted]
    hit = answer["hits"][0]
    assert (hit["video"], hit["weak"]) == ("trip/é 1.mp4", False)
    assert np.flatnonzero(np.greater(answer["videos"][hit["id"]]["scores"], hit["score"] / 2)).tolist() == [
        *range(6, 14)
    ]

    video = f"/api/videos/{hit['id']}"
    part = client.get(f"{video}/file", headers={"Range": "bytes=10-19"})
    assert (part.status_code, part.content) == (206, (tmp_path / "videos" / hit["video"]).read_bytes()[10:20])
    picture = client.get(f"{video}/thumbnail?time=7").content
    assert film.colour(np.asarray(Image.open(BytesIO(picture)))) == "blue"
    assert client.post("/api/search", content=picture).json()["hits"][0]["start"] == hit["start"]
    for kind in ("cut", "preview"):
        with av.open(BytesIO(client.get(f"{video}/{kind}?start=5&end=8").content)) as file:
            assert [film.colour(x.to_ndarray(format="rgb24")) for x in file.decode(video=0)] == ["red", "blue", "blue"]

    rows = [*csv.DictReader(StringIO(client.get("/api/search?q=a blue scene&top_k=3&format=csv").text))]
    assert [float(x["start"]) for x in rows] == [x.start for x in wanted]
    assert {x["weak"] for x in rows} == {"true", "false"}
    strong = client.get("/api/search?q=a blue scene&top_k=3&format=csv&hide_weak").text
    assert [*csv.DictReader(StringIO(strong))] == [x for x in rows if x["weak"] == "false"]
    cues = client.get("/api/search", params={"q": "a blue scene", "top_k": 1, "format": "vtt", "video": hit["id"]})
    assert cues.text.count("-->") == 1


def test_saved_moments_are_labels_that_extract_reads(client, vmr_zoo, encoder):
    theirs = '{"qid": 7,  "vid": "b", "query": "green", "duration": 5, "relevant_windows": [[0, 5]]}'
    Path("labels.jsonl").write_text(theirs)
    sentence, key = '=red "é"\nscene', best(client)["id"]
    for start, end in ((14, 99), (0, 5.5), (0.5, 6)):
        saved = client.post("/api/labels", json={"id": key, "query": sentence, "start": start, "end": end})
    assert saved.json()["moments"] == 3 and Path("labels.jsonl").read_text().startswith(theirs)

    result = vmr_zoo("extract", "videos", "--annotations=labels.jsonl", "--out=data", "--encoder", encoder)
    assert result.status == 0 and "Encoding" not in result.err
    records = {x.qid: x for path in Path("data").glob("*.jsonl") for x in read_annotations(path)}
    assert (records[8].vid, records[8].query, records[8].windows) == ("trip/é 1.mp4", sentence, ((0.5, 6), (14, 20)))


def test_bad_requests_get_one_message(client, tmp_path):
    video, label = f"/api/videos/{best(client)['id']}", {"id": best(client)["id"], "query": "a", "start": 1, "end": 2}
    for address, status, message in [
        ("/api/search?q=%20", 400, "Give a sentence"),
        ("/api/search?q=a&top_k=1e9", 400, "top_k must be"),
        ("/api/search?q=a&top_k=501", 400, "from 1 to 500"),
        ("/api/videos?offset=-1", 400, "offset must be"),
        ("/api/search?q=a&length=nan", 400, "length must be"),
        ("/api/search?q=a&format=xml", 400, "format is"),
        (f"{video}/thumbnail", 400, "time must be"),
        (f"{video}/cut?start=30&end=40", 400, "within the video's 20 s"),
        (f"{video}/cut?start=1&end=1.001", 400, "too short to cut"),
        ("/api/videos/b.mp4/file", 404, "No indexed video"),
        ("/api/videos/..%2Flabels.jsonl/file", 404, "Not Found"),
        ("/%2e%2e/server.py", 404, "Not Found"),
    ]:
        response = client.get(address)
        assert response.status_code == status and message in response.json()["error"], address
    assert client.post("/api/search", content=b"no image").status_code == 400
    assert client.post("/api/search", content=bytes(32_000_001)).status_code == 413
    for change in ({"query": " "}, {"query": "\ud800"}, {"start": 3}, {"start": float("nan")}, {"end": None}):
        assert client.post("/api/labels", content=json.dumps(label | change)).status_code == 400
    assert not (tmp_path / "labels.jsonl").exists()

    (tmp_path / "videos/trip/é 1.mp4").write_text("something else")
    assert client.get(f"{video}/file").status_code == 410


def test_other_sites_are_refused(site, client, tmp_path):
    label = {"id": best(client)["id"], "query": "a", "start": 1, "end": 2}
    for headers in (
        {"Host": "other.example:8000"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "192.0.2.1:8000"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert client.get("/api/library", headers=headers).status_code == 403
        assert client.post("/api/labels", json=label, headers=headers).status_code == 403
    assert not (tmp_path / "labels.jsonl").exists()

    page = client.get("/", headers={"Host": "localhost:1234", "Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200 and "default-src 'self'" in page.headers["Content-Security-Policy"]
    shared = TestClient(application(site, TOKEN, "0.0.0.0", ["Films.example", "proxy.example:8443"]))
    hosts = "192.0.2.1:8000", "[::1]:8000", "films.example", "proxy.example:8443", "other.example"
    assert [shared.get("/", headers={"Host": x}).status_code for x in hosts] == [200, 200, 200, 200, 403]


def test_each_route_of_the_api_needs_the_token(site, client, tmp_path):
    stranger, key = TestClient(client.app, "http://127.0.0.1:8000"), best(client)["id"]
    label = {"id": key, "query": "a", "start": 1, "end": 2}
    for route in site.routes():
        address = f"/api{route.path.format(id=key)}?q=a&time=1&start=1&end=2"
        for method in route.methods:
            assert stranger.request(method, address, json=label).status_code == 401
    for query, header in [("secre", ""), ("", "Bearer "), ("é", "Basic secret"), ("", "secret"), ("", b"token \xff")]:
        refused = stranger.get("/api/library", params={"token": query}, headers={"Authorization": header})
        assert refused.status_code == 401 and "token" in refused.json()["error"]
    assert not (tmp_path / "labels.jsonl").exists()

    allowed = stranger.get("/api/library?token=secret")
    assert allowed.status_code == 200 and "set-cookie" not in allowed.headers
    assert stranger.get("/api/library", headers={"Authorization": "token secret"}).status_code == 200
    assert "secret" not in stranger.get("/?token=secret").text


def test_a_token_is_private_and_lasts_until_its_file_is_deleted(site, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("videos")
    token = Token.of(tmp_path / "videos")
    assert Token.of(tmp_path / "link") == token and Token.of(tmp_path).value != token.value
    assert token.path.parent == tmp_path / "state/vmr-zoo"
    assert [x.stat().st_mode & 0o777 for x in (token.path, token.path.parent)] == [0o600, 0o700]

    client = TestClient(application(site, token), "http://localhost")
    assert client.get(f"/api/library?token={token.value}").status_code == 200
    token.path.unlink()
    assert "revoked" in client.get(f"/api/library?token={token.value}").json()["error"]
    second = Token.of(tmp_path / "videos")
    second.path.chmod(0o644)
    assert len({token.value, second.value, Token.of(tmp_path / "videos").value}) == 3

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "videos/b.mp4"))
    assert Token.of(tmp_path).value != Token.of(tmp_path).value
    monkeypatch.setenv("VMR_ZOO_TOKEN", "mine")
    assert Token.of(tmp_path) == Token("mine")
    monkeypatch.setenv("VMR_ZOO_TOKEN", "")
    with pytest.raises(InputError, match="VMR_ZOO_TOKEN is empty"):
        Token.of(tmp_path)


def test_any_video_can_be_listed_scored_and_given_a_cue(client, served, tmp_path):
    shutil.copy(tmp_path / "videos/b.mp4", tmp_path / "videos" / os.fsdecode(b"trip/\xff.mp4"))
    client = served()
    videos = client.videos()
    assert [*videos] == ["b.mp4", "trip/é 1.mp4", "trip/?.mp4"] and len({x["id"] for x in videos.values()}) == 3
    digest = hashlib.sha256((tmp_path / "videos/b.mp4").read_bytes()).hexdigest()[:32]
    assert videos["b.mp4"]["hash"] == videos["trip/?.mp4"]["hash"] == best(client, "a green scene")["hash"] == digest
    video = videos["trip/é 1.mp4"]
    assert client.get("/api/videos?name=E\u0301 TRIP").json() == {"videos": [video], "total": 1}
    assert client.get("/api/videos?offset=1&limit=1").json() == {"videos": [video], "total": 3}

    assert client.get(f"/api/videos/{video['id']}").json() == video
    curve = client.get("/api/search?q=a blue scene").json()["videos"][video["id"]]["scores"]
    assert client.get(f"/api/videos/{video['id']}?q=a blue scene").json()["scores"] == pytest.approx(curve, abs=0.011)
    text = client.get(f"/api/videos/{video['id']}/cue", params={"start": 1.5, "end": 99, "q": "a\n\n--> <b>"}).text
    (cue,) = webvtt.from_string(text)
    assert (cue.start, cue.end) == ("00:00:01.500", "00:00:20.000") and text.endswith("\na --&gt; &lt;b&gt;\n")
    rows = csv.DictReader(StringIO(client.get("/api/search?q=a green scene&top_k=500&format=csv").text))
    assert {x["video"] for x in rows} == {*videos}


def test_a_search_says_if_the_end_of_its_sentence_was_not_read(client):
    notes = [client.get("/api/search", params={"q": "a red scene " * n}).json()["notes"] for n in (1, 5)]
    assert notes[0] == [] and "not read" in notes[1][0]


def test_the_page_has_its_own_media_types_and_is_revalidated(client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    script = client.get("/page.js")
    assert script.headers["Content-Type"].startswith("text/javascript")
    assert script.headers["Cache-Control"] == "no-cache"
    tags = script.headers["ETag"], client.get("/page.css").headers["ETag"]
    assert [client.get("/page.js", headers={"If-None-Match": x}).status_code for x in tags] == [304, 200]
    for path in (Path(server.__file__).parent / "page").iterdir():
        assert client.get(f"/{path.name}").content == path.read_bytes()


def test_an_unexpected_error_is_json_too(client, site, monkeypatch):
    monkeypatch.setattr(site.searcher, "matches", lambda *_: 1 / 0)
    response = TestClient(client.app, "http://localhost", False).get("/api/search?q=a&token=secret")
    assert response.status_code == 500 and "ZeroDivisionError" in response.json()["error"]


def test_connections_send_small_replies_at_once():
    async def option():
        found = asyncio.Future()

        def accept(_, writer):
            found.set_result(writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
            writer.close()

        listener = server.listen("127.0.0.1", 0)
        async with await asyncio.start_server(accept, sock=listener):
            with socket.create_connection(listener.getsockname()):
                return await found

    assert asyncio.run(option())


def test_a_dropped_upload_raises_nothing(site):
    sent, scope = [], {"type": "http", "method": "POST", "path": "/api/search", "query_string": b"token=secret"}

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    anyio.run(application(site, TOKEN), scope | {"headers": [(b"host", b"localhost")]}, receive, send)
    assert sent[0]["status"] == 400


def test_every_file_of_the_page_is_packaged(repository):
    (setup := ConfigParser()).read(repository / "setup.cfg")
    package, patterns = repository / "src/vmr_zoo", setup["options.package_data"]["vmr_zoo"].split(", ")
    packaged = {path for pattern in patterns for path in package.glob(pattern)}
    assert package / "video/search/page/index.html" in packaged and packaged >= {
        *package.glob("video/search/page/**/*")
    }


def test_serve_names_the_extra_that_it_lacks(vmr_zoo, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "its [video] extra" in vmr_zoo("serve", ".").err


def test_serve_refuses_a_taken_port_or_a_strange_label_file_before_it_encodes(film, vmr_zoo, tmp_path):
    film(tmp_path / "videos/a.mp4", [("red", 1)])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in vmr_zoo("serve", "videos", "--port", taken.getsockname()[1]).err
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(socket, "create_server")
        assert "--host is empty" in vmr_zoo("serve", "videos", "--host=").err
    assert "must end in .jsonl" in vmr_zoo("serve", "videos", "--labels=labels.csv").err
    Path("videos/labels.jsonl").write_text('{"note": 1}')
    assert "labels.jsonl, line 1: not a label" in vmr_zoo("serve", "videos").err
