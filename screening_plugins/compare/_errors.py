"""What the user is told about a mistake in the file or the options."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something in the user's file or options that they can mend."""


def unknown_column(name: str, names: Iterable[str]) -> InputError:
    by_folded = {candidate.casefold(): candidate for candidate in names}
    (nearest,) = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
    return InputError(f"There is no column {name!r}. Did you mean {by_folded[nearest]!r}?")


def listed(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
