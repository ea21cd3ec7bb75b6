"""The JSON API over one folder of videos and its labels."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import orjson
from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import parse_json
from vmr_zoo.video import Hit
from vmr_zoo.video.cutting import cut
from vmr_zoo.video.pictures import thumbnail
from vmr_zoo.video.search.label_file import LABEL_ID
from vmr_zoo.video.search.labels import Content, Label, Labels, Was, span
from vmr_zoo.video.search.ranking import Match, SearchOptions
from vmr_zoo.video.search.results import as_csv, as_cue, as_webvtt, cut_name, readable
from vmr_zoo.video.search.scores import WEAK, image_query
from vmr_zoo.video.search.searcher import LONGEST_SENTENCE, Searcher
from vmr_zoo.video.search.snapshot import Snapshot, Video
from vmr_zoo.video.search.watching import Watcher
from vmr_zoo.video.search.work import Check, Queue, T, TemporaryVideo, release_threads

_MOST_HITS = 500
_MOST_VIDEOS = 1000
_MOST_FAILURES = 20
_LARGEST_BODY = 32_000_000
_SUFFIXES = {  # Of the kinds that a browser may play.
    "video/mp4": ".mp4 .m4v .mov .qt .f4v .insv",  # Browsers that refuse video/quicktime play the same file as this.
    "video/webm": ".webm",
    "video/x-matroska": ".mkv",
    "video/ogg": ".ogv .ogm",
    "video/3gpp": ".3gp .3gpp",
}
_MEDIA_TYPES = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


class Site:
    """A video is asked for by its id and never by a path, so only indexed files can be served.

    Attributes:
        stopping: Once it is set, work for requests ends.
    """

    def __init__(self, searcher: Searcher, videos: Path, labels: Labels) -> None:
        self.searcher, self.labels, self.stopping = searcher, labels, Event()
        library = searcher.index(videos)
        self.summary = library.summary()
        self.watcher = Watcher(videos, library, searcher.encoder, labels.follow)
        self._name = readable(self.watcher.root.resolve().name)
        self._searches, self._thumbnails, self._previews, self._cuts = (Queue(x, self.stopping) for x in (1, 4, 2, 2))
        self._thinker = ThreadPoolExecutor(1)  # torch is quickest on one thread, and a tokenizer may not be shared.
        release_threads()
        self._thinker.submit(searcher.search, library, "a video", top_k=1).result()  # The first query is the slowest.

    def routes(self) -> list[Route]:
        return [
            Route("/library", self.describe),
            Route("/search", self.search, methods=["GET", "POST"]),
            Route("/videos", self.list_videos),
            Route("/videos/{id}", self.video),
            Route("/videos/{id}/file", self.file),
            Route("/videos/{id}/thumbnail", self.thumbnail),
            Route("/videos/{id}/cut", self.cut),
            Route("/videos/{id}/preview", self.cut),
            Route("/videos/{id}/cue", self.cue),
            Route("/labels", self.list_labels),
            Route("/labels", self.add_label, methods=["POST"]),
            Route("/labels/{id}", self.put_label, methods=["PUT"]),
            Route("/labels/{id}", self.remove_label, methods=["DELETE"]),
            Route("/labels/{id}/restore", self.restore_label, methods=["POST"]),
        ]

    def describe(self, _: Request) -> Response:
        progress, snapshot = self.watcher.progress, self.watcher.snapshot
        return as_json(
            name=self._name,
            videos=len(snapshot.videos),
            seconds=snapshot.seconds,
            clip_seconds=self.searcher.clip_seconds,
            weak_below=WEAK,
            has_model=self.searcher.model is not None,
            version=snapshot.version,
            labels_version=self.labels.version,
            indexing=progress.indexing,
            passed_over=[readable(x) for x in progress.passed_over[:_MOST_FAILURES]],
            most_hits=_MOST_HITS,
        )

    async def search(self, request: Request) -> Response:
        top_k = _whole_number(request, "top_k", 10, 1, _MOST_HITS)
        length, min_score = (
            _number(request, x) if request.query_params.get(x) else None for x in ("length", "min_score")
        )
        options = SearchOptions(top_k, length, min_score)
        form, text = request.query_params.get("format", "json"), request.query_params.get("q", "")
        require(form in ("json", "csv", "vtt"), "format is json, csv or vtt.")
        image = await _body(request) if request.method == "POST" else None

        def answer(check: Check) -> Response:
            only = self._video(request.query_params.get("video", "")) if form == "vtt" else None
            found, notes = self._matches(text, image, options, check)
            if "hide_weak" in request.query_params:
                found = [(x, video) for x, video in found if not x.is_weak]
            if form == "csv":
                return Response(as_csv([x for x, _ in found]), media_type="text/csv")
            if only:
                return Response(as_webvtt([x for x, video in found if video.id == only.id]), media_type="text/vtt")
            hits = [x.hit._asdict() | {"weak": x.is_weak, "id": video.id, "hash": video.digest} for x, video in found]
            curves = {video: x.curve for x, video in found}
            videos = {video.id: {"duration": video.duration, "scores": x.round(2)} for video, x in curves.items()}
            return as_json(hits=hits, videos=videos, notes=notes)

        return await self._think(request, answer)

    def list_videos(self, request: Request) -> Response:
        offset = _whole_number(request, "offset", 0, 0, 10**9)
        limit = _whole_number(request, "limit", 50, 0, _MOST_VIDEOS)
        videos = self.watcher.snapshot.containing(request.query_params.get("name", ""))
        return as_json(videos=[_described(x) for x in videos[offset : offset + limit]], total=len(videos))

    async def video(self, request: Request) -> Response:
        video = await to_thread.run_sync(self._video, request.path_params["id"])
        if not (text := request.query_params.get("q")):
            return as_json(**_described(video))

        def scores(_: Check) -> np.ndarray:
            (query,) = self.searcher.queries([text])
            return query.scores(self.watcher.snapshot.library.cache.read(video.digest)).round(2)

        return as_json(**_described(video), scores=await self._think(request, scores))

    def file(self, request: Request) -> Response:
        path = self._video(request.path_params["id"]).file.path
        kind = _MEDIA_TYPES.get(path.suffix.lower(), "application/octet-stream")
        return FileResponse(path, media_type=kind, headers={"Cache-Control": "private, no-cache"})

    async def thumbnail(self, request: Request) -> Response:
        def picture(_: Check) -> bytes:
            video, buffer = self._video(request.path_params["id"]), BytesIO()
            thumbnail(video.file.path, min(max(_number(request, "time"), 0), video.duration)).save(buffer, "JPEG")
            return buffer.getvalue()

        headers = {"Cache-Control": "private, max-age=86400"}
        return Response(await self._thumbnails.run(request, picture), headers=headers, media_type="image/jpeg")

    async def cut(self, request: Request) -> Response:
        is_preview = request.url.path.endswith("preview")

        def make(check: Check) -> Response:
            hit = self._moment(request)
            name = None if is_preview else f"{readable(cut_name(hit))}.mp4"
            return TemporaryVideo(lambda path: cut(hit, path, preview=is_preview, check=check), name)

        return await (self._previews if is_preview else self._cuts).run(request, make)

    def cue(self, request: Request) -> Response:
        return Response(as_cue(self._moment(request)), media_type="text/vtt")

    def list_labels(self, _: Request) -> Response:
        labels, version = self.labels.all(self.watcher.snapshot)
        return as_json(file=readable(str(self.labels.path)), version=version, labels=[*map(_label, labels)])

    # A change to a label has no queue: it is carried out even if the page is closed at once.

    async def add_label(self, request: Request) -> Response:
        given = await _object(request)
        content = _new_content(given)
        require(given.get("id") is not None, "Send a JSON object with id, query, start and end.")
        video = await to_thread.run_sync(self._video, str(given["id"]))
        label, replaced = await to_thread.run_sync(self.labels.add, video, content, self.watcher.snapshot)
        return self._saved(label, replaced=replaced and _label(replaced))

    async def put_label(self, request: Request) -> Response:
        key, given = request.path_params["id"], await _object(request)
        require(bool(LABEL_ID.fullmatch(key)), "A label's id has up to 64 letters, digits, dashes or underscores.")
        content, was = _new_content(given), _was(given)
        video = None if given.get("id") is None else await to_thread.run_sync(self._video, str(given["id"]))
        return self._saved(await to_thread.run_sync(self.labels.put, key, video, content, was, self.watcher.snapshot))

    async def remove_label(self, request: Request) -> Response:
        key, was = request.path_params["id"], _was(await _object(request))
        return self._saved(await to_thread.run_sync(self.labels.remove, key, was, self.watcher.snapshot))

    def restore_label(self, request: Request) -> Response:
        return self._saved(self.labels.restore(request.path_params["id"], self.watcher.snapshot))

    async def _think(self, request: Request, job: Callable[[Check], T]) -> T:
        return await self._searches.run(request, lambda check: self._thinker.submit(job, check).result())

    def _saved(self, label: Label, **others: Any) -> Response:
        return as_json(label=_label(label), file=readable(str(self.labels.path)), moments=len(self.labels), **others)

    def _matches(
        self, text: str, image: bytes | None, options: SearchOptions, check: Check
    ) -> tuple[list[tuple[Match, Video]], list[str]]:
        """The hits, under their names within the folder, and notes for the user."""
        notes = []
        if image is None:
            (query,) = self.searcher.queries([text])
            if not self.searcher.encoder.reads_whole(text):
                notes.append("The sentence is too long, so its end was not read.")
        else:
            query = image_query(text or "image", self.searcher.encoder.images([BytesIO(image)])[0].numpy())

        def search(snapshot: Snapshot) -> tuple[list[tuple[Match, Video]], bool]:
            check()
            matches = self.searcher.matches(snapshot.library, [query], options) if snapshot.videos else []
            gone = {x for x in {x.file for x in matches} if not self.watcher.is_intact(x)}
            found = [(x, snapshot.by_path[x.file.path]) for x in matches if x.file not in gone]
            return [(x._replace(hit=x.hit._replace(video=readable(v.name))), v) for x, v in found], bool(gone)

        found, is_stale = search(snapshot := self.watcher.snapshot)
        if is_stale and (fresh := self.watcher.refresh()) is not snapshot:
            found, is_stale = search(fresh)
        if is_stale:
            notes.append("Some videos have just moved or changed, so their hits are left out.")
        return found, notes

    def _video(self, key: str) -> Video:
        video = self.watcher.snapshot.with_id(key)
        if video and not self.watcher.is_intact(video.file):
            now = self.watcher.refresh().with_id(key)
            if not now or now == video or not self.watcher.is_intact(now.file):
                raise HTTPException(410, f"{video.name} has gone or changed.")
            return now
        if not video and key.partition("-")[0] in self.watcher.ever_listed:
            raise HTTPException(410, "This video has gone or changed.")
        if not video:
            raise HTTPException(404, "No indexed video has this id.")
        return video

    def _moment(self, request: Request) -> Hit:
        video = self._video(request.path_params["id"])
        times = span(_number(request, "start"), _number(request, "end"), video)
        return Hit(str(video.file.path), request.query_params.get("q", ""), *times, 0)


def as_json(status: int = 200, /, **content: Any) -> Response:
    """The standard library takes ten times as long over a search's scores."""
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), status, media_type="application/json")


def _described(video: Video) -> dict[str, Any]:
    return {"id": video.id, "hash": video.digest, "video": readable(video.name), "duration": video.duration}


def _label(label: Label) -> dict[str, Any]:
    name, key = (label.video.name, label.video.id) if label.video else (label.vid, None)
    return {"id": label.id, **label.content._asdict(), "video": readable(name), "video_id": key, "hash": label.digest}


def _number(request: Request, name: str, default: float = math.nan) -> float:
    try:
        number = float(request.query_params.get(name, default))
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"{name} must be a number.")
    return number


def _whole_number(request: Request, name: str, default: int, least: int, most: int) -> int:
    number = _number(request, name, default)
    require(number.is_integer() and least <= number <= most, f"{name} must be a whole number from {least} to {most:,}.")
    return int(number)


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _LARGEST_BODY:
            raise HTTPException(413, f"The upload is past the limit of {_LARGEST_BODY:,} bytes.")
    return bytes(body)


async def _object(request: Request) -> dict[str, Any]:
    try:
        given = parse_json((await _body(request)).decode() or "{}")
    except ValueError:
        given = None
    require(isinstance(given, dict), "Send a JSON object.")
    return given


def _content(given: Any, remedy: str) -> Content:
    try:
        return Content(given["query"].strip(), float(given["start"]), float(given["end"]))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise InputError(remedy) from None


def _new_content(given: dict[str, Any]) -> Content:
    content = _content(given, "Send a JSON object with id, query, start and end.")
    is_sentence = 0 < len(content.query) <= LONGEST_SENTENCE and readable(content.query) == content.query
    require(is_sentence, f"A label needs a sentence, of up to {LONGEST_SENTENCE:,} characters.")
    return content


def _was(given: dict[str, Any]) -> Was | None:
    if (was := given.get("was")) is None:
        return None
    return Was(_content(was, "was is null, or an object with query, start and end."), was.get("hash"))
