"""A small synthetic data folder that a model can learn in seconds. It comes from no real video."""

import json
from itertools import product
from pathlib import Path

import numpy as np

from vmr_zoo.errors import require

_SUBJECTS = ("dog", "child", "cyclist", "chef")
_ACTIONS = ("runs", "sleeps", "waves", "eats")
_CLIP_SECONDS = 2
_NOTE = "Synthetic data from `vmr-zoo demo`: random vectors that stand for words and scenes. No video is real.\n"


def write_synthetic_data(
    root: str | Path,
    videos: tuple[int, int, int] = (200, 30, 50),
    video_dim: int = 48,
    text_dim: int = 32,
    seed: int = 0,
) -> None:
    """Write train, val and test splits of so many videos, with two queries each, into `root`, a new or empty folder.

    A video is a row of scenes, in each of which one subject does one thing. A clip is the sum of a vector for
    the subject, one for the action, and noise. A query names one scene, in word vectors that have nothing to
    do with the video's, so a model has to learn which goes with which.
    """
    root, rng = Path(root), np.random.default_rng(seed)
    require(not any(root.glob("*")), f"{root} is not empty. Synthetic data needs a folder of its own.")
    looks = {word: rng.normal(size=video_dim) for word in (*_SUBJECTS, *_ACTIONS)}
    words = {word: rng.normal(size=text_dim) for word in ("a", *_SUBJECTS, *_ACTIONS)}
    events = list(product(_SUBJECTS, _ACTIONS))

    for folder in ("video", "text"):
        (root / folder).mkdir(parents=True)
    (root / "README.txt").write_text(_NOTE, encoding="utf-8")
    qid = 0
    for split, count in zip(("train", "val", "test"), videos, strict=True):
        lines = []
        for number in range(count):
            vid = f"synthetic_{split}_{number}"
            scenes = rng.choice(events, size=rng.integers(4, 7), replace=False)
            lengths = rng.integers(3, 9, size=len(scenes))
            clips = np.repeat([looks[subject] + looks[action] for subject, action in scenes], lengths, axis=0)
            np.savez(root / "video" / f"{vid}.npz", features=rng.normal(clips).astype(np.float16))

            edges = [0, *(_CLIP_SECONDS * lengths.cumsum()).tolist()]
            for scene in rng.choice(len(scenes), size=2, replace=False):
                sentence = ["a", *scenes[scene]]
                text = np.array([words[word] for word in sentence], dtype=np.float16)
                np.savez(root / "text" / f"qid{qid}.npz", last_hidden_state=text)
                row = {"qid": qid, "vid": vid, "query": " ".join(sentence), "duration": edges[-1]}
                lines.append(json.dumps(row | {"relevant_windows": [edges[scene : scene + 2]]}) + "\n")
                qid += 1
        (root / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
