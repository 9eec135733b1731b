"""The record of built exports."""

from cronlease.store.database import Session


def filename_while_kept(session: Session, export_id: str) -> str | None:
    rows = session.query(
        "SELECT filename FROM cronlease.exports WHERE id = %(id)s AND expires_at > cronlease.now()",
        id=export_id,
    )
    return rows[0]["filename"] if rows else None
