"""Who may use the page. Every request passes through here first."""

import base64
import hmac
import re
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anomexpert_experiments.serve.settings import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["method"], Headers(scope=scope))
        await (refusal or self.app)(scope, receive, with_headers)

    def _refusal(self, method: str, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1. It cannot know the token, though.
        if not (self.token or is_loopback(re.sub(r":\d+$", "", host).strip("[]"))):
            return error(403, "Without a token, only localhost is served.")
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != host
        is_foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if is_foreign and not is_followed_link:
            return error(403, "Requests from other web sites are refused.")
        if self.token and not hmac.compare_digest(_token_in(headers), self.token.encode()):
            refusal = error(401, "Give the token as the password, or as `Authorization: Bearer`.")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="AnomExpert"'
            return refusal
        return None


def error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def _token_in(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode() if scheme.lower() == "bearer" else b""
