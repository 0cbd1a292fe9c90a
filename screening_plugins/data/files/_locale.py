"""What is known of how a file, and each column of it, writes its values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Locale:
    decimal: str | None = None
    separator: str = ","
    date_format: str | None = None
    missing: tuple[str, ...] = ()  # VALUE, or COLUMN=VALUE

    def __post_init__(self) -> None:
        if self.decimal and self.decimal not in (".", ","):
            raise ValueError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")


@dataclass(frozen=True)
class Notation:
    """Each is empty where no value shows it."""

    mark: str = ""  # the decimal mark
    sign: str = ""  # of percent or of a currency
    first: str = ""  # "day" or "month", in dates such as 03/04/2024
