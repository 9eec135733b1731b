"""The engine's own upkeep. These jobs need only the `cronlease` schema, and ship published."""

from cronlease import Handler

UPKEEP: tuple[Handler, ...] = ()
