"""From a file, however it was saved, to numbers, dates and categories."""

import gzip
from decimal import Decimal
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

from compat_tests.compare._files import N_ROWS, assert_reads_as, saved


def grouped(frame, marks):
    text = frame[["price", "count", "y"]].map(
        lambda value: f"{value:,}".translate(str.maketrans(",.", marks))
    )
    return frame.assign(**text)


def totals(frame):
    return "," + ",".join(f"{value:.2f}" for value in frame[["price", "count", "y"]].sum()) + "\n"


SAVINGS = {
    "clean": saved,
    "semicolons": lambda frame: saved(frame, sep=";"),
    "tabs": lambda frame: saved(frame, sep="\t"),
    "CRLF": lambda frame: saved(frame, lineterminator="\r\n"),
    "mixed line ends": lambda frame: saved(frame).replace("\n", "\r\n", 9),
    "byte-order mark": lambda frame: "\ufeff" + saved(frame),
    "empty rows": lambda frame: "\n" + saved(frame).replace("\n", "\n\n,,,\n  \n", 3) + "\n\n",
    "title": lambda frame: "Sales in 2024\n\n" + saved(frame),
    "title with a comma": lambda frame: "Sales, by city\n" + saved(frame, sep=";"),
    "title that lists the target": lambda frame: "Sales by a, b, c, y, z\n" + saved(frame),
    "padded title": lambda frame: "Sales in 2024,,,\n,,,\n" + saved(frame),
    "decimal commas": lambda frame: saved(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: saved(frame, decimal=","),
    "tabs and decimal commas": lambda frame: saved(frame, sep="\t", decimal=","),
    "all at once": lambda frame: (
        "\ufeffTitle\r\n\r\n" + saved(frame, sep=";", decimal=",", lineterminator="\r\n")
    ),
    "thousands commas": lambda frame: saved(grouped(frame, ",.")),
    "thousands points": lambda frame: saved(grouped(frame, ".,"), sep=";"),
    "spaces": lambda frame: saved(frame).replace(",", " , "),
    "trailing separator": lambda frame: saved(frame).replace("\n", ",\n"),
    "totals": lambda frame: saved(frame) + "Total,1,2,3\n",
    "totals and a footnote": lambda frame: saved(frame) + "Total,1,2,3\n\nSource: our shops\n",
    "a row of units": lambda frame: saved(frame).replace("\n", "\n,EUR,pieces,\n", 1),
    "units for the target too": lambda frame: saved(frame).replace("\n", "\n,EUR,m2,t\n", 1),
    "footnotes under the target": lambda frame: (
        saved(frame[["y", "city", "price", "count"]]) + "\nSource: our shops in 2024\n* provisional\n"
    ),
    "no-break spaces": lambda frame: saved(frame).replace(" ", "\u00a0", 1),
    "detached accents": lambda frame: saved(frame).replace("\u00e3", "a\u0303", 3),
    "thousands spaces": lambda frame: saved(grouped(frame, "\u202f,"), sep=";"),
    "old Mac line ends": lambda frame: saved(frame, lineterminator="\r"),
    "a byte-order mark before quotes": lambda frame: "\ufeff" + saved(frame, quoting=1),
    "Excel's separator line": lambda frame: "sep=;\n" + saved(frame, sep=";"),
    "wrapped names": lambda frame: saved(frame.rename(columns={"price": "price\r\n", "y": "\ny"})),
    "thousands apostrophes": lambda frame: saved(grouped(frame, "'."), sep=";"),
    "currency": lambda frame: saved(frame.assign(price=frame["price"].map("${:,.2f}".format))),
    "an accountant's minus": lambda frame: saved(
        frame.assign(count=frame["count"].map(lambda n: f"({-n})" if n < 0 else n))
    ),
    "the header on each page": lambda frame: saved(frame[:25]) + saved(frame[25:]),
    "totals without a label": lambda frame: saved(frame) + totals(frame),
    "totals on top": lambda frame: saved(frame).replace("\n", "\n" + totals(frame), 1),
    "totals in another language": lambda frame: saved(frame) + "Yhteensä" + totals(frame),
    "totals and averages": lambda frame: saved(frame) + "Total,1,2,3\nAverage,1,2,3\n",
    "subtotals": lambda frame: (
        f"{saved(frame[:25])}North Total{totals(frame[:25])}{saved(frame[25:], header=False)}"
        f"South Total{totals(frame[25:])}Grand Total{totals(frame)}"
    ),
    "letter cases": lambda frame: (
        saved(frame).replace("Paris", "PARIS", 3).replace("New York", "new york", 2)
    ),
    "row labels": lambda frame: frame.to_csv(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_reads_as_the_clean_one_however_it_was_saved(read, frame, saving):
    assert_reads_as(read(SAVINGS[saving](frame)), frame)


def test_a_value_that_spells_the_targets_name_does_not_make_its_row_the_header(read, frame):
    frame = frame.assign(city=["n", "Y"] * 30)
    assert_reads_as(read(frame.to_csv()), frame)


def test_a_column_is_found_in_any_letter_case_but_an_exact_name_comes_first(read, frame):
    assert read(frame, target="PRICE", drop=["City"]).target == "price"
    assert list(read(frame.rename(columns={"count": "Y"})).sample.X) == ["city", "price", "Y"]


@pytest.mark.parametrize("column", ["price", "city", "y"])
def test_a_spreadsheets_error_is_named_though_the_column_has_few_values(read, frame, column):
    frame = frame.assign(**{column: [1, 2] * 29 + [1, "#DIV/0!"]})
    with pytest.raises(ValueError, match="row 61 holds '#DIV/0!', a spreadsheet's error"):
        read(frame)
    assert not read(frame, missing=["#div/0!"]).sample.X.eq("#DIV/0!").any(axis=None)


def test_codes_keep_their_leading_zeros_but_one_padded_number_is_a_number(read, frame):
    X = read(frame.assign(code=["007", "7", "70"] * 20, n=["007", *range(1, 60)])).sample.X
    assert (X["code"][:3].tolist(), X["n"][0]) == (["007", "7", "70"], 7)


def test_a_footnote_does_not_make_the_first_column_text(read, frame):
    problem = read(saved(frame[["price", "y"]]) + "Source: our shops\n")
    np.testing.assert_array_equal(problem.sample.X["price"], frame["price"])


def test_decimal_commas_do_not_pass_for_separators_when_every_column_has_them(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(N_ROWS, 4)), columns=list("abcy"))
    problem = read(saved(frame, sep=";", decimal=","))
    np.testing.assert_array_equal(problem.sample.X, frame[list("abc")])


def test_parquet_reads_as_csv_and_leaves_nested_columns_out(read, frame):
    problem = read(frame.assign(tags=[[1, 2]] * N_ROWS).to_parquet(), name="table.PARQUET")
    assert_reads_as(problem, frame)
    assert "'tags'" in problem.notes[0]


def test_a_path_is_never_a_pattern_or_a_partition(read, frame, tmp_path):
    (tmp_path / "year=2024").mkdir()
    (tmp_path / "year=2024" / "it's1.csv").write_text("another,file\n")
    assert_reads_as(read(frame, name="year=2024/it's[1].csv"), frame)


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "mac-roman", "utf-16"])
def test_another_encoding_is_named_as_the_cause_and_can_be_given(read, frame, encoding):
    content = saved(frame).encode(encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read(content)
    assert_reads_as(read(content, encoding=encoding), frame)


@pytest.mark.parametrize("title", ["", "Sales,2024\n"])
@pytest.mark.parametrize("typed", ["PRICES", "prcie"])
def test_a_mistyped_target_gets_the_nearest_name(read, frame, typed, title):
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        read(title + saved(frame), target=typed)


@pytest.mark.parametrize("cell", ["about 12", "12 kg"])
def test_a_flaw_in_a_number_column_is_named_by_row_and_value(read, frame, cell):
    frame = frame.astype({"price": object})
    frame.loc[6, "price"] = cell
    with pytest.raises(ValueError, match=f"'price' looks numeric, but row 8 holds '{cell}'"):
        read(frame)
    assert read(frame, categorical=["price"]).sample.categorical == (0, 1)
    assert "price" not in read(frame, drop=["price"]).sample.X


def test_a_common_word_does_not_hide_a_number_column(read, frame):
    with pytest.raises(ValueError, match="'price' looks numeric, but row 2 holds 'unknown'"):
        read(frame.assign(price=["unknown"] * 35 + list(frame["price"][35:])))


def test_parquet_types_become_numbers_or_categories(read, frame):
    days = pd.date_range("1970-01-02", periods=N_ROWS, tz="UTC")
    columns = {
        "zoned": days.tz_convert("Asia/Tokyo"),
        "date": days.date,
        "decimal": [Decimal(day + 1) for day in range(N_ROWS)],
        "gappy": pd.array([None, *range(2, N_ROWS + 1)], "Int64"),
        "flag": pd.array([None, True, False] * 20, "boolean"),
        "level": pd.Categorical([None, 7, 8] * 20),
        "y": pd.array([None, True, False] * 20, "boolean"),
    }
    sample = read(pd.DataFrame(columns).to_parquet(), name="table.parquet").sample
    assert sample.X.iloc[0].tolist() == [2, 2, 2, 2, 1, "7"]
    assert (sample.categorical, sample.y[:2].tolist()) == ((5,), [1, 0])


def test_a_few_levels_that_are_mostly_numbers_are_categories_with_a_note(read, frame):
    problem = read(frame.assign(doors=["2", "3", "4", "more"] * 15))
    assert problem.sample.categorical == (0, 3)
    assert "'doors' looks numeric" in problem.notes[0]


@pytest.mark.parametrize("levels", [["<1", ">20"], ["65+"], ["V57", "E885.1"]])
def test_codes_and_open_ends_among_numbered_levels_are_categories_but_one_slip_is_named(read, levels):
    frame = pd.DataFrame({"x": np.resize([*levels, *map(str, range(1, 30))], 400), "y": np.arange(400) / 2})
    problem = read(frame)
    assert problem.sample.X["x"].tolist() == frame["x"].tolist()
    assert "read as categories" in problem.notes[0]
    with pytest.raises(ValueError, match="'x' looks numeric, but row 2 holds"):
        read(frame.assign(x=[levels[0], *np.arange(399) % 30]))


def test_a_flaw_in_the_first_rows_target_is_not_taken_for_a_unit(read, frame):
    with pytest.raises(ValueError, match="'y' looks numeric, but row 2 holds 'about 3'"):
        read(frame.assign(y=["about 3", *frame["y"][1:]]))


def test_an_ambiguous_comma_is_asked_about(read):
    frame = pd.DataFrame({"x": [f"{1 + row},500" for row in range(N_ROWS)], "y": ["a", "b"] * 30})
    with pytest.raises(ValueError, match="--decimal"):
        read(frame)
    assert [read(frame, decimal=mark).sample.X["x"][0] for mark in ",."] == [1.5, 1500]


def test_missing_markers_and_infinities_are_missing_numbers(read, frame):
    frame = frame.astype({"price": object})
    frame.loc[:4, "price"] = ["", "NA", "?", "null", "-inf"]
    assert read(frame).sample.X["price"].isna().tolist() == [True] * 5 + [False] * 55


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d %b %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%y",
        "%d.%m.%y %H:%M",
        "%d-%b-%y",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_become_days(read, frame, form):
    dates = pd.date_range("1970-01-02", periods=N_ROWS).strftime(form)
    np.testing.assert_array_equal(read(frame.assign(day=dates)).sample.X["day"], 1 + np.arange(N_ROWS))


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("%b %Y", "M"),
        ("%B %Y", "M"),
        ("%b-%y", "M"),
        ("%m/%Y", "M"),
        ("%YQ%q", "Q"),
        ("%Y-Q%q", "Q"),
        ("%G-W%V", "W"),
    ],
)
def test_a_period_becomes_its_first_day(read, frame, form, step):
    periods = pd.period_range("1971-01-04", periods=N_ROWS, freq=step)
    text = (periods if step == "Q" else periods.start_time).strftime(form)
    X = read(frame.assign(period=text), time="period").sample.X
    np.testing.assert_array_equal(X["period"], (periods.start_time - pd.Timestamp(0)).days)


def test_a_sheets_numbers_are_not_read_by_the_marks_of_its_text(read):
    content = BytesIO()
    pd.DataFrame({"x": [1.125, 2.375] * 30, "typed": ["1,5", "2,5"] * 30, "y": range(60)}).to_excel(content)
    assert read(content.getvalue(), name="table.xlsx").sample.X.iloc[0].tolist() == [1.125, 1.5]


def test_dates_that_fit_either_order_are_refused(read, frame):
    frame = frame.assign(day=["01/02/1970", "03/04/1970"] * 30)
    with pytest.raises(ValueError, match="Pass --date-format '%d/%m/%Y' or"):
        read(frame)
    assert [read(frame, date_format=form).sample.X["day"][0] for form in ("%d/%m/%Y", "%m/%d/%Y")] == [31, 1]


def test_one_odd_date_is_named_and_does_not_turn_the_column_into_text(read, frame):
    days = list(pd.date_range("2024", periods=N_ROWS).strftime("%Y-%m-%d"))
    with pytest.raises(ValueError, match="'day' holds dates, but row 2 has 'soon'"):
        read(frame.assign(day=["soon", *days[1:]]))


def test_times_of_day_are_numbers_and_versions_are_not_dates(read, frame):
    X = read(frame.assign(at=["6:00", "18:00:00"] * 30, version=["1.2.10", "2.1.11"] * 30)).sample.X
    assert (X["at"][:2].tolist(), X["version"][0]) == ([0.25, 0.75], "1.2.10")


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["900", "1.040", "2.293"], ";", [900, 1040, 2293]),
        (["900", "1,040", "2,293"], ",", [900, 1040, 2293]),
        (["900", "1.041", "2.293"], ",", [900, 1.041, 2.293]),
        (["9.000", "1.040", "2.293"], ",", [9, 1.04, 2.293]),
        (["0.900", "1.040", "2.293"], ";", [0.9, 1.04, 2.293]),
        (["9.000", "1.040", "2.293"], ";", None),
        (["900", "1.040", "2.293"], ",", None),
    ],
)
def test_a_mark_before_three_digits_is_settled_by_evidence_or_asked_about(read, cells, separator, expected):
    content = saved(pd.DataFrame({"x": cells * 20, "y": ["a", "b"] * 30}), sep=separator)
    if expected:
        assert read(content).sample.X["x"][:3].tolist() == expected
    else:
        with pytest.raises(ValueError, match=r"'x', row .* --decimal"):
            read(content)


def test_quotes_inside_a_cell_lose_no_row(read, frame):
    problem = read(saved(frame).replace("\nParis", '\n"Old" Paris', 2).replace("New York", 'New "York', 1))
    np.testing.assert_array_equal(problem.sample.y, frame["y"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["no", "yes", "No", "YES", "no", "yes"], ["no", "yes"]), (["AA", "Aa", "aa"], ["AA", "Aa", "aa"])],
)
def test_letter_case_makes_no_class_of_a_word_but_may_of_a_code(read, frame, labels, classes):
    assert read(frame.assign(y=np.resize(labels, N_ROWS))).classes == classes


def test_a_brand_named_total_and_a_large_last_row_are_data(read, frame):
    frame = frame.assign(city=["Shell", "Total"] * 30)
    frame.loc[N_ROWS - 1, ["price", "count", "y"]] = [10**6, 10**6, 10**3]
    assert_reads_as(read(frame), frame)


def test_a_short_row_is_named(read, frame):
    problem = read(saved(frame[["y", "price", "count"]]) + "1.5,7\n")
    assert "fewer fields than the header: 1, from row 62" in problem.notes[0]


def test_a_gzipped_file_reads_alike(read, frame):
    assert_reads_as(read(gzip.compress(saved(frame).encode()), name="table.csv.gz"), frame)


def test_a_workbook_is_read_from_the_sheet_that_has_the_target(read, frame):
    content, days = BytesIO(), pd.date_range("1970-01-02", periods=N_ROWS)
    with pd.ExcelWriter(content) as workbook:
        pd.DataFrame({"about": ["Sales"], "by": ["us"]}).to_excel(workbook, sheet_name="Cover", index=False)
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        frame.assign(day=days)[:30].to_excel(workbook, sheet_name="Old", index=False, columns=["day", "y"])
    problem = read(content.getvalue(), name="table.xlsx")
    assert_reads_as(problem, frame)
    assert "'Data'" in problem.notes[0]
    assert read(content.getvalue(), name="table.xlsx", sheet="Old").sample.X["day"].tolist() == [
        *range(1, 31)
    ]
    with pytest.raises(ValueError, match="The sheets are 'Cover', 'Data', 'Old'"):
        read(content.getvalue(), name="table.xlsx", sheet="New")


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, frame, name):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read(frame, name=name)
