"""Reads new tables, as files or frames, in the way that the training table was read."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

from screening_plugins.data._dates import detect

from ._cells import present, read_markers, without_missing
from ._dates import LEAST_SHARE, first_in
from ._file import PARQUET, FileBatch, TableFile, as_text
from ._formats import ColumnFormat
from ._grid import TEXT, tidy_cells
from ._locale import Locale, Notation
from ._names import find_columns, listed, tidy_name
from ._numbers import infer_decimal
from ._totals import labelled_totals, summed_totals, without_rows

BATCH_CELLS = 4_000_000
NOT_A_UNIT = r"#|true$|false$|-?inf|.*[014-9]|(?:.*[^a-z^])?[23]"  # unlike kg, m2 and EUR
PROSE = r"[^\W\d]{2}.* "
FOOTNOTE = rf"{PROSE}|^\D*$"


@dataclass(frozen=True)
class TableReader:
    """How the training table was read."""

    columns: tuple[ColumnFormat, ...]
    target: ColumnFormat  # Its categories are the classes, in the order of their codes.
    exposure: ColumnFormat | None
    locale: Locale

    def with_dates(self, X: pd.DataFrame) -> pd.DataFrame:
        """Days as datetimes and durations, in which this package's estimators can find weekdays."""
        X = X.copy()
        for column in self.columns:
            if dtype := {"date": "M8[ms]", "time": "m8[ms]"}.get(column.kind):
                X[column.name] = (X[column.name] * 86_400_000).round().to_numpy().astype(dtype)
        return X

    def open(self, table: Any, extra: Sequence[ColumnFormat | None] = (), **options: Any) -> "NewTable":
        return NewTable(self, table, [*self.columns, *filter(None, extra)], **options)

    def read(self, table: Any, extra: Sequence[ColumnFormat | None] = (), **options: Any) -> pd.DataFrame:
        """Floats and categories: the columns, then the `extra` ones. A file's rows keep their numbers."""
        reading = self.open(table, extra, **options)
        X = pd.concat(batch for _, batch in reading)
        for caution in reading.cautions:
            warnings.warn(caution, stacklevel=3)
        return X


def _as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, dict | pd.Series) and not any(map(pd.api.types.is_list_like, dict(table).values())):
        table = [dict(table)]
    if not isinstance(table, dict | list | pd.DataFrame):
        if not isinstance(native := nw.from_native(table, pass_through=True), nw.DataFrame):
            raise TypeError(f"Pass a path, a data frame or a list of dicts, not {type(table).__name__}.")
        table = native.to_pandas()
    frame = pd.DataFrame(table)
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    frame = frame.reset_index(drop=True)
    return frame.set_axis([tidy_name(str(name)) for name in frame.columns], axis=1)


def _typed(column: pd.Series) -> pd.Series:
    """Numbers, times or tidy text."""
    if column.dtype == object or column.dtype == "category":
        column = column.astype(object).infer_objects()
    if column.dtype == object:
        column = column.map(as_text, na_action="ignore").astype(TEXT)
    return tidy_cells(column.astype(TEXT)) if column.dtype.kind == "O" else column


def _only(found: Iterable[str | None]) -> str:
    distinct = set(filter(None, found))
    return distinct.pop() if len(distinct) == 1 else ""


@dataclass
class NewTable:
    """One reading of a file or frame. What it shows of its own notation overrules the training table's."""

    reader: TableReader
    table: Any
    formats: list[ColumnFormat]
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"  # never the training file's, which could garble this one without an error
    sheet: str | None = None
    missing: Sequence[str] = ()
    notes: list[str] = field(default_factory=list, init=False)
    _unseen: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter), init=False)
    _shown: dict[str, Notation] = field(default_factory=dict, init=False)  # in earlier batches

    @property
    def cautions(self) -> list[str]:
        return [
            f"Read as missing what training never saw in {name!r}: "
            f"{listed(dict(unseen.most_common()), 3)}. Rows: {unseen.total():,}."
            for name, unseen in self._unseen.items()
            if unseen
        ]

    def __iter__(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """For each batch, its rows as they came, and their floats and categories."""
        if not isinstance(self.table, str | PathLike):
            frame = _as_frame(self.table)
            yield frame, self._read(self._select(frame), self.reader.locale.separator)
            return
        is_sheet = Path(self.table).suffix.lower() not in PARQUET
        for index, (batch, is_last) in enumerate(self._batches()):
            cells = self._select(batch.frame)
            cells = self._without_remarks(batch.frame, cells, index == 0, is_last) if is_sheet else cells
            X = self._read(cells, batch.separator)
            if is_sheet and index == 0 and is_last and len(X) > 3:
                X = without_rows(X, self._sums(batch.frame.loc[X.index], X), "totals", self.notes)
            yield batch.frame.loc[X.index], X

    def _sums(self, frame: pd.DataFrame, X: pd.DataFrame) -> pd.Index:
        """A row that could have stood in the training table is data, though it happens to sum the others."""
        numeric = {one.name: one.span for one in self.formats if one.kind == "number"}
        rows = summed_totals(frame.set_axis(range(frame.shape[1]), axis=1).join(X[[*numeric]]))
        return rows[
            [any(abs(X.at[row, name]) > max(map(abs, numeric[name])) for name in numeric) for row in rows]
        ]

    def _batches(self) -> Iterator[tuple[FileBatch, bool]]:
        """Large ones, which show more of the notation; and whether each is the last."""
        names, held = [one.name for one in self.formats], []
        file = TableFile(Path(self.table), names, self.encoding, self.sheet)
        for batch in file.batches(self.notes):
            held.append(batch.frame)
            if sum(frame.size for frame in held[:-2]) >= BATCH_CELLS:  # The closing rows stay together.
                yield batch._replace(frame=pd.concat(held[:-2])), False
                del held[:-2]
        yield batch._replace(frame=pd.concat(held)), True

    def _select(self, frame: pd.DataFrame) -> pd.DataFrame:
        self.missing = read_markers(self.missing, frame.columns)
        found = find_columns((one.name for one in self.formats), frame.columns)
        if absent := [one.name for one in self.formats if one.name not in found]:
            others = [name for name in frame if name not in found.values()]
            raise ValueError(
                f"The model needs columns that the table lacks: {listed(absent)}."
                + (f" Its other columns are {listed(others)}." if others else "")
            )
        return pd.DataFrame({name: _typed(frame[there]) for name, there in found.items()})

    def _without_remarks(
        self, frame: pd.DataFrame, cells: pd.DataFrame, first: bool, last: bool
    ) -> pd.DataFrame:
        """Units under the names, and totals and footnotes at the end. A row with a known category is data."""
        numeric = [one.name for one in self.formats if one.kind != "category"]

        def is_strange(row: int) -> bool:
            texts = ((one, cells.at[row, one.name]) for one in self.formats)
            return not any(one.code_of(text) >= 0 for one, text in texts if isinstance(text, str))

        def is_footnote(row: int) -> bool:
            filled = frame.loc[row].dropna()
            return len(filled) == 1 and bool(
                re.search(PROSE if frame.shape[1] < 3 else FOOTNOTE, filled.iloc[0])
            )

        remarks = [*takewhile(is_footnote, frame.index[:0:-1])] if last else []
        if first and len(frame) > 1 and numeric:
            top = frame.iloc[0].dropna()
            has_units = len(present(cells[numeric].iloc[0])) or top.str.fullmatch("-+").all()
            if has_units and not top.str.match(NOT_A_UNIT, case=False).any():
                remarks.append(frame.index[0])
        cells = without_rows(cells, pd.Index(filter(is_strange, remarks)), "units or remarks", self.notes)
        totals = labelled_totals(frame.loc[cells.index]) if last and len(cells) > 1 else ()
        return without_rows(cells, pd.Index(filter(is_strange, totals)), "totals", self.notes)

    def _read(self, cells: pd.DataFrame, separator: str) -> pd.DataFrame:
        trained = self.reader.locale
        missing = [*trained.missing, *self.missing]
        columns = {name: without_missing(column, missing) for name, column in cells.items()}

        def shown(kind: str, find: Callable[[pd.Series], str | None]) -> list[tuple[str | None, Notation]]:
            """What each column shows now, and what it showed in training."""
            texts = (one for one in self.formats if one.kind == kind and columns[one.name].dtype.kind == "O")
            return [(find(present(columns[one.name].drop_duplicates())), one.notation) for one in texts]

        # What is new holds for all the columns that cannot show it, and the rest for those that never did.
        marks = shown("number", lambda values: infer_decimal([values]))
        mark = _only(now for now, then in marks if now != then.mark)
        common_mark = _only(now or then.mark * (separator == trained.separator) for now, then in marks)
        firsts = shown("date", lambda values: first_in(detect(values.tolist(), LEAST_SHARE)))
        first = _only(now for now, then in firsts if now != then.first)
        date_format = self.date_format or (None if first else trained.date_format)
        locale = Locale(self.decimal or mark, separator, date_format)
        for one in self.formats:
            if one.kind == "category":
                columns[one.name] = one.read_categories(columns[one.name], self._unseen[one.name])
                continue
            own_mark = one.notation.mark * (separator == trained.separator)
            usual = Notation(own_mark or common_mark, "", first or one.notation.first)
            values, notation = one.read_values(columns[one.name], locale, self._shown.get(one.name, usual))
            columns[one.name] = without_missing(values.rename(one.name), missing * (one.kind == "number"))
            self._remember(one.name, notation)
        return pd.DataFrame(columns)

    def _remember(self, name: str, notation: Notation) -> None:
        shown = Notation(notation.mark, "", notation.first)
        if shown != Notation() and self._shown.setdefault(name, shown) != shown:
            raise ValueError(
                f"Column {name!r} is written otherwise than its first rows seemed to be. "
                f"Pass {'--decimal' if notation.mark else '--date-format'}."
            )
