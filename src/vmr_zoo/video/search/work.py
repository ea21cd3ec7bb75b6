"""Work for a request, which ends when nobody waits for it, and leaves no file behind."""

import ctypes
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import Event
from typing import TypeVar

import anyio
from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse
from starlette.types import Receive, Scope, Send

from vmr_zoo.errors import InputError

T = TypeVar("T")
Check = Callable[[], None]

_SWEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class Queue:
    """Runs so many jobs at once, each in a thread. Each kind of work has one, so none waits behind a slower kind."""

    def __init__(self, threads: int, stopping: Event) -> None:
        self._limiter, self._stopping = CapacityLimiter(threads), stopping

    async def run(self, request: Request, job: Callable[[Check], T]) -> T:
        """The job is not started for a client that has left, and its `check` raises once the client leaves.

        The request's body must have been read, if it is needed.
        """
        dropped = Event()
        results: list[T] = []
        error: Exception = ClientDisconnect()

        def check() -> None:
            if self._stopping.is_set():
                raise HTTPException(503, "The server is stopping.")
            if dropped.is_set():
                raise ClientDisconnect

        def start() -> None:
            check()
            results.append(job(check))

        async def listen() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            dropped.set()
            tasks.cancel_scope.cancel()  # It leaves the queue. A job that has begun is waited for.

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            try:
                await to_thread.run_sync(start, limiter=self._limiter)
            except Exception as raised:  # The group would wrap it, and no handler would know it.
                error = raised
            tasks.cancel_scope.cancel()
        if not results:
            raise error
        return results[0]


def release_threads() -> None:
    """End the OpenMP threads that torch keeps for this thread.

    GNU OpenMP keeps a team for each thread that has computed. With more threads than cores, a team sleeps between
    operations, which doubles a search's time.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # A build of torch may lack OpenMP.
            ctypes.CDLL(None).omp_pause_resource_all(1)


@contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder that only this account can open.

    A file that is renamed into place needs a name, so the system would not remove it after a crash or a SIGKILL. A
    small process does, when its pipe from this one closes.
    """
    with ExitStack() as stack:
        try:
            folder = mkdtemp(prefix="vmr-zoo-")
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            command = [sys.executable, "-I", "-S", "-c", _SWEEPER, folder]
            quiet = subprocess.DEVNULL
            sweeper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"Cannot make a temporary folder: {error.strerror}. Set TMPDIR to another.") from None
        stack.enter_context(sweeper)
        stack.callback(sweeper.kill)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)  # While the sweeper still stands by.
        yield Path(folder)


class TemporaryVideo(FileResponse):
    """An mp4 file that is made at once, and removed when it has been sent, or cannot be."""

    def __init__(self, make: Callable[[Path], None], filename: str | None) -> None:
        with ExitStack() as stack:
            make(path := stack.enter_context(private_folder()) / "cut.mp4")
            super().__init__(path, media_type="video/mp4", filename=filename)
            self._stack = stack.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._stack:
            await super().__call__(scope, receive, send)
