"""Admits only requests from the session's own page, and sets its security headers."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_token() -> str:
    return secrets.token_urlsafe(24)


class AccessGuard:
    """ASGI middleware. The token is the first path segment: a cookie would reach other ports too.

    Attributes:
        launch_token: Redirects to the page once. A browser's command line, which other users of
            the machine can read, contains this token and not the permanent one.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self.launch_token: str | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._check_request(scope) or self._app)(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Any port is allowed, because an SSH tunnel may change it.
        name, _, port = host.partition(":")
        if name not in LOOPBACK_NAMES or not (port or "80").isdecimal():
            return PlainTextResponse("The Host header is not a loopback address.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Requests from another origin are refused.", 403)
        token = scope["path"].lstrip("/").partition("/")[0].encode(errors="replace")
        if secrets.compare_digest(token, self._token.encode()):
            return None
        if self.launch_token and secrets.compare_digest(token, self.launch_token.encode()):
            self.launch_token = None
            return RedirectResponse(f"/{self._token}/")
        return PlainTextResponse("Open the full URL that `vidrift annotate` printed.", 403)
