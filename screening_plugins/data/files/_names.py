"""Finds a column by its name, however that was typed, and lists names in messages."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches


def listed(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def tidy_name(name: str) -> str:
    """A name that was wrapped over two lines is typed on one."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def name_key(name: str) -> str:
    return tidy_name(name.replace("_", " ")).casefold()


def unknown_column(name: str, names: Iterable[str]) -> ValueError:
    by_key = {name_key(candidate): candidate for candidate in names}
    (nearest,) = get_close_matches(name_key(name), by_key, n=1, cutoff=0)
    return ValueError(f"There is no column {name!r}. Did you mean {by_key[nearest]!r}?")


def find_columns(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """The name under which each wanted column stands, if it is there. An exact match comes first."""
    wanted = dict.fromkeys(wanted)
    by_key: dict[str, list[str]] = {}
    for name in names:
        by_key.setdefault(name_key(name), []).append(name)
    found = {}
    for name in wanted:
        alike = by_key.get(name_key(name), [])
        alike = [one for one in alike if one == name] or [one for one in alike if one not in wanted]
        if alike[1:]:
            raise ValueError(f"Two columns are named {name!r}: {listed(alike)}. Rename one.")
        if alike:
            found[name] = alike[0]
    return found
