"""Repacking a checkpoint from before torch 1.6 as a zip, which torch reads without running code.

The old file is five pickles in a row: three of headers, the contents, and the keys of the storages.
Each storage follows, as its length and its bytes. The pickles are only taken apart, never loaded.
"""

import io
import pickletools
import struct
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import torch

MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")


def repacked(old: BinaryIO) -> io.BytesIO:
    """A damaged file raises any error."""
    *_, contents, keys = (list(_operations(old)) for _ in range(5))
    code, widths = [data for *_, data in contents], {}
    values: list[tuple[int, Any]] = []  # Of the operations that push one, with their places
    memo = {}
    for place, (name, argument, _) in enumerate(contents):
        if name.endswith("BINPUT"):
            memo[argument] = values[-1][1]
            continue
        if name == "BINPERSID":  # A zip's reference to a storage lacks the last field, a view.
            (_, kind), (_, key), _, _, (view, _), _ = values[-6:]
            widths[key] = torch.serialization.StorageType(kind.split()[1]).dtype.itemsize
            code[view] = b""
        values.append((place, memo[argument] if name.endswith("BINGET") else argument))

    with zipfile.ZipFile(new := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"".join(code))
        archive.writestr("archive/version", "3")
        for key in (argument for _, argument, _ in keys if isinstance(argument, str)):
            size = int.from_bytes(length := old.read(8), "little") * widths[key]
            if len(length) < 8 or len(data := old.read(size)) < size:
                raise EOFError
            archive.writestr(f"archive/data/{key}", data)
    return new


def _operations(file: BinaryIO) -> Iterator[tuple[str, Any, bytes]]:
    """One pickle's: the name, the argument and the bytes. Python 2's strings become text."""
    for operation, argument, start in pickletools.genops(file):
        if operation.name.endswith("BINSTRING"):
            text = str(argument).encode()
            yield operation.name, argument, struct.pack("<cI", b"X", len(text)) + text
        else:
            size = file.tell() - file.seek(start or 0)
            yield operation.name, argument, file.read(size)
