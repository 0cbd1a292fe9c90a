"""Dates that come as text, periods or times of day are read as time, not as categories."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_plugins.data import Schema, read_like, read_table

MOMENTS = pd.Timestamp("1998") + pd.to_timedelta(np.random.default_rng(0).integers(0, 3e14, 300), "us")


def frame(values):
    return pd.DataFrame({"when": values})


def seconds(moments):
    return read_table(frame(moments)).column(0)


@pytest.mark.parametrize(
    "style",
    [
        *(
            "%Y-%m-%d",
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%d %H:%M:%S+05:30",
            "%Y/%m/%d %H:%M",
        ),
        *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y"),
        *("%a, %d %b %Y %H:%M:%S -0800", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m", "%b %Y"),
    ],
)
def test_text_gives_the_seconds_that_pandas_parses(style):
    text = MOMENTS.strftime(style)
    known = style.replace("+05:30", "%z").replace("-0800", "%z")
    expected = seconds(pd.to_datetime(text, format=known, utc=True))
    table = read_table(frame(text))
    assert_allclose(table.column(0), expected, rtol=0, atol=1e-6)
    schema = Schema.from_json(table.schema.to_json())
    for row in range(8):  # alone, a row may not show the order of day and month
        assert_array_equal(
            read_like(pl.DataFrame({"when": [text[row]]}), schema).column(0), table.column(0)[row]
        )


def test_text_and_datetimes_stand_in_for_each_other():
    text = MOMENTS.strftime("%Y-%m-%d %H:%M:%S.%f")
    for first, second in (text, MOMENTS), (MOMENTS, text):
        found = read_like(frame(second), read_table(frame(first)).schema).column(0)
        assert_allclose(found, seconds(MOMENTS), rtol=0, atol=1e-6)


def test_placeholders_are_missing_and_broken_dates_are_named():
    days = MOMENTS.strftime("%Y-%m-%d").tolist()
    assert (
        np.isnan(seconds([*days, "", "unknown", "0000-00-00", None])).tolist() == [False] * 300 + [True] * 4
    )
    with pytest.raises(ValueError, match=r"'when'.*'2021-02-30'"):
        read_table(frame([*days, "2021-02-30"]))


def test_an_unknown_order_of_day_and_month_is_not_guessed():
    X = frame(MOMENTS[MOMENTS.day <= 12].strftime("%d/%m/%Y"))
    with pytest.raises(ValueError, match=r"'when'.*day or the month"):
        read_table(X)
    assert read_table(X, categorical=["when"]).schema.is_categorical(0)


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "1.3.11", "2.1.20"],
        ["10-14", "15-19"],
        ["2011-12", "2012-13", "2013-14"],
        ["may", "june"],
        ["12:30", "13:45"],
        ["01/02/2020", "01/03/2020"],
        ["555-12-3456", "078-05-1120"],
        ["a", "b", "c", "2020-01-01"],
        pd.Categorical(["2020-01-01", "2020-02-01"]),
    ],
)
def test_other_text_stays_categorical(values):
    assert read_table(frame(values)).schema.is_categorical(0)


def test_periods_are_their_start_and_times_of_day_are_durations():
    months = MOMENTS.to_period("M")
    for values in months, months.astype(object):
        assert_array_equal(seconds(values), seconds(months.start_time))
    whole = MOMENTS.floor("s")
    for values in whole.time, whole.strftime("%H:%M:%S"):
        assert_array_equal(seconds(values), seconds(whole - whole.normalize()))
    assert_array_equal(read_table(pl.DataFrame({"at": [datetime.time(1), None]})).column(0), [3600, np.nan])
