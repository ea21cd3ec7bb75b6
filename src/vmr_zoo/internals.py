"""Every use of a library's private API. None has a public way, and `tests/test_internals.py` tries each.

Lightning is imported where it is used, since that takes seconds, and the encoder of videos needs torch alone.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from vmr_zoo.errors import InputError

if TYPE_CHECKING:
    from lightning import Trainer

    class_only_method = classmethod
else:

    def class_only_method(method: Any) -> Any:
        """A `classmethod` that refuses to be called on an instance."""
        from lightning.pytorch.utilities.model_helpers import _restricted_classmethod

        return _restricted_classmethod(method)


_Function = TypeVar("_Function", bound=Callable)

LIGHTNINGS_ARGUMENTS = "_instantiator", "_class_path"
"""What the stock LightningCLI stores among a model's constructor arguments."""


def is_first_process() -> bool:
    """Of a run's processes, only this one writes. Unlike a trainer, the environment tells it from the start."""
    from lightning.pytorch.utilities import rank_zero_only

    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def is_logging_step(trainer: "Trainer") -> bool:
    return trainer._logger_connector.should_update_logs


def log_again(trainer: "Trainer", name: str, value: Tensor) -> bool:
    """Renew what `training_step` has logged under this name, if it has, without the slow checks of `log`.

    It declines at an epoch's start, where `log` first clears the last epoch's values.
    """
    results, key = trainer._results, f"training_step.{name}"
    if results is None or key not in results or trainer._logger_connector.should_reset_tensors("training_step"):
        return False
    results.update_metrics(key, value.detach(), 1)
    return True


def epochs_done(trainer: "Trainer") -> int:
    """Unlike `current_epoch`, it counts an epoch by the time that its checkpoint is saved."""
    return trainer.fit_loop.epoch_progress.current.processed  # type: ignore[attr-defined]


def allow_unused_parameters(trainer: "Trainer") -> None:
    """Keep DDP from waiting for gradients that an update does not compute, whoever made the trainer."""
    from lightning.pytorch.strategies import DDPStrategy

    if isinstance(trainer.strategy, DDPStrategy):
        trainer.strategy._ddp_kwargs["find_unused_parameters"] = True


def constant_when_traced(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without the import of the tracer, which takes over a second."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def below_autograd(operator: Callable, arguments: tuple) -> Any:
    """Call an operator from its own kernel for autograd, which the call would otherwise enter again."""
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*arguments)


def allocations(profiler: Any) -> list[int]:
    """The bytes that each tensor took, or gave back, in order of time. `events()` would sum them by operator."""
    events = [x for x in profiler.profiler.kineto_results.events() if x.name() == "[memory]"]
    return [x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]


def tracing_any_length() -> AbstractContextManager[None]:
    """Keep `torch.export` from taking its example's side of a slice's end, or of 1. The ONNX exporter does the same."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


@contextmanager
def compiling_steps() -> Iterator[None]:
    """Allow a graph for each padded shape, and tell the compiler that backward passes run outside autocast."""
    from torch._dynamo import config as tracer
    from torch._dynamo.exc import BackendCompilerFailed
    from torch._functorch import config as autograd

    try:
        with tracer.patch(recompile_limit=32), autograd.patch(backward_pass_autocast="off"):
            yield
    except BackendCompilerFailed as error:
        cause = str(error.inner_exception).strip().partition("\n")[0]
        raise InputError(
            f"torch.compile failed, so leave out --compile. It needs a C++ compiler and Python's headers, as from "
            f"`apt install g++ python3-dev`. {cause}"
        ) from error


def cpu_has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def onednn_linear(rows: Tensor, weight: Tensor) -> Tensor:
    """rows @ weight.T in float32, by oneDNN, which is up to twice as fast as `@` on AMD's CPUs."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")


def pack_int8(weight: Tensor) -> Tensor:
    """Whole numbers from -127 to 127, in the layout that `int8_linear` reads."""
    return torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)


def unpack_int8(packed: Tensor) -> Tensor:
    return packed.to_dense().T.contiguous()


def int8_linear(codes: Tensor, zero: int, packed: Tensor, scales: Tensor) -> Tensor:
    """(codes - zero) @ weight.T * scales, from uint8 to float32, by torch.compile's kernel for quantised models."""
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        codes, 1.0, zero, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@contextmanager
def vetting_imports(vet: Callable[[str], Any]) -> Iterator[None]:
    """Show `vet` each path before a parser imports it. jsonargparse's own lists of paths would last for the process."""
    from jsonargparse import _util

    theirs, _util.check_import_path = _util.check_import_path, vet  # type: ignore[assignment]
    try:
        yield
    finally:
        _util.check_import_path = theirs


def keep_batch_counts_whole() -> None:
    """Have a parser read `limit_train_batches: 1` as one batch, and not as 1.0, which is all of them.

    It tries a union's types in order. `typing` caches unions regardless of order, so earlier imports decide the order
    in `Trainer`'s own annotations, and float may come first. Call this before the first parser is built.
    """
    from lightning import Trainer

    for split in ("train", "val", "test", "predict"):
        Trainer.__init__.__annotations__[f"limit_{split}_batches"] = int | float | None
