"""Dataclasses as JSON, which is checked against their annotations when it is read back."""

import re
from dataclasses import is_dataclass
from fractions import Fraction
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from screening_plugins._files import checked_value

_FRACTION = re.compile("[0-9]{1,4000}(/[1-9][0-9]{0,3999})?")  # Fraction would spend minutes on "1e999999999"


def record_to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {name: record_to_json(getattr(value, name)) for name in get_type_hints(type(value))}
    if isinstance(value, tuple):
        return list(map(record_to_json, value))
    return str(value) if isinstance(value, Fraction) else value


def record_from_json(kind: Any, content: Any, name: str) -> Any:
    """`kind` is a record, `tuple[X, ...]`, `X | None`, Fraction or a type of JSON."""
    if isinstance(kind, UnionType) and NoneType in get_args(kind):
        return None if content is None else record_from_json(get_args(kind)[0], content, name)
    if get_origin(kind) is tuple:
        return tuple(
            record_from_json(get_args(kind)[0], one, name) for one in checked_value(content, name, list)
        )
    if hasattr(kind, "__dataclass_fields__"):
        given = checked_value(content, name, dict)
        hints = get_type_hints(kind).items()
        return kind(**{key: record_from_json(hint, given[key], key) for key, hint in hints if key in given})
    if kind is not Fraction:
        return checked_value(content, name, kind)
    if not _FRACTION.fullmatch(checked_value(content, name, str)):
        raise ValueError(f"{name} is malformed")
    return Fraction(content)
