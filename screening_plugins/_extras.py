"""Imports of optional dependencies, and their versions."""

import re
from importlib import import_module
from types import ModuleType


def require(module: str, extra: str | None = None) -> ModuleType:
    """Import `module`, or say which extra (by default, the one of the same name) installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        extra = extra or module
        raise ModuleNotFoundError(
            f"{error}. It is part of screening-plugins[{extra}]. "
            f'In a clone of the project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def release(version: str) -> tuple[int, ...]:
    """The major and minor numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
