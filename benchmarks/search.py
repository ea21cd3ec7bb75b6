"""How quick `vmr-zoo serve` is on a large library, and what its index misses: `python -m benchmarks.search --help`."""

import json
import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import h5py
import numpy as np
import psutil
import torch
from transformers import AutoModel, AutoTokenizer

from vmr_zoo import Similarity
from vmr_zoo.annotations import read_annotations
from vmr_zoo.video import Searcher
from vmr_zoo.video.cache import Digests, VideoCache, VideoFeatures
from vmr_zoo.video.encoder import DEFAULT_ENCODER
from vmr_zoo.video.jobs import Outcome
from vmr_zoo.video.search import library as libraries
from vmr_zoo.video.search.library import Library
from vmr_zoo.video.search.moments import MomentFinder
from vmr_zoo.video.search.ranking import SearchOptions, rank
from vmr_zoo.video.search.scores import NONSENSE, ORDINARY, Scale

HITS = 10
SCENE_CLIPS = 10


def in_scratch(part: Callable[[Namespace, Path], None], options: Namespace) -> None:
    with TemporaryDirectory() as scratch:
        os.environ["VMR_ZOO_CACHE"] = f"{scratch}/cache"
        part(options, Path(scratch, "videos"))


def add_video(cache: VideoCache, folder: Path, number: int, features: np.ndarray, outcome: Outcome) -> None:
    """A file that stands in for a video whose features are in the cache."""
    (path := folder / f"{number // 1000}/{number}.mp4").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(number))
    outcome.videos.append(video := Digests().identify(path))
    cache.write(video.digest, VideoFeatures(features, len(features)))
    outcome.extents[video.digest] = cache.extent(video.digest)


def synthetic(count: int, clips: int, width: int) -> Iterator[np.ndarray]:
    """Scenes of ten noisy clips."""
    torch.manual_seed(0)
    noise = 0.5 * torch.randn(20_000, width)
    for _ in range(count):
        scenes = torch.randn(-(-clips // SCENE_CLIPS), width).repeat_interleave(SCENE_CLIPS, 0)[:clips]
        yield (scenes + noise[torch.randint(len(noise), [clips])]).half().numpy()


def speed(options: Namespace, folder: Path) -> None:
    """Queries over HTTP to `vmr-zoo serve`, with its real encoder, beside a scan of all features with no index."""
    searcher = Searcher(encoder=options.encoder)
    (query,) = searcher.queries(ORDINARY[:1])
    cache, outcome = VideoCache(searcher.encoder.fingerprint, 1), Outcome()
    count = round(options.hours * 3600 / options.seconds)
    for number, features in enumerate(synthetic(count, options.seconds, len(query.vector))):
        add_video(cache, folder, number, features, outcome)

    command = [sys.executable, "-m", "vmr_zoo", "serve", folder, "--port=0", f"--encoder={options.encoder}"]
    for start in ("building the index", "with the index built"):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address, process = server.stdout.readline().strip(), psutil.Process(server.pid)
                print(f"Start, {start}: {sum(process.cpu_times()[:2]):.0f} CPU s")
                walls, cpus = zip(*(ask(address, x, process) for x in ORDINARY), strict=True)
                print(
                    f"Query: median {median(walls):.2f} s, slowest {max(walls):.2f} s, median {median(cpus):.2f} CPU s"
                )
            finally:
                server.terminate()
            print(f"Peak memory: {os.wait4(server.pid, 0)[2].ru_maxrss * 1024 / 1e9:.2f} GB")  # Linux counts KiB.

    library, began = Library(outcome, cache, folder.resolve()), time.process_time()
    library.index = None
    rank(library, query, SearchOptions(HITS))
    scan = time.process_time() - began
    print(f"Exact scan: {scan:.1f} CPU s, {scan / median(cpus):.0f} times a query's")


def ask(address: str, sentence: str, server: psutil.Process) -> tuple[float, float]:
    """The wall time, and the server's CPU time."""
    began, used = time.perf_counter(), sum(server.cpu_times()[:2])
    with build_opener(ProxyHandler({})).open(
        f"{address}api/search?{urlencode({'q': sentence, 'top_k': HITS})}"
    ) as reply:
        assert len(json.load(reply)["hits"]) == HITS
    return time.perf_counter() - began, sum(server.cpu_times()[:2]) - used


def recall(options: Namespace, folder: Path) -> None:
    """The share of an exact scan's first ten hits that the index gives too, on a data folder's real features."""
    model, tokenizer = AutoModel.from_pretrained(options.encoder), AutoTokenizer.from_pretrained(options.encoder)

    @torch.no_grad()
    def encode(sentences: Sequence[str]) -> np.ndarray:
        return model.get_text_features(
            **tokenizer([*sentences], padding=True, return_tensors="pt")
        ).pooler_output.numpy()

    scale = Scale.fit(encode(NONSENSE), encode(ORDINARY))
    with h5py.File(options.data / "video.hdf5") as file:
        videos = [x[:] for x in file.values()]
    cache, outcome = VideoCache("real", 1), Outcome()
    for number, first in enumerate(range(0, len(videos), options.join)):
        add_video(cache, folder, number, np.concatenate(videos[first : first + options.join]), outcome)
    libraries._BUDGET *= options.budget
    indexed, exact = Library(outcome, cache, folder), Library(outcome, cache, folder)
    assert indexed.index, "So few videos are all read, with no index. Give a smaller --budget."
    exact.index = None

    sentences = [*dict.fromkeys(x.query for x in read_annotations(options.data / f"{options.split}.jsonl"))]
    sentences, shared = sentences[:: max(len(sentences) // options.queries, 1)][: options.queries], 0
    for sentence, vector in zip(sentences, encode(sentences), strict=True):
        query = scale.sentence(sentence, vector)
        ours, theirs = ({x.hit for x in rank(library, query, SearchOptions(HITS))} for library in (indexed, exact))
        shared += len(ours & theirs) / len(theirs)
    read = len([*indexed.shortlist(query, HITS)])
    print(f"{len(indexed)} files, {indexed.seconds / 3600:.1f} h, of which a query reads {read}")
    print(f"{len(sentences)} queries: {shared / len(sentences):.1%} of the hits are equal")


def joined(options: Namespace) -> None:
    """The length of the answers when labelled videos' features are joined into one recording."""
    searcher, labels = Searcher(encoder=options.encoder), read_annotations(options.labels)
    library = searcher.index(options.videos)
    clips = np.concatenate([library.cache.read(x) for x in library.files])
    baseline, ours, theirs = Similarity(clips.shape[1], clips.shape[1]), [], []
    for label in labels:
        (query,) = searcher.queries([label.query])
        ours.append(MomentFinder(clips.__getitem__, len(clips), 1, query).take()[:2])
        theirs.append(baseline.retrieve(clips, query.vector[None], len(clips))[0][:2])
    for name, spans in {"labels": [x.windows[0] for x in labels], "search": ours, "Similarity": theirs}.items():
        print(f"{name}: median {median(end - start for start, end in spans):.1f} s")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.search")
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("speed", help=speed.__doc__)
    part.add_argument("--hours", type=float, default=1000, help="it writes 6 GB for 1,000")
    part.add_argument("--seconds", type=int, default=3600, help="the length of each video")
    part.add_argument("--encoder", default=DEFAULT_ENCODER)
    part.set_defaults(run=partial(in_scratch, speed))
    part = parts.add_parser("recall", help=recall.__doc__)
    part.add_argument("data", type=Path, help="a data folder with video.hdf5, in clips of 1 s")
    part.add_argument("--encoder", default="microsoft/xclip-base-patch32", help="by default CLIP's text tower")
    part.add_argument("--split", default="test", help="whose sentences are asked")
    part.add_argument("--queries", type=int, default=100)
    part.add_argument("--budget", type=float, default=1, help="scale the shortlist, as for a larger library")
    part.add_argument("--join", type=int, default=1, help="make one file of so many videos")
    part.set_defaults(run=partial(in_scratch, recall))
    part = parts.add_parser("joined", help=joined.__doc__)
    part.add_argument("videos", type=Path)
    part.add_argument("labels", type=Path)
    part.add_argument("--encoder", default=DEFAULT_ENCODER)
    part.set_defaults(run=joined)
    options = parser.parse_args()
    options.run(options)
