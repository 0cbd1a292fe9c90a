"""Reads a column of text as dates or as times of day."""

import pandas as pd

from screening_plugins.data._dates import detect

from ._errors import InputError

LEAST_SHARE = 0.5  # A column with more dates than this is one of dates, and its other values are slips.


def read_dates(values: pd.Series, date_format: str | None) -> pd.Series | None:
    if date_format:
        dates = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
        if dates.notna().all():
            return dates
    texts = values.tolist()
    if (style := detect(texts, LEAST_SHARE)) is None:
        return None
    if style.unclear and date_format and date_format.startswith(("%d", "%m")):
        style = style._replace(day_first=date_format.startswith("%d"))
    elif style.unclear:
        raise InputError(
            f"In column {values.name!r}, row {values.index[texts.index(style.unclear)]}, {style.unclear!r} "
            "does not show the order of day, month and year. Pass --date-format '%d/%m/%Y' or '%m/%d/%Y', or "
            "another pattern that fits."
        )
    microseconds = (1e6 * pd.Series(style.seconds(texts), values.index)).round()
    if len(unread := values[microseconds.isna()]):
        if style.kind == "duration":
            return None
        raise InputError(
            f"Column {values.name!r} holds dates, but row {unread.index[0]} has {unread.iloc[0]!r}. "
            "Write them all in one way, or name the column in --categorical or --drop."
        )
    times = microseconds.astype("int64")
    return (
        times.astype("m8[us]") if style.kind == "duration" else times.astype("M8[us]").dt.tz_localize("UTC")
    )
