"""A step of `fit` and of `test` on one core: its time beside its floor, its operators and its host syncs.

The floor is the step's matrix products and convolutions alone. With `--against`, another checkout takes turns with
this one, each in a process of its own and with its own recipe.
"""

import multiprocessing
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.stepper import TINY, Case, recipe_file, run

HEADER = ["recipe", "stage", "step", "floor", "step ÷ floor", "operators", "host syncs"]
AGAINST = ["the other checkout", "its operators", "times as fast"]


def row(case: Case, against: Path | None) -> list[str]:
    """Times are medians over the rounds, and so are the ratios within a round."""
    context, pipes, counts = multiprocessing.get_context("spawn"), [], []
    for checkout in [None, against] if against else [None]:
        ours, theirs = context.Pipe()
        context.Process(target=run, args=(case, checkout, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
        counts.append(ours.recv())

    rounds = [[pipe.send(None) or pipe.recv() for pipe in pipes] for _ in range(case.rounds)]
    steps, floors = zip(*(times[0] for times in rounds), strict=True)
    cells = [
        case.recipe,
        case.stage,
        _time(steps),
        _time(floors),
        _ratio(steps, floors),
        *(f"{x:,}" for x in counts[0]),
    ]
    if against:
        others = tuple(times[1][0] for times in rounds)
        cells += [_time(others), f"{counts[1][0]:,}", _ratio(others, steps)]
    return cells


def _time(seconds: tuple[float, ...]) -> str:
    return f"{(ms := 1e3 * median(seconds)):,.{int(ms < 30)}f} ms"


def _ratio(tops: tuple[float, ...], bottoms: tuple[float, ...]) -> str:
    return f"{median(top / bottom for top, bottom in zip(tops, bottoms, strict=True)):.2f}"


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--data", type=Path, help="a data folder; by default, random features of QVHighlights' size")
    parser.add_argument("--against", type=Path, help="another checkout of this project")
    parser.add_argument("--stages", nargs="+", choices=["fit", "test"], default=["fit", "test"])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--layer", help="a class path, in place of the recipe's layer")
    parser.add_argument("--backend", help="the scan's back end, such as mamba_ssm")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--tiny", action="store_true", help="the recipe's depth on tiny tensors: the host's work alone")
    parser.add_argument("--compile", action="store_true", help="compile this checkout's steps")
    options = parser.parse_args()
    if options.against and not (options.against / "src" / "vmr_zoo").is_dir():
        parser.error(f"{options.against} has no src/vmr_zoo.")
    for file in (recipe_file(name, checkout) for name in options.recipes for checkout in (None, options.against)):
        if not file.is_file():
            parser.error(f"There is no recipe {file}.")

    header = HEADER + AGAINST * bool(options.against)
    print("| " + " | ".join(header) + " |\n" + "| --- " * len(header) + "|")
    with TemporaryDirectory() as folder:
        if not (root := options.data):
            from benchmarks.pipeline import write_data  # It imports vmr_zoo, which the processes must do themselves.

            write_data(root := Path(folder), *(2, 8, TINY) if options.tiny else [64])
        for recipe in options.recipes:
            for stage in options.stages:
                how = options.device, options.bf16, options.layer, options.backend, options.tiny, options.compile
                case = Case(recipe, stage, root, options.rounds, *how)
                print("| " + " | ".join(row(case, options.against)) + " |", flush=True)


if __name__ == "__main__":
    main()
