"""Answers about people, and repairs: explain, retry, imports, suppressions and forgetting."""
