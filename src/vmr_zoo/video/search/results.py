"""What `vmr-zoo search` prints and saves, and the page exports."""

import csv
import html
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from itertools import count, groupby
from pathlib import Path

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import atomic, inert, make_folder
from vmr_zoo.video import Hit
from vmr_zoo.video.cutting import cut
from vmr_zoo.video.decoding import blamed_on
from vmr_zoo.video.search.ranking import Match

log = logging.getLogger(__name__)


def print_matches(matches: Sequence[Match]) -> None:
    for query, group in groupby(matches, key=lambda x: x.hit.query):
        print(readable(query))
        for rank, match in enumerate(group, start=1):
            video, _, start, end, score = match.hit
            mark = " (weak)" if match.is_weak else ""
            print(f"{rank:3}. {_clock(start)} to {_clock(end)}  score {score:.3f}{mark}  {readable(video)}")


def as_csv(matches: Sequence[Match]) -> str:
    writer = csv.writer(text := StringIO())
    writer.writerow([*Hit._fields, "weak"])
    for match in matches:
        video, query, start, end, score = match.hit
        texts = (readable(inert(x)) for x in (video, query))
        writer.writerow([*texts, start, end, round(score, 4), str(match.is_weak).lower()])
    return text.getvalue()


def as_webvtt(matches: Sequence[Match]) -> str:
    """One video's moments, as cues in order of time."""
    blocks = ["WEBVTT"]
    for match in sorted(matches, key=lambda x: (x.hit.start, -x.hit.end)):
        _, query, start, end, score = match.hit
        blocks.append(f"{_cue(query, start, end)} ({score:.2f}{', weak' * match.is_weak})")
    return "\n\n".join(blocks) + "\n"


def as_cue(hit: Hit) -> str:
    """A WebVTT file of one moment, with no score."""
    return f"WEBVTT\n\n{_cue(hit.query, hit.start, hit.end)}\n"


def _cue(query: str, start: float, end: float) -> str:
    return f"{_timestamp(start)} --> {_timestamp(end)}\n{html.escape(' '.join(readable(query).split()), quote=False)}"


def save_csv(matches: Sequence[Match], path: Path) -> None:
    require(not path.exists(), f"{path} exists already.")
    make_folder(path.parent)
    with atomic(path) as draft:
        draft.write_bytes(as_csv(matches).encode())
    log.info(f"Wrote the moments to {path}")


def save_webvtt(matches: Sequence[Match], folder: Path) -> int:
    """One file for each video, under its name, which is where a player looks. It gives the number that failed."""
    failures: list[str] = []
    for video in dict.fromkeys(x.hit.video for x in matches):
        with _going_on(video, failures):
            path = _free_name(folder, Path(video).stem, ".vtt")
            with atomic(path) as draft:
                draft.write_bytes(as_webvtt([x for x in matches if x.hit.video == video]).encode())
            log.info(f"Wrote the moments of {video} to {path}")
    return len(failures)


def save_pictures(matches: Sequence[Match], folder: Path, clip_seconds: float) -> int:
    """One for each query and video, named after both. It gives the number that failed.

    A moment has the rank that is printed for it.
    """
    from vmr_zoo.video.pictures import plot_hits

    groups = defaultdict(list)
    for query, ranked in groupby(matches, key=lambda x: x.hit.query):
        for rank, match in enumerate(ranked, start=1):
            groups[query, match.hit.video].append((rank, match.hit, match.curve))
    failures: list[str] = []
    for (query, video), group in groups.items():
        ranks, hits, (scores, *_) = zip(*group, strict=True)
        curve = [((clip + 0.5) * clip_seconds, score) for clip, score in enumerate(scores.tolist())]
        with _going_on(video, failures):
            path = _free_name(folder, f"{_slug(query)}_{Path(video).stem:.45}", ".png")
            with atomic(path) as draft:
                plot_hits(hits, ranks=ranks, curve=curve).savefig(draft)
            log.info(f'Wrote the picture of "{query}" to {path}')
    return len(failures)


def save_cuts(hits: Sequence[Hit], folder: Path) -> int:
    """It gives the number that failed."""
    failures: list[str] = []
    for hit in hits:
        with _going_on(hit.video, failures):
            path = _free_name(folder, cut_name(hit), ".mp4")
            cut(hit, path)
            log.info(f'Wrote a moment of "{hit.query}" to {path}')
    return len(failures)


@contextmanager
def _going_on(video: str, failures: list[str]) -> Iterator[None]:
    """Report a failure within the block, and add the video to `failures`."""
    try:
        with blamed_on(video):
            yield
    except InputError as error:
        log.warning(f"Passed over: {error}")
        failures.append(video)


def cut_name(hit: Hit) -> str:
    return f"{Path(hit.video).stem:.60}_{hit.start:.1f}-{hit.end:.1f}s"


def readable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def _slug(text: str) -> str:
    """Its first words, for a file's name. The limit is in bytes, as a file system's is."""
    return "-".join(re.findall(r"\w+", text.lower())).encode()[:60].decode(errors="ignore").rstrip("-") or "query"


def _free_name(folder: Path, stem: str, suffix: str) -> Path:
    paths = (folder / f"{stem}{f'_{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(path for path in paths if not path.exists())


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def _timestamp(seconds: float) -> str:
    minutes, thousandths = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{thousandths / 1000:06.3f}"
