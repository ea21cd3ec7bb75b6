"""How long the training thread waits for data and for checkpoints in an epoch of `drnet_qvh`, under the `fit` command.

The batches, their number, the validation and the checkpoints have their real sizes, and each epoch writes best.ckpt as
well as last.ckpt. The features are random, and 320 videos serve all queries. The first epoch fills the cache, and is
left out. The waits are those that Lightning's profiler sees.

**The model's computing is replaced by a stand-in, the same for both checkouts,** since a real step takes 20 s on a CPU.
With `--step busy` it is 2,140 tiny operators amid Python, for 49 ms, as the host spends a GPU's step. It then competes
with the other threads for the GIL, which shows as longer steps and not as a wait, so compare the whole epochs too. With
`--step idle` it sleeps, as a host that waits for its GPU. The loader's thread is on, as on a GPU, but nothing is
pinned or copied to a device.
"""

import logging
import multiprocessing
import sys
import time
import warnings
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from inspect import signature
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.stepper import REPOSITORY

STEP_SECONDS, OPERATORS = 0.049, 2140
SPLITS = {"train": (7218, 256), "val": (1550, 64)}  # Queries and videos.
# What the profiler's names for the waits end with, and start with.
DATA = "train_dataloader_next", "val_next", "batch_to_device"
CHECKPOINTS = "[Callback]BestCheckpoint", "[Callback]LastCheckpoint", "[Callback]Writing"
COLUMNS = ["data", "checkpoints", "both", "steps", "whole epoch", "after the last epoch"]


def write_data(root: Path, shrink: int) -> None:
    from benchmarks import pipeline  # It imports vmr_zoo, which each run must take from its own checkout.

    rng, rows = np.random.default_rng(0), iter(pipeline.labels(sum(x for x, _ in SPLITS.values())))

    def save(name: str, key: str, *shape: int) -> None:
        (path := root / "features" / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **{key: rng.random(shape, np.float32).astype(np.float16)})

    (root / "data").mkdir()
    for split, counts in SPLITS.items():
        queries, videos = (max(x // shrink, 2) for x in counts)
        own = [next(rows) | {"vid": f"{split}{n % videos}_0.0_150.0"} for n in range(queries)]
        pipeline.write_rows(root / f"data/highlight_{split}_release.jsonl", own)
        for row in own:
            words = len(row["query"].split()) + 2
            save(f"clip_text_features/qid{row['qid']}", "last_hidden_state", words, pipeline.TEXT_DIM)
        for row in own[:videos]:
            for name, width in pipeline.STREAMS.items():
                save(f"{name}_features/{row['vid']}.npz", "features", pipeline.CLIPS, width)


def busy(loops: int, share: float) -> None:
    x = torch.zeros(1)
    for _ in range(int(share * OPERATORS)):
        x.add_(sum(range(loops)))


def idle(share: float) -> None:
    time.sleep(share * STEP_SECONDS)


def busy_for_a_step() -> Callable[[float], None]:
    def seconds(loops: int) -> float:
        start = time.process_time()
        busy(loops, 1)
        return time.process_time() - start

    short, long = (min(seconds(loops) for _ in range(5)) for loops in (0, 2000))
    return partial(busy, max(round(2000 * (STEP_SECONDS - short) / (long - short)), 0))


def replace_computing(compute: Callable[[float], None]) -> None:
    from vmr_zoo import DRNet
    from vmr_zoo.types import Prediction

    def losses(model: Any, batch: Any) -> dict[str, torch.Tensor]:
        """The first step gives every weight its state in Adam, and the others update just one."""
        compute(1)
        weights = model.parameters() if model.global_step == 0 else [min(model.parameters(), key=torch.numel)]
        return {"stand_in": sum(x.sum() for x in weights)}

    def forward(model: Any, batch: Any) -> Prediction:
        """Its answers get better with each epoch."""
        compute(1 / 3)
        spans, scores = torch.rand(len(batch), 10, 2).sort().values * 150, torch.linspace(1, 0, 10)
        right = len(batch) * (model.current_epoch + 1) // model.trainer.max_epochs
        spans[:right, 0] = batch.windows[:right, 0]
        scores = scores.expand(len(batch), -1)
        return Prediction(spans, scores, scores >= 0, torch.rand(batch.video_mask.shape))

    DRNet.losses, DRNet.forward = losses, forward


def fit(checkout: Path, flags: list[str], compute: Callable[[float], None]) -> tuple[dict[str, float], int]:
    """The mean seconds of each column, and the bytes of a checkpoint."""
    sys.path.insert(0, str(checkout / "src"))
    from lightning.pytorch.profilers import PassThroughProfiler

    from vmr_zoo.cli import main
    from vmr_zoo.data import MomentDataModule

    if "prefetch" in signature(MomentDataModule).parameters:  # On a GPU that is the default.
        flags = ["--data.prefetch=true", *flags]
    started, epochs, at_end = {}, [Counter()], Counter()

    def start(_: object, action: str) -> None:
        started[action] = time.perf_counter()
        if action == "run_training_epoch":
            epochs.append(Counter())

    def stop(_: object, action: str) -> None:
        now = time.perf_counter()
        column = "data" if action.endswith(DATA) else "checkpoints" if action.startswith(CHECKPOINTS) else action
        (at_end if action.endswith("on_train_end") else epochs[-1])[column] += now - started[action]
        if action.endswith("on_train_epoch_end"):
            epochs[-1]["whole epoch"] = now - started["run_training_epoch"]

    PassThroughProfiler.start, PassThroughProfiler.stop = start, stop
    replace_computing(compute)
    torch.set_num_threads(1)
    multiprocessing.set_start_method(None, force=True)  # Any workers start as they would under the command.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as runs, redirect_stdout(None):
        if main(["fit", f"--config={checkout}/recipes/drnet_qvh.yaml", f"--trainer.default_root_dir={runs}", *flags]):
            raise RuntimeError(f"The fit of {checkout} failed.")
        size = Path(runs, "version_0/best.ckpt").stat().st_size
    seconds = {name: mean(x[name] for x in epochs[2:]) for name in (*COLUMNS, "run_training_batch")}
    seconds |= {"both": seconds["data"] + seconds["checkpoints"], "steps": seconds["run_training_batch"]}
    return seconds | {"after the last epoch": at_end["checkpoints"]}, size


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.waits", description=__doc__, epilog="Other flags go to `fit`.")
    parser.add_argument("--against", type=Path, help="another checkout of this project")
    parser.add_argument("--step", choices=["busy", "idle"], default="busy")
    parser.add_argument("--epochs", type=int, default=4, help="those that are timed; default: %(default)s")
    parser.add_argument("--shrink", type=int, default=1, help="divide the queries and videos by this, for a trial")
    options, flags = parser.parse_known_args()
    if options.against and not (options.against / "src" / "vmr_zoo").is_dir():
        parser.error(f"{options.against} has no src/vmr_zoo.")
    checkouts = {"the other": options.against.resolve()} if options.against else {}
    compute, found = busy_for_a_step() if options.step == "busy" else idle, []
    flags += [f"--trainer.max_epochs={options.epochs + 1}", "--trainer.accelerator=cpu", "--trainer.precision=32-true"]

    print(f"| checkout | a checkpoint | {' | '.join(COLUMNS)} |\n" + "| --- " * (len(COLUMNS) + 2) + "|")
    with TemporaryDirectory() as root:
        write_data(Path(root), options.shrink)
        flags += [f"--data.root={root}", "--trainer.enable_progress_bar=false"]
        for name, checkout in (checkouts | {"this": REPOSITORY}).items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, size = process.submit(fit, checkout, flags, compute).result()
            found.append(seconds)
            cells = " | ".join(f"{seconds[x]:.2f} s" for x in COLUMNS)
            print(f"| {name} | {size / 1e6:,.0f} MB | {cells} |", flush=True)
    if options.against:
        print("| this ÷ the other | | " + " | ".join(f"{found[1][x] / found[0][x]:.3f}" for x in COLUMNS[:-1]) + " | |")


if __name__ == "__main__":
    main()
