"""The label file as lines. A line that is not replaced is written back byte for byte."""

import hashlib
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from vmr_zoo import limits
from vmr_zoo.annotations.json_labels import FORMAT_KEY, FORMAT_VERSION, HASH_KEY, IDS_KEY, VID_KEY, video_hash
from vmr_zoo.annotations.rows import located, number_rows, qid_of
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder, parse_json
from vmr_zoo.video.cache import short_hash

LABEL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)

Row = dict[str, Any]
Window = Sequence[float]

_LOCK_SECONDS = 10
_NO_MOMENT = [0, 0]
# Many readers take the first three for a line's end. The others stand for the bytes of a name that is not UTF-8.
_UNSAFE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


class Line(NamedTuple):
    text: str  # With its ending.
    row: Row  # Empty for a blank line.
    labels: dict[str, Window]  # By id, in the line's order.

    @property
    def qid(self) -> str:
        return str(qid_of(self.row)) if self.row else ""

    @property
    def vid(self) -> str:
        return str(self.row["vid"])

    @property
    def query(self) -> str:
        return self.row["query"].strip()

    @property
    def digest(self) -> str | None:
        return video_hash(self.row)


class LabelFile:
    """For one thread at a time.

    Attributes:
        lines: As of the last `read` or `write`.
        version: Theirs.
    """

    def __init__(self, path: Path) -> None:
        require(path.suffix.lower() == ".jsonl", f"Labels are saved as JSON Lines, so {path} must end in .jsonl.")
        self.path = path
        self.lines: list[Line] = []
        self.version, self._encoding, self._mark, self._ending = _version(b""), "utf-8", "", "\n"
        self._next_qid, self._had_folder = 0, path.resolve().parent.is_dir()
        self.read()

    def stored_version(self) -> str:
        """That of the file now, even if it cannot be parsed. It is safe in any thread."""
        try:
            return _version(self._content())
        except InputError as error:
            return short_hash(str(error))

    def read(self) -> list[Line]:
        """It goes by the bytes, since two writes may have one size and one mtime."""
        content = self._content()
        if (version := _version(content)) != self.version:
            encoding = _encoding(content)
            try:
                text = content.decode(encoding)
            except UnicodeError:
                raise InputError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
            texts = [*StringIO(text.removeprefix("\ufeff"), newline="")]
            known = {x.text: x.row for x in self.lines}
            rows = [known.get(x) or self._parse(number, x) for number, x in enumerate(texts, start=1)]
            self.lines, self.version = _with_ids(texts, rows, self.lines), version
            self._encoding, self._mark = encoding, "\ufeff" * text.startswith("\ufeff")
            self._ending = "\r\n" if texts and texts[0].endswith("\r\n") else "\n"
        return self.lines

    @contextmanager
    def locked(self) -> Iterator[list[Line]]:
        """The lines of now, which no other server changes until the block ends."""
        lock = self._beside("lock")
        require(lock.parent.is_dir() or not self._had_folder, f"Nothing was saved, as {lock.parent} has gone or moved.")
        make_folder(lock.parent)
        self._had_folder = True
        with ExitStack() as held:
            try:
                # It holds nothing, and whoever may save labels must be able to open it, whatever their group.
                held.enter_context(FileLock(lock, timeout=_LOCK_SECONDS, mode=0o666))
            except Timeout:
                raise InputError(f"Nothing was saved, as another program holds {lock}. Try again.") from None
            except (OSError, NotImplementedError) as error:
                raise InputError(
                    f"Nothing was saved, as {lock} cannot be locked: {getattr(error, 'strerror', None) or error}. "
                    "Name a file in another folder with --labels."
                ) from None
            yield [*self.read()]

    def line(self, row: Row, labels: dict[str, Window]) -> Line:
        """That row with these labels, as the page writes it."""
        require(len(labels) <= limits.WINDOWS, f"A sentence may have up to {limits.WINDOWS:,} windows in a video.")
        if row.get(HASH_KEY):
            row = row | {VID_KEY: row["vid"]}
        if labels:
            row = row | {"relevant_windows": [*labels.values()], IDS_KEY: labels}
        row = row | {FORMAT_KEY: FORMAT_VERSION}
        text = _UNSAFE.sub(lambda x: f"\\u{ord(x[0]):04x}", json.dumps(row, ensure_ascii=False))
        return Line(text + self._ending, row, labels)

    def new_qid(self) -> int:
        """One that no line has or had, since predictions and features are kept by qid."""
        with suppress(OSError, ValueError):
            self._next_qid = max(self._next_qid, int(self._beside("qid").read_text()))
        return max(self._next_qid, _qid_after(self.lines))

    def write(self, lines: list[Line]) -> None:
        """Within `locked`. On return the lines are on the disk."""
        target = self.path.resolve()  # A link stays a link.
        with suppress(FileNotFoundError):  # A rename would replace even a file that may not be written to.
            is_writable = bool(target.stat().st_mode & 0o222) and os.access(target, os.W_OK)
            require(is_writable, f"{self.path} is read-only. Make it writable, or name another file with --labels.")
        lines = [x if x.text[-1] in "\r\n" else x._replace(text=x.text + self._ending) for x in lines[:-1]] + lines[-1:]
        content = (self._mark + "".join(x.text for x in lines)).encode(self._encoding)
        if len(lines) < len(self.lines) and (qid := self.new_qid()) > _qid_after(lines):
            self._next_qid = qid
            with suppress(InputError), atomic(self._beside("qid")) as draft:
                draft.write_text(str(qid))
        with atomic(target) as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _sync(target.parent)
        self.lines, self.version = lines, _version(content)

    def _beside(self, kind: str) -> Path:
        target = self.path.resolve()
        return target.with_name(f".{target.name}.{kind}")

    def _content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _parse(self, number: int, text: str) -> Row:
        if not text.strip():
            return {}
        try:
            row = parse_json(text.strip())
        except ValueError:
            row = None
        with located(self.path, f"line {number}"):
            if isinstance(row, dict):
                video_hash(row)  # A later format may have other keys, so its version is checked first.
            require(
                _is_label(row),
                "not a label with qid, vid, query and relevant_windows. Mend it, or name another file with --labels.",
            )
        return row


def _is_label(row: Any) -> bool:
    try:
        qid_of(row)
        windows = [] if row["relevant_windows"] is None else row["relevant_windows"]
        are_windows = isinstance(windows, list) and all(a <= b for a, b in number_rows(windows, "windows", 2))
        return are_windows and type(row["vid"]) in (str, int) and isinstance(row["query"], str)
    except (InputError, KeyError, AttributeError):
        return False


def _with_ids(texts: Sequence[str], rows: Sequence[Row], earlier: Sequence[Line]) -> list[Line]:
    """A window has the id that its line stores for it, if no line before has that too, or else one from its content."""
    windows = [[x for x in row.get("relevant_windows") or () if x != _NO_MOMENT] for row in rows]
    known: dict[str, deque[dict[str, Window]]] = defaultdict(deque)
    for line in earlier:
        known[line.text].append(line.labels)
    taken: set[str] = set()

    def claim(key: str | None) -> str | None:
        if key is None or key in taken:
            return None
        taken.add(key)
        return key

    # A line that was read before keeps its ids, wherever a copy of it is put.
    ids = [[*map(claim, known[text].popleft())] if known.get(text) else [] for text in texts]
    ids = [x or [*map(claim, _stored_ids(row, spans))] for x, row, spans in zip(ids, rows, windows, strict=True)]
    lines = []
    for text, row, spans, keys in zip(texts, rows, windows, ids, strict=True):
        labels = {}
        for key, span in zip(keys, spans, strict=True):
            attempt = 0
            while not key:
                key = claim(short_hash((row["qid"], row["vid"], row["query"], *map(float, span), attempt))[:16])
                attempt += 1
            labels[key] = span
        lines.append(Line(text, row, labels))
    return lines


def _stored_ids(row: Row, windows: Sequence[Window]) -> list[str | None]:
    """Each id is stored with its window, so windows may be added or reordered by hand, and one may be changed."""
    stored = row.get(IDS_KEY)
    left = {key: x for key, x in stored.items() if LABEL_ID.fullmatch(key)} if isinstance(stored, dict) else {}
    ids: list[str | None] = []
    for window in windows:
        ids.append(key := next((key for key, x in left.items() if x == window), None))
        left.pop(key, None)
    if len(left) == ids.count(None) == 1:
        ids[ids.index(None)] = next(iter(left))
    return ids


def _qid_after(lines: Sequence[Line]) -> int:
    return 1 + max((int(qid) for x in lines if (qid := x.qid).isdecimal()), default=-1)


def _encoding(content: bytes) -> str:
    """One that keeps a byte order mark as a character."""
    name = json.detect_encoding(content).removesuffix("-sig")
    return f"{name}-{'le' if content[0] == 0xFF else 'be'}" if name in ("utf-16", "utf-32") else name


def _version(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sync(folder: Path) -> None:
    """Make a rename in it last. Windows and some network mounts cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
