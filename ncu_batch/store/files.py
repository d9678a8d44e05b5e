"""Reads and writes records as JSON and tables as npz. A kill leaves a file whole or absent."""

import dataclasses
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
import numpy as np
import pandas as pd

from ncu_batch.model.launch import categories

T = TypeVar("T")


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[IO[bytes]]:
    """Gives a file that replaces `path` atomically. It syncs and renames, which also works on NFS and Lustre."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")  # nodes that share a folder may share a pid
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if not sync:
        return
    with suppress(OSError):  # not every file system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1, default=dataclasses.asdict).encode() + b"\n")


def read_json(path: Path, kind: type[T]) -> T:
    """Reads a typed record. An absent key takes its default, an unknown one is ignored, and a wrong type raises."""
    # The standard parser, because msgspec's refuses the lone surrogates of a file name that is not UTF-8.
    return msgspec.convert(json.loads(path.read_bytes()), kind)


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes an array for each column. Text is stored as codes into a list, which `columns` holds as JSON."""
    arrays: dict[str, Any] = {}
    columns: dict[str, tuple[str, ...] | None] = {}
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            arrays[str(name)], columns[str(name)] = column.to_numpy(), None
        else:
            text = column.astype("category").cat.remove_unused_categories()
            arrays[str(name)], columns[str(name)] = text.cat.codes.to_numpy(), categories(text)
    arrays["columns"] = np.frombuffer(json.dumps(columns).encode(), np.uint8)
    # As `np.savez_compressed` writes it, but several times as fast.
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read_table(path: Path) -> pd.DataFrame:
    with np.load(path, allow_pickle=False) as arrays:
        columns = json.loads(arrays["columns"].tobytes())
        return pd.DataFrame(
            {
                name: arrays[name] if texts is None else pd.Categorical.from_codes(arrays[name], pd.Index(texts))
                for name, texts in columns.items()
            }
        )
