"""Saved files: strict JSON with a version, a kind and a checksum, written atomically."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

FORMAT = "screening-plugins"
VERSION = 3
MAX_FILE_BYTES = 2**30

PathLike = str | os.PathLike[str]

# JSON has no infinity or NaN, and a bare string could be mistaken for a category.
_NON_FINITE = "$float"
_SMALLEST_PACKED = 32  # a shorter array is about as small as a list, and easier to read
_PACKED_TYPES = {np.dtype(code).name: np.dtype(code).newbyteorder("<") for code in "?bBhHiIqQfd"}


def write_document(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    """Save `content`, which may hold NumPy values and non-finite floats. A failed save keeps the old file."""
    body = _canonical(_plain(content))
    header = _canonical({"format": FORMAT, "version": VERSION, "kind": kind, "sha256": _checksum(kind, body)})
    data = f'{header[:-1]},"content":{body}}}\n'.encode()
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"The file would take {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}.")
    with replacing(path) as file:
        file.write(data)


def read_document(path: PathLike) -> tuple[str, dict[str, Any]]:
    """The kind and content of a saved file, or a ValueError that says what is wrong with it."""
    if os.path.getsize(path) > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a saved file.")
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated, damaged or not JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a {FORMAT} file.")
    version, kind, content = document.get("version"), document.get("kind"), document.get("content")
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(
            f"{path} has format version {version!r}, and this release reads up to version {VERSION}. "
            f"Upgrade {FORMAT}."
        )
    body = _canonical(content)
    if not (
        isinstance(kind, str)
        and isinstance(content, dict)
        and document.get("sha256") == _checksum(kind, body)
    ):
        raise ValueError(f"{path} was edited or damaged after it was saved: its checksum does not match.")
    return kind, json.loads(body, object_hook=_restore_float)


def packed(content: Any) -> Any:
    """`content` with its long arrays compressed, without loss. Only `checked_array` can read those back."""
    if isinstance(content, dict):
        return {key: packed(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(packed, content))
    if not isinstance(content, np.ndarray) or content.size < _SMALLEST_PACKED:
        return content
    if content.dtype.name not in _PACKED_TYPES:
        return content
    # All first bytes, then all second bytes, and so on: signs, exponents and high zeros then form runs.
    values = np.ascontiguousarray(content, _PACKED_TYPES[content.dtype.name]).reshape(-1, 1)
    data = zlib.compress(values.view(np.uint8).T.tobytes(), 4)
    return {
        "dtype": content.dtype.name,
        "shape": list(content.shape),
        "zlib": base64.b64encode(data).decode(),
    }


def _unpacked(content: dict[str, Any], name: str) -> np.ndarray:
    dtype = _PACKED_TYPES[content["dtype"]]
    shape = checked_array(checked_value(content["shape"], name, list), name, np.int64, low=1).tolist()
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(f"{name} would take {n_bytes:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(content["zlib"]), n_bytes + 1)
    except zlib.error as error:
        raise ValueError(f"{name} cannot be decompressed: {error}") from error
    if len(data) != n_bytes:
        raise ValueError(f"{name} does not fit its shape")
    values = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1).T.copy()
    return (values != 0 if dtype.kind == "b" else values.view(dtype)).reshape(shape)


def checked_value(value: Any, name: str, *types: type) -> Any:
    """A loaded value, if it has exactly one of the types (so a Boolean is not an integer)."""
    if type(value) not in types:
        expected = " or ".join(kind.__name__ for kind in types)
        raise ValueError(f"{name} must be {expected}, not {type(value).__name__}")
    return value


def checked_array(
    values: Any,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...] = (None,),
    *,
    low: float | None = None,
    high: float | None = None,
    finite: bool = True,
) -> np.ndarray:
    """Loaded lists or a packed array, as `dtype` and `shape` (None is any length), within [low, high]."""
    array = (
        _unpacked(values, name) if isinstance(values, dict) else np.array(checked_value(values, name, list))
    )
    target = np.dtype(dtype)
    if array.size == 0 and array.ndim < len(shape):
        array = array.reshape([length or 0 for length in shape])
    if array.size and array.dtype.kind not in {"b": "b", "f": "iuf"}.get(target.kind, "iu"):
        raise ValueError(f"{name} must hold values of type {target}")
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    with np.errstate(over="ignore"):
        converted = array.astype(target)
    overflows = np.isinf(converted) != np.isinf(array) if target.kind == "f" else converted != array
    if (
        overflows.any()
        or (low is not None and (array < low).any())
        or (high is not None and (array > high).any())
    ):
        raise ValueError(f"{name} holds a value out of range")
    return converted


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if is_plain else _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {_NON_FINITE: str(value)}
    return value


def _restore_float(mapping: dict[str, Any]) -> Any:
    text = mapping.get(_NON_FINITE)
    return float(text) if text in ("inf", "-inf", "nan") else mapping


def _canonical(value: Any) -> str:
    """One spelling for each value, so that re-indenting a file keeps its checksum."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _checksum(kind: str, body: str) -> str:
    return hashlib.sha256((_canonical(kind) + body).encode()).hexdigest()


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must stay what it is.
        with open(path, "wb") as file:
            yield file
        return
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: the folder {path.parent} does not exist.")
    # In the same folder, since a rename is atomic only within one file system.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
