"""The part of Universal Binary JSON that XGBoost's models use.

Its typed arrays go to and from NumPy as they are. As text, a tree would cost a third of its growth again.
"""

import struct
from typing import Any

import numpy as np

_NUMBERS = {"i": "i1", "U": "u1", "I": ">i2", "l": ">i4", "L": ">i8", "d": ">f4", "D": ">f8"}
_DTYPES = {ord(marker): np.dtype(code) for marker, code in _NUMBERS.items()}
_OPENINGS = {dtype: b"[$%c#L" % marker for marker, dtype in _DTYPES.items()}
_INTEGER = struct.Struct(">q")  # XGBoost writes every length as one, after an "L"


class Encoded(bytes):
    """A value that `encode` has already produced."""


def decode(data: bytes, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Typed arrays are big-endian views of `data`."""
    if data.startswith(b"[$", start):  # then a type, "#L" and the length
        (length,) = _INTEGER.unpack_from(data, start + 5)
        array = np.frombuffer(data, _DTYPES[data[start + 2]], length, start + 13)
        return array, start + 13 + array.nbytes
    if data.startswith(b"S", start):
        return _decode_text(data, start + 1)
    if data.startswith(b"{", start):
        members, start = {}, start + 1
        while not data.startswith(b"}", start):
            name, start = _decode_text(data, start)
            members[name], start = decode(data, start)
        return members, start + 1
    if data.startswith(b"[#L", start):
        items, (length,), start = [], _INTEGER.unpack_from(data, start + 3), start + 11
        for _ in range(length):
            item, start = decode(data, start)
            items.append(item)
        return items, start
    dtype = _DTYPES[data[start]]
    return np.frombuffer(data, dtype, 1, start + 1).item(), start + 1 + dtype.itemsize


def _decode_text(data: bytes, start: int) -> tuple[str, int]:
    stop = start + 9 + _INTEGER.unpack_from(data, start + 1)[0]
    return data[start + 9 : stop].decode(), stop


def encode(value: Any) -> bytes:
    """Arrays must be big-endian, as `decode` gives them."""
    if isinstance(value, np.ndarray):
        return _OPENINGS[value.dtype] + _INTEGER.pack(len(value)) + value.tobytes()
    if isinstance(value, str):
        return b"S" + _encode_text(value)
    if isinstance(value, Encoded):
        return value
    if isinstance(value, dict):
        return b"{" + b"".join([_encode_text(name) + encode(member) for name, member in value.items()]) + b"}"
    if isinstance(value, list):
        return b"[#L" + _INTEGER.pack(len(value)) + b"".join(map(encode, value))
    if isinstance(value, int):
        return b"L" + _INTEGER.pack(value)
    return struct.pack(">cf", b"d", value)


def _encode_text(text: str) -> bytes:
    data = text.encode()
    return b"L" + _INTEGER.pack(len(data)) + data
