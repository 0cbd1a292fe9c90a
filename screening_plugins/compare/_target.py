"""Reads the target as classes, quantities or counts."""

import numpy as np
import pandas as pd

from screening_plugins.data.files._cells import FEW_VALUES, MISSING, present
from screening_plugins.data.files._names import listed

FEWEST_ROWS = 20
FEWEST_ROWS_OF_A_CLASS = 5
MOST_CLASSES = 100
MOST_INFERRED_CLASSES = 10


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


def read_target(
    labels: pd.Series, n_rows: int, task: str, notes: list[str]
) -> tuple[pd.Series, np.ndarray | None]:
    """The values or class codes of the rows that can be used, and the classes' labels."""
    name, is_text = labels.name, labels.dtype.kind == "O"
    if labels.dtype.kind in "mM":
        raise ValueError(f"The target {name!r} holds dates or times; it must hold numbers or classes.")
    known = present(labels, MISSING) if is_text else labels[np.isfinite(labels.astype(float))]
    if len(known) < n_rows:
        notes.append(f"Left out the rows whose target is missing or infinite: {n_rows - len(known):,}.")
    if len(known) < FEWEST_ROWS:
        raise ValueError(
            f"Only {len(known)} rows have a value for {name!r}; at least {FEWEST_ROWS} are needed."
        )
    if known.nunique() == 1:
        raise ValueError(f"The target {name!r} has only one value, so there is nothing to predict.")
    if task in ("regression", "poisson") and is_text:
        raise ValueError(f"Regression needs numbers, but the target {name!r} holds text.")
    if task == "poisson" and known.min() < 0:
        raise ValueError(
            f"Counts cannot be negative, but row {known.idxmin()} of {name!r} holds {known.min():g}. "
            "Pass --task regression."
        )
    classify = _looks_like_classes(known) if task == "auto" else task == "classification"
    if task == "auto" and not is_text and 2 < known.nunique() <= (MOST_CLASSES if classify else FEW_VALUES):
        quantities = "regression or --task poisson" if known.min() == 0 else "regression"
        taken, other = ("classes", quantities) if classify else ("quantities", "classification")
        notes.append(f"Took the target's {known.nunique()} values as {taken}; --task {other} changes that.")
    return _encode_classes(known, notes) if classify else (known.astype(float), None)


def _encode_classes(labels: pd.Series, notes: list[str]) -> tuple[pd.Series, np.ndarray]:
    counts = labels.value_counts()
    common = counts.index[counts >= FEWEST_ROWS_OF_A_CLASS]
    kept = labels[labels.isin(common)]
    if len(common) > MOST_CLASSES or len(kept) < len(labels) / 2:
        raise ValueError(
            f"The target {labels.name!r} has {len(counts):,} different values, too many to be classes "
            f"(at most {MOST_CLASSES}, of {FEWEST_ROWS_OF_A_CLASS} rows or more each)."
        )
    if len(common) < 2:
        raise ValueError(f"Only one class of {labels.name!r} has {FEWEST_ROWS_OF_A_CLASS} rows or more.")
    if len(kept) < len(labels):
        rare = listed(map(str, counts.index.difference(common)))
        notes.append(f"Left out the classes of fewer than {FEWEST_ROWS_OF_A_CLASS} rows: {rare}.")
    # Letter case must not decide the order, or two files could number the same classes differently.
    classes = sorted(common.tolist(), key=lambda one: (one.casefold(), one) if isinstance(one, str) else one)
    return pd.Series(pd.Index(classes).get_indexer(kept), kept.index), np.array(classes)
