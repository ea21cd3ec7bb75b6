"""Each recipe as its users call it, beside another checkout: the `fit` and `test` commands, and `retrieve()`.

Both checkouts take the other's recipe, so that they do the same work. They take turns on one core, and a time is the
least CPU time of the rounds. A command's includes its start. `retrieve()` answers the test split's first query, on its
video and on an hour of the split's videos, which both read in chunks.
"""

import os
import resource
import subprocess
import sys
import time
import timeit
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.stepper import REPOSITORY, recipe_file

COLUMNS = ["`fit`", "`test`", "`retrieve()`", "the same in an hour"]
HOUR = 3600


def command(checkout: Path, *arguments: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, environment = used(), os.environ | {"PYTHONPATH": str(checkout / "src")}
    ran = subprocess.run([sys.executable, "-m", "vmr_zoo", *arguments], env=environment, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"`{arguments[0]}` failed in {checkout}:\n{ran.stderr}")
    return used() - before


def queries(root: Path) -> list[tuple]:
    """The arguments of `retrieve()`, for a short video and for a long one."""
    from vmr_zoo.data import MomentDataModule  # The timing processes import this file, and then their own vmr_zoo.

    data = MomentDataModule(root)
    first, *_ = labels = data.annotations("test")
    videos = [data.video_streams[0].store.read(vid).numpy() for vid in dict.fromkeys(x.vid for x in labels)]
    clips = round(HOUR / first.duration * len(videos[0]))
    hour, text = np.resize(np.concatenate(videos), (clips, data.video_dim)), data.dataset("test")[0].text.numpy()
    return [(videos[0], text, first.duration, first.query), (hour, text, HOUR, first.query)]


def retrieve(checkout: Path, checkpoint: Path, asked: list[tuple]) -> list[float]:
    sys.path.insert(0, str(checkout / "src"))
    import vmr_zoo

    model = vmr_zoo.load(checkpoint)
    calls = [partial(model.retrieve, *query, long_videos="windows") for query in asked]
    return [min(timeit.repeat(x, timer=time.process_time, number=1, repeat=30)) for x in calls]


def seconds(checkout: Path, flags: list[str], epochs: int | None, asked: list[tuple]) -> list[float]:
    with TemporaryDirectory() as runs, ProcessPoolExecutor(1, get_context("spawn")) as process:
        flags = [*flags, f"--trainer.default_root_dir={runs}", "--trainer.accelerator=cpu"]
        fit = command(checkout, "fit", *flags, *[f"--trainer.max_epochs={epochs}"] * bool(epochs))
        test = command(checkout, "test", *flags)
        return [fit, test, *process.submit(retrieve, checkout, Path(runs, "version_0/last.ckpt"), asked).result()]


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--data", type=Path, required=True, help="a data folder with one video stream")
    parser.add_argument("--against", type=Path, required=True, help="another checkout of this project")
    parser.add_argument("--epochs", type=int, help="default: the recipe's")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--own-recipes", action="store_true", help="each checkout takes its own")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    checkouts, asked = (REPOSITORY, options.against.resolve()), queries(options.data)

    print(f"| recipe | {' | '.join(COLUMNS)} |\n" + "| --- " * (len(COLUMNS) + 1) + "|")
    for recipe in options.recipes:
        files = [recipe_file(recipe, x if options.own_recipes else options.against) for x in checkouts]
        flags = [[f"--config={file}", f"--data.root={options.data}"] for file in files]
        turns = [*zip(checkouts, flags, strict=True)]
        rounds = [[seconds(*turn, options.epochs, asked) for turn in turns] for _ in range(options.rounds)]
        cells = (
            f"{f'{ours:.1f} s' if ours > 1 else f'{1e3 * ours:.1f} ms'} ({theirs / ours:.2f})"
            for ours, theirs in np.min(rounds, axis=0).T
        )
        print(f"| `{recipe}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
