"""Editing the text of `params.yaml` so that its comments survive."""

import io
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap


def with_settings(text: str, settings: Mapping[str, Any]) -> str:
    """`text` with `settings` laid over it section by section."""
    yaml = _yaml()
    _overlay(document := yaml.load(text), settings)
    return _dumped(yaml, document)


def with_new_keys(text: str, defaults: str) -> str:
    """`text` plus the keys that only `defaults` has, with their comments. No line is changed."""
    lines, default_lines = text.splitlines(), defaults.splitlines()
    additions = _additions(YAML().load(text), lines, YAML().load(defaults), default_lines)
    # From the bottom up, so that the line numbers still hold.
    for line, _, added in sorted(additions, key=lambda each: (each[0], -each[1]))[::-1]:
        lines[line:line] = added
    return "\n".join(lines) + "\n"


def without_key(text: str, dotted: str) -> str:
    """`text` less a key that it has, such as `video.fps`, and the comments of that key."""
    yaml, (*parents, key) = _yaml(), dotted.split(".")
    section = reduce(getitem, parents, document := yaml.load(text))
    if parents and len(section) == 1:
        return without_key(text, ".".join(parents))
    if section.fa.flow_style():
        del section[key]
        return _dumped(yaml, document)
    lines, (line, column) = text.splitlines(), section.lc.key(key)
    start, end = _start(lines, line), _end(lines, line, column)
    if start and not lines[start - 1].strip() and not "".join(lines[end : end + 1]).strip():
        start -= 1  # Or two blank lines would be left.
    return "\n".join(lines[:start] + lines[end:]) + "\n"


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _dumped(yaml: YAML, document: CommentedMap) -> str:
    yaml.dump(document, text := io.StringIO())
    return text.getvalue()


def _overlay(section: CommentedMap, settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(section.get(key), CommentedMap):
            _overlay(section[key], value)
        else:
            section[key] = value


def _additions(
    section: Any, lines: list[str], defaults: CommentedMap, default_lines: list[str]
) -> Iterator[tuple[int, int, list[str]]]:
    """Where lines go, how deep they are indented, and the lines themselves."""
    # A section written as {a: 1} has no room for lines. Its missing keys take their defaults.
    if not isinstance(section, CommentedMap) or not section or section.fa.flow_style():
        return
    last_line, depth = section.lc.key(list(section)[-1])
    for key, default in defaults.items():
        if key not in section:
            line, column = defaults.lc.key(key)
            block = default_lines[_start(default_lines, line) : _end(default_lines, line, column)]
            added = [(" " * depth + text[column:]).rstrip() for text in block]
            yield _end(lines, last_line, depth), depth, added if column else ["", *added]
        elif isinstance(default, CommentedMap):
            yield from _additions(section[key], lines, default, default_lines)


def _start(lines: list[str], line: int) -> int:
    """The first of the comment lines right above a key."""
    while line and lines[line - 1].lstrip().startswith("#"):
        line -= 1
    return line


def _end(lines: list[str], line: int, column: int) -> int:
    """The line after the value of the key at `line` and `column`."""
    end = line + 1
    for index in range(end, len(lines)):
        text = lines[index].lstrip()
        if text and not text.startswith("#"):
            depth = len(lines[index]) - len(text)
            if depth < column or (depth == column and not text.startswith(("- ", "]", "}"))):
                break
            end = index + 1
    return end
