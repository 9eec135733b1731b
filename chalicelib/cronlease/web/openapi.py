"""Routes."""

from cronlease.web.http import Route

ROUTES: tuple[Route, ...] = ()
