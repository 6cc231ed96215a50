"""The HTTP interface of a session. Videos are addressed by index: no request names a file."""

import json
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route

from vidrift.annotation import views
from vidrift.annotation.commands import apply_command, parse_item_index, parse_item_span
from vidrift.annotation.export import TOTALS_FILE
from vidrift.annotation.focus_preview import render_focus_preview
from vidrift.annotation.session import AnnotationSession
from vidrift.errors import VidriftError, check_number
from vidrift.schema import get_field

STATIC_DIRECTORY = Path(__file__).parent / "static"
# The system's own table is not used, because on Windows it often maps .js to text/plain.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
MAX_BODY_BYTES = 2**22
MAX_FRAME_COUNT = 64
REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
FRAME_HEADER = struct.Struct("<ddI")  # start and end in seconds, and the JPEG's size


def get_status(session: AnnotationSession, document: Any) -> views.Document:
    session.predictor.focus = span = parse_item_span(session, document)
    session.predictor.playhead = get_field(document, "time", float)
    session.files.synchronize()
    return views.describe_status(session, span.item_index)


def get_project(session: AnnotationSession, _: Any) -> views.Document:
    session.files.synchronize()
    return views.describe_project(session)


def get_item(session: AnnotationSession, document: Any) -> views.Document:
    return views.describe_item(session, parse_item_index(session, document))


def list_items(session: AnnotationSession, document: Any) -> views.Document:
    session.blind_check.require_inactive()
    query = get_field(document, "query", str)
    return views.list_item_summaries(session, query, parse_item_index(session, document))


def list_suggestions(session: AnnotationSession, document: Any) -> list[views.Document]:
    queue = get_field(document, "queue", str)
    target = get_field(document, "target", str, optional=True)
    example = get_field(document, "example", dict, optional=True)
    suggestions = session.suggest(queue, target, example and parse_item_span(session, example))
    return list(map(views.describe_suggestion, suggestions))


def get_export(session: AnnotationSession, _: Any) -> views.Document | None:
    job = session.get_export_job()
    return views.describe_export(job) if job else None


def list_revisions(session: AnnotationSession, document: Any) -> list[views.Document]:
    session.blind_check.require_inactive()
    return views.list_revisions(session, get_field(document, "before", int))


def read_frames(session: AnnotationSession, document: Any) -> Response:
    item = session.items[parse_item_index(session, document)]
    start, stride = (get_field(document, key, float) for key in ("start", "stride"))
    count = get_field(document, "count", int)
    check_number('"start"', start, 0, item.end)
    check_number('"stride"', stride, 0, 60)
    check_number('"count"', count, 1, MAX_FRAME_COUNT, integer=True)
    frames = session.players.get_player(item).read_frames(start, count, stride)
    content = b"".join(
        FRAME_HEADER.pack(*frame[:2], len(frame.jpeg)) + frame.jpeg for frame in frames
    )
    return Response(content, media_type="application/octet-stream")


def get_focus_preview(session: AnnotationSession, document: Any) -> Response:
    item = session.items[parse_item_index(session, document)]
    seconds = get_field(document, "time", float)
    check_number('"time"', seconds, 0)
    seconds = min(max(seconds, item.start), item.end)
    jpeg = render_focus_preview(item, seconds, session.cache.recipe.reading)
    return Response(jpeg, media_type="image/jpeg")


HANDLERS: dict[str, Callable[[AnnotationSession, Any], Any]] = {
    "status": get_status,
    "project": get_project,
    "item": get_item,
    "items": list_items,
    "suggestions": list_suggestions,
    "export": get_export,
    "history": list_revisions,
    "frames": read_frames,
    "focus": get_focus_preview,
    "command": apply_command,
}


def create_app(session: AnnotationSession, token: str) -> Starlette:
    """Return the application, mounted at /`token`/. Each API call is a POST of a JSON object."""

    def make_api_endpoint(handler: Callable) -> Callable[[Request], Awaitable[Response]]:
        def build_response(body: bytes) -> Response:
            try:
                result = handler(session, _parse_json(body))
            except VidriftError as error:
                return _make_json_response({"error": views.format_message(str(error))}, 400)
            return result if isinstance(result, Response) else _make_json_response(result)

        async def handle_request(request: Request) -> Response:
            size = request.headers.get("content-length", "")
            if not size.isdecimal() or int(size) > MAX_BODY_BYTES:
                message = f"Content-Length must be given, and at most {MAX_BODY_BYTES:,}."
                return _make_json_response({"error": message}, 413)
            return await run_in_threadpool(build_response, await request.body())

        return handle_request

    def send_totals(_: Request) -> Response:
        job = session.get_export_job()
        path = job.totals_path if job else None
        return _send_file(path, media_type="text/csv", filename=TOTALS_FILE)

    def send_report(_: Request) -> Response:
        job = session.get_export_job()
        run = job.run if job else None
        headers = {"Content-Security-Policy": REPORT_POLICY}
        return _send_file(
            run.path / "report.html" if run else None, media_type="text/html", headers=headers
        )

    def send_static_file(path: Path, _: Request) -> Response:
        return _send_file(path, media_type=MEDIA_TYPES[path.suffix])

    routes = [Route(f"/{TOTALS_FILE}", send_totals), Route("/report.html", send_report)]
    for name, handler in HANDLERS.items():
        routes.append(Route(f"/api/{name}", make_api_endpoint(handler), methods=["POST"]))
    for path in STATIC_DIRECTORY.rglob("*.*"):
        name = path.relative_to(STATIC_DIRECTORY).as_posix().removesuffix("index.html")
        routes.append(Route(f"/{name}", partial(send_static_file, path)))
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])


def _parse_json(body: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    raise VidriftError("The request's body must be a JSON object.")


def _make_json_response(document: Any, status_code: int = 200) -> Response:
    # Unlike JSONResponse, this escapes the surrogates of file names that are not valid UTF-8.
    return Response(json.dumps(document), status_code, media_type="application/json")


def _send_file(path: Path | None, **options: Any) -> Response:
    return FileResponse(path, **options) if path and path.is_file() else Response(status_code=404)
