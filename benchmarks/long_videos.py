"""Long videos: what a model still finds in them, and what they cost.

python -m benchmarks.long_videos join DATA JOINED --minutes 60
lightning test --config RECIPE --ckpt_path MODEL --data.root JOINED
python -m benchmarks.long_videos controls MODEL JOINED
python -m benchmarks.long_videos cost [RECIPE...]
"""

import random
from argparse import ArgumentParser
from dataclasses import replace
from functools import partial
from itertools import cycle
from math import inf
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import Step, isolated
from vmr_zoo import create_model, evaluate, load
from vmr_zoo.annotations import write_annotations
from vmr_zoo.data import MomentDataModule
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.training.baselines import answered
from vmr_zoo.types import RATED_CLIP_SECONDS, Annotation

CLIPS = (750, 7_500, 75_000)
RECIPES = ("drnet_plus_small", "ddcnet_plus_small", "qd_detr_small", "similarity_plus")
_WIDTH, _CLIP_SECONDS, _TRAINED_CLIPS, _SENTENCE = 512, 2, 75, "a person opens the door"


def join(source: Path, target: Path, minutes: float, split: str = "test", seed: int = 0) -> None:
    """The split's videos, in random order, joined into test videos of at least that length. The train split stays.

    Every clip gets the split's usual length, and each query moves with its video.
    """
    data = MomentDataModule(source)
    store, text, records = data.video_streams[0].store, data.text_stream.store.path, data.annotations(split)
    (target / "video").mkdir(parents=True)
    (target / text.name).symlink_to(text.resolve())
    write_annotations(target / "train.jsonl", train := data.annotations("train"))
    for vid in {x.vid for x in train}:
        np.save(target / "video" / f"{vid}.npy", store.read(vid).numpy())

    vids, seconds = [*dict.fromkeys(x.vid for x in records)], round(data.usual_clip_seconds, 1)
    random.Random(seed).shuffle(vids)
    order, left, joined = cycle(vids), set(vids), []  # The first videos come again, to fill the last.
    while left:
        name, parts, moved = f"joined_{len(vids) - len(left)}", [], []
        while (offset := seconds * sum(map(len, parts))) < 60 * minutes - 5 * seconds:
            parts.append(store.read(vid := next(order)).numpy())
            if vid in left:
                moved += [_moved(x, offset, seconds * len(parts[-1])) for x in records if x.vid == vid]
            left.discard(vid)
        np.save(target / "video" / f"{name}.npy", np.concatenate(parts))
        joined += [replace(x, vid=name, duration=offset) for x in moved]
    write_annotations(target / "test.jsonl", joined)


def _moved(record: Annotation, offset: float, duration: float) -> Annotation:
    scale, clips = duration / record.duration, round(offset / RATED_CLIP_SECONDS)
    windows = tuple((offset + scale * start, offset + min(scale * end, duration)) for start, end in record.windows)
    return replace(record, windows=windows, ratings={clips + clip: x for clip, x in record.ratings.items()})


def controls(model: Path, joined: Path) -> None:
    """The scores with no cheap score to choose the chunks, and with no chunks."""
    loaded, data = load(model).eval(), MomentDataModule(joined)
    data.needs = loaded.needs
    loaded.matcher, loaded.clip_fit = None, lambda _: None
    datasets = {"own scores": data.dataset("test"), "one pass": replace(data.dataset("test"), whole_up_to=inf)}
    scores = {name: evaluate(answered(loaded, x, 8), data.annotations("test")) for name, x in datasets.items()}
    print_columns(scores, ["R1@0.5", "mAP"])


def query(recipe: str, clips: int) -> Step:
    """`retrieve()` on random features, by an untrained model that is taken to have learned from 150 s videos."""
    model = create_model(recipe, _WIDTH, _WIDTH)
    model.prepare([Annotation(0, "v", _SENTENCE, 1)])
    model.longest_video = _TRAINED_CLIPS * _CLIP_SECONDS
    return partial(model.retrieve, torch.randn(clips, _WIDTH), torch.randn(8, _WIDTH), clips * _CLIP_SECONDS, _SENTENCE)


def cost(recipes: list[str]) -> None:
    for recipe in recipes:
        costs = isolated([partial(query, recipe, clips) for clips in CLIPS], "cpu")
        columns = {
            f"{clips:,} clips": {"ms": 1e3 * x.seconds, "MB": x.megabytes}
            for clips, x in zip(CLIPS, costs, strict=True)
        }
        print_columns(columns, ["ms", "MB"], corner=recipe)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    joining = commands.add_parser("join")
    joining.add_argument("source", type=Path)
    joining.add_argument("target", type=Path)
    joining.add_argument("--minutes", type=float, default=60)
    joining.add_argument("--split", default="test")
    joining.add_argument("--seed", type=int, default=0)
    controlling = commands.add_parser("controls")
    controlling.add_argument("model", type=Path)
    controlling.add_argument("joined", type=Path)
    commands.add_parser("cost").add_argument("recipes", nargs="*", default=RECIPES)
    arguments = vars(parser.parse_args())
    {"join": join, "controls": controls, "cost": cost}[arguments.pop("command")](**arguments)
