"""What the metrics share: a mean over queries, and padding of their ragged input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from vmr_zoo.errors import InputError, require

PerQuery = Sequence[Any] | Tensor
"""One list, array or tensor for each query. Their lengths may differ."""

_GROUP_ROWS = 2**16  # Padded rows scored at once. More would only leave the CPU's cache.


class QueryMean(Metric):
    """The mean of a score over queries, in percent. It is NaN if no query counted."""

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, *settings: object, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # A MetricCollection merges metrics whose states are equal after one batch, as R1@0.5's and R1@0.7's may
        # be by chance. A state named after the class and its settings keeps them apart.
        self.add_state(f"{type(self).__name__}{settings}", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("total", torch.tensor(0.0, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def per_query(self, preds: PerQuery, target: PerQuery) -> Tensor:
        """A score in [0, 1] for each query that counts."""
        raise NotImplementedError

    def update(self, preds: PerQuery, target: PerQuery) -> None:
        require(len(preds) == len(target), f"Got predictions for {len(preds)} queries, labels for {len(target)}.")
        if len(preds):
            scores = self.per_query(preds, target)
            self.total += scores.sum().to(self.total)
            self.count += len(scores)

    def compute(self) -> Tensor:
        return 100 * self.total / self.count


def by_size(preds: PerQuery, target: PerQuery) -> Iterator[tuple[Tensor, list[Any], list[Any]]]:
    """Groups of queries of about one size, so that a long one pads no short one: their indices, preds and target."""
    classes = defaultdict(list)
    for index, (pred, truth) in enumerate(zip(preds, target, strict=True)):
        classes[max(len(pred) + len(truth), 8).bit_length()].append(index)
    for bits, members in classes.items():
        step = max(_GROUP_ROWS >> bits, 1)
        for indices in (members[first : first + step] for first in range(0, len(members), step)):
            yield torch.tensor(indices), [preds[x] for x in indices], [target[x] for x in indices]


def in_order(groups: Iterable[tuple[Tensor, dict[str, Tensor]]]) -> dict[str, Tensor]:
    """Join each group's indices and its scores by name, with the queries in their first order."""
    indices, parts = zip(*groups, strict=True)
    order = torch.cat(indices).argsort()
    return {name: torch.cat([part.pop(name) for part in parts])[order] for name in [*parts[0]]}


def pad(rows: PerQuery, what: str, width: int | None = None) -> tuple[Tensor, Tensor]:
    """Stack rows of shape (n, ...) into float64 (queries, longest, ...) on the CPU, with a mask.

    Args:
        what: What a row holds, for error messages.
        width: The size of a row's second axis, if it must have one.
    """
    arrays = [row.detach().cpu().double().numpy() if isinstance(row, Tensor) else row for row in rows]
    lengths = torch.tensor([len(row) for row in arrays])
    try:
        flat = torch.from_numpy(np.array([entry for row in arrays for entry in row], dtype=np.float64))
    except (TypeError, ValueError):
        raise InputError(f"Expected {what} for each query.") from None
    if width is not None:
        require(not len(flat) or flat.shape[1:] == (width,), f"Expected {what} for each query.")
        flat = flat.reshape(-1, width)
    require(bool(flat.isfinite().all()), f"Expected {what} for each query, but got NaN or infinity.")

    mask = torch.arange(max(int(lengths.max()), 1)) < lengths[:, None]
    padded = flat.new_zeros(*mask.shape, *flat.shape[1:])
    padded[mask] = flat
    return padded, mask


def interpolated(precision: Tensor) -> Tensor:
    """The best precision at each rank or any later one, along the last axis."""
    return precision.flip(-1).cummax(-1).values.flip(-1)
