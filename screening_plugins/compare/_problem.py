"""Turns the user's file into a task: which rows and columns count, and what is predicted."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from ._cells import MISSING, present, read_cells, unify_spellings
from ._errors import InputError, listed, unknown_column
from ._features import as_feature, read_features
from ._file import File, read_file
from ._grid import TEXT, tidy_name
from ._numbers import Locale, infer_decimal
from ._sample import Sample
from ._source import Source
from ._target import read_target
from ._totals import labelled_totals, remarks, summed_totals

SPREADSHEET_ROWS = 200_000  # A file of up to so many is read whole before it is sampled, to check its totals.


@dataclass(frozen=True)
class Problem:
    source: Source
    name: str
    target: str
    sample: Sample
    classes: list[str]
    notes: list[str]  # each choice that was made for the user
    columns: pd.DataFrame  # of the sample's rows, as typed, with those that are no features


def read_problem(source: Source) -> Problem:
    notes: list[str] = []
    source = _with_tidy_names(source)
    target = source.target or "progression"
    if source.path is None:
        name = "scikit-learn's diabetes table"
        frame = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "progression"})
        file = File(frame, len(frame))
    else:
        path, most = Path(source.path), max(source.max_rows, SPREADSHEET_ROWS)
        name, file = path.name, read_file(path, target, source.encoding, source.sheet, most, notes)
    frame = _select(file.frame, target, source)
    # Footnotes and rows of units have no target, and must have no say in the columns' types.
    labelled = frame.dropna(subset=target)
    n_unlabelled = len(frame) - len(labelled)
    labelled = _without(labelled, remarks(labelled, target), "units or remarks", notes)
    labelled = _without(labelled, labelled_totals(labelled), "totals", notes)
    typed = _read_columns(labelled, target, source, file, notes)
    typed = _without(typed, summed_totals(typed), "totals", notes)
    if len(typed) > source.max_rows or file.n_rows > len(frame):
        typed = typed.sample(min(source.max_rows, len(typed)), random_state=0).sort_index()
        notes.append(f"Took a random {len(typed):,} of the {file.n_rows:,} rows; --max-rows changes that.")
    typed = _without_undescribed_rows(typed, target, source, notes)
    task = "poisson" if source.task == "auto" and source.exposure else source.task
    y, classes = read_target(typed.pop(target), len(typed) + n_unlabelled, task, notes)
    typed = typed.loc[y.index]
    sample = _make_sample(typed, y.to_numpy(), len(classes), source, notes)
    sample = replace(sample, counts=task == "poisson").with_repeats()
    if sample.repeats is not None:
        n_copies = len(sample) - len(np.unique(sample.repeats))
        notes.append(f"Kept the rows that repeat another row in one fold with it: {n_copies:,}.")
    return Problem(source, name, target, sample, classes, notes, typed.reset_index(drop=True))


def _with_tidy_names(source: Source) -> Source:
    names: dict = {role: tidy_name(name) for role, name in source.roles.items()}
    for option in ("drop", "categorical"):
        given = getattr(source, option)
        names[option] = tuple(map(tidy_name, [given] if isinstance(given, str) else given))
    return replace(source, target=source.target and tidy_name(source.target), **names)


def _select(frame: pd.DataFrame, target: str, source: Source) -> pd.DataFrame:
    for name in (target, *source.roles.values(), *source.drop, *source.categorical):
        if name not in frame:
            raise unknown_column(name, frame.columns)
    if target in source.drop:
        raise InputError(f"The target {target!r} cannot be dropped.")
    for role, name in source.roles.items():
        if name == target or list(source.roles.values()).count(name) > 1:
            raise InputError(f"Column {name!r} has another part already, so it cannot be the {role} too.")
    frame = frame.drop(columns=[name for name in source.drop if name not in source.roles.values()])
    if frame.columns.has_duplicates:
        raise InputError(
            f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    return frame


def _without(frame: pd.DataFrame, rows: pd.Index, content: str, notes: list[str]) -> pd.DataFrame:
    if len(rows):
        notes.append(f"Left out these rows, as they hold {content}: {listed(rows.tolist())}.")
    return frame.drop(index=rows)


def _read_columns(
    frame: pd.DataFrame, target: str, source: Source, file: File, notes: list[str]
) -> pd.DataFrame:
    """Give each column its type: numbers, times or text."""
    columns = {
        name: column.astype(TEXT) if column.dtype.kind == "O" or name in source.categorical else column
        for name, column in frame.items()
    }
    untouched = {*source.categorical, source.group}
    texts = [name for name, column in columns.items() if column.dtype.kind == "O" and name not in untouched]
    labels = {*file.categories} - {*source.roles.values()}
    if source.task != "auto" or source.exposure:
        labels = labels | {target} if source.task == "classification" else labels - {target}
    # Each value counts once, or one common word, such as "unknown", would outvote the numbers.
    distinct = {name: present(columns[name].drop_duplicates()) for name in texts if name not in labels}
    locale = Locale(source.decimal or infer_decimal(distinct.values()), file.separator, source.date_format)
    if locale.decimal == "," and not source.decimal:
        notes.append("Read commas as decimal marks.")
    for name in texts:
        if name in labels:
            columns[name] = unify_spellings(columns[name], notes)
        else:
            columns[name] = read_cells(columns[name], distinct[name], locale, notes)
    return pd.DataFrame(columns)


def _without_undescribed_rows(
    frame: pd.DataFrame, target: str, source: Source, notes: list[str]
) -> pd.DataFrame:
    """Check the time, weight and exposure, and leave out the rows that lack one."""
    for role, name in source.roles.items():
        if role == "group":
            continue
        column, is_time = frame[name], role == "time"
        if column.dtype.kind not in ("iufmM" if is_time else "iufb"):
            example = "".join(f", such as {value!r}" for value in column.dropna().astype(str)[:1])
            wanted = "dates or numbers" if is_time else "numbers"
            raise InputError(f"The {role} column {name!r} must hold {wanted}, not other values{example}.")
        values = as_feature(column)
        if not is_time and values.min() < 0:
            raise InputError(f"The {role} cannot be negative, as it is in row {values.idxmin()} of {name!r}.")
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
