"""Dates that come as text, periods or times of day are read as time, not as categories."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_plugins.data import Schema, read_like, read_table
from screening_plugins.data._units import Units
from screening_plugins.data.files._dates import read_dates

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
        *("%m/%Y", "%b-%y", "%d.%m.%y", "%m-%d-%y", "%Y%m%dT%H%M%S", "%G-W%V-%u"),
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


@pytest.mark.parametrize(
    ("texts", "days"),
    [
        (["2024Q1", "2023-Q4", "Q2 2024"], ["2024-01-01", "2023-10-01", "2024-04-01"]),
        (["3rd March 2024", "21st Jan 2024", "April 2nd, 2024"], ["2024-03-03", "2024-01-21", "2024-04-02"]),
        (["2024-W05", "2023-W52", "2025-W01"], ["2024-01-29", "2023-12-25", "2024-12-30"]),
        (["01/03/2024", "13/02/2024", "02/04/2024"], ["2024-03-01", "2024-02-13", "2024-04-02"]),
    ],
)
def test_a_column_the_time_argument_and_the_command_read_alike(texts, days):
    assert_array_equal(seconds(texts), seconds(pd.to_datetime(days)))
    assert Units.read(3, time=texts).periods.tolist() == [1, 0, 2]
    assert read_dates(pd.Series(texts), None)[0].tolist() == pd.to_datetime(days, utc=True).tolist()


def test_a_model_that_took_quarters_for_categories_still_does():
    schema = Schema(1, ("when",), {0: ("2024Q1", "2024Q2")})
    assert read_like(frame(["2024Q2", "2024Q3"]), schema).column(0).tolist() == [1, -1]


def test_a_short_year_that_may_come_first_is_not_guessed():
    with pytest.raises(ValueError, match="day or the month"):
        read_table(frame(MOMENTS.strftime("%y-%m-%d")))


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
