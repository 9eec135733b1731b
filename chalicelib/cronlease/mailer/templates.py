"""Messages from Jinja templates: NAME.txt, which opens with the subject, and maybe NAME.html."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from traceback import walk_tb
from typing import NamedTuple

from jinja2 import (
    Environment,
    FileSystemLoader,
    StrictUndefined,
    Template,
    TemplateNotFound,
    TemplateSyntaxError,
    nodes,
    select_autoescape,
)

from cronlease.errors import CronleaseError, InvalidInput, did_you_mean
from cronlease.mailer.message import Message

LAYOUTS = Path(__file__).parent / "layouts"

_HEAD = re.compile(r"Subject:[ \t]*(\S.*)\n[ \t]*\n")
_REFERENCES = (nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)


class _Compiled(NamedTuple):
    subject: Template
    text: Template
    html: Template | None


def render(folders: tuple[Path, ...], name: str, values: Mapping[str, object]) -> Message:
    """Each file comes from the first folder that has it. Raises CronleaseError."""
    subject, text, html = _folders(folders).compiled(name)
    try:
        return Message(
            subject.render(values),
            text.render(values).strip("\n") + "\n",
            html.render(values) if html else None,
        )
    except InvalidInput:
        raise
    except (
        Exception
    ) as error:  # A template runs its author's expressions, which may raise anything.
        raise CronleaseError(f"{_where(error) or name}: {error}") from error


def check(folders: tuple[Path, ...], name: str) -> None:
    """Raises CronleaseError if the template, or one that it names, is missing or broken."""
    _Folders(folders).compiled(name)


class _Folders:
    def __init__(self, folders: tuple[Path, ...]) -> None:
        self._loader = FileSystemLoader([*folders, LAYOUTS], encoding="utf-8-sig")
        self._environment = Environment(
            loader=self._loader,
            autoescape=select_autoescape(default_for_string=False),
            undefined=StrictUndefined,
            finalize=lambda value: "" if value is None else value,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._compiled: dict[str, _Compiled] = {}

    def compiled(self, name: str) -> _Compiled:
        if name not in self._compiled:
            try:
                self._compiled[name] = self._compile(name)
            except TemplateSyntaxError as error:
                where = f"{error.filename}, line {error.lineno}"
                raise CronleaseError(f"{where}: {error.message}") from error
        return self._compiled[name]

    def _compile(self, name: str) -> _Compiled:
        text_name, html_name = f"{name}.txt", f"{name}.html"
        if not (found := self._source(text_name)):
            raise CronleaseError(self._missing(text_name))
        source, path = found
        if not (head := _HEAD.match(source)):
            raise CronleaseError(
                f"{path}, line 1: start with a 'Subject: ...' line, and then a blank line"
            )
        # Split before rendering, so that no value can move the border between subject and body.
        # The comment stands in for the two lines taken off, and keeps line numbers true.
        body = "{#\n\n#}" + source[head.end() :]
        html = self._source(html_name)
        seen: set[str] = set()
        return _Compiled(
            self._template(text_name, head[1], path, seen),
            self._template(text_name, body, path, seen),
            self._template(html_name, *html, seen) if html else None,
        )

    def _template(self, name: str, source: str, path: str, seen: set[str]) -> Template:
        """Compiles a source, and every file that it names, so that faults show before a run."""
        environment = self._environment
        tree = environment.parse(source, name, path)
        for node in tree.find_all(_REFERENCES):
            target = getattr(node, "template", None)
            if not isinstance(target, nodes.Const) or target.value in seen:
                continue
            if found := self._source(target.value):
                seen.add(target.value)
                self._template(target.value, *found, seen)
            elif not getattr(node, "ignore_missing", False):
                raise CronleaseError(f"{path}, line {node.lineno}: {self._missing(target.value)}")
        code = environment.compile(tree, name, path)
        return Template.from_code(environment, code, environment.make_globals(None))

    def _source(self, name: str) -> tuple[str, str] | None:
        try:
            source, path, _ = self._loader.get_source(self._environment, name)
        except TemplateNotFound:
            return None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise CronleaseError(f"{name}, line {line}: save the file as UTF-8") from error
        return source, path

    def _missing(self, name: str) -> str:
        suffix = Path(name).suffix
        alike = [each for each in self._loader.list_templates() if each.endswith(suffix)]
        searched = ", ".join(self._loader.searchpath)
        return f"There is no template {name} in {searched}.{did_you_mean(name, alike)}"


_folders = cache(_Folders)


def _where(error: Exception) -> str | None:
    """The innermost template line in a traceback, which Jinja has rewritten to show them."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in walk_tb(error.__traceback__)
        if "__jinja_exception__" in frame.f_globals
    ]
    return places[-1] if places else None
