"""Lightning's steps under `torch.compile`. Each shape is a graph of its own, so batches are padded to a few sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.internals import compiling_steps
from vmr_zoo.types import Batch, Prediction

if TYPE_CHECKING:
    from vmr_zoo.models.base import MomentModel

Result = TypeVar("Result")

SIZES = 0, 1, 32, 48, 80, 128, 208, 320, 512, 768, 1024
"""They fit the usual limits closely: 32 or 77 words, and 75, 128 or 200 clips. Multiples of the last one follow."""


def padded_size(size: int) -> int:
    return next((x for x in SIZES if x >= size), -(-size // SIZES[-1]) * SIZES[-1])


def padded(batch: Batch) -> Batch:
    """The same queries, with more padding on their clips, words and windows."""

    def longer(x: Tensor) -> Tensor:
        missing = padded_size(x.shape[1]) - x.shape[1]
        return F.pad(x, (0, 0) * (x.ndim - 2) + (0, missing))

    names = "video", "video_mask", "clip_spans", "ratings", "text", "text_mask", "windows", "window_mask"
    changes: dict[str, Any] = {name: longer(getattr(batch, name)) for name in names}
    return replace(batch, word_keys=longer(batch.sentence_keys()), samples=None, **changes)


@dataclass
class Compiler:
    """Runs a model's method on a batch, compiled. A pass's short last batch is not worth a graph, and runs as it is."""

    options: dict[str, Any]
    _fullest: dict[Any, int] = field(default_factory=dict)

    def __call__(self, method: Callable[[Batch], Result], batch: Batch) -> Result:
        function, model = cast(MethodType, method).__func__, cast("MomentModel", cast(MethodType, method).__self__)
        key = function.__name__, model.trainer.state.stage
        self._fullest[key] = max(len(batch), self._fullest.get(key, 0))
        if len(batch) < self._fullest[key]:
            return method(batch)

        options = self.options
        # A replayed CUDA graph writes over its last results, so it cannot add to the gradients of the batch before.
        if model.device.type == "cuda" and model.trainer.accumulate_grad_batches == 1:
            torch.compiler.cudagraph_mark_step_begin()
            options = {"mode": "reduce-overhead"} | options
        with compiling_steps():
            result = _compiled(function, **options)(model, padded(batch))
        if isinstance(result, Prediction):
            of_clips = {name: getattr(result, name) for name in ("saliency", "kept")}
            clips = batch.video.shape[1]
            result = replace(result, **{name: x[:, :clips] for name, x in of_clips.items() if x is not None})
        return result


@cache
def _compiled(function: Callable, **options: Any) -> Callable:
    """Kept here, since a model that held it could not be copied or sent to another process."""
    options.setdefault("dynamic", False)
    return torch.compile(function, **options)
