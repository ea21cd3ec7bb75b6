"""Prints each part's table, in Markdown."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.layers import PEERS, make_step
from benchmarks.measure import Cost, Step, isolated, seconds

SHAPES = [(32, 110, 256), (8, 110, 1024)]
LENGTHS = [100, 1000, 10000]
OURS = ["floor", "vmr-zoo"]
Shape = tuple[int, int, int]
Rows = Iterator[list[str]]


def maker(options: Namespace, name: str, shape: Shape, backward: bool, threads: int = 1) -> Callable[[], Step]:
    return partial(make_step, name, *shape, backward, options.device, options.bf16, threads)


def side_by_side(options: Namespace, cases: list[tuple[Shape, bool]]) -> Rows:
    yield ["batch, length, width", "pass", *OURS, *options.peers]
    for shape, backward in cases:
        found = [isolated([maker(options, name, shape, backward) for name in OURS], options.device)]
        for name in options.peers:
            runs = name != "mamba-ssm" or options.device == "cuda"
            makers = [maker(options, name, shape, backward)]
            found.append(isolated(makers, options.device, options.limit) if runs else "needs a GPU")
        cells = []
        for costs in found:
            cells += [costs] if isinstance(costs, str) else [describe(x, floor=found[0][0]) for x in costs]
        yield [", ".join(map(str, shape)), "forward, backward" if backward else "forward", *cells]


def describe(cost: Cost, floor: Cost) -> str:
    return f"{1e3 * cost.seconds:,.1f} ms ({cost.seconds / floor.seconds:.2f}x), {cost.megabytes:,.1f} MB"


def layer(options: Namespace) -> Rows:
    """One layer on one thread: time, its ratio to the floor's, and peak memory."""
    return side_by_side(options, [(shape, backward) for shape in SHAPES for backward in (False, True)])


def lengths(options: Namespace) -> Rows:
    """The same for one long sequence."""
    return side_by_side(options, [((1, length, 256), True) for length in LENGTHS])


def growth(options: Namespace) -> Rows:
    """Forward and backward: what ten times the length costs."""
    costs = isolated([maker(options, "vmr-zoo", (1, length, 256), True) for length in LENGTHS], options.device)
    yield ["length", "time", "memory"]
    for length, (short, long) in zip(LENGTHS, pairwise(costs), strict=False):
        yield [f"{length:,} to {10 * length:,}", *(f"{b / a:.1f}x" for a, b in zip(short, long, strict=True))]


def threads(options: Namespace) -> Rows:
    """Forward and backward: how many times as fast two threads are as one."""
    yield ["batch, length, width", *OURS]
    for shape in [*SHAPES, (1, 1000, 256)]:
        pairs = [
            isolated([maker(options, name, shape, True, n) for n in (1, 2)], options.device, wall=True) for name in OURS
        ]
        yield [", ".join(map(str, shape)), *(f"{one.seconds / two.seconds:.2f}" for one, two in pairs)]


def loader(options: Namespace) -> Rows:
    """Samples a second after the first epoch, for 1,600 videos of 75 x 2,816 in npz files."""
    from benchmarks import pipeline

    yield ["workers", "cache_gb 0", "cache_gb 8"]
    with TemporaryDirectory() as folder:
        pipeline.write_data(Path(folder), 1600)
        for workers in (0, 2):
            plain, cached = (pipeline.loader_rate(Path(folder), workers, cache_gb) for cache_gb in (0, 8))
            yield [str(workers), f"{plain:,.0f}", f"{cached:,.0f} ({cached / plain:.1f}x)"]


def evaluator(options: Namespace) -> Rows:
    """Every score for 1,550 queries, from their files."""
    from benchmarks import pipeline
    from vmr_zoo import evaluate

    yield ["parsing the JSON alone", "vmr_zoo.evaluate"]
    with TemporaryDirectory() as folder:
        paths = pipeline.write_scoring_files(Path(folder))
        parsing, scoring = seconds(
            lambda: [json.loads(line) for path in paths for line in path.read_text().splitlines()],
            lambda: evaluate(*paths),
        )
        yield [f"{parsing:.3f} s", f"{scoring:.3f} s ({scoring / parsing:.1f}x)"]


def scale(options: Namespace) -> Rows:
    """Reading and scoring as many queries as ActivityNet's training split has, and ten times that."""
    from benchmarks import scaling

    yield ["labels", "37,500 queries", "375,000 queries"]
    for suffix in scaling.SUFFIXES:
        small, large = scaling.costs(suffix, (37_500, 375_000))
        ratios = f"({large.seconds / small.seconds:.1f}x, {large.megabytes / small.megabytes:.1f}x)"
        small_cell, large_cell = (f"{x.seconds:.1f} s, {x.megabytes:,.0f} MB" for x in (small, large))
        yield [suffix, small_cell, f"{large_cell} {ratios}"]


PARTS = {part.__name__: part for part in (layer, lengths, growth, threads, loader, evaluator, scale)}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description="Keep the machine otherwise idle.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--limit", type=float, default=180, help="seconds for all of a peer's calls in one case")
    options = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"  # The profiler, which counts the memory, would announce each start.

    device = torch.cuda.get_device_name() if options.device == "cuda" else torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, {device}, {os.cpu_count()} cores, {'bf16' if options.bf16 else 'float32'}")
    for name in options.parts:
        print(f"\n{PARTS[name].__doc__}\n")
        for number, row in enumerate(PARTS[name](options)):
            print("| " + " | ".join(row) + " |" + ("" if number else "\n" + "| --- " * len(row) + "|"), flush=True)


if __name__ == "__main__":
    main()
