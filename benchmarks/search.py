"""How quick `vmr-zoo serve` is on a large library, and what its index misses: `python -m benchmarks.search --help`."""

import json
import os
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from secrets import token_hex
from statistics import mean, median
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl, urlencode, urlsplit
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
from vmr_zoo.video.search.bank import ORDINARY, SPOKEN
from vmr_zoo.video.search.library import Library
from vmr_zoo.video.search.moments import MomentFinder
from vmr_zoo.video.search.ranking import SearchOptions, rank
from vmr_zoo.video.search.scores import Scale

HITS = 10
SCENE_CLIPS = 10
TURN = 8  # Queries to one server, before it is the next one's turn.
SENTENCES = [*ORDINARY, *SPOKEN]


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
    """Queries over HTTP to `vmr-zoo serve`, with its real encoder, and their hits beside those of an exact scan."""
    searcher = Searcher(encoder=options.encoder)
    queries = searcher.queries(SENTENCES)
    cache, outcome = VideoCache(searcher.encoder.fingerprint, 1), Outcome()
    count = round(options.hours * 3600 / options.seconds)
    for number, features in enumerate(synthetic(count, options.seconds, len(queries[0].vector))):
        add_video(cache, folder, number, features, outcome)

    with Server(folder, options.encoder) as server:
        print(f"Start, building the index: {server.cpu_seconds():.0f} CPU s")
    with ExitStack() as stack:
        servers = {"This version": stack.enter_context(Server(folder, options.encoder))}
        print(f"Start, with the index built: {servers['This version'].cpu_seconds():.0f} CPU s")
        if options.baseline:
            servers["Baseline"] = stack.enter_context(Server(folder, options.encoder, options.baseline))
        answers, walls, found = defaultdict(list), {}, []
        for first in range(0, len(SENTENCES), TURN):
            for name, server in servers.items():
                answers[name] += [server.ask(x, options.pause) for x in SENTENCES[first : first + TURN]]
        for name, server in servers.items():
            times, hits = zip(*answers[name], strict=True)
            walls[name], found = median(times), found or hits
            memory = server.process.memory_info().rss / 1e9
            print(f"{name}: median {1000 * median(times):.0f} ms, slowest {1000 * max(times):.0f} ms, {memory:.1f} GB")
    if options.baseline:
        print(f"This version is {walls['Baseline'] / walls['This version']:.1f} times as fast")

    library = Library(outcome, cache, folder.resolve())
    library.index = None
    exact = ({(Path(x.hit.video).name, *x.hit[2:4]) for x in rank(library, q, SearchOptions(HITS))} for q in queries)
    shared = [len(ours & theirs) / HITS for ours, theirs in zip(found[: options.checked], exact, strict=False)]
    print(f"{len(shared)} queries: {mean(shared):.1%} of the hits are an exact scan's")


class Server(subprocess.Popen):
    """`vmr-zoo serve`, from this installation or from another version's `src` folder."""

    def __init__(self, folder: Path, encoder: str, source: Path | None = None) -> None:
        command = [sys.executable, "-m", "vmr_zoo", "serve", folder, "--port=0", f"--encoder={encoder}"]
        variables = {"VMR_ZOO_TOKEN": token_hex()} | ({"PYTHONPATH": str(source)} if source else {})
        super().__init__(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
        self.address, self.process = urlsplit(self.stdout.readline().strip()), psutil.Process(self.pid)

    def __exit__(self, *details: object) -> None:
        self.terminate()
        super().__exit__(*details)

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def ask(self, sentence: str, pause: float) -> tuple[float, set[tuple[str, float, float]]]:
        """The wall time until the whole answer is there, and its hits."""
        time.sleep(pause)
        query = urlencode({"q": sentence, "top_k": HITS} | dict(parse_qsl(self.address.query)))
        opener, began = build_opener(ProxyHandler({})), time.perf_counter()
        with opener.open(self.address._replace(path="/api/search", query=query).geturl()) as reply:
            answer, wall = reply.read(), time.perf_counter() - began
        return wall, {(Path(x["video"]).name, x["start"], x["end"]) for x in json.loads(answer)["hits"]}


def remixed(videos: Sequence[np.ndarray], hours: float) -> Iterator[np.ndarray]:
    """The real videos, and then simulated ones: one's changes over time, around a blend of three others' means."""
    rng, means = np.random.default_rng(0), np.stack([x.mean(0) for x in videos])
    centre, left = means.mean(0), 3600 * hours - sum(map(len, videos))
    yield from videos
    while left > 0:
        moving, *others = rng.choice(len(videos), 4, replace=False)
        left -= len(videos[moving])
        yield videos[moving] - means[moving] + centre + (means[others] - centre).sum(0) / 3**0.5


def recall(options: Namespace, folder: Path) -> None:
    """The share of an exact scan's first ten hits that the index gives too, on a data folder's real features."""
    model, tokenizer = AutoModel.from_pretrained(options.encoder), AutoTokenizer.from_pretrained(options.encoder)

    @torch.no_grad()
    def encode(sentences: Sequence[str]) -> np.ndarray:
        return model.get_text_features(
            **tokenizer([*sentences], padding=True, return_tensors="pt")
        ).pooler_output.numpy()

    scale = Scale.fit(encode)
    with h5py.File(options.data / "video.hdf5") as file:
        videos = remixed([x[:].astype(np.float32) for x in file.values()], options.hours)
    cache, outcome = VideoCache("real", 1), Outcome()
    for number, group in enumerate(iter(lambda: [*islice(videos, options.join)], [])):
        add_video(cache, folder, number, np.concatenate(group), outcome)
    indexed, exact = Library(outcome, cache, folder), Library(outcome, cache, folder)
    assert indexed.index, "So few videos are all read, with no index. Give more --hours."
    exact.index = None

    sentences = [*dict.fromkeys(x.query for x in read_annotations(options.data / f"{options.split}.jsonl"))]
    sentences, shared = sentences[:: max(len(sentences) // options.queries, 1)][: options.queries], 0
    for sentence, vector in zip(sentences, encode(sentences), strict=True):
        query = scale.sentence(sentence, vector)
        ours, theirs = ({x.hit for x in rank(y, query, SearchOptions(HITS, options.length))} for y in (indexed, exact))
        shared += len(ours & theirs) / len(theirs)
    print(f"{len(indexed)} files, {indexed.seconds / 3600:.1f} h")
    print(f"{len(sentences)} queries: {shared / len(sentences):.1%} of the hits are equal")


def joined(options: Namespace) -> None:
    """The length of the answers when labelled videos' features are joined into one recording."""
    searcher, labels = Searcher(encoder=options.encoder), read_annotations(options.labels)
    library = searcher.index(options.videos)
    clips = np.concatenate([library.cache.read(x) for x in library.files])
    baseline, ours, theirs = Similarity(clips.shape[1], clips.shape[1]), [], []
    for label in labels:
        (query,) = searcher.queries([label.query])
        ours.append(MomentFinder(query.scores(clips), lambda a, b: clips[a:b], len(clips), 1, query).take()[:2])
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
    part.add_argument("--checked", type=int, help="compare only so many queries with an exact scan")
    part.add_argument("--pause", type=float, default=0, help="seconds before each query")
    part.add_argument("--baseline", type=Path, metavar="SRC", help="another version's source, to be asked in turns")
    part.set_defaults(run=partial(in_scratch, speed))
    part = parts.add_parser("recall", help=recall.__doc__)
    part.add_argument("data", type=Path, help="a data folder with video.hdf5, in clips of 1 s")
    part.add_argument("--encoder", default="microsoft/xclip-base-patch32", help="by default CLIP's text tower")
    part.add_argument("--split", default="test", help="whose sentences are asked")
    part.add_argument("--queries", type=int, default=100)
    part.add_argument("--hours", type=float, default=0, help="add simulated videos, up to so many hours")
    part.add_argument("--length", type=float, help="as in a search")
    part.add_argument("--join", type=int, default=1, help="make one file of so many videos")
    part.set_defaults(run=partial(in_scratch, recall))
    part = parts.add_parser("joined", help=joined.__doc__)
    part.add_argument("videos", type=Path)
    part.add_argument("labels", type=Path)
    part.add_argument("--encoder", default=DEFAULT_ENCODER)
    part.set_defaults(run=joined)
    options = parser.parse_args()
    options.run(options)
