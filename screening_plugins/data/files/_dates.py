"""Reads a column of text as dates or as times of day."""

import pandas as pd

from screening_plugins.data._dates import DateStyle, detect

from ._locale import Notation

LEAST_SHARE = 0.5  # A column with more dates than this is one of dates, and its other values are slips.


def first_in(style: DateStyle | None) -> str:
    return {True: "day", False: "month", None: ""}[style.day_first if style else None]


def read_dates(
    values: pd.Series, date_format: str | None, first: str = ""
) -> tuple[pd.Series, Notation] | None:
    """Where the values fit both orders of day and month, `date_format` decides, and then `first`."""
    if date_format:
        first = {"%d": "day", "%m": "month"}.get(date_format[:2], first)
        dates = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
        if dates.notna().all():
            return dates, Notation(first=first)
    texts = values.tolist()
    if (style := detect(texts, LEAST_SHARE)) is None:
        return None
    if style.unclear and first:
        style = style._replace(day_first=first == "day")
    elif style.unclear:
        raise ValueError(
            f"In column {values.name!r}, row {values.index[texts.index(style.unclear)]}, {style.unclear!r} "
            "does not show the order of day, month and year. Pass --date-format '%d/%m/%Y' or '%m/%d/%Y', or "
            "another pattern that fits."
        )
    microseconds = (1e6 * pd.Series(style.seconds(texts), values.index)).round()
    if len(unread := values[microseconds.isna()]):
        if style.kind == "duration":
            return None
        raise ValueError(
            f"Column {values.name!r} holds dates, but row {unread.index[0]} has {unread.iloc[0]!r}. "
            "Write them all in one way, or name the value in --missing, or the column in --categorical."
        )
    times = microseconds.astype("int64")
    if style.kind == "duration":
        return times.astype("m8[us]"), Notation()
    return times.astype("M8[us]").dt.tz_localize("UTC"), Notation(first=first_in(style))
