"""Finds the table in rows of text cells, as a CSV file or a sheet gives them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from statistics import mode
from typing import NamedTuple

import pandas as pd

from ._names import name_key, tidy_name, unknown_column

HEADER_SEARCH_ROWS = 20
BATCH_ROWS = 20_000
TEXT = pd.StringDtype("pyarrow")


class Header(NamedTuple):
    row: int  # counted from 1, as a spreadsheet does
    names: list[str]


def _wide_rows(rows: list[list[str]], fewest: int) -> Iterator[Header]:
    for number, row in enumerate(rows, 1):
        if len(row) >= fewest and any(row):
            yield Header(number, list(map(tidy_name, row)))


def _are_names(row: list[str]) -> bool:
    cells = pd.Series([cell for cell in row if cell], dtype=object)
    return cells.is_unique and pd.to_numeric(cells, errors="coerce").isna().all()


def find_header(
    tops: Mapping[str, list[list[str]]], wanted: Sequence[str], fewest: int
) -> tuple[str, Header]:
    """The row that names most wanted columns, among the top rows under each separator or of each sheet."""
    if not any(any(row) for rows in tops.values() for row in rows):
        raise ValueError("The file is empty.")
    wide = {key: list(_wide_rows(rows, fewest)) for key, rows in tops.items()}
    keys = set(map(name_key, wanted))

    def likeness(found: tuple[str, Header]) -> tuple[int, bool, int]:
        """A title may name a column too, but it has fewer cells, or not as many as the rows below.

        So may a row of data, which loses as it comes later. Row labels have no name, so they do not count.
        """
        key, (_, names) = found
        is_usual = len(names) == mode(len(row.names) for row in wide[key])
        return len(keys & set(map(name_key, names))), is_usual, sum(map(bool, names[1:]))

    if not (headers := [(key, header) for key, rows in wide.items() for header in rows]):
        raise ValueError("Only one column was found. Separate columns by commas, semicolons, tabs or bars.")
    if likeness(best := max(headers, key=likeness))[0]:
        return best
    # Below the first row, numbers or repeats mark a row as data.
    likely = [row for rows in wide.values() for row in rows if row is rows[0] or _are_names(row.names)]
    raise unknown_column(wanted[0], [name for header in likely for name in header.names])


def _column_names(names: list[str]) -> pd.Index:
    width = 1 + max(position for position, name in enumerate(names) if name)
    # pandas and R save their row labels under an empty first name.
    names = [names[0] or "index", *names[1:width]]
    return pd.Index([name or f"column {position}" for position, name in enumerate(names, 1)])


def tidy_cells(cells: pd.Series) -> pd.Series:
    """Spreadsheets and web pages put no-break spaces between words and between thousands."""
    if cells.str.contains("[^\x00-\x7f]").any():
        rows, values = pd.factorize(cells)
        values = values.str.replace("[\u00a0\u202f]", " ", regex=True).str.normalize("NFC").astype(TEXT)
        cells = pd.Series(values.array.take(rows, allow_fill=True), cells.index, name=cells.name)
    cells = cells.str.strip()
    return cells.mask(cells == "")


def _check_quotes(frame: pd.DataFrame, separator: str, width: int) -> None:
    """A stray quote swallows the rows below it into one cell, whose lines still have a row's shape."""
    for _, column in frame.items():
        for row, cell in column[column.str.contains("[\r\n]", na=False)].items():
            inner = [line.count(separator) + 1 for line in cell.splitlines()[1:-1] if line]
            # Prose has commas too, but seldom the same number on each line.
            if inner.count(width) > 0.9 * len(inner) and len(inner) * (width - 1) > 2:
                raise ValueError(f"Row {row} opens a quote that it does not close.")


def read_grid(
    rows: Iterator[list[str]], header: Header, notes: list[str], separator: str | None = None
) -> Iterator[pd.DataFrame]:
    """The rows below the header, in batches, without those that are empty or repeat the header."""
    names, first, short = _column_names(header.names), header.row + 1, []
    if any(map(any, list(islice(rows, header.row))[:-1])):
        notes.append(f"Took the column names from row {header.row}, and skipped the rows above it.")
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers = pd.RangeIndex(first, first := first + len(batch))
        # With the names on top, there are at least as many columns as names.
        columns = (pd.Series(cells[1:], numbers, TEXT) for cells in zip_longest(names, *batch, fillvalue=""))
        frame = pd.DataFrame(dict(enumerate(map(tidy_cells, columns))))
        if separator:
            _check_quotes(frame, separator, len(names))
        if len(overlong := frame.iloc[:, len(names) :].dropna(how="all")):
            raise ValueError(
                f"Row {overlong.index[0]} has more fields than the header has names. "
                "Name every column, and put quotes around values that contain the separator."
            )
        frame = frame.iloc[:, : len(names)].set_axis(names, axis=1)
        n_filled = frame.count(axis=1)
        if separator:
            short += list(numbers[(n_filled > 1) & (pd.Series(map(len, batch), numbers) < len(names))])
        yield frame[n_filled > frame.eq(header.names[: len(names)]).sum(axis=1)]
    if short:
        notes.append(
            f"Rows with fewer fields than the header: {len(short):,}, from row {short[0]} on. "
            "Their last columns were read as missing."
        )
