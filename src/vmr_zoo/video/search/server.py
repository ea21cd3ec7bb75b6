"""`vmr-zoo serve`: a JSON API over one library, and its page."""

import json
import logging
import math
import socket
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import uvicorn
from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder, numbered_lines, parse_json
from vmr_zoo.video import Hit
from vmr_zoo.video.cache import VideoFile, short_hash
from vmr_zoo.video.cutting import cut
from vmr_zoo.video.folders import check_exists
from vmr_zoo.video.pictures import thumbnail
from vmr_zoo.video.search.access import SameSiteOnly, is_loopback
from vmr_zoo.video.search.ranking import Match, SearchOptions
from vmr_zoo.video.search.results import as_csv, as_webvtt, cut_name, readable
from vmr_zoo.video.search.scores import WEAK, Query, image_query
from vmr_zoo.video.search.searcher import LONGEST_SENTENCE, Searcher

_SAME_MOMENT = 0.5  # The share of the shorter of two windows that they have in common.

_MOST_HITS = 100
_LARGEST_BODY = 32_000_000
_MEDIA_TYPES = {".mp4": "video/mp4", ".m4v": "video/mp4", ".mov": "video/mp4", ".webm": "video/webm"}
_PAGE = Path(__file__).with_name("page")


log = logging.getLogger(__name__)


class SavedLabels:
    """The label file to which the page saves moments, and which `extract` reads.

    It is JSON Lines in the form of QVHighlights. Lines that a save does not concern stay as they are.
    """

    def __init__(self, path: Path) -> None:
        require(path.suffix.lower() == ".jsonl", f"Labels are saved as JSON Lines, so {path} must end in .jsonl.")
        self.path = path
        self._read()

    def __len__(self) -> int:
        return sum(len(row["relevant_windows"]) for _, row in self._read())

    def add(self, vid: str, query: str, duration: float, start: float, end: float) -> None:
        """A query may have several windows in a video. One that is saved again, with other ends, is replaced."""
        lines = self._read()
        same = (n for n, (_, row) in enumerate(lines) if (row["vid"], row["query"]) == (vid, query))
        if (number := next(same, len(lines))) == len(lines):
            qid = 1 + max((int(x) for _, row in lines if (x := str(row["qid"])).isdecimal()), default=-1)
            lines.append(("", {"qid": qid, "vid": vid, "query": query, "duration": duration, "relevant_windows": []}))
        row = lines[number][1]
        others = [
            [a, b]
            for a, b in row["relevant_windows"]
            if min(b, end) - max(a, start) < _SAME_MOMENT * min(b - a, end - start)
        ]
        lines[number] = json.dumps(row | {"relevant_windows": sorted([*others, [start, end]])}), row
        target = self.path.resolve()  # A link stays a link.
        make_folder(target.parent)
        with atomic(target) as draft:
            draft.write_text("".join(f"{text}\n" for text, _ in lines), "utf-8")

    def _read(self) -> list[tuple[str, dict[str, Any]]]:
        return [(text, self._parse(n, text)) for n, text in numbered_lines(self.path)] if self.path.exists() else []

    def _parse(self, number: int, text: str) -> dict[str, Any]:
        try:
            row = parse_json(text)
            is_label = {"qid", "vid", "query"} <= row.keys() and all(b - a >= 0 for a, b in row["relevant_windows"])
        except (ValueError, TypeError, KeyError, AttributeError):
            is_label = False
        if not is_label:
            raise InputError(
                f"{self.path}, line {number}: not a label with qid, vid, query and relevant_windows. "
                "Mend it, or name another file with --labels."
            )
        return row


class Site:
    """The API. A video is asked for by its id and never by a path, so only indexed files can be served."""

    def __init__(self, searcher: Searcher, videos: Path, labels: SavedLabels) -> None:
        self.searcher, self.labels, self.root = searcher, labels, _root(videos)
        self.library = searcher.index(videos)
        self.files = {_id(x): x for copies in self.library.files.values() for x in copies}
        self._searching, self._decoding = Lock(), CapacityLimiter(4)
        # The first query is the slowest.
        searcher.matches(self.library, searcher.queries(["a video"]), SearchOptions(1))

    def app(self, host: str = "127.0.0.1", names: Sequence[str] = ()) -> Starlette:
        routes = [
            Route("/api/library", self.describe),
            Route("/api/search", self.search, methods=["GET", "POST"]),
            Route("/api/labels", self.save_label, methods=["POST"]),
            Route("/api/videos/{id}/file", self.file),
            Route("/api/videos/{id}/thumbnail", self.thumbnail),
            Route("/api/videos/{id}/cut", self.cut),
            Route("/api/videos/{id}/preview", self.cut),
            Mount("/", StaticFiles(directory=_PAGE, html=True)),
        ]
        # The page drops an image's upload when a newer search begins.
        handlers: dict[Any, Any] = dict.fromkeys((InputError, HTTPException, ClientDisconnect), _error)
        return Starlette(routes=routes, middleware=[Middleware(SameSiteOnly, host, names)], exception_handlers=handlers)

    def describe(self, _: Request) -> Response:
        return JSONResponse(
            {
                "name": readable(self.root.resolve().name),
                "videos": len(self.files),
                "seconds": self.library.seconds,
                "clip_seconds": self.searcher.clip_seconds,
                "weak_below": WEAK,
                "has_model": self.searcher.model is not None,
            }
        )

    async def search(self, request: Request) -> Response:
        top_k = _number(request, "top_k", 10)
        require(top_k in range(1, _MOST_HITS + 1), f"top_k must be a whole number from 1 to {_MOST_HITS}.")
        length, min_score = (
            _number(request, x) if request.query_params.get(x) else None for x in ("length", "min_score")
        )
        form, text = request.query_params.get("format", "json"), request.query_params.get("q", "")
        require(form in ("json", "csv", "vtt"), "format is json, csv or vtt.")
        only = self._video(request.query_params.get("video")) if form == "vtt" else None
        image = await _body(request) if request.method == "POST" else None
        matches = await to_thread.run_sync(self._matches, text, image, SearchOptions(int(top_k), length, min_score))
        if "hide_weak" in request.query_params:
            matches = [x for x in matches if not x.is_weak]
        if form == "csv":
            return Response(as_csv(matches), media_type="text/csv")
        if form == "vtt":
            return Response(as_webvtt([x for x in matches if x.file == only]), media_type="text/vtt")
        videos = {_id(x.file): self._timeline(x) for x in {x.file: x for x in matches}.values()}
        return JSONResponse({"hits": [self._hit(x) for x in matches], "videos": videos})

    async def save_label(self, request: Request) -> Response:
        try:
            given = parse_json((await _body(request)).decode())
            key, query, start, end = given["id"], given["query"].strip(), float(given["start"]), float(given["end"])
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            raise InputError("Send a JSON object with id, query, start and end.") from None
        is_sentence = 0 < len(query) <= LONGEST_SENTENCE and readable(query) == query
        require(is_sentence, f"A label needs a sentence, of up to {LONGEST_SENTENCE:,} characters.")
        video = self._video(str(key))
        return JSONResponse(await to_thread.run_sync(self._save, video, query, *self._span(video, start, end)))

    def file(self, request: Request) -> Response:
        path = self._video(request.path_params["id"]).path
        return FileResponse(path, media_type=_MEDIA_TYPES.get(path.suffix.lower(), "application/octet-stream"))

    async def thumbnail(self, request: Request) -> Response:
        video, buffer = self._video(request.path_params["id"]), BytesIO()
        time = min(max(_number(request, "time"), 0), self._duration(video))
        await to_thread.run_sync(lambda: thumbnail(video.path, time).save(buffer, "JPEG"), limiter=self._decoding)
        return Response(buffer.getvalue(), headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")

    async def cut(self, request: Request) -> Response:
        video, is_preview = self._video(request.path_params["id"]), request.url.path.endswith("preview")
        hit = Hit(str(video.path), "", *self._span(video, _number(request, "start"), _number(request, "end")), 0)
        folder = TemporaryDirectory(prefix="vmr-zoo-")  # If the response is never sent, its finaliser cleans up.
        path = Path(folder.name, "cut.mp4")
        await to_thread.run_sync(lambda: cut(hit, path, preview=is_preview), limiter=self._decoding)
        name = None if is_preview else f"{readable(cut_name(hit))}.mp4"
        return FileResponse(path, media_type="video/mp4", filename=name, background=BackgroundTask(folder.cleanup))

    def _matches(self, text: str, image: bytes | None, options: SearchOptions) -> list[Match]:
        with self._searching:  # One query uses all cores, and a tokenizer may not be shared between threads.
            return self.searcher.matches(self.library, [self._query(text, image)], options)

    def _query(self, text: str, image: bytes | None) -> Query:
        if image is None:
            return self.searcher.queries([text])[0]
        return image_query(text or "image", self.searcher.encoder.images([BytesIO(image)])[0].numpy())

    def _save(self, video: VideoFile, query: str, start: float, end: float) -> dict[str, Any]:
        with self.library.cache.claim(short_hash(str(self.labels.path.resolve())), wait=True):
            self.labels.add(self._name(video), query, self._duration(video), start, end)
            return {"file": readable(str(self.labels.path)), "moments": len(self.labels)}

    def _hit(self, match: Match) -> dict[str, Any]:
        hit = match.hit._replace(video=readable(self._name(match.file)))
        return hit._asdict() | {"weak": match.is_weak, "id": _id(match.file)}

    def _timeline(self, match: Match) -> dict[str, Any]:
        return {"duration": self._duration(match.file), "scores": match.curve.astype(float).round(2).tolist()}

    def _video(self, key: str | None) -> VideoFile:
        if not (video := self.files.get(key or "")):
            raise HTTPException(404, "No indexed video has this id.")
        if video.has_changed():
            raise HTTPException(410, f"{self._name(video)} has moved or changed. Start the server again to index it.")
        return video

    def _span(self, video: VideoFile, start: float, end: float) -> tuple[float, float]:
        duration = self._duration(video)
        require(math.isfinite(end), "end must be a number.")
        start, end = round(start, 3), min(round(end, 3), duration)
        require(0 <= start < end, f"A moment starts before it ends, within the video's {duration:g} s.")
        return start, end

    def _name(self, video: VideoFile) -> str:
        return video.path.relative_to(self.root).as_posix()

    def _duration(self, video: VideoFile) -> float:
        return self.library.extents[video.digest].duration


def label_file(videos: Path, path: Path | None) -> SavedLabels:
    check_exists([videos])
    return SavedLabels(path.expanduser() if path else _root(videos) / "labels.jsonl")


def listen(host: str, port: int) -> socket.socket:
    require(0 <= port < 2**16, f"A port is from 0 to 65535, not {port}.")
    require(bool(host), "--host is empty. Give an address, such as 0.0.0.0 for all of this machine's.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None


def serve(site: Site, listener: socket.socket, host: str, names: Sequence[str]) -> None:
    log.info(site.library.summary())
    if not is_loopback(host):
        log.warning("There is no password. Anyone who reaches this address can watch the videos and save labels.")
    print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/", flush=True)
    settings: dict[str, Any] = {"log_level": "warning", "lifespan": "off", "ws": "none", "proxy_headers": False}
    # A paused player holds its connection open for good.
    uvicorn.Server(uvicorn.Config(site.app(host, names), timeout_graceful_shutdown=1, **settings)).run([listener])


def _root(videos: Path) -> Path:
    videos = videos.expanduser()
    return videos if videos.is_dir() else videos.parent


def _id(video: VideoFile) -> str:
    return short_hash((str(video.path), video.digest))[:20]


def _number(request: Request, name: str, default: float = math.nan) -> float:
    try:
        number = float(request.query_params.get(name, default))
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"{name} must be a number.")
    return number


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _LARGEST_BODY:
            raise HTTPException(413, f"The upload is past the limit of {_LARGEST_BODY:,} bytes.")
    return bytes(body)


def _error(_: Request, error: Exception) -> Response:
    status, message = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, str(error))
    return JSONResponse({"error": readable(message)}, status)
