"""What every route shares: its declaration, reading a request, and shaping an answer."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from chalice.app import Request, Response

from cronlease.engine.report import as_json
from cronlease.errors import (
    Conflict,
    CronleaseError,
    InvalidInput,
    NotFound,
    SettingsError,
    Unavailable,
)

if TYPE_CHECKING:
    from jinja2 import Environment

LARGEST_BODY = 64 * 1024
_ANSWER_SECONDS = 24  # API Gateway gives up at 29

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Route(NamedTuple):
    """`view(engine, request, **path_parameters)`. Any CronleaseError goes to `refuse`."""

    path: str
    methods: tuple[str, ...]
    view: Callable[..., Response]
    refuse: Callable[[Request, CronleaseError], Response]


class Unauthorized(CronleaseError):
    pass


class TooLarge(InvalidInput):
    pass


_STATUSES = (
    (TooLarge, 413),
    (InvalidInput, 400),
    (Unauthorized, 401),
    (NotFound, 404),
    (Conflict, 409),
    (Unavailable, 503),
    (SettingsError, 503),
)


def status_of(error: CronleaseError | None) -> int:
    if error is None:
        return 200
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)


def json_response(body: object, status: int = 200) -> Response:
    return Response(as_json(body), {"Content-Type": "application/json", **_HEADERS}, status)


def json_refusal(request: Request, error: CronleaseError) -> Response:
    return json_response({"ok": False, "error": str(error)}, status_of(error))


def html_response(page: str, status: int = 200, headers: Mapping[str, Any] = {}) -> Response:
    return Response(
        page, {"Content-Type": "text/html; charset=utf-8", **_HEADERS, **headers}, status
    )


@cache
def pages() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    return Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def query_values(request: Request, name: str) -> list[str]:
    query = request.query_params
    return list(query.getlist(name)) if query and name in query else []


def body_of(request: Request, largest: int = LARGEST_BODY) -> bytes:
    body = request.raw_body
    if len(body) > largest:
        raise TooLarge(f"The request's body is over {largest // 1024} KB. Send less.")
    return body.encode() if isinstance(body, str) else body


def json_object(body: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(body, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise InvalidInput("The body must be a JSON object that names each field once, or empty.")
    return parsed


def seconds_to_answer(request: Request) -> float:
    context = request.lambda_context
    remaining = context.get_remaining_time_in_millis() / 1000 if context else _ANSWER_SECONDS
    return float(min(_ANSWER_SECONDS, remaining))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a field is repeated")
    return fields
