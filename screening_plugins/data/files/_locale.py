"""What is known of how a file, and each column of it, writes its values."""

from collections.abc import Sequence
from typing import NamedTuple

from ._errors import InputError


class Locale(NamedTuple):
    decimal: str | None = None
    separator: str = ","
    date_format: str | None = None
    missing: Sequence[str] = ()  # VALUE, or COLUMN=VALUE

    def check(self) -> None:
        if self.decimal not in {None, ".", ","}:
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")


class Notation(NamedTuple):
    """Each is empty where no value shows it."""

    mark: str = ""  # the decimal mark
    sign: str = ""  # of percent or of a currency
    first: str = ""  # "day" or "month", in dates such as 03/04/2024
