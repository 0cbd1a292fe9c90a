"""What the user is told about a mistake in the file or the options."""

from collections.abc import Iterable


class InputError(ValueError):
    """Something in the user's file or options that they can mend."""


def listed(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
