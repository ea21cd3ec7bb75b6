"""What a row's model costs: to train, by its runs' records, and to answer one query, measured here and now."""

import logging
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from vmr_zoo.errors import InputError
from vmr_zoo.internals import allocations
from vmr_zoo.reports.groups import Group
from vmr_zoo.types import Batch

if TYPE_CHECKING:
    from vmr_zoo.models import MomentModel

COSTS = {"parameters": ",.0f", "minutes": ".1f", "GFLOPs": ".3f", "latency-ms": ".1f", "memory-MB": ".1f"}
"""The columns, each with its format."""

_PER_QUERY = {"GFLOPs", "latency-ms", "memory-MB"}
_QUERIES, _ROUNDS = 16, 3

log = logging.getLogger(__name__)


def costs(group: Group, split: str, names: Sequence[str] = tuple(COSTS)) -> dict[str, float]:
    """Those that can be known. A prediction file has none."""
    facts = pd.DataFrame(group.records, columns=["parameters", "training_seconds"], dtype=float).mean()
    found = {"parameters": facts["parameters"], "minutes": facts["training_seconds"] / 60}
    if group.runs and _PER_QUERY & {*names}:
        try:
            found |= per_query_costs(*_model_and_queries(group.runs[0][0], split))
        except InputError as error:
            log.warning(f"The FLOPs, latency and memory of {group.label} need its checkpoint and its data. {error}")
    return {name: found.get(name, float("nan")) for name in names}


@torch.no_grad()
def per_query_costs(model: "MomentModel", queries: Sequence[Batch]) -> dict[str, float]:
    """From features on the device to ranked moments: the mean FLOPs, the median latency and the most memory."""

    def seconds(query: Batch) -> float:
        start = time.perf_counter()
        list(model.read(query))
        torch.get_device_module(model.device).synchronize()
        return time.perf_counter() - start

    model.requires_grad_(False)  # Or else torch's counter fails on a layer whose input is a view of a weight.
    rounds = [[*map(seconds, queries)] for _ in range(1 + _ROUNDS)][1:]  # The first compiles kernels and fills caches.
    with _countable(), FlopCounterMode(display=False) as counter:
        for query in queries:
            list(model.read(query))
    return {
        "GFLOPs": counter.get_total_flops() / len(queries) / 1e9,
        "latency-ms": 1000 * statistics.median(map(min, zip(*rounds, strict=True))),
        "memory-MB": _peak_bytes(model, queries) / 1e6,
    }


@contextmanager
def _countable() -> Iterator[None]:
    """torch counts nothing for a CPU's fused attention, a fused Transformer layer or a fused LSTM. So unfuse them."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            torch.backends.cudnn.flags(enabled=False),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _peak_bytes(model: "MomentModel", queries: Sequence[Batch]) -> int:
    """The most that tensors take at once, beyond the weights and the features."""
    if model.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        for query in queries:
            list(model.read(query))
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or else the profiler says when it starts and stops.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        for query in queries:
            list(model.read(query))
    return int(torch.tensor([0, *allocations(profiler)]).cumsum(0).max())


def _model_and_queries(run: Path, split: str) -> tuple["MomentModel", list[Batch]]:
    """The run's model, and a batch of one for each of some queries that are spread over the split."""
    from vmr_zoo.training.baselines import batches  # These import Lightning, which takes seconds.
    from vmr_zoo.training.reopening import reopen

    model, data = reopen(run, split)
    dataset = data.dataset(split)
    places = torch.linspace(0, len(dataset) - 1, min(_QUERIES, len(dataset))).round().long().tolist()
    return model, [*batches(dataset.subset(places), 1, model.device)]
