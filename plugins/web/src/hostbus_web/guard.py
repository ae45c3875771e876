"""Who may ask: the Host and Origin checks, the token, and the headers that keep a page from being misused."""

import hmac
from collections.abc import Sequence
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .blocks import query_string
from .serving import has_bearer, is_secret

KEY_HEADER = "x-hostbus-key"
_COOKIE_SECONDS = 30 * 86_400
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    """A browser sends its cookie to every port of a host, and so to any other server there. The cookie therefore only
    lets it look. An action also needs a key, which the browser keeps in storage that belongs to this origin alone.
    """

    def __init__(self, app: ASGIApp, token: str, origins: Sequence[str]) -> None:
        self._app = app
        self._token = token
        self._origins = origins
        self._hosts = {origin.partition("://")[2]: origin for origin in origins}
        self._cookie, self._key, name = (
            hmac.new(token.encode(), purpose, "sha256").hexdigest() for purpose in (b"cookie", b"key", b"name")
        )
        self._cookie_name = f"hostbus-{name[:8]}"  # So that the consoles of two stores do not sign each other out.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        own_answer = self._answer(Request(scope)) if scope["type"] == "http" else None
        await (own_answer or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        """`None` lets the request through."""
        headers, is_look = request.headers, request.method in ("GET", "HEAD")
        if request.scope["path"] == "/healthz":
            return PlainTextResponse("ok")
        is_program = has_bearer(headers, self._token)
        is_new = is_look and is_secret(request.query_params.get("token", ""), self._token)
        if not (is_program or is_new or is_secret(request.cookies.get(self._cookie_name, ""), self._cookie)):
            advice = "Open the address that `hostbus web` printed, or send the header Authorization: Bearer TOKEN."
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        origin = self._hosts.get(headers.get("host", "").lower())
        if origin is None or headers.get("origin", origin) not in self._origins:
            advice = "This Host or Origin is not the console's. Behind a proxy, add its address to `web: {origins: }`."
            return PlainTextResponse(advice, 403)
        if is_new:
            return self._sign_in(request, is_secure=origin.startswith("https:") or request.scope["scheme"] == "https")
        if not (is_look or is_program or is_secret(headers.get(KEY_HEADER, ""), self._key)):
            return PlainTextResponse("This browser may only look. Open the address that `hostbus web` printed.", 403)
        return None

    def _sign_in(self, request: Request, *, is_secure: bool) -> Response:
        query = query_string({name: value for name, value in request.query_params.items() if name != "token"})
        address = f"/{quote(request.scope['path'].strip('/'), safe='')}?{query}".removesuffix("?")
        response = RedirectResponse(f"{address}#key={self._key}", 303)
        response.set_cookie(self._cookie_name, self._cookie, _COOKIE_SECONDS, secure=is_secure, httponly=True)
        return response
