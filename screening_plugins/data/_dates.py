"""The one reader of dates and times that came as text."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))}
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_TIME = rf"(?:(?:t|:|,? +){_CLOCK} ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?"
_WEEKDAY, _YEAR = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", r"(?P<year>[1-9]\d{3})"
_NAME, _DAY = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_EITHER = r"(?P<one>\d\d?)(?P<mark>[-/. ])(?P<other>\d\d?)(?P=mark)"  # a day and a month, in some order
_DATES = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"{_EITHER}(?P<year>[1-9]\d{{3}}|(?:(?<=[-/])|(?<=\d\d\.\d\d\.))\d\d)",  # 1.2.10 is a version
        rf"{_DAY}[-/ ]?{_NAME}[-/, ]*(?P<year>[1-9]\d{{3}}|\d\d)",
        rf"{_NAME}[-/ ]{_DAY}[-/, ]+{_YEAR}",
        rf"{_NAME}[-/, ]+{_YEAR}",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2])",
        r"(?P<month>0?[1-9]|1[0-2])/(?P<year>(?:19|20)\d\d)",
        rf"{_NAME}-(?P<year>\d\d)",
        rf"{_YEAR}[- ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]{_YEAR}",
    )
]
_TIME_OF_DAY = re.compile(_CLOCK)
_ISO = re.compile(r"(?:\d{4}-(?:\d\d-\d\d|W\d\d(?:-\d)?)|\d{8}(?=T))(?:(?:T| \d\d:)[\d:.+Z-]+)?")
_SHORT_ISO = re.compile(r"\d\d-\d\d?-\d\d?(?!\d)")
_HAS_VALUE = re.compile("[1-9]|^0?0:00")  # unlike "", "N/A", "unknown" and "0000-00-00"
_EPOCH = datetime.datetime(1970, 1, 1)
_SAMPLE = 100


class DateStyle(NamedTuple):
    """How a column writes its times."""

    kind: str  # "datetime" or "duration"
    day_first: bool | None = None  # None if that does not matter, or is unclear
    unclear: str | None = None  # an example, if the values fit several orders of day, month and year

    def seconds(self, values: Sequence[Any]) -> np.ndarray:
        """Since 1970 in UTC, for a datetime. A text that cannot be read is NaN."""
        if self.kind == "duration":
            return np.array([_duration(str(value)) for value in values], np.float64)
        return np.array([_moment(str(value), self.day_first) for value in values], np.float64)


def detect(values: Sequence[Any], least_share: float = 0.9) -> DateStyle | None:
    """The style of these distinct values, if more than `least_share` of them are times."""
    sample = values[:: len(values) // _SAMPLE + 1]
    if not all(isinstance(value, str) for value in sample):
        return None
    texts = [text for text in sample if _HAS_VALUE.search(text)]
    if 2 * len(texts) <= len(sample):
        return None
    if sum(_duration(text) is not None for text in texts) > least_share * len(texts):
        return DateStyle("duration")
    readable = [text for text in texts if any(_fits(text))]
    if len(readable) <= least_share * len(texts):
        return None
    if all(_moment(text, None) is not None for text in readable):
        return DateStyle("datetime")
    either = [text for text in map(str, values) if _moment(text, None) is None]
    day_first, month_first, year_first = map(sum, zip(*map(_fits, either), strict=True))
    if day_first == month_first or year_first >= max(day_first, month_first):
        return DateStyle("datetime", unclear=either[0])
    return DateStyle("datetime", day_first > month_first)


def _fits(text: str) -> tuple[bool, bool, bool]:
    """Whether it is a date with the day first, with the month first, and with a short year first."""
    year_first = _moment("20" + text, None) if _SHORT_ISO.match(text) else None
    return _moment(text, True) is not None, _moment(text, False) is not None, year_first is not None


def seconds(values: Sequence[Any], style: DateStyle, name: str) -> np.ndarray:
    """A column of X. Only a text that holds no value may be missing."""
    found = style.seconds(values)
    for text in (str(values[index]) for index in np.flatnonzero(np.isnan(found)).tolist()):
        if _HAS_VALUE.search(text):
            raise ValueError(
                f"Column {name!r} is read as a {style.kind}, but holds the text {text!r}. Correct that "
                "value, or convert the column yourself. To fit on its values as categories, list it among "
                "the categorical features."
            )
    return found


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
        if _ISO.fullmatch(text := text.strip()):  # the common case, ten times as fast
            moment = datetime.datetime.fromisoformat(text)
            return (
                moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or _EPOCH - _EPOCH)
            ).total_seconds()
        match = next(filter(None, (date.fullmatch(text.lower()) for date in _DATES)), None)
        if match is None or (day_first is None and "one" in match.groupdict()):
            return None
        parts = match.groupdict()
        if "one" in parts:
            parts["day"], parts["month"] = (parts["one"], parts["other"])[:: 1 if day_first else -1]
        if "quarter" in parts:
            parts["month"] = 3 * int(parts["quarter"]) - 2
        year, month = int(parts["year"]), _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
        if year < 100:
            year += 1900 if year >= 69 else 2000  # as in POSIX
        date = datetime.datetime(year, month, int(parts.get("day", 1)))
    except ValueError:
        return None
    zone = datetime.timedelta(hours=int(parts["zone"] or 0), minutes=int(parts["zone_minute"] or 0))
    return (date - _EPOCH + _clock(parts) + (zone if parts["sign"] == "-" else -zone)).total_seconds()
