"""Serving the page to the user who started it, on this computer alone."""

import io
import json
import os
import re
import secrets
import socket
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from fewbayes.core.errors import InputError
from fewbayes.data.files.images import read_image
from fewbayes.labelling.session import Session

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# These files hold no data, so they need no secret. Types are stated because Windows' registry can be wrong.
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/class_choice.js": ("class_choice.js", "text/javascript"),
}
_LARGEST_PICTURE = (1024, 1024)  # pixels; larger pictures are shrunk so that they arrive quickly
_USUAL_PORTS = range(20_000, 27_000)  # below the ephemeral ports, and clear of those that browsers block
_PORTS_TRIED = 20


class Access:
    """Any user of this computer can reach a loopback port, so each request for data must bring the secret."""

    def __init__(self, secret: str) -> None:
        self._secret, self._ticket = secret, ""

    def ticket(self) -> str:
        """A token that opens the page once, since other users can read a browser's command line."""
        self._ticket = secrets.token_hex(24)
        return self._ticket

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        given = request.query_params.get("token", "").encode()
        if self._ticket and secrets.compare_digest(given, self._ticket.encode()):
            self._ticket = ""
            return RedirectResponse(f"/?token={self._secret}", 303)
        if request.scope["path"] in _PAGE or secrets.compare_digest(given, self._secret.encode()):
            return await call_next(request)
        return _json(
            {"problem": "Open the whole address that `fewbayes label` printed, with its token."}, 403
        )


async def _only_our_page(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Refuse other sites, which can make a browser call a loopback port directly or by DNS rebinding."""
    host = request.headers.get("host", "")
    # Any port will do, so that the page works through a forwarded one.
    is_local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host) is not None
    if not is_local or request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return PlainTextResponse("This page is served only to itself, at 127.0.0.1.", 403)
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _json(content: dict[str, Any], status: int = 200) -> Response:
    # `json.dumps` escapes to ASCII, which matters since a file's name need not be valid Unicode.
    return Response(json.dumps(content), status, media_type="application/json")


def application(session: Session, access: Access) -> Starlette:
    lock = threading.Lock()

    def view_after(action: Callable[[], None]) -> Response:
        with lock:
            try:
                action()
            except InputError as error:
                return _json({"view": session.view(), "problem": str(error)}, 409)
            return _json({"view": session.view()})

    def command(name: str, action: Callable[..., None], /, **fields: type) -> Route:
        async def endpoint(request: Request) -> Response:
            # A form on another site cannot send this type.
            if request.headers.get("content-type", "").partition(";")[0] != "application/json":
                return _json({"problem": "Send application/json."}, 415)
            try:
                body = await request.json()
            except ValueError:
                body = None
            if not isinstance(body, dict) or any(type(body.get(key)) is not fields[key] for key in fields):
                return _json({"problem": f"Send a JSON object with the fields {list(fields)}."}, 400)
            return await run_in_threadpool(view_after, lambda: action(*(body[key] for key in fields)))

        return Route(f"/{name}", endpoint, methods=["POST"])

    def image(request: Request) -> Response:
        if (path := session.image_path(request.path_params["row"])) is None:
            return PlainTextResponse("There is no such picture.", 404)
        try:
            picture = read_image(path)
        except InputError as error:
            return PlainTextResponse(str(error), 404)
        picture.thumbnail(_LARGEST_PICTURE)
        picture.save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return Response(encoded.getvalue(), media_type="image/jpeg")

    routes = [
        Route("/view", lambda _: view_after(lambda: None)),
        command("answer", session.answer, row=int, answer=str),
        command("pick", session.pick, row=int, name=str),
        command("rename", session.rename, name=str, to=str),
        command("undo-rename", session.undo_rename, name=str),
        command("skip", lambda row: session.answer(row, None), row=int),
        command("undo", session.undo, row=int),
        command("revisit", session.revisit),
        command("kind", session.choose_kind, numeric=bool),
        command("write", session.write_table),
        Route("/image/{row:int}", image),
        *(Route(path, _page_file) for path in _PAGE),
    ]
    guards = [Middleware(BaseHTTPMiddleware, dispatch=each) for each in (_only_our_page, access)]
    return Starlette(routes=routes, middleware=guards)


def _page_file(request: Request) -> Response:
    name, media_type = _PAGE[request.scope["path"]]
    return FileResponse(Path(__file__).with_name("page") / name, media_type=media_type)


def listen(port: int) -> socket.socket:
    """A socket that listens on the loopback address. Port 0 means any free port."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot serve on port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None
    # Connections inherit this; without it each reply waits some 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listen_for(data: Path) -> socket.socket:
    """Listen on a port that is derived from the data's path, so that an open page outlives a restart."""
    first = zlib.crc32(os.fsencode(data.expanduser().resolve()))
    for attempt in range(_PORTS_TRIED):
        with suppress(InputError):
            return listen(_USUAL_PORTS[(first + attempt) % len(_USUAL_PORTS)])
    return listen(0)


def serve(session: Session, access: Access, listener: socket.socket) -> None:
    """Serve the page until Ctrl-C."""
    config = uvicorn.Config(application(session, access), log_level="warning", lifespan="off", ws="none")
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
