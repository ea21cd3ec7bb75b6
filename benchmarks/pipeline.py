"""What surrounds the layer: the data loader and the evaluator, on random QVHighlights-sized data."""

import json
import time
from pathlib import Path

import numpy as np

from vmr_zoo.data import MomentDataModule

CLIPS, STREAMS, TEXT_DIM = 75, {"slowfast": 2304, "clip": 512}, 512
QVHIGHLIGHTS_VAL = 1550


def labels(count: int, length: int = CLIPS) -> list[dict]:
    """Each query has a video of its own, one to three windows, and three ratings for each clip in them."""
    rng, rows = np.random.default_rng(0), []
    for qid in range(count):
        edges = np.sort(rng.choice(length + 1, 2 * rng.integers(1, 4), replace=False)).reshape(-1, 2)
        clips = [clip for start, end in edges for clip in range(start, end)]
        query = " ".join(f"word{n}" for n in rng.integers(8000, size=rng.integers(6, 20)))
        rows.append(
            {"qid": qid, "vid": f"v{qid}", "query": query, "duration": 2 * length}
            | {"relevant_windows": (2 * edges).tolist(), "relevant_clip_ids": clips}
            | {"saliency_scores": rng.integers(5, size=(len(clips), 3)).tolist()}
        )
    return rows


def write_rows(path: Path, rows: list[dict]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_data(root: Path, queries: int, clips: int = CLIPS, width: int | None = None) -> None:
    """With a `width`, all features have that one."""
    rng, rows = np.random.default_rng(0), labels(queries, clips)
    for folder in (*STREAMS, "text"):
        (root / folder).mkdir()
    for row in rows:
        shapes = {f"{name}/{row['vid']}": (clips, width or own) for name, own in STREAMS.items()}
        for name, shape in (
            shapes | {f"text/qid{row['qid']}": (len(row["query"].split()) + 2, width or TEXT_DIM)}
        ).items():
            np.savez(root / name, features=rng.random(shape, np.float32).astype(np.float16))
    write_rows(root / "train.jsonl", rows)
    write_rows(root / "val.jsonl", rows[:2])


def loader_rate(root: Path, workers: int, cache_gb: float) -> float:
    """Samples a second in the median of three epochs, after a first one."""
    loader = MomentDataModule(root, list(STREAMS), num_workers=workers, cache_gb=cache_gb).train_dataloader()
    rates = []
    for _ in range(4):
        start = time.perf_counter()
        rates.append(sum(map(len, loader)) / (time.perf_counter() - start))
    return float(np.median(rates[1:]))


def write_scoring_files(root: Path) -> tuple[Path, Path]:
    """Predictions with ten windows and 75 clip scores each, and their labels."""
    rng, rows = np.random.default_rng(1), labels(QVHIGHLIGHTS_VAL)
    predictions = [
        {
            "qid": row["qid"],
            "pred_relevant_windows": np.c_[
                np.sort(rng.uniform(0, 150, (10, 2))), sorted(rng.random(10))[::-1]
            ].tolist(),
            "pred_saliency_scores": rng.random(CLIPS).tolist(),
        }
        for row in rows
    ]
    write_rows(root / "predictions.jsonl", predictions)
    write_rows(root / "labels.jsonl", rows)
    return root / "predictions.jsonl", root / "labels.jsonl"
