"""Reads a column of text as dates or as times of day."""

import re
import warnings
from contextlib import suppress
from datetime import datetime

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ._errors import InputError

CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?"
# With points, only the padded form: 1.2.10 is a version.
SHORT_YEAR = re.compile(r"^(\d\d?[/ -](?:\d\d?|[A-Za-z]{3,9})[/ -]|\d\d\.\d\d\.)(\d\d)(?= |$)")
HALF_DAY = re.compile(r"(.+) \d\d?:\d\d(:\d\d)? [AP]M")
QUARTER, WEEK = r"[0-9]{4}[ -]?Q[1-4]", r"[0-9]{4}-W[0-9]{2}"
MONTHS = ("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%m/%Y")
EXAMPLES = 10


def _formats(example: str) -> set[str]:
    """Each way to read one date."""
    # pandas guesses neither of these.
    if clock := HALF_DAY.fullmatch(example):
        return {f"{form} %I:%M{':%S' if clock[2] else ''} %p" for form in _formats(clock[1])}
    for form in MONTHS:
        with suppress(ValueError):
            datetime.strptime(example, form)
            return {form}
    widened = SHORT_YEAR.sub(r"\g<1>2024", example)
    with warnings.catch_warnings(action="ignore"):  # pandas warns whenever it overrules `dayfirst`
        guesses = {guess_datetime_format(widened, dayfirst=first) for first in (False, True)}
    # A leading year is always followed by the month.
    formats = {form for form in guesses if form and "%Y" in form and not re.match("%Y.?%d", form)} - {"%Y"}
    if widened == example:
        return formats
    leading_year = {re.sub("^%[dm]-%[dm]-%Y", "%y-%m-%d", form) for form in formats}
    return {form.replace("%Y", "%y") for form in formats | leading_year}


def _parse(values: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(values, format=form, errors="coerce", utc=True)


def read_dates(values: pd.Series, date_format: str | None) -> pd.Series | None:
    if values.str.fullmatch(CLOCK).all():
        return pd.to_timedelta(values.where(values.str.count(":") == 2, values + ":00"))
    if values.str.fullmatch(QUARTER).all():
        first_months = (3 * values.str[-1].astype(int) - 2).astype(str)
        return _parse(values.str[:4].astype(str) + "-" + first_months, "%Y-%m")
    if values.str.fullmatch(WEEK).all() and (mondays := _parse(values + "-1", "%G-W%V-%u")).notna().all():
        return mondays
    if date_format and (dates := _parse(values, date_format)).notna().all():
        return dates
    formats = set().union(*map(_formats, values.iloc[:: 1 + len(values) // EXAMPLES]))
    if not formats:
        return None
    readings = {form: _parse(values, form) for form in ("ISO8601", *sorted(formats))}
    best, *others = sorted(readings, key=lambda form: readings[form].isna().sum())
    unread = values[readings[best].isna()]
    if len(unread) and pd.DataFrame(readings).notna().any(axis=1).mean() < 0.5:
        return None
    if len(unread):
        raise InputError(
            f"Column {values.name!r} holds dates, but row {unread.index[0]} has {unread.iloc[0]!r}. "
            "Write them all in one way, or name the column in --categorical or --drop."
        )
    for form in others:
        if readings[form].notna().all() and len(differing := values[readings[form] != readings[best]]):
            raise InputError(
                f"In column {values.name!r}, row {differing.index[0]}, {differing.iloc[0]!r} may start "
                f"with the day or the month. Pass --date-format {best!r} or --date-format {form!r}."
            )
    return readings[best]
