"""Reads a CSV, Excel or Parquet file in batches, whose index is each row's number in the file."""

import codecs
import csv
import gzip
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from screening_plugins._extras import require

from ._grid import BATCH_ROWS, HEADER_SEARCH_ROWS, find_header, read_grid
from ._names import listed, tidy_name

PARQUET, WORKBOOK = {".parquet", ".pq", ".parq"}, {".xlsx", ".xlsm"}
SEPARATORS = ",;\t|"
END = "\uffff"  # No text holds it. It follows the last line, where a quote that is still open swallows it.
LONGEST_CELL = 2**31 - 1
# Without these, a gap would turn whole numbers into floats and flags into objects.
PANDAS_TYPES = {pa.bool_(): pd.BooleanDtype()} | {
    pa.type_for_alias(name): pd.api.types.pandas_dtype(name)
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}
OPAQUE = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)


class FileBatch(NamedTuple):
    frame: pd.DataFrame
    separator: str = ","
    categories: Sequence[str] = ()  # the columns that the file declares to be


class TableFile(NamedTuple):
    path: Path
    wanted: Sequence[str]  # the columns by which the header is known
    encoding: str = "utf-8"
    sheet: str | None = None
    fewest_columns: int = 1

    def batches(self, notes: list[str]) -> Iterator[FileBatch]:
        path, suffix = self.path, self.path.suffix.lower()
        if not path.is_file():
            raise ValueError(f"There is no file {str(path)!r}.")
        if suffix in {".xls", ".xlsb", ".ods", ".json", ".zip"}:
            raise ValueError(f"{suffix} files are not read. Save the table as CSV, .xlsx or Parquet.")
        read = _read_workbook if suffix in WORKBOOK else _read_parquet if suffix in PARQUET else _read_csv
        if self.sheet is not None and suffix not in WORKBOOK:
            raise ValueError("--sheet needs an .xlsx file.")
        is_empty = True
        try:
            for batch in filter(lambda batch: len(batch.frame), read(self, notes)):
                is_empty = False
                yield batch
        except UnicodeError as error:
            raise ValueError(
                f"{path.name} is not in {self.encoding}. Name its encoding: --encoding cp1252 for Excel's "
                "CSV in western Europe and the Americas, or --encoding utf-16 for its Unicode text."
            ) from error
        except (OSError, EOFError, csv.Error, BadZipFile, pa.ArrowException) as error:
            raise ValueError(f"{path.name} cannot be read: {error}") from error
        if is_empty:
            raise ValueError("The table has no rows.")

    def gather(self, max_rows: int, notes: list[str]) -> tuple[FileBatch, int]:
        """All the rows, or a random `max_rows` with at most twice as many in memory; and their count."""
        random, keys, n_rows = np.random.default_rng(0), np.empty(0), 0
        frames: list[pd.DataFrame] = []

        def thinned() -> tuple[list[pd.DataFrame], np.ndarray]:
            chosen = np.sort(np.argsort(keys)[:max_rows])
            return [pd.concat(frames).iloc[chosen]], keys[chosen]

        for batch in self.batches(notes):
            frames.append(batch.frame)
            keys, n_rows = np.append(keys, random.random(len(batch.frame))), n_rows + len(batch.frame)
            if len(keys) > 2 * max_rows:
                frames, keys = thinned()
        return batch._replace(frame=thinned()[0][0]), n_rows


def _read_csv(table: TableFile, notes: list[str]) -> Iterator[FileBatch]:
    path, encoding = table.path, table.encoding
    try:
        codec = codecs.lookup(encoding).name
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        file = opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec, newline="")
    except LookupError as error:
        raise ValueError(f"There is no encoding {encoding!r}. Try cp1252, latin-1 or utf-16.") from error

    def split(separator: str) -> Iterator[list[str]]:
        file.seek(0)
        return csv.reader(chain(file, [END]), delimiter=separator, skipinitialspace=True)

    def closed(rows: Iterator[list[str]]) -> Iterator[list[str]]:
        for number, row in enumerate(takewhile([END].__ne__, rows), 1):
            if row and row[-1].endswith(END):
                raise ValueError(f"Row {number} opens a quote that it does not close.")
            yield row

    csv.field_size_limit(LONGEST_CELL)
    with file:
        tops = {one: [*islice(split(one), HEADER_SEARCH_ROWS + 1)][:-1] for one in SEPARATORS}
        separator, header = find_header(tops, table.wanted, table.fewest_columns)
        for frame in read_grid(closed(split(separator)), header, notes, separator):
            yield FileBatch(frame, separator)


def as_text(cell: object) -> str:
    """A sheet's 1.125 is certainly no thousand, which a fourth decimal shows."""
    text = "" if cell is None else cell.decode() if isinstance(cell, bytes) else str(cell)
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." and text[-3:].isdigit() else text


def _read_workbook(table: TableFile, notes: list[str]) -> Iterator[FileBatch]:
    path, sheet = table.path, table.sheet
    load = require("openpyxl", "compare").load_workbook
    try:
        workbook, results = (load(path, read_only=True, data_only=only) for only in (False, True))
    except KeyError as error:  # a zip file of something else
        raise ValueError(f"{path.name} is not an Excel workbook.") from error

    def cells(name: str) -> Iterator[list[str]]:
        """A formula gives its result. One that no spreadsheet has computed stays text, and is no gap."""
        for book in workbook, results:
            book[name].reset_dimensions()  # Some programs record them wrongly, which would cut rows off.
        computed = enumerate(results[name].iter_rows())  # read only as far as there are formulas
        for number, row in enumerate(workbook[name].iter_rows()):
            if any(cell.data_type == "f" for cell in row):
                pairs = zip(row, next(found for at, found in computed if at == number), strict=True)
                row = [old if (new.value, new.data_type) == (None, "n") else new for old, new in pairs]
            yield [as_text(cell.value) for cell in row]

    with closing(workbook), closing(results):
        names = [worksheet.title for worksheet in workbook.worksheets]
        if sheet not in (None, *names):
            raise ValueError(f"There is no sheet {sheet!r}. The sheets are {listed(names)}.")
        tops = {name: list(islice(cells(name), HEADER_SEARCH_ROWS)) for name in ([sheet] if sheet else names)}
        name, header = find_header(tops, table.wanted, table.fewest_columns)
        if len(tops) > 1:
            notes.append(f"Read the sheet {name!r} of {listed(names)}; --sheet chooses another.")
        yield from map(FileBatch, read_grid(cells(name), header, notes))


def _as_frame(batch: pa.RecordBatch, categories: Sequence[str]) -> pd.DataFrame:
    """Categories become text, whatever their values. So do decimals without a fraction: they may be ids."""
    columns = [
        column.cast(pa.float64() if name not in categories and column.type.scale else pa.string())
        if name in categories or pa.types.is_decimal(column.type)
        else column
        for name, column in zip(batch.column_names, batch.columns, strict=True)
    ]
    table = pa.table(columns, list(map(tidy_name, batch.column_names)))
    return table.to_pandas(date_as_object=False, types_mapper=PANDAS_TYPES.get)


def _read_parquet(table: TableFile, notes: list[str]) -> Iterator[FileBatch]:
    with table.path.open("rb") as stream, pq.ParquetFile(stream) as file:
        schema = file.schema_arrow
        if opaque := [field.name for field in schema if any(test(field.type) for test in OPAQUE)]:
            notes.append(f"Left out these columns, as they hold lists or bytes: {listed(opaque)}.")
        described = (schema.pandas_metadata or {}).get("columns", [])
        categories = [column["field_name"] for column in described if column["pandas_type"] == "categorical"]
        categories += [field.name for field in schema if pa.types.is_dictionary(field.type)]
        first, kept = 1, [name for name in schema.names if name not in opaque]
        for batch in file.iter_batches(BATCH_ROWS, columns=kept):
            frame = _as_frame(batch, categories).set_axis(pd.RangeIndex(first, first := first + len(batch)))
            yield FileBatch(frame, categories=list(map(tidy_name, categories)))
