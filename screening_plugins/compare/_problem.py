"""Turns the user's file into a task: which rows and columns count, and what is predicted."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from ._cells import FEW_VALUES, MISSING, infer_decimal, present, read_cells
from ._file import InputError, read_file, unknown_column
from ._recipe import Call
from ._sample import Sample

DEFAULT_MAX_ROWS = 20_000
FEWEST_ROWS = 20
FEWEST_ROWS_OF_A_CLASS = 5
MOST_CLASSES = 100
MOST_INFERRED_CLASSES = 10
IDENTIFIER = re.compile(r"(?i:(^|[\W_])id|^index|^row_?names|^Unnamed: 0|^__index_level_0__)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Source:
    """A file, and the options that say how to read it."""

    path: str | None = None
    target: str | None = None
    task: str = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    encoding: str = "utf-8"
    max_rows: int = DEFAULT_MAX_ROWS

    def __post_init__(self) -> None:
        if self.task not in {"auto", "classification", "regression"}:
            raise InputError(f"The task is auto, classification or regression, not {self.task!r}.")
        if self.decimal not in {None, ".", ","}:
            raise InputError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
        if self.path is not None and self.target is None:
            raise InputError("Name the column to predict with --target.")
        if self.path is None and {"decimal", "encoding", "max_rows"} & self._given().keys():
            raise InputError("--decimal, --encoding and --max-rows need a file.")

    def _given(self) -> dict[str, object]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}

    def call(self) -> Call:
        """The call of `load_table` that reads the same rows again."""
        return Call("screening_plugins.compare.load_table", **self._given())


@dataclass(frozen=True)
class Problem:
    source: Source
    name: str
    target: str
    sample: Sample
    classes: list[str]
    notes: list[str]  # each choice that was made for the user


def read_problem(source: Source) -> Problem:
    notes: list[str] = []
    target = (source.target or "progression").strip()
    if source.path is None:
        name = "scikit-learn's diabetes table"
        frame = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "progression"})
    else:
        name = Path(source.path).name
        frame = read_file(Path(source.path), target, source.encoding, source.max_rows, notes)
        frame = frame.rename(columns=str.strip)
    frame = _select(frame, target, source)
    # Footnotes and rows of units have no target, and must have no say in the columns' types.
    typed = _read_columns(frame.dropna(subset=target), target, source, notes)
    y, classes = _read_target(typed.pop(target), len(frame), source.task, notes)
    X = _read_features(typed.loc[y.index], source.categorical, notes)
    return Problem(source, name, target, Sample(X, y.to_numpy(), len(classes)), classes, notes)


def _select(frame: pd.DataFrame, target: str, source: Source) -> pd.DataFrame:
    for name in (target, *source.drop, *source.categorical):
        if name not in frame:
            raise unknown_column(name, frame.columns)
    if target in source.drop:
        raise InputError(f"The target {target!r} cannot be dropped.")
    if frame.empty:
        raise InputError("The table has no rows.")
    return frame.drop(columns=list(source.drop))


def _read_columns(frame: pd.DataFrame, target: str, source: Source, notes: list[str]) -> pd.DataFrame:
    """Give each column its type: numbers, times or text."""
    as_text = {*source.categorical, *([target] if source.task == "classification" else [])}
    columns = {
        name: column.astype("string") if column.dtype.kind == "O" or name in source.categorical else column
        for name, column in frame.items()
    }
    undecided = {name: column for name, column in columns.items() if column.dtype.kind == "O"}
    undecided = {name: column for name, column in undecided.items() if name not in as_text}
    decimal = source.decimal or infer_decimal(undecided.values())
    if decimal == "," and not source.decimal:
        notes.append("Read commas as decimal marks.")
    return pd.DataFrame(
        columns | {name: read_cells(text, decimal, notes) for name, text in undecided.items()}
    )


def _looks_like_classes(labels: pd.Series) -> bool:
    if labels.dtype.kind in "Ob":
        return True
    counts = labels.value_counts().sort_index()
    values = counts.index.to_numpy(float)
    codes = values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    if len(counts) <= MOST_INFERRED_CLASSES:
        return len(counts) == 2 or codes or labels.dtype.kind in "iu"
    # Many codes are about equally common, while counts thin out into a tail.
    even = counts.min() >= max(counts.max() / 3, 2 * FEWEST_ROWS_OF_A_CLASS)
    return codes and even and len(counts) <= MOST_CLASSES


def _read_target(labels: pd.Series, n_rows: int, task: str, notes: list[str]) -> tuple[pd.Series, list[str]]:
    name, is_text = labels.name, labels.dtype.kind == "O"
    if labels.dtype.kind in "mM":
        raise InputError(f"The target {name!r} holds dates or times; it must hold numbers or classes.")
    known = present(labels, MISSING) if is_text else labels[np.isfinite(labels.astype(float))]
    if len(known) < n_rows:
        notes.append(f"Left out the rows whose target is missing or infinite: {n_rows - len(known):,}.")
    if len(known) < FEWEST_ROWS:
        raise InputError(
            f"Only {len(known)} rows have a value for {name!r}; at least {FEWEST_ROWS} are needed."
        )
    if known.nunique() == 1:
        raise InputError(f"The target {name!r} has only one value, so there is nothing to predict.")
    if task == "regression" and is_text:
        raise InputError(f"Regression needs numbers, but the target {name!r} holds text.")
    classify = _looks_like_classes(known) if task == "auto" else task == "classification"
    if task == "auto" and not is_text and 2 < known.nunique() <= (MOST_CLASSES if classify else FEW_VALUES):
        taken, other = ("classes", "regression") if classify else ("quantities", "classification")
        notes.append(f"Took the target's {known.nunique()} values as {taken}; --task {other} changes that.")
    return _encode_classes(known, notes) if classify else (known.astype(float), [])


def _encode_classes(labels: pd.Series, notes: list[str]) -> tuple[pd.Series, list[str]]:
    counts = labels.value_counts()
    common = counts.index[counts >= FEWEST_ROWS_OF_A_CLASS]
    kept = labels[labels.isin(common)]
    if len(common) > MOST_CLASSES or len(kept) < len(labels) / 2:
        raise InputError(
            f"The target {labels.name!r} has {len(counts):,} different values, too many to be classes "
            f"(at most {MOST_CLASSES}, of {FEWEST_ROWS_OF_A_CLASS} rows or more each)."
        )
    if len(common) < 2:
        raise InputError(f"Only one class of {labels.name!r} has {FEWEST_ROWS_OF_A_CLASS} rows or more.")
    if len(kept) < len(labels):
        rare = _listed(map(str, counts.index.difference(common)))
        notes.append(f"Left out the classes of fewer than {FEWEST_ROWS_OF_A_CLASS} rows: {rare}.")
    codes, classes = pd.factorize(kept, sort=True)
    return pd.Series(codes, kept.index), [str(label) for label in classes]


def _listed(names: Iterable[str], most: int = 8) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def _why_useless(name: str, column: pd.Series) -> str | None:
    distinct = column.nunique()
    if column.nunique(dropna=False) == 1:
        return "they are empty or constant"
    if column.dtype.kind == "O" and distinct > max(FEW_VALUES, column.count() / 2):
        return "they look like identifiers or free text (--categorical keeps one)"
    if IDENTIFIER.search(name) and distinct == len(column):
        return "they look like row numbers"
    return None


def _as_feature(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "O":
        return column.astype(object).where(column.notna(), None).astype("category")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    return column.astype(float).replace([np.inf, -np.inf], np.nan)


def _read_features(frame: pd.DataFrame, categorical: Sequence[str], notes: list[str]) -> pd.DataFrame:
    reasons = pd.Series({name: _why_useless(name, frame[name]) for name in frame if name not in categorical})
    reasons = reasons.dropna()
    for reason in reasons.unique():
        notes.append(f"Left out these columns, as {reason}: {_listed(reasons.index[reasons == reason])}.")
    frame = frame.drop(columns=reasons.index)
    if frame.columns.empty:
        raise InputError(" ".join(["No column is left to predict from.", *notes]))
    if dates := [name for name in frame if frame[name].dtype.kind == "M"]:
        notes.append(
            f"Read dates as days since 1970: {_listed(dates)}. "
            "Folds are shuffled, so the losses do not show how well a model forecasts."
        )
    if infinite := [name for name in frame.select_dtypes("floating") if np.isinf(frame[name]).any()]:
        notes.append(f"Read infinite values as missing: {_listed(infinite)}.")
    return pd.DataFrame({name: _as_feature(column) for name, column in frame.items()}).reset_index(drop=True)
