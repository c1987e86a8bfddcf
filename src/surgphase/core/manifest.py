"""A typed value in a JSON file."""

from pathlib import Path
from types import UnionType
from typing import Any

from pydantic import TypeAdapter

from surgphase.core.files import write_text


class Manifest[T]:
    def __init__(self, path: Path, kind: type[T] | UnionType) -> None:
        self.path = path
        self._kind: Any = kind

    def read(self) -> T:
        return TypeAdapter[T](self._kind).validate_json(self.path.read_bytes())

    def write(self, value: T) -> None:
        write_text(self.path, TypeAdapter(self._kind).dump_json(value, indent=1).decode())
