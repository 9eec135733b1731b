"""Regular expressions, for PostgreSQL, that find an address in a text however it was escaped."""

import re
from contextlib import suppress

from cronlease.mailer.address import ascii_domain

# In JSON a line break is written with a letter, and in a URL a separator ends in a digit.
_AFTER_ESCAPED_SEPARATOR = r"(?<=\\[nrt\\])|(?<=%(?:25)?(?:0[9ad]|2[026cf]|3[a-f]|5b))"


def patterns(address: str) -> dict[str, str]:
    """`exactly` finds ana@example.com in neither dana@example.com nor ana@example.com.au.

    `loosely` also finds it after a hyphen or a dot. `word` is plain text that every match holds,
    which is far cheaper to look for, and `ending` is its key in the index of mentions. Both end in
    an at sign, which keeps them out of statements' text.
    """
    spellings = {address, address.lower(), ascii_domain(address)}
    local_part, _, domain = address.rpartition("@")
    with suppress(UnicodeError):
        spellings.add(f"{local_part}@{domain.encode().decode('idna')}")
    forms = ("".join(map(_however_escaped, spelling)) for spelling in sorted(spellings))
    anywhere = f"(?:{'|'.join(forms)})"
    itself = anywhere + r"(?![[:alnum:]]|\.[[:alnum:]])"
    [ending] = re.findall(r"((?:[a-zA-Z0-9]{2}){0,3}@)\Z", f"{local_part}@")
    return {
        "ending": ending.lower(),
        "address": address,
        "word": max(re.findall("[a-z0-9]+", local_part.lower()), key=len, default="") + "@",
        "anywhere": anywhere,
        "exactly": rf"(?:(?<![[:alnum:]._%+\\-])|{_AFTER_ESCAPED_SEPARATOR}){itself}",
        "loosely": rf"(?<![[:alnum:]]){itself}",
    }


def _however_escaped(character: str) -> str:
    """The character itself, or as a URL (once or twice encoded), JSON or HTML writes it."""
    if character.isascii() and character.isalnum():
        return character
    point = ord(character)
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    return rf"(?:{re.escape(character)}|{in_url}|\\+u{point:04x}|&#0*{point};|&#x{point:x};)"
