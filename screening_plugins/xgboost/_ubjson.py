"""The part of Universal Binary JSON that XGBoost's models use.

Its typed arrays go to and from NumPy as they are. As text, a tree would cost a third of its growth again.
"""

import struct
from typing import Any

import numpy as np

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_DTYPES = {marker: np.dtype(code) for marker, code in _NUMBERS.items()}
_MARKERS = {dtype: marker for marker, dtype in _DTYPES.items()}
_LENGTH = struct.Struct(">cq")  # XGBoost writes every length as an "L"


class Encoded(bytes):
    """A value that `encode` has already produced."""


def decode(data: bytes, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Typed arrays are big-endian views of `data`."""
    marker, start = data[start : start + 1], start + 1
    if marker == b"{":
        members = {}
        while data[start] != ord("}"):
            name, start = _decode_text(data, start)
            members[name], start = decode(data, start)
        return members, start + 1
    if marker == b"[":
        return _decode_array(data, start)
    if marker == b"S":
        return _decode_text(data, start)
    return np.frombuffer(data, _DTYPES[marker], 1, start)[0], start + _DTYPES[marker].itemsize


def _decode_length(data: bytes, start: int) -> tuple[int, int]:
    return _LENGTH.unpack_from(data, start)[1], start + _LENGTH.size


def _decode_text(data: bytes, start: int) -> tuple[str, int]:
    length, start = _decode_length(data, start)
    return data[start : start + length].decode(), start + length


def _decode_array(data: bytes, start: int) -> tuple[Any, int]:
    """An array opens with "$", its type, "#" and its length, or with only the last two."""
    if data[start] == ord("$"):
        dtype = _DTYPES[data[start + 1 : start + 2]]
        length, start = _decode_length(data, start + 3)
        return np.frombuffer(data, dtype, length, start), start + length * dtype.itemsize
    length, start = _decode_length(data, start + 1)
    items = []
    for _ in range(length):
        item, start = decode(data, start)
        items.append(item)
    return items, start


def encode(value: Any) -> bytes:
    """Arrays must be big-endian, as `decode` gives them."""
    if isinstance(value, np.ndarray):
        return b"[$" + _MARKERS[value.dtype] + b"#" + _LENGTH.pack(b"L", len(value)) + value.tobytes()
    if isinstance(value, Encoded):
        return value
    if isinstance(value, dict):
        return b"{" + b"".join([_encode_text(name) + encode(member) for name, member in value.items()]) + b"}"
    if isinstance(value, list):
        return b"[#" + _LENGTH.pack(b"L", len(value)) + b"".join(map(encode, value))
    if isinstance(value, str):
        return b"S" + _encode_text(value)
    if isinstance(value, int | np.integer):
        return _LENGTH.pack(b"L", value)
    return struct.pack(">cf", b"d", value)


def _encode_text(text: str) -> bytes:
    data = text.encode()
    return _LENGTH.pack(b"L", len(data)) + data
