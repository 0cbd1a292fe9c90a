"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str | None = None) -> ModuleType:
    """Import `module`, or say which extra (by default, the one of the same name) installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install "screening-plugins[{extra or module}]"'
        raise ModuleNotFoundError(f"{error}. Install it with: {command}", name=error.name) from error
