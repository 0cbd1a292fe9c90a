"""A second table is read as the first was, or refused by name."""

import re
import warnings
from zipfile import ZipFile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from compat_tests.compare._files import saved
from screening_plugins import ScreeningRegressor
from screening_plugins.compare import _second_table, load_sample, load_table
from screening_plugins.data.files import _grid, _reader
from screening_plugins.estimators._saved_host import count_days

RANDOM, N_ROWS = np.random.default_rng(0), 60
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 300, N_ROWS), "D")
CLEAN = pd.DataFrame(
    {
        "town": RANDOM.choice(["Lima", "São Paulo", "N/A"], N_ROWS),
        "zip": RANDOM.choice(["00501", "01234", "20095"], N_ROWS),
        "price": (3000 * RANDOM.random(N_ROWS)).round(2),
        "visits": RANDOM.integers(900, 5000, N_ROWS),
        "share": RANDOM.integers(2, 60, N_ROWS),
        "member": RANDOM.random(N_ROWS) < 0.5,
        "day": DAYS,
    }
)
WRITTEN = CLEAN.assign(
    price=CLEAN["price"].map("${:,.2f}".format),
    share=CLEAN["share"].map("{}%".format),
    day=DAYS.strftime("%d/%m/%Y"),
)
EXPECTED = CLEAN.assign(day=(DAYS - pd.Timestamp(0)).days).astype(
    dict.fromkeys(CLEAN, float) | dict.fromkeys(["town", "zip"], "category")
)
SERIALS = (DAYS - pd.Timestamp("1899-12-30")).days


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    path = tmp_path_factory.mktemp("first") / "first.csv"
    WRITTEN.assign(y=["no", "Yes"] * 30).to_csv(path, index=False)
    return load_sample(path, "y")


@pytest.fixture
def second(first, tmp_path):
    def read(content, sample=first, **options):
        (tmp_path / "second.csv").write_text(content, "utf-8")
        return sample.read(tmp_path / "second.csv", **options)

    return read


def assert_same(X, expected=EXPECTED):
    pd.testing.assert_frame_equal(X, expected.reset_index(drop=True), check_exact=True)


SAVINGS = {
    "as before": saved(WRITTEN),
    "without signs": saved(CLEAN),
    "other order, more columns": saved(WRITTEN.iloc[:, ::-1].assign(y="?", note="a, b")),
    "header in capitals": saved(WRITTEN.rename(columns=str.upper)),
    "values in capitals": saved(WRITTEN.assign(town=CLEAN["town"].str.upper())),
    "a full stop, wide letters": saved(WRITTEN).replace("Lima", "Lima.", 3).replace("Lima,", "\uff2cima,", 3),
    "another word for no value": saved(WRITTEN).replace("N/A", "", 3).replace("N/A", "null", 3),
    "leading zeros lost": saved(WRITTEN.astype({"zip": int})),
    "zeros kept by a formula": saved(WRITTEN.assign(zip=CLEAN["zip"].map('="{}"'.format))),
    "zeros kept by an apostrophe": saved(WRITTEN.assign(zip="'" + CLEAN["zip"])),
    "serial dates": saved(WRITTEN.assign(day=SERIALS)),
    "some serial dates": saved(WRITTEN.assign(day=[*SERIALS[:40], *WRITTEN["day"][40:]])),
    "month first": saved(WRITTEN.assign(day=DAYS.strftime("%m/%d/%Y"))),
    "fractions": saved(WRITTEN.assign(share=CLEAN["share"] / 100)),
    "flags as numbers": saved(WRITTEN.astype({"member": int})),
    "German": saved(CLEAN.assign(visits=CLEAN["visits"].map("{:_}".format)), sep=";", decimal=",").replace(
        "_", "."
    ),
    "title, units, footnotes": "Leads\n\n"
    + saved(WRITTEN).replace("\n", "\n,,USD,,%,,\n", 1)
    + "\nOur shops\nDraft\n",
    "dashes for units": saved(WRITTEN).replace("\n", "\n,,-,-,-,,\n", 1),
    "a labelled total": saved(WRITTEN) + "Total,,1,2,3,,\n",
    "a sum": saved(WRITTEN) + f",,{CLEAN['price'].sum():.2f},{CLEAN['visits'].sum()},,,\n",
}


def test_the_first_table_keeps_codes_as_text(first):
    assert_same(first.X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_second_file_gives_the_same_values_however_it_was_saved(second, saving):
    assert_same(second(SAVINGS[saving]))


def test_a_row_alone_is_read_as_among_the_others(second):
    """Alone, it cannot show the order of day and month, what its mark means, or the other categories."""
    rows = WRITTEN.assign(visits=CLEAN["visits"].map("{:,}".format))[DAYS.day <= 12][:4]
    for row in rows.index:
        assert_same(second(saved(rows.loc[[row]])), EXPECTED.loc[[row]])


FRAMES = {
    "text": lambda: WRITTEN.astype(str).set_axis([7] * N_ROWS),
    "typed": lambda: CLEAN,
    "objects": lambda: CLEAN.astype(object),
    "categories": lambda: WRITTEN.astype("category"),
    "as pandas reads it": lambda: WRITTEN.astype({"zip": int}).replace("N/A", np.nan),
    "serial dates": lambda: CLEAN.assign(day=SERIALS),
    "already read": lambda: EXPECTED,
    "polars": lambda: pl.from_pandas(WRITTEN),
    "a named index": lambda: CLEAN.set_index(["town", "day"]),
    "bytes": lambda: CLEAN.assign(town=CLEAN["town"].str.encode("utf-8")),
    "another column twice": lambda: pd.concat([CLEAN, *[CLEAN["town"].rename("note")] * 2], axis=1),
    "dicts": lambda: WRITTEN.to_dict("records"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_read_as_a_file_is(first, kind):
    assert_same(first.read(FRAMES[kind]()))


def test_one_row_may_be_a_series_or_a_dict(first):
    for row in WRITTEN.iloc[0], WRITTEN.iloc[0].to_dict():
        assert_same(first.read(row), EXPECTED[:1])


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("price", "#DIV/0!", "'price', row 3 holds '#DIV/0!'"),
        ("zip", "#REF!", "'zip', row 3 holds '#REF!'"),
        ("visits", "many", "'visits' held numbers in training, but row 3 holds 'many'"),
        ("day", "soon", "row 3 has 'soon'"),
        ("day", "2024", "row 3 has '2024'"),
        ("day", "99999", "'day' held dates in training, but row 3"),
    ],
)
def test_a_flawed_cell_is_named_and_can_be_declared_missing(second, column, value, cause):
    content = saved(WRITTEN.astype(object).assign(**{column: lambda f: f[column].mask(f.index == 1, value)}))
    with pytest.raises(ValueError, match=cause):
        second(content)
    assert np.flatnonzero(second(content, missing=value)[column] != EXPECTED[column]).tolist() == [1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(WRITTEN).replace("$", "€"), "They were in \\$"),
        (saved(WRITTEN.assign(share=0.4)), "percent or a fraction"),
        (saved(WRITTEN.rename(columns={"price": "cost"})), "lacks: 'price'. Its other columns are 'cost'"),
        (saved(WRITTEN.assign(Day=1).rename(columns={"day": "DAY"})), "Two columns are named 'day'"),
        (saved(WRITTEN.assign(visits=DAYS)), "'visits' held numbers"),
        (saved(WRITTEN.assign(day="soon")), "'day' held dates"),
        (saved(WRITTEN[:0]), "no rows"),
        (saved(WRITTEN.assign(visits=True)), "'visits' held numbers"),
        (saved(CLEAN.assign(note=["a"] * 58 + ["@", "b"])).replace("@", '"so'), "Row 60 opens a quote"),
    ],
)
def test_what_could_be_misread_is_refused(second, content, cause):
    with pytest.raises(ValueError, match=cause):
        second(content)


def test_rows_that_only_look_like_totals_or_units_are_kept(read, second):
    sample = read(pd.DataFrame({"n": range(60), "y": [0, 1] * 30})).sample
    assert second("n\n0\n1\n1\n0\n2\n", sample)["n"].tolist() == [0, 1, 1, 0, 2]
    assert len(second("id,n,more\nA1,-,\nA2,3,\nA3,,\n", sample)) == 3
    assert len(second("name,n\nAnn,-\nBob,3\nTotal Fitness,7\n", sample)) == 3


def test_a_fraction_among_whole_numbers_is_no_thousand(read, second):
    """As filling gaps with the mean leaves it."""
    sample = read(pd.DataFrame({"age": range(20, 80), "y": [0, 1] * 30})).sample
    assert second("age\n35.714\n40\n", sample)["age"].tolist() == [35.714, 40]
    for price in "12.5", "12":
        assert second(saved(WRITTEN[:1].assign(visits=3.714, price=price)))["visits"][0] == 3.714


def test_categories_that_are_numbers_match_by_value(read, second):
    codes = ["-1", "1.50", "1", "2.125"]
    sample = read(pd.DataFrame({"code": codes * 15, "y": [0, 1] * 30}), categorical="code").sample
    assert sample.read(pd.DataFrame({"code": [-1, 1.5, 1, 2.125]}))["code"].tolist() == codes
    assert second("code;x\n-1,0;\n1,5;\n", sample)["code"].tolist() == codes[:2]
    with pytest.warns(UserWarning, match="never saw"):
        assert sample.read({"code": ["1,000", "15", "10"]})["code"].isna().all()


@pytest.mark.parametrize("years", [range(1930, 1990), range(2000, 2060)])
def test_a_year_of_two_digits_gets_the_century_of_the_training_table(read, second, years):
    days = pd.to_datetime([f"{year}-03-20" for year in years])
    sample = read(pd.DataFrame({"day": days[1:-8], "y": range(51)})).sample
    X = sample.with_dates(second(saved(pd.DataFrame({"day": days.strftime("%m/%d/%y")})), sample))
    assert X["day"].tolist() == days.tolist()


def test_a_formula_gives_its_result_and_is_no_gap_if_it_has_none(first, tmp_path):
    CLEAN.assign(visits=[*CLEAN["visits"][:-1], "=1+2"]).to_excel(tmp_path / "raw.xlsx", index=False)
    with pytest.raises(ValueError, match=r"row 61 holds '=1\+2'"):
        first.read(tmp_path / "raw.xlsx")
    with ZipFile(tmp_path / "raw.xlsx") as raw, ZipFile(tmp_path / "computed.xlsx", "w") as computed:
        for name in raw.namelist():
            computed.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>3</v>", raw.read(name)))
    assert_same(first.read(tmp_path / "computed.xlsx"), EXPECTED.assign(visits=[*EXPECTED["visits"][:-1], 3]))


@pytest.mark.filterwarnings("ignore:Training reached")
def test_a_model_refuses_a_second_file_that_was_cleaned_to_other_spellings(first, tmp_path):
    model = ScreeningRegressor(n_estimators=3).fit(first.X, first.y)
    WRITTEN.assign(y=first.y).replace("Lima", "LIMA").to_csv(tmp_path / "second.csv", index=False)
    with pytest.raises(ValueError, match="held 'Lima' at fit time, but now holds 'LIMA'"):
        model.predict(load_table(tmp_path / "second.csv", "y")[0])
    listed = first.X["town"].cat.add_categories("LIMA")  # as in a fold of a frame that has both
    np.testing.assert_array_equal(model.predict(first.X.assign(town=listed)), model.predict(first.X))


def test_each_column_keeps_its_own_order_of_day_and_month(read, second):
    days = pd.DataFrame({"a": DAYS.strftime("%d/%m/%Y"), "b": DAYS.strftime("%m/%d/%Y"), "y": [0, 1] * 30})
    sample = read(days).sample
    X = sample.with_dates(second("a,b\n31/01/2024,02/03/2024\n", sample))
    assert X["b"][0] == pd.Timestamp("2024-02-03")


@pytest.mark.filterwarnings("error")
def test_the_last_day_of_the_calendar_and_a_gap_survive(first, second):
    X = second(saved(WRITTEN[:2].assign(day=["9999-12-31", ""])))
    assert first.with_dates(X)["day"].astype(str).fillna("NaT").tolist() == ["9999-12-31", "NaT"]
    assert_same(count_days(first.with_dates(X)), X)


def test_times_of_day_may_come_back_as_fractions_of_a_day_but_not_as_seconds(read, second):
    sample = read(pd.DataFrame({"at": ["6:00", "18:00", "9:00"] * 20, "y": [0, 1] * 30})).sample
    assert second("at\n0.25\n18:00\n", sample)["at"].tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match="Write it as a time"):
        sample.read({"at": 3600})


def test_an_unseen_category_is_missing_and_named(second):
    with pytest.warns(UserWarning, match="never saw in 'town': 'Oslo'. Rows: 2"):
        assert second(saved(WRITTEN).replace("Lima", "Oslo", 2))["town"].isna().sum() == 2


def test_batches_read_alike_and_a_late_change_of_notation_is_refused(second, monkeypatch):
    monkeypatch.setattr(_grid, "BATCH_ROWS", 10)
    monkeypatch.setattr(_reader, "BATCH_CELLS", 100)
    assert_same(second(SAVINGS["a labelled total"]))
    content = saved(WRITTEN.assign(day=["03/04/2024"] * 59 + ["03/14/2024"]))
    with pytest.raises(ValueError, match="Pass --date-format"):
        second(content)
    assert second(content, date_format="%m/%d/%Y")["day"][0] == pd.Timestamp("2024-03-04").timestamp() / 86400


def test_dates_meet_a_model_that_was_fitted_on_serial_numbers(read, second):
    sample = read(CLEAN.assign(day=SERIALS, y=[0, 1] * 30)).sample
    np.testing.assert_array_equal(second(saved(CLEAN), sample)["day"], SERIALS)


def test_the_first_files_encoding_never_garbles_the_second(read, second, tmp_path):
    content = saved(WRITTEN.assign(y=[0, 1] * 30))
    sample = read(content.encode("cp1252"), encoding="cp1252").sample
    assert_same(second(content, sample))
    with pytest.raises(ValueError, match="--encoding cp1252"):
        sample.read(tmp_path / "table.csv")
    assert_same(sample.read(tmp_path / "table.csv", encoding="cp1252"))


def test_a_marker_of_gaps_may_have_a_decimal_comma_or_an_equals_sign(read, second):
    table = pd.DataFrame({"a=b": ["-99,9", "1,5", "<=0", "7"] * 15, "y": [0, 1] * 30})
    sample = read(table, missing=["-99,9", "<=0", "A=B=7"]).sample
    assert second("a=b\n-99.9\n<=0\n7\n2.5\n", sample)["a=b"].isna().tolist() == [True, True, True, False]
    with pytest.raises(ValueError, match="Did you mean 'visits'"):
        second(saved(WRITTEN), missing="vists=-1")


LABELLED = WRITTEN.assign(y=["a", "b", "c"] * 20)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("town", CLEAN["town"].str.upper()),
        ("share", CLEAN["share"] / 100),
        ("day", SERIALS),
        ("y", ["a", "c"] * 30),
    ],
)
def test_load_table_names_what_it_read_otherwise_than_in_an_earlier_file(
    column, values, tmp_path, monkeypatch
):
    monkeypatch.setattr(_second_table, "_FIRST_READINGS", {})
    tables = {"first": LABELLED, "part": LABELLED[20:], "other": LABELLED.assign(**{column: values})}
    for name, table in tables.items():
        table.to_csv(tmp_path / name, index=False)
    with warnings.catch_warnings(action="error"):
        load_table(tmp_path / "first", "y")
        load_table(tmp_path / "part", "y")
    with pytest.warns(UserWarning, match=f"read otherwise in '{column}'.*like=load_sample"):
        load_table(tmp_path / "other", "y")


def test_load_table_reads_a_second_file_like_the_first(first, tmp_path):
    rows = WRITTEN.assign(town=CLEAN["town"].str.upper(), y=["NO", "yes"] * 30)[1:6]
    rows.to_csv(tmp_path / "second.csv", index=False)
    X, y = load_table(tmp_path / "second.csv", "y", like=first)
    assert_same(X, EXPECTED[1:6])
    assert y.tolist() == first.y[1:6].tolist() == [1, 0, 1, 0, 1]
