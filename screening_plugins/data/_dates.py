"""Dates and times that came as text, as a CSV reader leaves them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))}
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|:|,? +){_CLOCK} ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?"
_WEEKDAY, _YEAR = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", r"(?P<year>[1-9]\d{3})"
_NAME, _DAY = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_EITHER = r"(?P<one>\d\d?)(?P<mark>[-/.])(?P<other>\d\d?)(?P=mark)"  # a day and a month, in some order
_DATES = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"{_EITHER}(?P<year>[1-9]\d{{3}}|(?<=/)\d\d)",  # 1.2.10 is rather a version
        rf"{_DAY}[-/ ]?{_NAME}[-/, ]*(?P<year>[1-9]\d{{3}}|\d\d)",
        rf"{_NAME}[-/ ]{_DAY}[-/, ]+{_YEAR}",
        rf"{_NAME}[-/, ]+{_YEAR}",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2])",
    )
]
_TIME_OF_DAY = re.compile(_CLOCK)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.+Z-]+)?")
_HAS_VALUE = re.compile("[1-9]|^0?0:00")  # unlike "", "N/A", "unknown" and "0000-00-00"
_EPOCH = datetime.datetime(1970, 1, 1)
_SAMPLE, _MOST = 100, 0.9
FEW_VALUES = 32  # so few can serve as categories, if it is unclear what else they are


def detect(values: Sequence[Any], name: str) -> tuple[str, bool | None] | None:
    """Whether these distinct values are a "datetime" or a "duration", and whether the day comes first."""
    sample = values[:: len(values) // _SAMPLE + 1]
    if not all(isinstance(value, str) for value in sample):
        return None
    texts = [text.strip().lower() for text in sample if _HAS_VALUE.search(text)]
    if 2 * len(texts) <= len(sample):
        return None
    if len(values) > FEW_VALUES and sum(bool(_TIME_OF_DAY.fullmatch(t)) for t in texts) > _MOST * len(texts):
        return "duration", None
    readable = [text for text in texts if any(_moment(text, order) is not None for order in (True, False))]
    if len(readable) <= _MOST * len(texts):
        return None
    if all(_moment(text, None) is not None for text in readable):
        return "datetime", None
    either = [text for text in map(str, values) if _moment(text, None) is None]
    day_first, month_first = (sum(_moment(t, order) is not None for t in either) for order in (True, False))
    if day_first != month_first:
        return "datetime", day_first > month_first
    if len(values) <= FEW_VALUES:
        return None
    raise ValueError(
        f"Column {name!r} holds dates as text, such as {either[0]!r}, which do not show whether the day or "
        "the month comes first. Convert it to datetimes, or list it among the categorical features."
    )


def seconds(values: Sequence[Any], kind: str, day_first: bool | None, name: str) -> np.ndarray:
    """Each text in seconds, since 1970 in UTC for a datetime. One that holds no value is NaN."""
    found = []
    for text in map(str, values):
        value = _moment(text, day_first) if kind == "datetime" else _duration(text)
        if value is None and _HAS_VALUE.search(text):
            raise ValueError(
                f"Column {name!r} is read as a {kind}, but holds the text {text!r}. Correct that value, or "
                "convert the column yourself. To fit on its values as categories, list it among the "
                "categorical features."
            )
        found.append(value)
    return np.array(found, np.float64)


def _duration(text: str) -> float | None:
    match = _TIME_OF_DAY.fullmatch(text.strip().lower())
    return None if match is None else _clock(match.groupdict()).total_seconds()


def _clock(parts: dict[str, Any]) -> datetime.timedelta:
    hour, second = int(parts["hour"] or 0), float((parts["second"] or "0").replace(",", "."))
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    return datetime.timedelta(hours=hour, minutes=int(parts["minute"] or 0), seconds=second)


def _moment(text: str, day_first: bool | None) -> float | None:
    """None if it is no date, or if it needs the order of day and month, and that is None."""
    try:
        if _ISO.fullmatch(text):  # the common case, ten times as fast
            moment = datetime.datetime.fromisoformat(text)
            return (
                moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or _EPOCH - _EPOCH)
            ).total_seconds()
        match = next(filter(None, (date.fullmatch(text.strip().lower()) for date in _DATES)), None)
        if match is None or (day_first is None and "one" in match.groupdict()):
            return None
        parts = match.groupdict()
        if "one" in parts:
            parts["day"], parts["month"] = (parts["one"], parts["other"])[:: 1 if day_first else -1]
        year, month = int(parts["year"]), _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
        if year < 100:
            year += 1900 if year >= 69 else 2000  # as in POSIX
        date = datetime.datetime(year, month, int(parts.get("day", 1)))
    except ValueError:
        return None
    zone = datetime.timedelta(hours=int(parts["zone"] or 0), minutes=int(parts["zone_minute"] or 0))
    return (date - _EPOCH + _clock(parts) + (zone if parts["sign"] == "-" else -zone)).total_seconds()
