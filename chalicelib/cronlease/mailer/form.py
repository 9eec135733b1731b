"""multipart/form-data, which unlike a URL-encoded form copies a body without escaping it."""

import os
from collections.abc import Iterable

from cronlease.mailer.message import Attachment

# Random and never part of a mail, so that no text can close its field and open another.
_BOUNDARY = os.urandom(16).hex()
_PART = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
_END = f"--{_BOUNDARY}--\r\n".encode()
_FILENAME_ESCAPES = str.maketrans({'"': "'", "\\": "_", "/": "_"})

CONTENT_TYPE = f"multipart/form-data; boundary={_BOUNDARY}"


def encode(fields: Iterable[tuple[str, str | None]], attachments: Iterable[Attachment]) -> bytes:
    """Empty fields are left out."""
    text = "".join([f'{_PART}"{name}"\r\n\r\n{value}\r\n' for name, value in fields if value])
    parts = [text.encode(errors="replace")]
    for attachment in attachments:
        head = (
            f'{_PART}"attachment"; filename="{attachment.filename.translate(_FILENAME_ESCAPES)}"'
            f"\r\nContent-Type: {attachment.content_type}\r\n\r\n"
        )
        parts += [head.encode(errors="replace"), attachment.content, b"\r\n"]
    parts.append(_END)
    return b"".join(parts)
