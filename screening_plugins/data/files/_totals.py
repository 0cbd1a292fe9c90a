"""Finds the rows that a spreadsheet's user added around the data: totals, units and footnotes."""

import numpy as np
import pandas as pd

from ._cells import present
from ._names import listed

WORD = r"(?i)(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|average|mean|count):?"
LABEL = WORD + r"|(?:.* )?(?:sub-?)?totals?(?: .*)?:?"
LAST_ROWS = 3
NUMERAL = r"[^A-Za-z]*[0-9][^A-Za-z]*(?:[eE][-+]?[0-9]+)?"
ROWS_TO_TYPE = 50


def remarks(frame: pd.DataFrame, target: str) -> pd.Index:
    """Units under the names and notes under the table, where they reach into a target column of numbers."""
    labels, edges = frame[target], [0, *range(-LAST_ROWS, 0)]
    if labels.dtype.kind != "O" or len(frame) <= len(edges):
        return frame.index[:0]
    if not present(labels.iloc[1:-LAST_ROWS][:ROWS_TO_TYPE]).str.fullmatch(NUMERAL).all():
        return frame.index[:0]
    rows = frame.iloc[edges].loc[present(labels.iloc[edges]).index].astype("string")
    has_number = [row.str.fullmatch(NUMERAL).any() for _, row in rows.iterrows()]
    return rows.index[~np.array(has_number, bool)]


def _is_labelled(frame: pd.DataFrame, label: str = LABEL) -> pd.Series:
    """Whether the first cell that a row fills says something like "Total"."""
    labelled, undecided = pd.Series(False, frame.index), pd.Series(True, frame.index)
    for _, column in frame.items():
        if column.dtype.kind == "O":
            labelled |= undecided & column.str.fullmatch(label).fillna(False).astype(bool)
        if not (undecided := undecided & column.isna()).any():
            break
    return labelled


def labelled_totals(frame: pd.DataFrame) -> pd.Index:
    """Closing rows with such a label. If rows further up have one too, it may be a name like any other."""
    labelled = _is_labelled(frame)
    closing = labelled[::-1].cummin()[::-1]
    rows = frame[closing & (labelled.sum() == closing.sum() <= LAST_ROWS)]
    # "Total Fitness" is a customer, unless its row has gaps or holds the sums.
    return rows.index[_is_labelled(rows, WORD) | (rows.count(axis=1) < frame.count(axis=1).max())]


def _sums_up(row: np.ndarray, others: np.ndarray) -> bool:
    """Whether at least half of a row's numbers are their column's sum, to within rounding."""
    telling = np.isfinite(row) & (row != 0) & (np.count_nonzero(np.nan_to_num(others), axis=0) > 1)
    matches = telling & np.isclose(row, np.nansum(others, axis=0), rtol=2e-3, atol=0)
    return bool(matches.any() and 2 * matches.sum() >= telling.sum())


def summed_totals(frame: pd.DataFrame) -> pd.Index:
    """Labelled rows that sum those since the last such row, and a first or last row that sums the rest."""
    numbers = frame.select_dtypes("number").to_numpy(float, na_value=np.nan)
    is_total, start = np.zeros(len(frame), bool), 0
    for row in np.flatnonzero(_is_labelled(frame)).tolist():
        is_total[row], start = _sums_up(numbers[row], numbers[start:row]), row + 1
    for row in (len(frame) - 1, 0)[: len(frame)]:
        if not is_total[row]:
            others = ~is_total & (np.arange(len(frame)) != row)
            # Among small numbers of both signs, a row can equal the sum by chance.
            stands_out = (
                np.abs(numbers[row]) > np.fmax.reduce(np.abs(numbers[others]), axis=0, initial=0)
            ).any()
            is_total[row] = stands_out and _sums_up(numbers[row], numbers[others])
    return frame.index[is_total]


def without_rows(frame: pd.DataFrame, rows: pd.Index, content: str, notes: list[str]) -> pd.DataFrame:
    if not len(rows):
        return frame
    notes.append(f"Left out these rows, as they hold {content}: {listed(sorted(rows.tolist()))}.")
    return frame.drop(index=rows)
