"""The cost of `evaluate` on many queries, in each kind of label file."""

import json
import multiprocessing
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import Cost
from vmr_zoo import evaluate

SUFFIXES = (".json", ".jsonl", ".csv")


def cost(suffix: str, queries: int) -> Cost:
    """The faster of two calls, each in a new process, with how far it raises that process's memory."""
    with TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        paths = _write(Path(folder), suffix, queries)
        return min(pool.apply(_measure, paths) for _ in range(2))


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
