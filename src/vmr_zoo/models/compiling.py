"""Lightning's steps under `torch.compile`. Each shape is a graph of its own, so batches are padded to a few sizes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

_CHANCES = 2  # The calls with one shape that may compile.
_WHY = (
    "so it goes on uncompiled. Indexing by a mask, reading the batch's annotations or sentences, and a Python number "
    "that changes all cause that. TORCH_LOGS=recompiles names the cause."
)
_COMPILED: dict[tuple[Callable, str], Callable] = {}  # A model that held these could not be copied or pickled.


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
    """Runs a model's method on a batch, compiled.

    A pass's short last batch is not worth a graph, and runs as it is. So does a method that needs one for each batch.
    """

    options: dict[str, Any]
    _fullest: dict[Any, int] = field(default_factory=dict)
    _calls: Counter[tuple] = field(default_factory=Counter)
    _given_up: set[Any] = field(default_factory=set)

    def __call__(self, method: Callable[[Batch], Result], batch: Batch) -> Result:
        function, model = cast(MethodType, method).__func__, cast("MomentModel", cast(MethodType, method).__self__)
        key = function.__name__, model.trainer.state.stage
        self._fullest[key] = max(len(batch), self._fullest.get(key, 0))
        if len(batch) < self._fullest[key] or key in self._given_up:
            return method(batch)

        options: dict[str, Any] = {"dynamic": False} | self.options
        given = replace(padded(batch), preprocessing=None)  # No graph should depend on it.
        shapes = key, *(getattr(x, "shape", None) for x in vars(given).values())
        self._calls[shapes] += 1
        # A replayed CUDA graph writes over its last results, so it cannot add to the gradients of the batch before.
        if model.device.type == "cuda" and model.trainer.accumulate_grad_batches == 1:
            torch.compiler.cudagraph_mark_step_begin()
            options = options if "options" in options else {"mode": "reduce-overhead"} | options
        if (name := (function, repr(options))) not in _COMPILED:
            _COMPILED[name] = torch.compile(function, **options)
        stance = "default" if self._calls[shapes] <= _CHANCES else "fail_on_recompile"
        try:
            with compiling_steps(), torch.compiler.set_stance(stance):
                result = _COMPILED[name](model, given)
        except RuntimeError as error:
            if "fail_on_recompile" not in str(error):
                raise
            self._given_up.add(key)
            model.warn_once([f"{type(model).__name__} would compile anew for a shape that it has seen, {_WHY}"])
            return method(batch)
        if isinstance(result, Prediction):
            of_clips = {name: getattr(result, name) for name in ("saliency", "kept")}
            clips = batch.video.shape[1]
            result = replace(result, **{name: x[:, :clips] for name, x in of_clips.items() if x is not None})
        return result
