"""Handlers, runs, the tick and upkeep. Knows nothing of Chalice, AWS or the terminal."""
