"""Keeping other sites out of the server."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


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
                MutableHeaders(scope=message).update(_HEADERS)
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
