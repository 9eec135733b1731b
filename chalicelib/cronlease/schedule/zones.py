"""Time zones as people spell them.

Rules come from the tzdata package, not the host, so a laptop and a Lambda agree.
"""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path

from cronlease.errors import InvalidInput

_OFFSET = r"(?:utc|gmt)? ?([+-]) ?([0-9]{1,2})(?::?([0-5][0-9]))?"
_FURTHEST_WEST, _FURTHEST_EAST = timedelta(hours=-12), timedelta(hours=14)
_FORM = " Use a name such as 'Europe/London', or an offset such as '+05:30'."


@lru_cache(maxsize=4096)
def resolve(spelling: str) -> tzinfo | None:
    """The zone, or None. `UTC+2` is east of Greenwich; `Etc/GMT+2` is a name, and stays west."""
    tidy = " ".join(spelling.lower().replace("\N{MINUS SIGN}", "-").split())
    if tidy in ("utc", "z"):
        return UTC
    if match := re.fullmatch(_OFFSET, tidy):
        size = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        offset = -size if match[1] == "-" else size
        return timezone(offset) if _FURTHEST_WEST <= offset <= _FURTHEST_EAST else None
    # Only a listed name ever becomes a path.
    name = _names().get(tidy.replace(" ", "_")) if tidy else None
    return _load(name) if name else None


def require(spelling: str, field: str = "timezone") -> tzinfo:
    zone = resolve(spelling)
    if zone is None:
        shown = spelling.strip()[:60]
        raise InvalidInput(f"{shown!r} is not a time zone.{_suggestion(shown) or _FORM}", field)
    return zone


def canonical(spelling: str) -> str:
    """The spelling to store, such as `Asia/Tokyo` or `UTC+05:30`. Refuses as `require` does."""
    return str(require(spelling))


def _suggestion(typed: str) -> str:
    # Cities are compared first, or the continent would outweigh them: Europe/Tokyo is not Oslo.
    from difflib import get_close_matches

    by_city = {key.rpartition("/")[2]: name for key, name in reversed(_names().items())}
    city = typed.lower().replace(" ", "_").rpartition("/")[2]
    # Abbreviations such as PST and IST are one letter away from zones that are hours away.
    if len(city) <= 4 and city not in by_city:
        return ""
    closest = get_close_matches(city, by_city, n=1, cutoff=0.8)
    return f" Did you mean {by_city[closest[0]]!r}?" if closest else ""


@cache
def _tzdata() -> Path:
    return Path(import_module("tzdata").__path__[0])


@cache
def _names() -> dict[str, str]:
    names = sorted((_tzdata() / "zones").read_text(encoding="utf-8").split())
    return {name.lower(): name for name in names if name != "Factory"}


@cache
def _load(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    with (_tzdata() / "zoneinfo" / name).open("rb") as rules:
        return ZoneInfo.from_file(rules, key=name)
