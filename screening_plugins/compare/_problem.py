"""Turns the user's file into a task: which rows and columns count, and what is predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from screening_plugins.data.files._cells import (
    MISSING,
    as_feature,
    present,
    read_cells,
    read_markers,
    unify_spellings,
    without_missing,
)
from screening_plugins.data.files._file import FileBatch, TableFile
from screening_plugins.data.files._formats import ColumnFormat
from screening_plugins.data.files._grid import TEXT, tidy_cells
from screening_plugins.data.files._locale import Locale, Notation
from screening_plugins.data.files._names import find_columns, tidy_name, unknown_column
from screening_plugins.data.files._numbers import infer_decimal
from screening_plugins.data.files._reader import TableReader
from screening_plugins.data.files._totals import labelled_totals, remarks, summed_totals, without_rows

from ._features import read_features
from ._sample import Sample
from ._source import Source
from ._target import read_target

DEMO_TARGET = "progression"
SPREADSHEET_ROWS = 200_000  # A file of up to so many is read whole before it is sampled, to check its totals.


@dataclass(frozen=True)
class TableProblem:
    source: Source
    name: str
    sample: Sample
    reader: TableReader
    labels: np.ndarray | None  # of the classes, as numbers, Booleans or text
    notes: list[str]  # each choice that was made for the user
    columns: pd.DataFrame  # of the sample's rows, as typed, with those that are no features

    @property
    def target(self) -> str:
        return self.reader.target.name

    @property
    def classes(self) -> list[str]:
        """In the file's own words."""
        return list(self.reader.target.categories)


def read_problem(source: Source) -> TableProblem:
    notes: list[str] = []
    if source.path is None:
        name = "scikit-learn's diabetes table"
        frame = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": DEMO_TARGET})
        file, n_rows = FileBatch(frame), len(frame)
    else:
        table = TableFile(Path(source.path), [source.target or ""], source.encoding, source.sheet, 2)
        name, (file, n_rows) = table.path.name, table.gather(max(source.max_rows, SPREADSHEET_ROWS), notes)
    source = _with_names_of(file.frame, source)
    target = source.target or DEMO_TARGET
    frame = _select(file.frame, target, source)
    # Footnotes and rows of units have no target, and must have no say in the columns' types.
    labelled = frame.dropna(subset=target)
    n_unlabelled = len(frame) - len(labelled)
    labelled = without_rows(labelled, remarks(labelled, target), "units or remarks", notes)
    labelled = without_rows(labelled, labelled_totals(labelled), "totals", notes)
    locale = Locale(source.decimal, file.separator, source.date_format, tuple(source.missing))
    typed, notations = _read_columns(labelled, target, source, locale, file.categories, notes)
    typed = without_rows(typed, summed_totals(typed), "totals", notes)
    if len(typed) > source.max_rows or n_rows > len(frame):
        typed = typed.sample(min(source.max_rows, len(typed)), random_state=0).sort_index()
        notes.append(f"Took a random {len(typed):,} of the {n_rows:,} rows; --max-rows changes that.")
    typed = _without_undescribed_rows(typed, source, notes)
    task = "poisson" if source.task == "auto" and source.exposure else source.task
    y, labels = read_target(typed[target], len(typed) + n_unlabelled, task, notes)
    typed = typed.loc[y.index]
    sample = _make_sample(
        typed.drop(columns=target), y.to_numpy(), 0 if labels is None else len(labels), source, notes
    )

    def format_of(name: str) -> ColumnFormat:
        return ColumnFormat.of(typed[name], notations.get(name, Notation()))

    outcome = format_of(target) if labels is None else _words_of(labels, y, frame[target])
    exposure = format_of(source.exposure) if source.exposure else None
    reader = TableReader(tuple(map(format_of, sample.X)), outcome, exposure, locale)
    sample = replace(sample, counts=task == "poisson", _reader=reader).with_repeats()
    if sample.repeats is not None:
        n_copies = len(sample) - len(np.unique(sample.repeats))
        notes.append(f"Kept the rows that repeat another row in one fold with it: {n_copies:,}.")
    return TableProblem(source, name, sample, reader, labels, notes, typed.reset_index(drop=True))


def _words_of(labels: np.ndarray, y: pd.Series, written: pd.Series) -> ColumnFormat:
    """Flags keep the file's spelling, such as TRUE."""
    words = written[y.index].groupby(y).first() if labels.dtype == bool else labels
    return ColumnFormat(written.name, "category", categories=tuple(map(str, words)))


def _with_names_of(frame: pd.DataFrame, source: Source) -> Source:
    """Each column that an option names, as the file spells it."""

    def spelled(name: str) -> str:
        if not (found := find_columns([tidy_name(name)], frame.columns.unique())):
            raise unknown_column(name, frame.columns)
        return found[tidy_name(name)]

    names: dict = {role: spelled(name) for role, name in source.roles.items()}
    for option in "drop", "categorical":
        given = getattr(source, option)
        names[option] = tuple(map(spelled, [given] if isinstance(given, str) else given))
    names["missing"] = read_markers(source.missing, frame.columns)
    return replace(source, target=source.target and spelled(source.target), **names)


def _select(frame: pd.DataFrame, target: str, source: Source) -> pd.DataFrame:
    if target in source.drop:
        raise ValueError(f"The target {target!r} cannot be dropped.")
    for role, name in source.roles.items():
        if name == target or list(source.roles.values()).count(name) > 1:
            raise ValueError(f"Column {name!r} has another part already, so it cannot be the {role} too.")
    frame = frame.drop(columns=[name for name in source.drop if name not in source.roles.values()])
    if frame.columns.has_duplicates:
        raise ValueError(
            f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    return frame


def _read_columns(
    frame: pd.DataFrame,
    target: str,
    source: Source,
    locale: Locale,
    declared: Sequence[str],
    notes: list[str],
) -> tuple[pd.DataFrame, dict[str, Notation]]:
    """Give each column its type: numbers, times or text."""
    columns = {
        name: tidy_cells(column.astype(TEXT))
        if column.dtype.kind == "O" or name in source.categorical
        else column
        for name, column in frame.items()
    }
    columns = {name: without_missing(column, source.missing) for name, column in columns.items()}
    untouched = {*source.categorical, source.group}
    texts = [name for name, column in columns.items() if column.dtype.kind == "O" and name not in untouched]
    numeric = {*source.roles.values()}
    labels = {*declared} - numeric
    if source.task == "classification":
        labels.add(target)
    elif source.task != "auto" or source.exposure:
        labels, numeric = labels - {target}, numeric | {target}
    # Each value counts once, or one common word, such as "unknown", would outvote the numbers.
    distinct = {name: present(columns[name].drop_duplicates()) for name in texts if name not in labels}
    locale, notations = replace(locale, decimal=source.decimal or infer_decimal(distinct.values())), {}
    if locale.decimal == "," and not source.decimal:
        notes.append("Read commas as decimal marks.")
    for name in texts:
        if name in labels:
            columns[name] = unify_spellings(columns[name], notes)
        else:
            read, notations[name] = read_cells(
                columns[name], distinct[name], locale, notes, name not in numeric
            )
            columns[name] = read if read.dtype.kind == "O" else without_missing(read, source.missing)
    return pd.DataFrame(columns), notations


def _without_undescribed_rows(frame: pd.DataFrame, source: Source, notes: list[str]) -> pd.DataFrame:
    """Check the time, weight and exposure, and leave out the rows that lack one."""
    for role, name in source.roles.items():
        if role == "group":
            continue
        column, is_time = frame[name], role == "time"
        if column.dtype.kind not in ("iufmM" if is_time else "iufb"):
            example = "".join(f", such as {value!r}" for value in column.dropna().astype(str)[:1])
            wanted = "dates or numbers" if is_time else "numbers"
            raise ValueError(f"The {role} column {name!r} must hold {wanted}, not other values{example}.")
        values = as_feature(column)
        if not is_time and values.min() < 0:
            raise ValueError(f"The {role} cannot be negative, as it is in row {values.idxmin()} of {name!r}.")
        if not (usable := values.notna() if is_time else values > 0).all():
            lack = "missing" if is_time else "missing or zero"
            notes.append(f"Left out the rows whose {role} is {lack}: {(~usable).sum():,}.")
            frame = frame[usable]
    return frame


def _read_groups(column: pd.Series, notes: list[str]) -> np.ndarray:
    known = present(column, MISSING) if column.dtype.kind == "O" else column
    codes = pd.factorize(known.reindex(column.index))[0]
    if n_missing := np.count_nonzero(codes < 0):
        notes.append(f"Took each row without a {column.name!r} as a group of its own: {n_missing:,}.")
        codes[codes < 0] = codes.max() + 1 + np.arange(n_missing)
    return codes


def _make_sample(
    frame: pd.DataFrame, y: np.ndarray, n_classes: int, source: Source, notes: list[str]
) -> Sample:
    """The time is a feature too, unless it is dropped. Counts with an exposure become weighted rates."""
    weights = None
    if source.weight:
        weights = frame[source.weight].to_numpy(float)
        weights = weights / weights.mean()  # The hosts' defaults assume a weight of about 1 a row.
    if source.exposure:
        exposure = frame[source.exposure].to_numpy(float)
        y, weights = y / exposure, exposure if weights is None else exposure * weights
    groups = _read_groups(frame[source.group], notes) if source.group else None
    time = pd.factorize(frame[source.time], sort=True)[0] if source.time else None
    set_apart = [name for role, name in source.roles.items() if role != "time" or name in source.drop]
    X = read_features(frame.drop(columns=set_apart), y, [*source.categorical, *source.roles.values()], notes)
    return Sample(X, y, n_classes, weights, groups, time)
