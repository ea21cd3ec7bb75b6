"""Finding video files."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vmr_zoo.errors import require
from vmr_zoo.files import VIDEO_SUFFIXES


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
        is_mistyped = len(text.split()) == 1 and Path(text).suffix.lower() in VIDEO_SUFFIXES.split()
        may_be_folder = not sentences and (number < len(arguments) or not needs_sentence)
        if is_file or is_mistyped or (is_folder and may_be_folder):
            videos.append(Path(text))
        else:
            sentences.append(text)
    return videos, sentences


def video_files(path: Path) -> list[Path]:
    """The file itself, or the videos in a folder and its subfolders, linked ones too. Hidden files are passed over."""
    check_exists([path])
    if not path.is_dir():
        return [path]
    found, seen = [], set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(x for x in subfolders if not x.startswith("."))
        found += [Path(folder, x) for x in names if not x.startswith(".")]
    found = sorted(
        (x for x in found if x.suffix.lower() in VIDEO_SUFFIXES.split() and x.is_file()), key=lambda x: x.parts
    )
    require(bool(found), f"{path} holds no video. Looked for {VIDEO_SUFFIXES}.")
    return found


def match(vids: Sequence[str], folder: Path) -> dict[str, Path]:
    """The file of each vid that has one. A vid is its path within the folder, or else its name; the suffix may lack."""
    by_path, by_name = defaultdict(set), defaultdict(set)
    for path in video_files(folder):
        within = path.relative_to(folder if folder.is_dir() else folder.parent)
        for form in (within, within.with_suffix("")):
            by_path[_composed(form.as_posix())].add(path)
            by_name[_composed(form.name)].add(path)
    found = {vid: sorted(by_path[_composed(vid)] or by_name[_composed(vid)]) for vid in vids}
    for vid, paths in found.items():
        require(len(paths) < 2, f"The vid {vid} could be {' or '.join(map(str, paths))}. Give its path and suffix.")
    require(any(found.values()), f"No video in {folder} is named after a vid, such as {vids[0]}.")
    return {vid: paths[0] for vid, paths in found.items() if paths}


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter.
