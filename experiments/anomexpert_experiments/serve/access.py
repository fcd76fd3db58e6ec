"""Who may use the page. Every request passes through here first."""

import base64
import hmac
import re
import secrets
from contextlib import suppress
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anomexpert.files.storage import replacing
from anomexpert.pages import SCRIPT_DIGEST
from anomexpert_experiments.serve.exams import digest
from anomexpert_experiments.serve.records import TOKEN
from anomexpert_experiments.serve.settings import is_loopback, token_in

_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; script-src 'self' '{SCRIPT_DIGEST}'; "
    "connect-src 'self'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def token_of(folder: Path) -> str:
    """It is made at the first start, and only the folder's owner can read it."""
    if not (folder / TOKEN).exists():
        with replacing(folder / TOKEN) as partial:
            partial.touch(0o600)
            partial.write_text(f"{secrets.token_hex(24)}\n")
    return token_in(folder / TOKEN)


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token
        # A browser sends a host's cookies to all its ports, and so to every server on it.
        self.cookie = f"anomexpert-{digest(token)[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._instead(Request(scope)) or self.app)(scope, receive, with_headers)

    def _instead(self, request: Request) -> Response | None:
        """A refusal or a login. None lets the request through."""
        headers, path = request.headers, request.scope["path"]
        host, origin = headers.get("host", ""), headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != host
        is_foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        if is_foreign and not is_followed_link:
            return error(403, "Requests from other web sites are refused.")
        # A proxy comes from loopback too, and another site can point its name there. Both give
        # another Host.
        ends = (request.client.host if request.client else "", re.sub(r":\d+$", "", host))
        if path == "/health" and all(is_loopback(end.strip("[]")) for end in ends):
            return None
        if path == "/" and self._is_right(request.query_params.get("token", "").encode()):
            login = RedirectResponse("./", 303)  # So the token leaves the address bar.
            is_https = request.scope["scheme"] == "https"
            login.set_cookie(self.cookie, self.token, httponly=True, secure=is_https)
            return login
        given = (request.cookies.get(self.cookie, "").encode(), _authorization_of(request))
        if any(map(self._is_right, given)):
            return None
        refusal = error(
            401,
            "Open the link that the server printed when it started. Or give its token as the "
            "password, or as `Authorization: Bearer`.",
        )
        refusal.headers["WWW-Authenticate"] = 'Basic realm="AnomExpert"'
        return refusal

    def _is_right(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self.token.encode())


def error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def _authorization_of(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode() if scheme.lower() == "bearer" else b""
