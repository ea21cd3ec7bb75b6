import asyncio
import os
import signal
import socket
import tempfile
from contextlib import closing
from threading import Event
from urllib.parse import urlsplit

import httpx2
import numpy as np
import pytest

from vmr_zoo.video.search import api


async def ask(app, address, dropped=None):
    """The status of a request whose client leaves once `dropped` is set."""
    sent, (path, _, query) = [], address.partition("?")
    scope = {"type": "http", "method": "GET", "path": path, "query_string": f"{query}&token=secret".encode()}

    async def receive():
        await (dropped or asyncio.Event()).wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    await app(scope | {"headers": [(b"host", b"localhost")]}, receive, send)
    return sent[0]["status"]


def test_dropped_previews_stop_and_hold_up_no_thumbnail(film, served, tmp_path, monkeypatch, until):
    film(tmp_path / "videos/a.mp4", [("red", 4)])
    (temporary := tmp_path / "tmp").mkdir()
    client, begun = served(), []
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    video = f"/api/videos/{client.videos()['a.mp4']['id']}"
    assert client.get(f"{video}/cut?start=0&end=2", headers={"Range": "bytes=0-9"}).status_code == 206

    def endless(hit, path, preview, check):
        path.touch()
        begun.append(path.parent.stat().st_mode & 0o777)
        until(check)

    async def run():
        dropped = asyncio.Event()
        previews = asyncio.gather(*[ask(client.app, f"{video}/preview?start=0&end=2", dropped) for _ in range(8)])
        await asyncio.to_thread(until, lambda: len(begun) == 2)
        assert await ask(client.app, f"{video}/thumbnail?time=1") == 200
        dropped.set()
        assert await previews == 8 * [400]

    monkeypatch.setattr(api, "cut", endless)
    asyncio.run(run())
    assert begun == [0o700, 0o700] and not [*temporary.iterdir()]


def test_a_dropped_search_leaves_the_queue(film, served, tmp_path, monkeypatch, until):
    film(tmp_path / "videos/a.mp4", [("red", 4)])
    client, asked, release = served(), [], Event()
    queries = client.site.searcher.queries
    monkeypatch.setattr(client.site.searcher, "queries", lambda x: (asked.extend(x), release.wait(60), queries(x))[-1])

    async def run():
        first, dropped = asyncio.create_task(ask(client.app, "/api/search?q=red")), asyncio.Event()
        await asyncio.to_thread(until, lambda: asked)
        dropped.set()
        await ask(client.app, "/api/search?q=blue", dropped)
        release.set()
        assert await first == 200

    asyncio.run(run())
    assert asked == ["red"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_no_draft_outlives_the_server(name, film, server_process, tmp_path, until):
    noise = np.random.default_rng(0).integers(0, 256, (4, 240, 320, 3), np.uint8)
    frames = [(n / 10, (n + 1) / 10, noise[n % 4]) for n in range(300)]
    film.frames(tmp_path / "videos/a.mp4", frames)
    (temporary := tmp_path / "tmp").mkdir()
    server = server_process("--clip_seconds=10", env=os.environ | {"TMPDIR": str(temporary)})
    (video,) = httpx2.get(f"{server.origin}/api/videos?token={server.token}", trust_env=False).json()["videos"]

    with closing(socket.create_connection(("127.0.0.1", urlsplit(server.origin).port))) as connection:
        address = f"/api/videos/{video['id']}/cut?start=0&end=30&token={server.token}"
        connection.sendall(f"GET {address} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        until(lambda: [*temporary.glob("vmr-zoo-*/*")])
        server.process.send_signal(number := getattr(signal, name))
        assert server.process.wait(60) == (130 if name == "SIGINT" else -number)
    if name == "SIGKILL":
        until(lambda: not [*temporary.glob("vmr-zoo-*")])
    assert not [*temporary.glob("vmr-zoo-*")]
