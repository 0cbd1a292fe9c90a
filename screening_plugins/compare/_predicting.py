"""Writes a saved model's predictions beside the rows of a new file."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from screening_plugins import load
from screening_plugins._files import replacing
from screening_plugins.data.files._file import PARQUET
from screening_plugins.data.files._reader import NewTable
from screening_plugins.data.files._writing import write_csv, write_parquet
from screening_plugins.estimators._table_model import TableModel

UNWRITTEN = {".xlsx", ".xlsm", ".xls", ".ods", ".json", ".gz", ".zip", ".tsv"}


def _open_model(path: Path) -> TableModel:
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    if not isinstance(model := load(path), TableModel):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which does not say how a file is read. "
            "Save a model with `screening-plugins fit`, or load this one in Python."
        )
    return model


def _beside(rows: pd.DataFrame, outputs: dict[str, Any]) -> pd.DataFrame:
    names = dict.fromkeys(outputs)
    for name in rows.columns:
        while name in names:
            name += " (input)"
        names[name] = None
    rows = rows.set_axis([*names][len(outputs) :], axis=1)
    return pd.concat([rows, pd.DataFrame(outputs, rows.index)], axis=1)


def write_predictions(saved: Path, table: Path, output: Path | None, **options: Any) -> tuple[int, NewTable]:
    """The number of rows, and the reading that holds the notes. A failure leaves an old output as it was."""
    suffix = output.suffix.lower() if output else ""
    if suffix in UNWRITTEN:
        raise ValueError(f"{suffix} files are not written. End the output's name in .csv or .parquet.")
    model, n_rows = _open_model(saved), 0
    reading = model._reader.open(table, [model._reader.exposure], **options)

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal n_rows
        with tqdm(unit=" rows", unit_scale=True, disable=None, leave=False, delay=1) as bar:
            for rows, X in reading:
                yield _beside(rows, model._outputs(X, in_words=suffix not in PARQUET))
                n_rows += len(rows)
                bar.update(len(rows))

    with replacing(output) if output else nullcontext(sys.stdout.buffer) as file:
        (write_parquet if suffix in PARQUET else write_csv)(frames(), file)
    return n_rows, reading
