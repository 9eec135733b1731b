"""Connections, migrations and every SQL statement of the engine."""
