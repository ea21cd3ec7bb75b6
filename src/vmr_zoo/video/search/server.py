"""`vmr-zoo serve`: the application that joins the API and the page, and the process that runs it."""

import asyncio
import hashlib
import logging
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from vmr_zoo.errors import InputError, require
from vmr_zoo.video.folders import check_exists
from vmr_zoo.video.search.access import SameSiteOnly, Token, TokenOnly, is_loopback
from vmr_zoo.video.search.api import Site, as_json
from vmr_zoo.video.search.labels import Conflict, Labels, UnknownLabel
from vmr_zoo.video.search.results import readable
from vmr_zoo.video.search.watching import root_of

_PAGE = Path(__file__).with_name("page")
# Not the system's: Windows' registry may call a script text/plain, which no browser runs.
_PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES: dict[type[Exception], int] = {InputError: 400, ClientDisconnect: 400, UnknownLabel: 404, Conflict: 409}

log = logging.getLogger(__name__)


def application(site: Site, token: Token, host: str = "127.0.0.1", names: Sequence[str] = ()) -> ASGIApp:
    routes = [
        Mount("/api", routes=site.routes(), middleware=[Middleware(TokenOnly, token)]),
        Route("/{name:path}", _page),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((*_STATUSES, HTTPException), _error) | {Exception: _fault}
    return SameSiteOnly(Starlette(routes=routes, exception_handlers=handlers), host, names)


def label_file(videos: Path, path: Path | None) -> Labels:
    check_exists([videos])
    return Labels(path.expanduser() if path else root_of(videos) / "labels.jsonl")


def listen(host: str, port: int) -> socket.socket:
    require(0 <= port < 2**16, f"A port is from 0 to 65535, not {port}.")
    require(bool(host), "--host is empty. Give an address, such as 0.0.0.0 for all of this machine's.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None
    # asyncio sets TCP_NODELAY only where the protocol is named. Without it, a reply's body waits 40 ms for an ACK.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, listener.detach())


def serve(site: Site, token: Token, listener: socket.socket, host: str, names: Sequence[str]) -> None:
    log.info(site.summary)
    if not is_loopback(host):
        log.warning("This is plain HTTP, so whoever can read the network's traffic sees the token and the videos.")
    settings: dict[str, Any] = {"log_level": "warning", "lifespan": "off", "ws": "none", "proxy_headers": False}
    config = uvicorn.Config(application(site, token, host, names), timeout_graceful_shutdown=2, **settings)
    origin = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    _Server(config, site, f"{origin}/?token={quote(token.value, safe='')}").run([listener])


class _Server(uvicorn.Server):
    """uvicorn raises a signal again once it has shut down, so all tidying must be done by then."""

    def __init__(self, config: uvicorn.Config, site: Site, address: str) -> None:
        super().__init__(config)
        self.site, self.address = site, address

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
            signal.signal(signal.SIGHUP, self._hang_up)
        self.site.watcher.start()
        print(self.address, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.site.stopping.set()
        asyncio.get_running_loop().call_later(0.3, self._drop_connections)
        await super().shutdown(sockets)
        self.site.watcher.stop()

    def _drop_connections(self) -> None:
        """A paused player holds its connection open for good, and uvicorn would end that with a traceback."""
        for connection in [*self.server_state.connections]:
            connection.transport.abort()

    def _hang_up(self, number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        self.handle_exit(number, frame)


def _page(request: Request) -> Response:
    """The browser asks each time whether its copy is current. An installed file's date would not tell."""
    path = {x.name: x for x in _PAGE.iterdir()}.get(request.path_params["name"] or "index.html")
    if not path or path.suffix not in _PAGE_TYPES:
        raise HTTPException(404)
    content = path.read_bytes()
    headers = {"Cache-Control": "no-cache", "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_PAGE_TYPES[path.suffix])


async def _error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return as_json(error.status_code, error=readable(error.detail))
    return as_json(_STATUSES.get(type(error), 400), error=readable(str(error)))


async def _fault(_: Request, error: Exception) -> Response:
    """Starlette then raises it again, and uvicorn prints its traceback."""
    return as_json(500, error=f"The server failed with a {type(error).__name__}. Its terminal has the details.")
