"""`vmr-zoo extract`: videos and their labels to a data folder."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vmr_zoo.annotations.checks import DURATION_TOLERANCE, check_durations, check_labels
from vmr_zoo.annotations.labels import parse_labels
from vmr_zoo.annotations.names import NamesAbsent
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.annotations.units import is_relative, labels_in_seconds
from vmr_zoo.data.provenance import ORIGIN_FILE, Origin
from vmr_zoo.data.splits import SPLITS, overlaps
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, make_folder
from vmr_zoo.io.migrations import migrate_extracted_source
from vmr_zoo.types import Annotation
from vmr_zoo.video.cache import Digests, VideoCache
from vmr_zoo.video.decoding import DEFAULT_CLIP_SECONDS, check_clip_seconds, shows_first_track
from vmr_zoo.video.encoder import DEFAULT_ENCODER, Encoder
from vmr_zoo.video.jobs import encode_missing, progress_bars, tracked
from vmr_zoo.video.naming import attach
from vmr_zoo.video.sources import Video, kinship
from vmr_zoo.video.splitting import History, Splits, check_unedited, write_splits

_SHOWN = 10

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
    label_unit: str | None = None,
    skip_unusable: bool = False,
    label_names: Mapping[str, str] | None = None,
) -> None:
    """Write a data folder for `MomentDataModule`. A second call does only what is missing or has changed.

    A video keeps its split under any name, and copies and clips of one source are held out together. If the label files
    in `out` have edits that would be lost, the call is refused.

    Args:
        videos: The folder. A query's `vid` is a file's name or its path within the folder, with or without its suffix.
            A label from the search page goes with its video's content, under any name.
        annotations: Any label file. It needs no durations. Without a `split` column, a tenth of its videos become
            the val split, and a tenth the test split, unless these are given.
        out: A new folder, or one that an earlier call made.
        encoder: An `Encoder`, or its Hub id or folder. By default that of the earlier call, or of `Encoder()`.
        val: The val split's label file.
        test: The test split's.
        clip_seconds: One frame is encoded for each clip of this length. By default the earlier call's, or 1.
        device: By default a GPU, if there is one.
        label_unit: That of the labels' times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
        skip_unusable: Leave out, and do not refuse, the queries of a video that is missing, broken, of another length
            than its labels say, or a training copy of a video that they put in val or test.
        label_names: The label files' own names for columns or keys, such as `{"query": "question"}`.
    """
    videos, out = Path(videos).expanduser(), Path(out).expanduser()
    written = {(out / f"{split}.jsonl").resolve() for split in SPLITS}
    files = [*filter(None, (annotations, val, test))]
    for path in files:
        require(Path(path).resolve() not in written, f"{path} would be rewritten. Keep your labels outside {out}.")
    # Times that are a share of their video wait for its duration.
    unit, late_unit = (None, label_unit) if is_relative(label_unit) else (label_unit, None)
    records, paths, absent = attach(_read(annotations, {"val": val, "test": test}, unit, label_names), videos)
    records = _without(records, absent, skip_unusable)
    encoder, origin = _start(out, encoder, clip_seconds, device)

    known = _extracted(out)
    history = History.read(out, {vid: x.digest for vid, x in known.items()})
    read, failures = _encode_videos(paths, known, out, encoder, origin.clip_seconds)
    require(bool(read), f"No video in {videos} could be read. {next(iter(failures.values()), '')}")
    known = {vid: x for vid, x in known.items() if vid not in failures} | read
    times, kin = Times(" and ".join(map(str, files)), label_unit), kinship(known)
    records = _without(records, failures | _training_copies(records, kin.copies), skip_unusable)
    records = _timed(records, {vid: x.duration for vid, x in read.items()}, times, late_unit, skip_unusable)

    places = {vid: path.relative_to(videos).as_posix() for vid, path in paths.items()}
    division = history.split(records, kin.sources, {vid: x.digest for vid, x in known.items()}, places)
    encoded = {x.qid for x in records if _is_encoded(x, out)}
    check_unedited(out, division, encoded)
    _encode_sentences([x for x in records if x.qid not in encoded], out, encoder)
    write_splits(out, division)
    _report(out, division.splits, kin.sources)


def _report(out: Path, splits: Splits, sources: Mapping[str, str]) -> None:
    by_source = {split: [replace(x, vid=sources[x.vid]) for x in members] for split, members in splits.items()}
    for overlap in overlaps(splits) or overlaps(by_source, things="sources, as the labels ask"):
        log.warning(overlap)
    vids = {x.vid for members in splits.values() for x in members}
    listed = ", ".join(f"{len(members)} {split}" for split, members in splits.items())
    log.info(f"{out} has {listed} queries about {len(vids)} videos, of {len({sources[x] for x in vids})} sources.")


def _read(
    annotations: str | PathLike[str],
    splits: dict[str, str | PathLike[str] | None],
    unit: str | None,
    names: Mapping[str, str] | None,
) -> list[Annotation]:
    records = []
    for split, path in ((None, annotations), *splits.items()):
        if path:
            try:
                found, warnings = parse_labels(Path(path), False, unit, names)
            except NamesAbsent:
                if split is None:
                    raise
                found, warnings = parse_labels(Path(path), False, unit)  # The names are those of the main file.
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


def _without(records: Sequence[Annotation], unusable: Mapping[str, str], allowed: bool) -> list[Annotation]:
    """The queries about other videos than these, each of which comes with its reason."""
    kept = [x for x in records if x.vid not in unusable]
    if unusable:
        reasons, count = [*unusable.values()], len(records) - len(kept)
        listed = " ".join(reasons[:_SHOWN]) + f" So it is with {len(reasons) - _SHOWN} more." * (len(reasons) > _SHOWN)
        remedy = "Mend that, or leave them out with --skip_unusable." if kept else "Mend that, and run this again."
        require(allowed and bool(kept), f"{count} queries cannot be used. {listed} {remedy}")
        for reason in reasons:
            log.warning(f"Passed over: {reason}")
        log.warning(f"{count} queries were left out.")
    return kept


def _training_copies(records: Sequence[Annotation], copies: Mapping[str, str]) -> dict[str, str]:
    """The training videos of which the labels put a copy in val or test."""
    held = {copies[x.vid]: x for x in records if x.split in ("val", "test") and x.vid in copies}
    scored = {x.vid for x in records if x.split in ("val", "test")}  # A run refuses one vid in two splits, if need be.
    return {
        x.vid: f"The training video {x.vid} is a copy of the {other.split} video {other.vid}."
        for x in records
        if x.vid not in scored and (other := held.get(copies.get(x.vid, "")))
    }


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


def _extracted(out: Path) -> dict[str, Video]:
    """The videos that the folder has features of, whether or not they are still labelled under that vid."""
    found = {}
    for path in sorted((out / "video").rglob("[!.]*.npz")):
        if {"source", "duration", "features"} <= (arrays := _load_arrays(path)).keys():
            vid = path.relative_to(out / "video").as_posix().removesuffix(".npz")
            found[vid] = Video(str(arrays["source"]), float(arrays["duration"]), partial(_features, path))
    return found


def _features(path: Path) -> np.ndarray:
    return np.asarray(_load_arrays(path)["features"], np.float32)


def _is_of_played_track(path: Path) -> bool:
    """Features that do not say so are of their file's first track."""
    with np.load(path) as arrays:
        return "track" in arrays.files


def _encode_videos(
    paths: dict[str, Path], known: Mapping[str, Video], out: Path, encoder: Encoder, clip_seconds: float
) -> tuple[dict[str, Video], dict[str, str]]:
    """The videos that have their features, and why each other has not. They come from the cache that `index` fills."""
    read, digests = {}, Digests()
    for vid in paths.keys() & known.keys():
        with suppress(InputError):  # A file that cannot be read is reported below.
            file = digests.identify(paths[vid])
            is_same = migrate_extracted_source(known[vid].digest, file.state.size, file.digest) == file.digest
            if is_same and (_is_of_played_track(out / "video" / f"{vid}.npz") or shows_first_track(file.path)):
                read[vid] = known[vid]._replace(digest=file.digest)

    missing = {path: vid for vid, path in paths.items() if vid not in read}
    cache = VideoCache(encoder.fingerprint, clip_seconds)
    outcome = encode_missing([*missing], encoder, cache)
    for path, digest, _ in outcome.videos:
        target, duration = out / "video" / f"{missing[path]}.npz", outcome.extents[digest].duration
        _save_arrays(target, digest, features=cache.read(digest), duration=duration, track="played")
        read[missing[path]] = Video(digest, duration, partial(_features, target))
    return read, dict(zip([x for x in missing.values() if x not in read], outcome.failures, strict=True))


def _timed(
    records: Sequence[Annotation], durations: dict[str, float], times: Times, unit: str | None, skip_unusable: bool
) -> list[Annotation]:
    """With their videos' true durations. `unit` is that of the times, if they are not yet in seconds."""
    timed = labels_in_seconds([replace(x, duration=durations[x.vid]) for x in records], unit, times.source)
    warnings = check_labels(timed, times)
    others = {
        x.vid: f"The labels give {x.vid} {x.duration:g} s, but its file lasts {durations[x.vid]:g} s."
        for x in records
        if abs(x.duration - durations[x.vid]) > max(durations[x.vid] / 10, DURATION_TOLERANCE)
    }
    timed = _without(timed, others, skip_unusable)
    for warning in (*check_durations([x for x in records if x.vid not in others], durations, times.source), *warnings):
        log.warning(warning)
    return timed


def _text_file(record: Annotation, out: Path) -> Path:
    return out / "text" / f"qid{record.qid}.npz"


def _is_encoded(record: Annotation, out: Path) -> bool:
    arrays = _load_arrays(_text_file(record, out))
    return "source" in arrays and str(arrays["source"]) == record.query


def _encode_sentences(records: Sequence[Annotation], out: Path, encoder: Encoder) -> None:
    """A query's text features are one row: the sentence's vector, which shares the frames' space."""
    with progress_bars() as bars:
        chunks = [records[first : first + 64] for first in range(0, len(records), 64)]
        for chunk in tracked(bars, chunks, "sentences, by 64", len(chunks)):
            for record, vector in zip(chunk, encoder.sentences([x.query for x in chunk]), strict=True):
                _save_arrays(_text_file(record, out), record.query, last_hidden_state=vector[None].numpy())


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
