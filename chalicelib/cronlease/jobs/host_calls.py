"""Work that only the host application can do, under the same schedule, lease, retry and alarm."""

from cronlease import CallContext, Param, Row, call, url_path


def _call_host(item: Row, context: CallContext) -> None:
    headers = {
        "x-cron-secret": context.secret("APP_CALL_SECRET"),
        "Idempotency-Key": context.idempotency_key,
    }
    method, path = context.params["method"], context.params["path"]
    context.request(method, "APP_URL", path, headers, json=item["payload"])


http_call = call(
    "http-call",
    title="Call the application",
    about="Calls a path of APP_URL: on its schedule, and with each enqueued item as a JSON body.",
    params={
        "path": Param(str, help="Under APP_URL, such as /api/cron/reindex", check=url_path),
        "method": Param(str, "POST", "The HTTP method", choices=("POST", "GET")),
    },
    function=_call_host,
    needs=("APP_URL", "APP_CALL_SECRET"),
    timeout_seconds=20,
)
