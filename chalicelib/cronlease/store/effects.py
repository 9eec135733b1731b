"""Joins a team's SQL effect to the `batch` that it reads."""

import re

from cronlease.store.sql import SQL

_LEADING_WITH = re.compile(r"WITH\b(\s+RECURSIVE\b)?", re.IGNORECASE)


def with_queries(queries: SQL, effect: SQL) -> SQL:
    """The effect's own WITH joins ours, since one that writes must stand at the top level."""
    if own := _LEADING_WITH.match(effect):
        return SQL(f"{own[0]} {queries}, {effect[own.end() :]}")
    return SQL(f"WITH {queries} {effect}")
