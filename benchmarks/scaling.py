"""The cost of `evaluate` on many queries, in each kind of label file."""

import json
import multiprocessing
import threading
import time
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import Cost
from vmr_zoo import evaluate

SUFFIXES = (".json", ".jsonl", ".csv")


def costs(suffix: str, sizes: tuple[int, ...]) -> list[Cost]:
    """For each size, the median of three calls, each in a new process, and how far it raises that process's memory.

    A short call can fall between a machine's busy spells and a long one cannot, so the fastest would not compare.
    """
    with TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        files = [_write(Path(mkdtemp(dir=folder)), suffix, queries) for queries in sizes]
        rounds = [[pool.apply(_measure, paths) for paths in files] for _ in range(3)]
    return [median_low(calls) for calls in zip(*rounds, strict=True)]


def _write(root: Path, suffix: str, queries: int) -> tuple[Path, Path]:
    """Four queries to a video, with one true window and five predicted ones each."""
    spans = np.sort(np.random.default_rng(0).uniform(0, 120, (queries, 6, 2))).round(2)
    table = pd.DataFrame({"vid": [f"v_{n // 4:011}" for n in range(queries)], "query": "word " * 14, "duration": 120})
    table["qid"] = table["vid"] + [f"_{n % 4}" for n in range(queries)]
    predictions, labels = root / "predictions.jsonl", root / f"labels{suffix}"
    windows = np.concatenate([spans[:, 1:], np.ones((queries, 5, 1))], axis=2).tolist()
    table[["qid"]].assign(pred_relevant_windows=windows).to_json(predictions, orient="records", lines=True)
    if suffix == ".csv":
        table.assign(start=spans[:, 0, 0], end=spans[:, 0, 1]).to_csv(labels, index=False)
    elif suffix == ".jsonl":
        table.assign(relevant_windows=spans[:, :1].tolist()).to_json(labels, orient="records", lines=True)
    else:
        video = {"duration": 120, "sentences": 4 * ["word " * 14]}
        timestamps = zip(table["vid"][::4], spans[:, 0].reshape(-1, 4, 2).tolist(), strict=True)
        labels.write_text(json.dumps({vid: video | {"timestamps": x} for vid, x in timestamps}))
    return predictions, labels


def _measure(predictions: Path, labels: Path) -> Cost:
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        evaluate(predictions, labels)
    finally:
        done.set()
    return Cost(time.perf_counter() - start, (max(sizes) - sizes[0]) / 1e6)
