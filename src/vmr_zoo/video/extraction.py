"""`vmr-zoo extract`: videos and their labels to a data folder."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vmr_zoo.annotations import write_annotations
from vmr_zoo.annotations.checks import check_durations, check_labels
from vmr_zoo.annotations.labels import parse_labels
from vmr_zoo.data.provenance import ORIGIN_FILE, Origin
from vmr_zoo.data.splits import SPLITS, by_video, overlaps
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, make_folder, read_json
from vmr_zoo.io.migrations import migrate_extracted_video
from vmr_zoo.types import Annotation
from vmr_zoo.video.cache import Digests, VideoCache
from vmr_zoo.video.decoding import DEFAULT_CLIP_SECONDS, check_clip_seconds
from vmr_zoo.video.encoder import DEFAULT_ENCODER, Encoder
from vmr_zoo.video.folders import match
from vmr_zoo.video.jobs import encode_missing, progress_bars, tracked

_SPLITS_FILE, _FORMAT_VERSION = "splits.json", 1


log = logging.getLogger(__name__)


def extract(
    videos: str | PathLike[str],
    annotations: str | PathLike[str],
    out: str | PathLike[str],
    encoder: Encoder | str | PathLike[str] | None = None,
    *,
    val: str | PathLike[str] | None = None,
    test: str | PathLike[str] | None = None,
    clip_seconds: float | None = None,
    device: str | None = None,
) -> None:
    """Write a data folder for `MomentDataModule`. A second call does only what is missing or has changed.

    A video that is missing or broken is reported, and its queries are left out.

    Args:
        videos: The folder. A query's `vid` is a file's name or its path within the folder, with or without its suffix.
        annotations: Any label file. It needs no durations. Without a `split` column, a tenth of its videos become
            the val split, and a tenth the test split, unless these are given.
        out: A new folder, or one that an earlier call made.
        encoder: An `Encoder`, or its Hub id or folder. By default that of the earlier call, or of `Encoder()`.
        val: The val split's label file.
        test: The test split's.
        clip_seconds: One frame is encoded for each clip of this length. By default the earlier call's, or 1.
        device: By default a GPU, if there is one.
    """
    videos, out = Path(videos).expanduser(), Path(out).expanduser()
    written = {(out / f"{split}.jsonl").resolve() for split in SPLITS}
    files = [*filter(None, (annotations, val, test))]
    for path in files:
        require(Path(path).resolve() not in written, f"{path} would be rewritten. Keep your labels outside {out}.")
    records, paths = _with_files(_read(annotations, {"val": val, "test": test}), videos)
    encoder, origin = _start(out, encoder, clip_seconds, device)

    durations = _encode_videos(paths, out, encoder, origin.clip_seconds)
    require(bool(durations), f"No video in {videos} could be read.")
    kept = _timed(records, durations, " and ".join(map(str, files)))
    _encode_sentences(kept, out, encoder)

    counts = _write_splits(out, kept, {vid: path.relative_to(videos).as_posix() for vid, path in paths.items()})
    if len(kept) < len(records):
        log.warning(f"{len(records) - len(kept)} queries were left out. Mend their videos, and run this again.")
    listed = ", ".join(f"{count} {split}" for split, count in counts.items())
    log.info(f"{out} has {listed} queries about {len(durations)} videos.")


def _read(annotations: str | PathLike[str], splits: dict[str, str | PathLike[str] | None]) -> list[Annotation]:
    records = []
    for split, path in ((None, annotations), *splits.items()):
        if path:
            found, warnings = parse_labels(Path(path), need_durations=False)
            records += [replace(x, split=split or x.split) for x in found]
            for warning in warnings:
                log.warning(warning)
    for record in records:
        require(
            record.split in (None, *SPLITS), f"qid {record.qid} has the split {record.split!r}. Use train, val or test."
        )
    qids = {str(x.qid).casefold() for x in records}
    if len(qids) < len(records) or not all(re.fullmatch(r"[\w. -]{1,200}", qid) for qid in qids):
        log.warning("Some qids recur between the files, or cannot be file names, so the queries are numbered anew.")
        records = [replace(x, qid=number) for number, x in enumerate(records)]
    return records


def _with_files(records: Sequence[Annotation], videos: Path) -> tuple[list[Annotation], dict[str, Path]]:
    """Of several vids for one file, such as `a` and `a.mp4`, the first stands for all."""
    paths = match([*dict.fromkeys(x.vid for x in records)], videos)
    first = {path: vid for vid, path in reversed(paths.items())}
    records = [replace(x, vid=first[paths[x.vid]]) if x.vid in paths else x for x in records]
    return records, {vid: path for vid, path in paths.items() if first[path] == vid}


def _start(
    out: Path, encoder: Encoder | str | PathLike[str] | None, clip_seconds: float | None, device: str | None
) -> tuple[Encoder, Origin]:
    earlier = Origin.read(out)
    require(
        bool(earlier) or not any(out.glob("[!.]*")), f"{out} is not empty, and has no {ORIGIN_FILE}. Name a new folder."
    )
    if clip_seconds is None:
        clip_seconds = earlier.clip_seconds if earlier else DEFAULT_CLIP_SECONDS
    check_clip_seconds(clip_seconds)
    encoder = encoder or (earlier.encoder if earlier else DEFAULT_ENCODER)
    encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder, device)
    origin = Origin(encoder.name, encoder.fingerprint, clip_seconds)
    if earlier and replace(earlier, encoder=encoder.name) != origin:
        raise InputError(
            f"{out} was made with {earlier.encoder} and clips of {earlier.clip_seconds:g} s. Name a new folder."
        )
    origin.write(make_folder(out))
    return encoder, origin


def _encode_videos(paths: dict[str, Path], out: Path, encoder: Encoder, clip_seconds: float) -> dict[str, float]:
    """Give the duration of each video that has its features. They are copied from the cache that `index` fills."""
    targets, digests = {vid: out / "video" / f"{vid}.npz" for vid in paths}, Digests()
    durations = {}
    for vid, path in paths.items():
        with suppress(InputError):  # A file that cannot be read is reported below.
            if arrays := _load_arrays(targets[vid]):
                video = digests.identify(path)
                if _is_made_from(migrate_extracted_video(arrays, video.state.size, video.digest), video.digest):
                    durations[vid] = float(arrays["duration"])

    missing = {path: vid for vid, path in paths.items() if vid not in durations}
    cache = VideoCache(encoder.fingerprint, clip_seconds)
    outcome = encode_missing([*missing], encoder, cache)
    for failure in outcome.failures:
        log.warning(f"Passed over: {failure}")
    for path, digest, _ in outcome.videos:
        durations[missing[path]] = duration = outcome.extents[digest].duration
        _save_arrays(targets[missing[path]], digest, features=cache.read(digest), duration=duration)
    return durations


def _timed(records: Sequence[Annotation], durations: dict[str, float], source: str) -> list[Annotation]:
    """The queries whose video was read, with its true duration."""
    kept = [x for x in records if x.vid in durations]
    timed = [replace(x, duration=durations[x.vid]) for x in kept]
    for warning in (*check_durations(kept, durations, source), *check_labels(timed, source)):
        log.warning(warning)
    return timed


def _encode_sentences(records: Sequence[Annotation], out: Path, encoder: Encoder) -> None:
    """A query's text features are one row: the sentence's vector, which shares the frames' space."""
    targets = {out / "text" / f"qid{x.qid}.npz": x.query for x in records}
    todo = [(path, query) for path, query in targets.items() if not _is_made_from(_load_arrays(path), query)]
    with progress_bars() as bars:
        chunks = [todo[first : first + 64] for first in range(0, len(todo), 64)]
        for chunk in tracked(bars, chunks, "sentences, by 64", len(chunks)):
            for (path, query), vector in zip(chunk, encoder.sentences([x for _, x in chunk]), strict=True):
                _save_arrays(path, query, last_hidden_state=vector[None].numpy())


def _save_arrays(path: Path, source: str, **arrays: Any) -> None:
    """`source` says what the arrays were made from: a video's digest, or a sentence."""
    make_folder(path.parent)
    with atomic(path) as draft:
        np.savez(draft, source=source, **arrays)


def _load_arrays(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, BadZipFile):
        return {}


def _is_made_from(arrays: dict[str, Any], source: str) -> bool:
    return "source" in arrays and str(arrays["source"]) == source


def _write_splits(out: Path, records: Sequence[Annotation], files: Mapping[str, str]) -> dict[str, int]:
    """Write the label files, and give the number of queries in each. In `splits.json` a video keeps its split for good.

    Args:
        files: Each vid's path within the folder of videos.
    """
    history: dict[str, str] = {}
    if (out / _SPLITS_FILE).is_file():
        stored = read_json(out / _SPLITS_FILE)
        check_format_version(stored.get("format_version"), _FORMAT_VERSION, out / _SPLITS_FILE)
        history = stored["videos"]
    splits = by_video(records, {vid: history[file] for vid, file in files.items() if file in history})
    history |= {files[x.vid]: split for split, members in reversed(splits.items()) for x in members}
    with atomic(out / _SPLITS_FILE) as draft:
        draft.write_text(json.dumps({"format_version": _FORMAT_VERSION, "videos": history}, indent=2))

    for split, members in splits.items():
        if members:
            write_annotations(out / f"{split}.jsonl", members)
        else:
            (out / f"{split}.jsonl").unlink(missing_ok=True)
            log.warning(f"No video is left for the {split} split. Label another video, and run this again.")
    for overlap in overlaps(splits):
        log.warning(overlap)
    return {split: len(members) for split, members in splits.items()}
