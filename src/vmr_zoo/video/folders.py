"""Finding video files."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import VIDEO_SUFFIXES

_SUFFIXES = frozenset(VIDEO_SUFFIXES.split())
# Previews, snapshots and deleted files. A user's own folder may start with "@" or "#" too, so these go by name.
_SYSTEM_FOLDERS = frozenset(
    name.lower()
    for names in (
        ("@eaDir", "@sharebin", "@sharesnap", "@tmp", "#recycle", "#snapshot"),  # Synology
        ("@Recycle", "@Recently-Snapshot", "@Transcode"),  # QNAP
        ("~snapshot", "trashbox"),  # NetApp, Buffalo
        ("$RECYCLE.BIN", "RECYCLER", "System Volume Information"),  # Windows
        ("__MACOSX", "Network Trash Folder", "Temporary Items"),  # macOS
        ("lost+found", "LOST.DIR"),  # Linux, Android
    )
    for name in names
)
# TypeScript, Go, Fortran and tracker music use these suffixes too, so a file's first bytes decide.
_SHARED_SUFFIXES: dict[str, Callable[[bytes], bool]] = {
    ".mod": lambda head: head.startswith(b"\0\0\1\xba"),  # An MPEG program stream.
    ".mts": lambda head: b"\0" in head or b"\xff" in head,  # No UTF-8 text. A recording may start in mid-packet.
}
_SHARED_SUFFIXES[".ts"] = _SHARED_SUFFIXES[".mts"]
_known_videos: set[str] = set()  # A watched folder is listed every few seconds, and they need be opened only once.


@dataclass
class Listing:
    """What a search for videos has found.

    Attributes:
        videos: In the order of their paths.
        left_out: How many other files there are with each suffix. Hidden ones do not count.
        unreadable: A sentence for each subfolder that could not be listed.
    """

    videos: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)


def check_exists(paths: Sequence[Path]) -> None:
    for path in paths:
        require(os.path.exists(path.expanduser()), f"There is no video or folder at {path}.")  # noqa: PTH110


def split_arguments(arguments: Sequence[str], needs_sentence: bool) -> tuple[list[Path], list[str]]:
    """The videos and the sentences among what follows the first video on a command line.

    A file is never a sentence, nor is one word with a video's suffix. A folder may be called `dogs`, so it is a video
    only before the first sentence, and if that leaves a sentence.
    """
    videos: list[Path] = []
    sentences: list[str] = []
    for number, text in enumerate(arguments, start=1):
        # Unlike `Path`'s methods, these take a sentence that is too long for a name.
        is_file, is_folder = os.path.isfile(text), os.path.isdir(text)  # noqa: PTH112, PTH113
        is_mistyped = len(text.split()) == 1 and Path(text).suffix.lower() in _SUFFIXES
        may_be_folder = not sentences and (number < len(arguments) or not needs_sentence)
        if is_file or is_mistyped or (is_folder and may_be_folder):
            videos.append(Path(text))
        else:
            sentences.append(text)
    return videos, sentences


def video_files(path: Path) -> list[Path]:
    """The file itself, or the videos in a folder and its subfolders, linked ones too. Hidden files are passed over."""
    return list_videos([path]).videos


def list_videos(paths: Sequence[Path]) -> Listing:
    """Of files and folders, each of which must hold a video. What is named is taken, whatever its name."""
    check_exists(paths)
    listing = Listing()
    for path in paths:
        before, faults = len(listing.videos), len(listing.unreadable)
        listing.videos += _walk(path, listing) if path.is_dir() else [path]
        if len(listing.videos) == before:
            causes = listing.unreadable[faults:] or [f"{path} holds no video. Looked for {VIDEO_SUFFIXES}."]
            raise InputError(causes[0])
    if len(paths) > 1:
        listing.videos = [*dict.fromkeys(listing.videos)]
    return listing


def _walk(root: Path, listing: Listing) -> Iterator[Path]:
    """Only links cost a look at the disk beyond the folders' own lists."""
    seen = {real := os.path.realpath(root)}
    stack = [(root, real, _entries(root, listing))]
    while stack:
        folder, real, entries = stack[-1]
        for entry in entries:
            if (name := entry.name)[0] == ".":
                continue
            try:
                if entry.is_dir():
                    if name.lower() in _SYSTEM_FOLDERS:
                        continue
                    is_link = entry.is_symlink() or os.name == "nt"  # A junction is no symbolic link.
                    target = os.path.realpath(entry) if is_link else os.path.join(real, name)  # noqa: PTH118
                    if target not in seen:
                        seen.add(target)
                        stack.append((folder / name, target, _entries(folder / name, listing)))
                        break
                elif entry.is_file():
                    suffix = name[dot:].lower() if (dot := name.rfind(".")) > 0 else ""
                    if suffix in _SUFFIXES and (suffix not in _SHARED_SUFFIXES or _is_video(entry.path, suffix)):
                        yield folder / name
                    else:
                        listing.left_out[suffix] += 1
            except OSError as error:  # A link that leads in a circle, or through a closed folder.
                listing.unreadable.append(f"Cannot read {folder / name}: {error.strerror}.")
        else:
            stack.pop()


def _entries(folder: Path, listing: Listing) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return iter(sorted(entries, key=attrgetter("name")))
    except OSError as error:
        listing.unreadable.append(f"Cannot read the folder {folder}: {error.strerror}.")
        return iter(())


def _is_video(path: str, suffix: str) -> bool:
    if path not in _known_videos:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if not _SHARED_SUFFIXES[suffix](file.read(1024)):
                return False
        _known_videos.add(path)
    return True
