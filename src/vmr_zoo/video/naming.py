"""Which file a label is about: the one with its video's hash, or else the one that its vid names."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vmr_zoo.annotations.json_labels import HASH_KEY
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation
from vmr_zoo.video.cache import Digests
from vmr_zoo.video.folders import video_files


class Vids:
    """A vid is a file's path within the folder, or else its name. The suffix may lack."""

    def __init__(self, places: Iterable[str]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for place in places:
            whole = _composed(place)
            for form in {whole, whole.removesuffix(PurePosixPath(whole).suffix)}:
                self._by_path[form].append(place)
                self._by_name[form.rpartition("/")[2]].append(place)

    def places(self, vid: str) -> list[str]:
        """The paths within the folder that it could stand for."""
        return self._by_path.get(_composed(vid)) or self._by_name.get(_composed(vid), [])


class Attached(NamedTuple):
    records: list[Annotation]  # With one vid for each file.
    paths: dict[str, Path]  # By vid.
    absent: dict[str, str]  # Why each other vid has no file.


def attach(records: Sequence[Annotation], videos: Path) -> Attached:
    """Find each query's file. Of several vids for one file, such as `a` and `a.mp4`, the first stands for all."""
    root = videos if videos.is_dir() else videos.parent
    files = {x.relative_to(root).as_posix(): x for x in video_files(videos)}
    vids = Vids(files)
    keys = [(x.vid, x.fields.get(HASH_KEY)) for x in records]
    named = {key: vids.places(key[0]) for key in keys}
    found = _by_content({(vid, digest): x for (vid, digest), x in named.items() if digest}, files)

    first: dict[str, str] = {}
    renamed, absent = {}, {}
    for (vid, digest), places in named.items():
        if not digest and len(places) > 1:
            raise InputError(
                f"The vid {vid} could be {' or '.join(str(files[x]) for x in places)}. Give its path and suffix."
            )
        if place := found.get((vid, digest)) if digest else next(iter(places), None):
            renamed[vid, digest] = first.setdefault(place, vid if places == [place] else place)
        elif digest:
            renamed[vid, digest] = f"{vid}\0{digest}"  # Other labels may have this vid, for the file that has the name.
            other = f" The file of that name has other content: if it is the same film, delete {HASH_KEY} from them."
            absent[renamed[vid, digest]] = (
                f"{videos} no longer holds the video that was labelled as {vid}. Put it back under any name, or give "
                f"its labels another video on the page.{other * bool(places)}"
            )
        else:
            renamed[vid, digest], absent[vid] = vid, f"{videos} has no video {vid}."
    has_hashes = any(digest for _, digest in named)
    require(bool(first) or has_hashes, f"No video in {videos} is named after a vid, such as {records[0].vid}.")
    attached = [
        replace(x, vid=renamed[key], fields={name: value for name, value in x.fields.items() if name != HASH_KEY})
        for x, key in zip(records, keys, strict=True)
    ]
    return Attached(attached, {vid: files[place] for place, vid in first.items()}, absent)


def _by_content(
    wanted: Mapping[tuple[str, str], Sequence[str]], files: Mapping[str, Path]
) -> dict[tuple[str, str], str]:
    """The place of each (vid, digest) that is there. The files that its vid names are tried first."""
    digests, read, found = Digests(), dict[str, str | None](), {}

    def digest_of(place: str) -> str | None:
        if place not in read:
            read[place] = None
            with suppress(InputError):
                read[place] = digests.identify(files[place]).digest
        return read[place]

    def cheapest_first() -> Iterator[str]:
        yield from [*read]
        yield from (place for place, path in files.items() if digests.recall(path))
        yield from files

    for key, places in wanted.items():
        if place := next((x for x in places if digest_of(x) == key[1]), None):
            found[key] = place
    homes = {digest: place for (_, digest), place in reversed(found.items())}
    lacking, candidates = {digest for _, digest in wanted} - homes.keys(), cheapest_first()
    while lacking and (place := next(candidates, None)):
        if (digest := digest_of(place)) and digest in lacking:
            homes[digest] = place
            lacking.remove(digest)
    return {key: homes[key[1]] for key in wanted if key[1] in homes} | found


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter.
