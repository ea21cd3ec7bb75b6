"""The labels that the page saves. A change to one never alters another."""

import logging
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from vmr_zoo.annotations.json_labels import HASH_KEY, OWN_KEYS, RATINGS, VID_KEY
from vmr_zoo.errors import InputError, require
from vmr_zoo.video.search.label_file import LabelFile, Line, Row, Window
from vmr_zoo.video.search.results import readable
from vmr_zoo.video.search.snapshot import Snapshot, Video

_SAME_MOMENT = 0.8  # IoU.
_KEYS = {"qid", "vid", "query", "duration", "relevant_windows", *OWN_KEYS}

log = logging.getLogger(__name__)


class Conflict(InputError):
    """The file is not as the request supposes."""


class UnknownLabel(InputError):
    """No label has that id."""


class Content(NamedTuple):
    """What a label says."""

    query: str
    start: float
    end: float


class Was(NamedTuple):
    """A label as a client last saw it."""

    content: Content
    digest: str | None  # None if the client does not say.

    def fits(self, label: "Label") -> bool:
        return label.content == self.content and (None in (self.digest, label.digest) or self.digest == label.digest)


class Label(NamedTuple):
    id: str
    content: Content
    vid: str  # As stored.
    digest: str | None
    video: Video | None  # None if the folder lacks it.


class _Removal(NamedTuple):
    number: int
    before: Line
    after: Line | None
    had_own_qid: bool


class Labels:
    """Each method reads the file anew, and changes it under its lock, so several servers and an editor may share it."""

    def __init__(self, path: Path) -> None:
        self.path, self._file, self._lock = path, LabelFile(path), Lock()
        self._removed: dict[str, _Removal] = {}
        self._seen: dict[str, str] = {}  # For the text of a line with no hash, that of the file which its vid named.
        self._complaint = ""

    def __len__(self) -> int:
        """As of the last call."""
        return sum(len(x.labels) for x in self._file.lines)

    @property
    def version(self) -> str:
        return self._file.stored_version()

    def all(self, snapshot: Snapshot) -> tuple[list[Label], str]:
        """In the file's order, and their version."""
        with self._lock:
            return [self._label(x, key, snapshot) for x in self._file.read() for key in x.labels], self._file.version

    def put(self, key: str, video: Video | None, content: Content, was: Was | None, snapshot: Snapshot) -> Label:
        """Make a label, or change the one that is as `was` says. With no video, it keeps its own."""
        with self._editing() as lines:
            number = _find(lines, key)
            old = None if number is None else self._label(lines[number], key, snapshot)
            if was and not old:
                raise Conflict("This label has been removed elsewhere.")
            require(bool(video or old), "A new label needs the id of its video.")
            video = video or (old.video if old else None)
            has_same_video = bool(old and (not video or video.digest == old.digest))
            # Times that are not edited are not rounded.
            if not (was and has_same_video and content[1:] == was.content[1:]):
                content = Content(content.query, *span(content.start, content.end, video))
            if old and old.content == content and has_same_video:
                return old
            if old and not (was and was.fits(old)):
                raise Conflict("This label has been changed elsewhere." if was else "Another label has this id.")
            return self._store(lines, key, video, content, snapshot)

    def add(self, video: Video, content: Content, snapshot: Snapshot) -> tuple[Label, Label | None]:
        """The label, and the one that it has replaced, if one was nearly the same."""
        content = Content(content.query, *span(content.start, content.end, video))
        with self._editing() as lines:
            kin = [
                x for x in lines if x.labels and x.query == content.query and self._about(x, snapshot) == video.digest
            ]
            labels = [self._label(line, key, snapshot) for line in kin for key in line.labels]
            old = max(labels, key=lambda x: _iou(x.content, content), default=None)
            if not old or _iou(old.content, content) < _SAME_MOMENT:
                return self._store(lines, secrets.token_hex(8), video, content, snapshot), None
            return old if old.content == content else self._store(lines, old.id, video, content, snapshot), old

    def remove(self, key: str, was: Was | None, snapshot: Snapshot) -> Label:
        with self._editing() as lines:
            if (number := _find(lines, key)) is None:
                raise UnknownLabel("No label has this id.")
            line, old = lines[number], self._label(lines[number], key, snapshot)
            if was and not was.fits(old):
                raise Conflict("This label has been changed elsewhere.")
            had_own_qid = sum(x.qid == line.qid for x in lines) == 1
            after = self._without(line, key, snapshot)
            lines[number : number + 1] = [after] if after else []
            self._file.write(lines)
            self._removed[key] = _Removal(number, line, after, had_own_qid)
            if old.digest and not line.digest:
                self._seen[line.text] = old.digest
            return old

    def restore(self, key: str, snapshot: Snapshot) -> Label:
        """Undo a removal. If its line has not changed since, that is again byte for byte as it was."""
        with self._editing() as lines:
            if key not in self._removed:
                raise UnknownLabel("This server has removed no label with this id.")
            place, before, after, had_own_qid = self._removed[key]
            label, about = self._label(before, key, snapshot), self._about(before, snapshot)
            if (number := _find(lines, key)) is not None:
                if (now := self._label(lines[number], key, snapshot)).content != label.content:
                    raise Conflict("This label has been put back and changed elsewhere.")
                return now
            if had_own_qid:  # Otherwise the line had been copied by hand, and its labels with it.
                self._refuse_twin([x for x in lines if x != after], key, about, label.content, snapshot)
            kin = [n for n, x in enumerate(lines) if x.qid == before.qid]
            number = next(
                (n for n in kin if (lines[n].query, self._about(lines[n], snapshot)) == (before.query, about)), None
            )
            if after in lines:
                line = lines[lines.index(after)] = before
            elif number is not None and had_own_qid:
                labels = _inserted(lines[number].labels, key, before.labels[key])
                line = lines[number] = self._file.line(self._row(lines[number], snapshot), labels)
            else:
                qid = {"qid": self._file.new_qid()} if kin and had_own_qid else {}
                line = self._file.line(self._row(before, snapshot) | qid, {key: before.labels[key]})
                lines.insert(place, line := line if after or qid else before)
            self._file.write(lines)
            return self._label(line, key, snapshot)

    def follow(self, old: Snapshot, new: Snapshot) -> None:
        """Give its video's hash to each line that has none, and whose vid no longer names that video."""
        try:
            with self._lock:
                for line in self._file.read():
                    if line.row and not line.digest and (video := old.named(line.vid)):
                        self._seen.setdefault(line.text, video.digest)
                if not any(self._has_moved(x, new) for x in self._file.lines):
                    return
            with self._editing() as lines:
                moved = {x.text for x in lines if self._has_moved(x, new)}
                self._file.write(
                    [self._file.line(self._row(x, new), x.labels) if x.text in moved else x for x in lines]
                )
                self._seen = {text: x for text, x in self._seen.items() if text not in moved}
        except InputError as error:
            if self._complaint != str(error):
                log.warning(f"Labels with no hash will not follow a renamed video after this run. {error}")
            self._complaint = str(error)

    @contextmanager
    def _editing(self) -> Iterator[list[Line]]:
        with self._lock, self._file.locked() as lines:
            yield lines

    def _store(self, lines: list[Line], key: str, video: Video | None, content: Content, snapshot: Snapshot) -> Label:
        """Write the label, in the line of its video and sentence."""
        number = _find(lines, key)
        source = None if number is None else lines[number]
        row: Row = self._row(source, snapshot) if source else {"qid": None, "vid": "", "query": ""}
        if video:
            row |= {"duration": video.duration} if row.get(HASH_KEY) != video.digest else {}
            named = snapshot.named(str(row["vid"]))
            row |= {} if named and named.digest == video.digest else {"vid": video.name}
            row |= {"relevant_windows": [], HASH_KEY: video.digest}
        if not source or readable(source.query) != content.query:
            row["query"] = content.query
        about, query, window = row.get(HASH_KEY) or f"/{row['vid']}", row["query"].strip(), [*content[1:]]
        self._refuse_twin(lines, key, about, content, snapshot)

        def is_home(line: Line) -> bool:
            return bool(line.labels) and line.query == query and self._about(line, snapshot) == about

        if number is not None and source and is_home(source):
            line = lines[number] = self._unique(row, source.labels | {key: window}, lines)
        else:
            rest = self._without(source, key, snapshot) if source else None
            if rest:
                row = {name: x for name, x in row.items() if name not in RATINGS}  # They rate the other sentence.
            others = {name: x for name, x in row.items() if name not in _KEYS}
            home = next((n for n, x in enumerate(lines) if is_home(x) and others.items() <= x.row.items()), None)
            if home is not None:
                labels = _inserted(lines[home].labels, key, window)
                line = lines[home] = self._unique(self._row(lines[home], snapshot), labels, lines)
            elif source and not rest:
                line = rest = self._unique(row, {key: window}, lines)
            else:
                lines.append(line := self._file.line(row | {"qid": self._file.new_qid()}, {key: window}))
            if number is not None:
                lines[number : number + 1] = [rest] if rest else []
        self._file.write(lines)
        return self._label(line, key, snapshot)

    def _unique(self, row: Row, labels: dict[str, Window], lines: list[Line]) -> Line:
        """An edited line. If it was copied by hand, it gets a qid of its own."""
        line = self._file.line(row, labels)
        qid = line.qid
        is_shared = sum(x.qid == qid for x in lines) > 1
        return self._file.line(row | {"qid": self._file.new_qid()}, labels) if is_shared else line

    def _without(self, line: Line, key: str, snapshot: Snapshot) -> Line | None:
        """None for its last label: a line with no window would say that the sentence has no moment."""
        labels = {other: x for other, x in line.labels.items() if other != key}
        return self._file.line(self._row(line, snapshot), labels) if labels else None

    def _refuse_twin(self, lines: list[Line], key: str, about: str, content: Content, snapshot: Snapshot) -> None:
        for line in (x for x in lines if x.labels and x.query == content.query):
            windows = (tuple(x) for other, x in line.labels.items() if other != key)
            if content[1:] in windows and self._about(line, snapshot) == about:
                raise Conflict("Another label has the same video, sentence and times.")

    def _video(self, line: Line, snapshot: Snapshot) -> Video | None:
        digest = line.digest or self._seen.get(line.text)
        return snapshot.with_digest(digest, line.vid) if digest else snapshot.named(line.vid)

    def _digest(self, line: Line, snapshot: Snapshot) -> str | None:
        return line.digest or (video.digest if (video := self._video(line, snapshot)) else self._seen.get(line.text))

    def _about(self, line: Line, snapshot: Snapshot) -> str:
        """Equal for lines about one content, or one vid that names nothing."""
        return self._digest(line, snapshot) or f"/{line.vid}"

    def _row(self, line: Line, snapshot: Snapshot) -> Row:
        """A copy, with its video's hash if that is known."""
        row, digest = line.row, self._digest(line, snapshot)
        return row | {HASH_KEY: digest} if digest else {x: row[x] for x in row if x not in (HASH_KEY, VID_KEY)}

    def _has_moved(self, line: Line, snapshot: Snapshot) -> bool:
        if line.digest or not (seen := self._seen.get(line.text)):
            return False
        return not (video := snapshot.named(line.vid)) or video.digest != seen

    def _label(self, line: Line, key: str, snapshot: Snapshot) -> Label:
        video, content = self._video(line, snapshot), Content(readable(line.query), *line.labels[key])
        return Label(key, content, line.vid, video.digest if video else self._digest(line, snapshot), video)


def span(start: float, end: float, video: Video | None) -> tuple[float, float]:
    """To the millisecond, and ending within the video."""
    require(math.isfinite(end), "end must be a number.")
    start, end = round(start, 3), min(round(end, 3), video.duration if video else math.inf)
    within = f", within the video's {video.duration:g} s" if video else ""
    require(0 <= start < end, f"A moment starts before it ends{within}.")
    return start, end


def _find(lines: list[Line], key: str) -> int | None:
    return next((number for number, x in enumerate(lines) if key in x.labels), None)


def _inserted(labels: dict[str, Window], key: str, window: Window) -> dict[str, Window]:
    """In order of time, where the others are."""
    items = [*labels.items()]
    items.insert(next((n for n, (_, x) in enumerate(items) if [*x] > [*window]), len(items)), (key, window))
    return dict(items)


def _iou(a: Content, b: Content) -> float:
    return round((min(a.end, b.end) - max(a.start, b.start)) / (max(a.end, b.end) - min(a.start, b.start)), 9)
