"""Writing checkpoints atomically, and a run's own while it trains on.

Lightning's `AsyncCheckpointIO` clones each checkpoint on the GPU, queues them without bound, goes on after a failed
write, and returns from every `save_checkpoint` before the file is there.
"""

import logging
import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from vmr_zoo.errors import InputError
from vmr_zoo.files import atomic, make_folder

Replacing = Callable[[Path], AbstractContextManager[Path]]
"""As `atomic`: it gives a draft, and then puts that in the file's place."""

_MOST_SNAPSHOTS = 2

log = logging.getLogger(__name__)


class Snapshot:
    """A copy of a checkpoint on the host, which later steps cannot change.

    Args:
        spent: One that has been written, whose memory is taken over. Fresh pages cost several times the copy.
    """

    def __init__(self, checkpoint: dict[str, Any], spent: "Snapshot | None" = None) -> None:
        self._spare: dict[Hashable, list[Tensor]] = defaultdict(list)
        for (_, kind), x in spent._copies.items() if spent else ():
            self._spare[kind].append(x)
        self._copies: dict[tuple[int, Hashable], Tensor] = {}
        self._sources: list[Tensor] = []  # While they live, no other tensor gets their address.
        pickler = pickle.Pickler(pickled := BytesIO())
        pickler.persistent_id = self._copy  # type: ignore[method-assign]
        pickler.dump(checkpoint)
        self._pickled = pickled.getvalue()
        # The copies from a GPU come before the next step in its stream, so only the writer has to wait for them.
        self._copied = torch.cuda.current_stream().record_event() if any(x.is_cuda for x in self._sources) else None
        del self._spare, self._sources

    def _copy(self, x: object) -> tuple[int, Hashable] | None:
        """The key of a plain tensor's copy. Tied weights get one. All else is pickled as it is."""
        if type(x) is not Tensor or x.layout != torch.strided or x.is_quantized:
            return None
        key = x.data_ptr(), (kind := (x.shape, x.stride(), x.dtype, x.device))
        if key not in self._copies:
            spare = self._spare[kind]
            copy = spare.pop() if spare else torch.empty_like(x, device="cpu", pin_memory=x.is_cuda)
            self._copies[key] = copy.copy_(x.detach(), non_blocking=x.is_cuda)
            self._sources.append(x)
        return key

    def checkpoint(self) -> dict[str, Any]:
        if self._copied:
            with torch.cuda.device(self._copied.device):  # A new thread starts on the first GPU.
                self._copied.synchronize()  # A wait for the whole device would break a CUDA graph's capture.
        unpickler = pickle.Unpickler(BytesIO(self._pickled))
        unpickler.persistent_load = self._copies.__getitem__  # type: ignore[method-assign]
        return unpickler.load()


class CheckpointWriter(TorchCheckpointIO):
    """Each file is whole whenever the run is killed. A `save_checkpoint` returns once it is written, unless `deferred`.

    Lightning drafts in the system's temporary folder, and a move from another disk can be cut short.

    Args:
        in_background: If not, even a deferred checkpoint is written at once.
    """

    def __init__(self, in_background: bool = True) -> None:
        super().__init__()
        self.in_background = in_background
        self._thread: ThreadPoolExecutor | None = None
        self._writes: deque[tuple[Snapshot, Future[None]]] = deque()  # Each snapshot with its last write, in order.
        self._moment: Hashable = None
        self._deferral: tuple[Hashable, Replacing] | None = None

    @contextmanager
    def deferred(self, moment: Hashable, replacing: Replacing = atomic) -> Iterator[None]:
        """What is saved within is written while training goes on. Saves at one `moment` share a snapshot."""
        self._deferral = moment, replacing
        try:
            yield
        finally:
            self._deferral = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        moment, replacing = self._deferral or (None, atomic)
        if not (self._deferral and self.in_background):
            self.wait()
            return _write(checkpoint, Path(path), replacing)
        before = self._writes[-1][1] if self._writes else None
        is_shared = before and moment == self._moment
        snapshot = self._writes.pop()[0] if is_shared else Snapshot(checkpoint, self._spent())

        def write() -> None:
            if before:  # After a failure nothing is written, or last.ckpt would tell of a best.ckpt that is not there.
                before.result()
            _write(snapshot.checkpoint(), Path(path), replacing)

        self._thread, self._moment = self._thread or ThreadPoolExecutor(1, "checkpoints"), moment
        return self._writes.append((snapshot, self._thread.submit(write)))

    def _spent(self) -> Snapshot | None:
        """The oldest if it is written. A disk that falls behind holds up training, so that memory stays bounded."""
        if not self._writes or (len(self._writes) < _MOST_SNAPSHOTS and not self._writes[0][1].done()):
            return None
        self._writes[0][1].result()
        return self._writes.popleft()[0]

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        for _, write in self._writes:
            if write.done():
                write.result()

    def wait(self) -> None:
        """Until all is on disk, or has failed."""
        if self._writes:
            self._writes[-1][1].result()

    def teardown(self) -> None:
        if self._thread:
            self._thread.shutdown()
        self._thread = None
        self._writes.clear()


class Writing(Callback):
    """Stops the run at a failed write, and sees the last ones out. It goes before any callback that reads the files."""

    def __init__(self, writer: CheckpointWriter) -> None:
        self.writer = writer

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.writer.check()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.writer.wait()
        trainer.strategy.barrier()  # The other processes may read the files too.

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        try:
            self.writer.wait()
        except Exception as error:  # Raised here, it would keep Lightning from ending the run.
            if error is not exception:
                log.warning(str(error) if isinstance(error, InputError) else f"A checkpoint was not written: {error!r}")


def _write(checkpoint: dict[str, Any], path: Path, replacing: Replacing) -> None:
    make_folder(path.parent)
    with replacing(path) as draft, draft.open("wb") as file:  # Given a path, torch would not say why a write failed.
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # From closing the archive, on top of the cause.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
