"""Reads a CSV or Parquet file into a frame whose index is each row's number in the file."""

import csv
import glob
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pandas as pd

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 20
TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
NESTED_TYPES = {"list", "array", "struct", "map", "union", "blob"}

# duckdb's sniffer is off: it takes decimal commas for separators, and skips all rows above a ragged one.
READ_CSV = """
    read_csv($path, encoding = $encoding, delim = $separator, quote = $quote, escape = $quote, skip = $skip,
             columns = $columns, auto_detect = false, header = false, null_padding = true,
             strict_mode = false, parallel = false, hive_partitioning = false)
"""
READ_PARQUET = "read_parquet($path, hive_partitioning = false)"


class InputError(ValueError):
    """Something in the user's file or options that they can mend."""


def unknown_column(name: str, names: Iterable[str]) -> InputError:
    by_folded = {candidate.casefold(): candidate for candidate in names}
    (nearest,) = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
    return InputError(f"There is no column {name!r}. Did you mean {by_folded[nearest]!r}?")


class Query(NamedTuple):
    """A duckdb table function with its parameters. The user's text is never part of the SQL."""

    connection: duckdb.DuckDBPyConnection
    source: str
    parameters: dict[str, Any]

    def updated(self, **parameters: Any) -> "Query":
        return self._replace(parameters=self.parameters | parameters)

    def select(self, columns: str, clauses: str = "") -> duckdb.DuckDBPyConnection:
        return self.connection.execute(f"SELECT {columns} FROM {self.source} {clauses}", self.parameters)

    def fetch(self, max_rows: int, notes: list[str]) -> pd.DataFrame:
        """Of a long file, only the sample is ever held in memory."""
        ((n_rows,),) = self.select("count(*)").fetchall()
        sample = f"ORDER BY hash(sp_row) LIMIT {max_rows:d}" if n_rows > max_rows else ""
        if sample:
            notes.append(f"Took a random {max_rows:,} of the {n_rows:,} rows; --max-rows changes that.")
        return self.select("row_number() OVER () AS sp_row, *", sample).df().set_index("sp_row").sort_index()


def read_file(path: Path, target: str, encoding: str, max_rows: int, notes: list[str]) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    suffix = path.suffix.lower()
    if suffix in {".xlsx", ".xls", ".ods", ".json", ".zip"}:
        raise InputError(f"{suffix} files are not read. Save the table as CSV or Parquet.")
    location = {"path": glob.escape(str(path.resolve()))}  # duckdb takes a path as a pattern
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            if suffix in {".parquet", ".pq", ".parq"}:
                return _read_parquet(Query(connection, READ_PARQUET, location), max_rows, notes)
            query = Query(connection, READ_CSV, location).updated(encoding=encoding)
            return _read_csv(query, target, max_rows, notes)
    except (duckdb.Error, csv.Error) as error:
        if "Invalid unicode" in str(error):
            raise InputError(f"{path.name} is not UTF-8. Pass --encoding latin-1 or utf-16.") from error
        cause = " ".join(str(error).partition("\n\n")[0].split())
        raise InputError(f"{path.name} cannot be read. {cause[:400]}") from error


def _read_parquet(query: Query, max_rows: int, notes: list[str]) -> pd.DataFrame:
    nested = [name for name, kind, *_ in query.select("*", "LIMIT 0").description if kind.id in NESTED_TYPES]
    if nested:
        notes.append(f"Left out these columns, as they hold lists or bytes: {', '.join(map(repr, nested))}.")
    return query.fetch(max_rows, notes).drop(columns=nested)


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def _possible_headers(lines: list[str]) -> Iterator[Header]:
    """Each way to split a line into several names. Below the first, numbers or repeats mark it as data."""
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [Header(reader.line_num, separator, [cell.strip() for cell in row]) for row in reader]
        for position, row in enumerate(row for row in rows if len(row.names) > 1 and any(row.names)):
            cells = pd.Series([cell for cell in row.names if cell])
            if position == 0 or (cells.is_unique and pd.to_numeric(cells, errors="coerce").isna().all()):
                yield row


def _find_header(query: Query, target: str) -> Header:
    """The line that names the target is the header, whatever stands above it, and shows the separator."""
    whole_lines = query.updated(separator="\x1f", quote="", skip=0, columns={"line": "VARCHAR"})
    lines = [line or "" for (line,) in whole_lines.select("*", f"LIMIT {HEADER_SEARCH_LINES}").fetchall()]
    if not any(lines):
        raise InputError("The file is empty.")
    headers = list(_possible_headers(lines))
    if not headers:
        raise InputError("Only one column was found. Separate columns by commas, semicolons, tabs or bars.")
    naming = [header for header in headers if target in header.names]
    if not naming:
        raise unknown_column(target, (name for header in headers for name in header.names if name))
    # A title may name the target too, but it has fewer cells.
    return max(naming, key=lambda header: sum(map(bool, header.names)))


def _read_csv(query: Query, target: str, max_rows: int, notes: list[str]) -> pd.DataFrame:
    header = _find_header(query, target)
    if header.line > 1:
        notes.append(f"Took the column names from line {header.line}, and skipped the lines above it.")
    # Cells come as text, to be typed later. One column more than the header has catches overlong rows.
    columns = {f"c{position}": "VARCHAR" for position in range(len(header.names) + 1)}
    rows = query.updated(separator=header.separator, quote='"', skip=header.line, columns=columns)
    frame = rows.fetch(max_rows, notes).rename(index=lambda row: row + header.line).astype("string")
    frame = frame.apply(_tidy).replace("", None).dropna(how="all")
    _check_quotes(frame, header)
    frame = _name_columns(frame, header.names)
    last = frame[target].last_valid_index()
    if last and frame.loc[last].dropna().iloc[0].casefold().rstrip(":") in TOTAL_LABELS:
        notes.append(f"Left out row {last}, which holds totals.")
        return frame.drop(index=last)
    return frame


def _tidy(cells: pd.Series) -> pd.Series:
    """Spreadsheets and web pages put no-break spaces between words and between thousands."""
    return cells.str.replace("[\u00a0\u202f]", " ", regex=True).str.strip().str.normalize("NFC")


def _check_quotes(frame: pd.DataFrame, header: Header) -> None:
    """A stray quote swallows the rows below it into one cell, where they still have a row's shape."""
    for _, column in frame.items():
        for row, cell in column[column.str.contains("\n", regex=False, na=False)].items():
            widths = [line.count(header.separator) + 1 for line in cell.splitlines()[1:-1]]
            if len(widths) > 2 and set(widths) == {len(header.names)}:
                raise InputError(f"Row {row} opens a quote that it does not close.")


def _name_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    width = 1 + max(position for position, name in enumerate(names) if name)
    overlong = frame.iloc[:, width:].dropna(how="all")
    if len(overlong):
        raise InputError(
            f"Row {overlong.index[0]} has more fields than the header has names. "
            "Put quotes around values that contain the separator."
        )
    # pandas and R save their row labels under an empty first name.
    names = [names[0] or "index", *names[1:width]]
    columns = pd.Index([name or f"column {position}" for position, name in enumerate(names, 1)])
    if columns.has_duplicates:
        raise InputError(f"Two columns are named {columns[columns.duplicated()][0]!r}. Rename one.")
    return frame.iloc[:, :width].set_axis(columns, axis=1)
