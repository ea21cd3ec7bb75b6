"""How good the answers of `search` are on labelled videos: `python -m benchmarks.answers --help`.

It uses only public names, so with an earlier release on PYTHONPATH it gives a baseline. The sentences in `absent/` are
model-written, and no setting was chosen on them.
"""

import json
import random
import string
from argparse import ArgumentParser
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from vmr_zoo.annotations import read_annotations
from vmr_zoo.video import Hit, Searcher, filmstrip

ABSENT = 64  # Sentences that are drawn from a label file.
WEAK = 0.5


def iou(hit: Hit, start: float, end: float) -> float:
    return max(min(hit.end, end) - max(hit.start, start), 0) / (max(hit.end, end) - min(hit.start, start))


def auroc(present: list[float], absent: list[float]) -> float:
    return mean((a > b) + (a == b) / 2 for a, b in product(present, absent))


def weak(scores: list[float]) -> float:
    return mean(x < WEAK for x in scores)


def gibberish(rng: random.Random) -> str:
    words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(rng.randint(1, 4)))
    return " ".join(words)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.answers")
    parser.add_argument("videos", type=Path, help="a folder with VID.mp4 for each vid")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--absent", type=Path, nargs="*", default=[], help=".txt files of sentences, or .jsonl labels")
    parser.add_argument("--pictures", action="store_true", help="also search for a frame of each video")
    parser.add_argument("--encoder")
    options = parser.parse_args()

    searcher, labels, rng = Searcher(encoder=options.encoder), read_annotations(options.labels), random.Random(7)
    encode = searcher.encoder.sentences
    encode_once = cache(lambda sentence: encode([sentence]))
    searcher.encoder.sentences = lambda sentences, **_: torch.cat([*map(encode_once, sentences)])
    files = {x.vid: options.videos / f"{x.vid}.mp4" for x in labels}

    within = [searcher.search(files[x.vid], x.query, top_k=1)[0] for x in labels]
    overlaps = [max(iou(hit, *window) for window in x.windows) for hit, x in zip(within, labels, strict=True)]
    recalls = ", ".join(f"R1@{level} {mean(x >= level for x in overlaps):.1%}" for level in (0.3, 0.5, 0.7))
    print(f"Within the video: {recalls}, mIoU {mean(overlaps):.1%}")

    among = [searcher.search(options.videos, x.query) for x in labels]
    right = mean(Path(hits[0].video) == files[x.vid] for hits, x in zip(among, labels, strict=True))
    lengths = [hit.end - hit.start for hits in among for hit in hits]
    print(f"Among {len(files)} videos: the right one first {right:.1%}")
    print(f"Their hits: median {median(lengths):.1f} s, a second or less {mean(x <= 1 for x in lengths):.1%}")

    present, best = [x.score for x in within], [hits[0].score for hits in among]
    print(f"Present: weak in its video {weak(present):.1%}, and in all videos {weak(best):.1%}")
    kinds = {"gibberish": [gibberish(rng) for _ in range(ABSENT)]}
    for path in options.absent:
        lines = path.read_text().splitlines()
        kinds[path.name] = (
            lines if path.suffix == ".txt" else rng.sample([json.loads(x)["query"] for x in lines], ABSENT)
        )
    for kind, sentences in kinds.items():
        scores = [[searcher.search(file, x, top_k=1)[0].score for file in files.values()] for x in sentences]
        each, highest = [x for row in scores for x in row], [*map(max, scores)]
        print(f"Absent, {kind}, in one video: AUROC {auroc(present, each):.3f}, weak {weak(each):.1%}")
        print(
            f"  in all videos: AUROC {auroc(best, highest):.3f}, weak {weak(highest):.1%}, "
            f"AUROC against true sentences in their own video {auroc(present, highest):.3f}"
        )
    if options.pictures:
        pictures(searcher, [*files.values()])


def pictures(searcher: Searcher, files: list[Path]) -> None:
    """Each video's middle frame, cropped and saved as a small JPEG, and then a black picture."""
    own, others = [], []
    with TemporaryDirectory() as folder:
        path = Path(folder, "query.jpg")
        for file in files:
            frame = Image.fromarray(filmstrip(file, 1)[0])
            frame.crop([round(share * side) for share in (0.1, 0.9) for side in frame.size]).save(path)
            scores = {x.video: x.score for x in reversed(searcher.search(files, path, top_k=10 * len(files)))}
            own.append(scores.pop(str(file)))
            others += scores.values()
        Image.new("RGB", (320, 180)).save(path)
        black = searcher.search(files, path)[0].score
    print(f"A frame: weak in its video {weak(own):.1%}, and in another {weak(others):.1%}. Black scores {black:.2f}")


if __name__ == "__main__":
    main()
