"""Prints each part's table, in Markdown."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.layers import PEERS, make_step
from benchmarks.measure import Cost, isolated, seconds

SHAPES = [(32, 110, 256), (8, 110, 1024)]
LENGTHS = [100, 1000, 10000]
Rows = Iterator[list[str]]


def cost(options: Namespace, name: str, shape: tuple[int, int, int], backward: bool, threads: int = 1) -> Cost | str:
    if name == "mamba-ssm" and options.device != "cuda":
        return "needs a GPU"
    make = partial(make_step, name, *shape, backward, options.device, options.bf16)
    return isolated(make, options.device, threads, options.limit if name in PEERS else float("inf"))


def side_by_side(options: Namespace, cases: list[tuple[tuple[int, int, int], bool]]) -> Rows:
    names = ["floor", "vmr-zoo", *options.peers]
    yield ["batch, length, width", "pass", *names]
    for shape, backward in cases:
        costs = [cost(options, name, shape, backward) for name in names]
        cells = [
            x
            if isinstance(x, str)
            else f"{1e3 * x.seconds:,.1f} ms ({x.seconds / costs[0].seconds:.2f}x), {x.megabytes:,.1f} MB"
            for x in costs
        ]
        yield [", ".join(map(str, shape)), "forward, backward" if backward else "forward", *cells]


def layer(options: Namespace) -> Rows:
    """One layer on one thread: time, its ratio to the floor's, and peak memory."""
    return side_by_side(options, [(shape, backward) for shape in SHAPES for backward in (False, True)])


def lengths(options: Namespace) -> Rows:
    """The same for one long sequence."""
    return side_by_side(options, [((1, length, 256), True) for length in LENGTHS])


def threads(options: Namespace) -> Rows:
    """Forward and backward: how many times as fast two threads are as one."""
    yield ["batch, length, width", "floor", "vmr-zoo"]
    for shape in [*SHAPES, (1, 1000, 256)]:
        pairs = [[cost(options, name, shape, True, count) for count in (1, 2)] for name in ("floor", "vmr-zoo")]
        yield [", ".join(map(str, shape)), *(f"{one.seconds / two.seconds:.2f}" for one, two in pairs)]


def steps(options: Namespace) -> Rows:
    """A training step at the paper's size, on all threads, for 32 queries with 75 x 2,816 features each."""
    from benchmarks import pipeline
    from vmr_zoo.experiments.messages import quiet_lightning

    yield ["model", "step", f"{pipeline.QVHIGHLIGHTS_TRAIN:,} queries at that pace"]
    with TemporaryDirectory() as folder, quiet_lightning():
        pipeline.write_data(Path(folder), 960)
        for name in pipeline.MODELS:
            step = pipeline.step_seconds(Path(folder), name, options.device, options.bf16)
            yield [name, f"{step:.3f} s", f"{step * pipeline.QVHIGHLIGHTS_TRAIN / 32:,.1f} s"]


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
        parsing = seconds(lambda: [json.loads(line) for path in paths for line in path.read_text().splitlines()])
        scoring = seconds(lambda: evaluate(*paths))
        yield [f"{parsing:.3f} s", f"{scoring:.3f} s ({scoring / parsing:.1f}x)"]


def scale(options: Namespace) -> Rows:
    """Reading and scoring as many queries as ActivityNet's training split has, and ten times that."""
    from benchmarks import scaling

    yield ["labels", "37,500 queries", "375,000 queries"]
    for suffix in scaling.SUFFIXES:
        small, large = (scaling.cost(suffix, queries) for queries in (37_500, 375_000))
        ratios = f"({large.seconds / small.seconds:.1f}x, {large.megabytes / small.megabytes:.1f}x)"
        small_cell, large_cell = (f"{x.seconds:.1f} s, {x.megabytes:,.0f} MB" for x in (small, large))
        yield [suffix, small_cell, f"{large_cell} {ratios}"]


PARTS = {part.__name__: part for part in (layer, lengths, threads, steps, loader, evaluator, scale)}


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
