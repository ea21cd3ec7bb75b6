"""Drawing an epoch's samples, making its batches, and moving them to a GPU while the step before them runs."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from vmr_zoo.types import Batch, Sample

_AHEAD = 2  # Batches.


class SeedingSampler(DistributedSampler[tuple[int, int]]):
    """Gives each index with a seed, so that its crop and transforms are the same in any worker, and in a resumed run.

    Args:
        sizes: Those of the data set's parts.
        weights: Each part's share of an epoch. A part is read whole as often as that allows, and the rest is drawn.
    """

    def __init__(self, *arguments: Any, sizes: Sequence[int], weights: Sequence[float] | None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sizes, self.weights = sizes, weights

    def __iter__(self) -> Iterator[tuple[int, int]]:
        source, indices = np.random.SeedSequence([self.seed, self.epoch]), np.arange(sum(self.sizes))
        seeds = source.generate_state(len(indices))
        if self.weights:
            rng, parts = np.random.default_rng(source), np.split(indices, np.cumsum(self.sizes)[:-1])
            counts = np.diff((np.cumsum([0, *self.weights]) / sum(self.weights) * len(indices) + 0.5).astype(int))
            indices = np.concatenate([np.resize(rng.permutation(x), n) for x, n in zip(parts, counts, strict=True)])
        return ((int(indices[place]), int(seeds[place])) for place in super().__iter__())


class PrefetchingLoader(DataLoader[Sample]):
    """Gives what a `DataLoader` would, from a thread. Unlike a worker, that fills the cache and needs no shared memory.

    The thread starts when the first batch is asked for, since Lightning sets the sampler's epoch after it has called
    `iter`. The data set must not draw on torch's global random numbers, for which the thread would race with the model.

    Args:
        device: A CUDA device gets the batches on a stream of their own. For any other they stay on the host.
    """

    def __init__(self, *arguments: Any, device: torch.device | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.device = device

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return self._ahead(super().__iter__())

    def _ahead(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        copier = _Copier(self.device) if self.device and self.device.type == "cuda" else None
        # Pinning in a new thread would start a context on the first GPU.
        thread = ThreadPoolExecutor(1, "batches", *((torch.cuda.set_device, (self.device,)) if copier else ()))

        def moved(batch: Batch | None) -> Batch | None:
            return copier(batch) if copier and batch is not None else batch

        def order() -> Future[Batch | None]:
            if self.num_workers:  # Lightning resets and ends them at will, which a thread in `next` would not survive.
                return thread.submit(moved, next(batches, None))
            return thread.submit(lambda: moved(next(batches, None)))

        try:
            orders = deque(order() for _ in range(_AHEAD))
            while (batch := orders.popleft().result()) is not None:
                orders.append(order())
                yield batch
        finally:
            thread.shutdown(wait=False, cancel_futures=True)


class _Copier:
    """Made in the thread that computes, and called in another, which alone waits for the copy.

    It may run while torch.compile captures a CUDA graph, since that capture is `thread_local`: it forbids another
    thread only to use the capturing stream, or to wait for the whole device.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.computing, self.copying = device, torch.cuda.current_stream(device), _side_stream(device)

    def __call__(self, batch: Batch) -> Batch:
        with torch.cuda.stream(self.copying):
            batch = batch.to(self.device, non_blocking=True)
        for x in vars(batch).values():
            if isinstance(x, Tensor):
                x.record_stream(self.computing)  # Or a later copy could take its memory while the step still reads it.
        self.copying.synchronize()
        return batch


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """torch deals out 32 streams of each priority in turn, so one of the default priority could be a capture's.

    One serves all passes, since the allocator keeps each stream's freed memory apart.
    """
    return torch.cuda.Stream(device, priority=-1)
