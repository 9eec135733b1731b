"""An export's file: how it is written, and where it is kept."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from cronlease import CronleaseError, write_csv

LARGEST_FILE = 450 * 2**20  # a Lambda's /tmp holds 512 MB
_ROWS_BETWEEN_CHECKS = 1000
_PRESIGNED_SECONDS = 300
_FOLDER_SCHEME = "file://"

_MAKING_CLIENT = threading.Lock()

Rows = Iterator[Sequence[Any]]


@contextmanager
def compressed_csv(table: AbstractContextManager[Rows]) -> Iterator[tuple[IO[bytes], int]]:
    """The file and its number of rows, once the table's transaction has ended.

    The file has no name on disk, so a killed process leaves nothing behind.
    """
    import gzip
    import tempfile

    total = 0

    def counted(rows: Rows) -> Rows:
        nonlocal total
        for total, row in enumerate(rows, 1):
            if total % _ROWS_BETWEEN_CHECKS == 0 and file.tell() > LARGEST_FILE:
                raise CronleaseError(
                    f"The export is over {LARGEST_FILE >> 20} MB compressed. Split its query."
                )
            yield row

    with tempfile.TemporaryFile() as file:
        packed = gzip.GzipFile("", "wb", compresslevel=3, fileobj=file)
        # The byte order mark tells Excel that this is UTF-8.
        with io.TextIOWrapper(packed, "utf-8-sig", newline="") as text, table as rows:
            write_csv(text, next(rows), counted(rows))
        file.seek(0)
        yield file, total


class Bucket:
    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, prefix

    def put(self, export_id: str, file: IO[bytes]) -> None:
        """One streamed request, so that an interrupted upload leaves no parts to pay for."""
        self._ask("put_object", **self._place(export_id), Body=file, ContentType="application/gzip")

    def delete(self, export_id: str) -> None:
        self._ask("delete_object", **self._place(export_id))

    def presign(self, export_id: str, filename: str) -> str:
        wanted = self._place(export_id) | {"ResponseContentDisposition": disposition(filename)}
        options = {"ClientMethod": "get_object", "Params": wanted, "ExpiresIn": _PRESIGNED_SECONDS}
        return str(self._ask("generate_presigned_url", **options))

    def _place(self, export_id: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": f"{self._prefix}/{export_id}.csv.gz"}

    def _ask(self, action: str, **options: object) -> object:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with _MAKING_CLIENT:
                client = s3_client()
            return getattr(client, action)(**options)
        except (BotoCoreError, ClientError) as error:
            raise CronleaseError(f"S3 failed: {error}. Check EXPORTS_BUCKET.") from None


class Folder:
    """Stands for the bucket where there is no AWS, as in the demo."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, export_id: str, file: IO[bytes]) -> None:
        import shutil

        self._folder.mkdir(parents=True, exist_ok=True)
        with self.path(export_id).open("wb") as kept:
            shutil.copyfileobj(file, kept)

    def delete(self, export_id: str) -> None:
        self.path(export_id).unlink(missing_ok=True)

    def path(self, export_id: str) -> Path:
        return self._folder / f"{export_id}.csv.gz"


def shelf_for(place: str, stage: str) -> Bucket | Folder:
    """Stages that share a bucket, and a copied ledger, never touch each other's files."""
    prefix = f"exports/{stage}"
    if place.startswith(_FOLDER_SCHEME):
        return Folder(Path(unquote(place.removeprefix(_FOLDER_SCHEME)), prefix))
    return Bucket(place, prefix)


def disposition(filename: str) -> str:
    return f'attachment; filename="{quote(filename)}"'


@cache
def s3_client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "virtual"},  # presigns for the bucket's own region
        connect_timeout=5,
        retries={"mode": "standard"},
    )
    return boto3.Session().client("s3", config=config)
