"""Writes batches of rows as CSV or Parquet, in which text stays text."""

from collections.abc import Iterable
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ._grid import TEXT
from ._numbers import CURRENCY

# What a spreadsheet would run as a formula. A signed number or a dash is none.
FORMULA = r"\s*[-+=@]"
HARMLESS = rf"(?:-+|[-+] ?{CURRENCY}?[0-9.,' ]+(?:[eE][-+]?[0-9]+)? ?(?:%|{CURRENCY})?)"


def _inert(text: pd.Series) -> pd.Series:
    text = text.astype(TEXT)
    runs = text.str.match(FORMULA, na=False) & ~text.str.fullmatch(HARMLESS, na=False)
    return text.mask(runs, "'" + text) if runs.any() else text


def write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for index, frame in enumerate(frames):
        frame = frame.apply(lambda column: _inert(column) if column.dtype.kind == "O" else column)
        header = not index and _inert(frame.columns.to_series()).tolist()
        file.write(frame.to_csv(index=False, header=header, lineterminator="\r\n").encode())


def write_parquet(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    tables = (
        pa.Table.from_pandas(
            frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "O"], TEXT)), preserve_index=False
        )
        for frame in frames
    )
    with pq.ParquetWriter(file, (first := next(tables)).schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
