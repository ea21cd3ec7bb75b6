"""Keeping other accounts and other sites out of the server."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from filelock import FileLock
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vmr_zoo.errors import require
from vmr_zoo.video.cache import short_hash

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


class Token(NamedTuple):
    value: str
    path: Path | None = None  # Where it is kept.

    @classmethod
    def of(cls, videos: Path) -> "Token":
        """This account's for that folder. It is not kept in the cache, which may be shared."""
        if (given := os.environ.get("VMR_ZOO_TOKEN")) is not None:
            is_usable = bool(given) and given == given.strip() and given.isprintable()
            require(
                is_usable, "VMR_ZOO_TOKEN is empty, or has a space at an end or a control character. Set or unset it."
            )
            return cls(given)
        try:
            folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "vmr-zoo"
            path = folder / f"token-{short_hash(str(videos.expanduser().resolve()))}"
            token = cls(_stored_token(path), path)
        except (OSError, RuntimeError) as error:  # The second is for an account with no home.
            log.warning(f"The token cannot be stored ({error}), so it lasts for this run. Set XDG_STATE_HOME.")
            return cls(secrets.token_hex(24))
        log.info(f"The token is kept in {path}. Delete that file to revoke it.")
        return token

    def is_revoked(self) -> bool:
        try:
            return self.path is not None and self.path.read_bytes() != self.value.encode()
        except OSError as error:  # A home that cannot be reached for now revokes nothing.
            return isinstance(error, FileNotFoundError)


def _stored_token(path: Path) -> str:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    if not _is_private(path.parent):
        raise PermissionError(f"other accounts can open {path.parent}")
    with FileLock(path.with_name(".lock"), timeout=10, mode=0o600):  # Two servers may start at once.
        with suppress(FileNotFoundError):
            if _is_private(path) and re.fullmatch(b"[0-9a-f]{48}", stored := path.read_bytes()):
                return stored.decode()
            path.unlink()
        path.touch(0o600)
        path.write_text(value := secrets.token_hex(24))
        return value


def _is_private(path: Path) -> bool:
    """Windows has no such modes, and keeps a home private."""
    facts = path.stat()
    return os.name == "nt" or (facts.st_uid == os.geteuid() and not facts.st_mode & 0o077)


class TokenOnly:
    """Refuses a request that lacks the token. It is never a cookie, which a browser would send to every port."""

    def __init__(self, app: ASGIApp, token: Token) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope)
        app = JSONResponse({"error": refusal}, 401, {"WWW-Authenticate": "Bearer"}) if refusal else self.app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
        given = [QueryParams(scope["query_string"]).get("token", "").encode()]
        if scheme.lower() in ("bearer", "token"):
            given.append(credentials.encode("latin-1").strip())
        if not any(secrets.compare_digest(x, self.token.value.encode()) for x in given):
            return "The token is missing or wrong. Use the address that vmr-zoo serve printed, with its ?token=."
        return "The token has been revoked. Start the server again for a new one." if self.token.is_revoked() else None


class SameSiteOnly:
    """Refuses what a page of another site makes a visitor's browser ask.

    The Host check stops a name that was rebound to this address. Starlette's own check cannot allow just any IP
    address, which a server on all interfaces needs, and which nobody can rebind.

    Args:
        host: The address on which the server listens.
        names: Further names under which it is reached, as through a proxy. A port among them is ignored.
    """

    def __init__(self, app: ASGIApp, host: str, names: Iterable[str]) -> None:
        self.app, self.is_local = app, is_loopback(host)
        own = [] if self.is_local else [socket.gethostname()]
        self.names = {_name(x) for x in (host, *own, *names)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        refusal = self._refusal(Headers(scope=scope), scope["path"])
        app = JSONResponse({"error": refusal}, 403) if refusal else self.app
        await app(scope, receive, send_guarded)

    def _refusal(self, headers: Headers, path: str) -> str | None:
        host = headers.get("host", "").lower()
        name = _name(host)
        if "@" in host or not (name in self.names or is_loopback(name) or (not self.is_local and _is_address(name))):
            return "The server does not go by this name. Start it with --allow_host NAME if it should."
        is_foreign = headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
        # An <img> or a <video> of another site sends no Origin. A link to the page itself may come from anywhere.
        if is_foreign or (path != "/" and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            return "Requests from other sites are refused."
        return None


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ip_address(host).is_loopback)


def _name(host: str) -> str:
    """In lower case, and with no port."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
