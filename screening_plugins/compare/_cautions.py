"""Names the columns that can make every loss look better than it will be in use."""

import re

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from screening_plugins.data.files._cells import FEW_VALUES, as_feature
from screening_plugins.data.files._names import listed

from ._features import IDENTIFIER
from ._problem import TableProblem
from ._sample import Sample

CHECKED_ROWS = 4000
GIVEAWAY_R2 = 0.97
GIVEAWAY_LEAVES = 128
FEWEST_GROUPS = 15
CHECKED_ENDS = 3  # a survey has several codes, such as 97, 98 and 99
PLACEHOLDER = re.compile(r"-1|-9|-?(?:9+[789](?:\.9+)?|7{3,}|8{3,})")
THINGS = "customer|client|user|patient|subject|account|member|household|session|device"
ENTITY = re.compile(rf"(?i)^({THINGS})$|({THINGS})[\W_]?(no|nr|nbr|number|key)$")


def _explained(column: pd.Series, sample: Sample, halves: np.ndarray) -> float:
    """The share of the target's variance that a tree on one column explains, in the other half."""
    values = column.cat.codes if column.dtype == "category" else column.rank(method="dense").fillna(0)
    x, y = values.to_numpy(float)[:, None], sample.y
    kind = DecisionTreeClassifier if sample.n_classes else DecisionTreeRegressor
    predicted = (
        kind(max_leaf_nodes=GIVEAWAY_LEAVES, random_state=0).fit(x[halves], y[halves]).predict(x[~halves])
    )
    y = y[~halves]
    if sample.n_classes:  # against the errors of a guess at random
        error, chance = np.mean(predicted != y), 1 - np.sum((np.bincount(y) / len(y)) ** 2)
    else:
        error, chance = np.mean((predicted - y) ** 2), y.var()
    return float(1 - error / chance) if chance else 0.0


def _giveaways(sample: Sample) -> list[str]:
    sample = sample.take(np.random.default_rng(0).permutation(len(sample))[:CHECKED_ROWS])
    # Time does not matter here, but copies and groups must not meet again in the other half.
    codes = sample.repeats if sample.groups is None else sample.groups
    halves = (np.arange(len(sample)) if codes is None else pd.factorize(codes)[0]) % 2 == 0
    if halves.all():
        return []
    return [name for name, column in sample.X.items() if _explained(column, sample, halves) >= GIVEAWAY_R2]


def _is_fixed_by(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows with one code agree in value far more often than any two rows do."""
    order = np.argsort(codes, kind="stable")
    same_code = np.diff(codes[order]) == 0
    differ = np.mean(np.diff(values[order])[same_code] != 0)
    by_chance = 1 - np.sum((np.bincount(values) / len(values)) ** 2)
    return bool(by_chance * same_code.sum() >= 20 and differ <= 0.05 * by_chance)


def _could_be_identifiers(column: pd.Series, sizes: np.ndarray) -> bool:
    """Text or whole numbers, with many values that recur and none that dominates."""
    kind = column.dtype.kind
    is_whole = kind in "Oiu" or (kind == "f" and (column.dropna() % 1 == 0).all())
    return (
        is_whole and len(sizes) >= FEWEST_GROUPS and sizes.max() <= 0.3 * len(column) < sizes[sizes > 1].sum()
    )


def _group_like(frame: pd.DataFrame, y: np.ndarray) -> tuple[str, str] | None:
    """The likeliest column of identifiers that recur, and the sign of it."""
    coded = {name: pd.factorize(column, use_na_sentinel=False)[0] for name, column in frame.items()}
    labels, found = pd.factorize(y)[0], []
    for name, codes in coded.items():
        sizes = np.bincount(codes)
        if not _could_be_identifiers(frame[name], sizes):
            continue
        is_named = bool(IDENTIFIER.search(name) or ENTITY.search(name))
        if _is_fixed_by(codes, labels):
            found.append((2 + is_named, name, "its rows have one target"))
        elif is_named:
            found.append((1, name, "its values recur"))
        elif len(sizes) ** 2 >= len(codes) / 4:
            fixed = [
                other for other in list(coded)[:100] if other != name and _is_fixed_by(codes, coded[other])
            ]
            if len(fixed) >= max(2, len(coded) / 3):
                found.append((0, name, f"its rows agree in {listed(fixed, 3)}"))
    return max(found, key=lambda candidate: candidate[0])[1:] if found else None


def _placeholders_in(column: pd.Series) -> list[str]:
    """Codes such as -999, 9998 or -1 that lie far from the other values, or are the only negative ones."""
    if column.dtype.kind == "O":  # classes among words
        return [text for text in column.unique() if len(text) > 2 and PLACEHOLDER.fullmatch(text)]
    values = np.unique(as_feature(column).dropna()) if column.dtype.kind in "iuf" else np.empty(0)
    ends = {f"{value:.15g}": value for value in (*values[:CHECKED_ENDS], *values[-CHECKED_ENDS:])}
    codes = {text: value for text, value in ends.items() if PLACEHOLDER.fullmatch(text)}
    if not len(others := np.setdiff1d(values, [*codes.values()])):
        return []

    def stands_apart(value: float) -> bool:
        is_far = np.abs(others - value).min() > max(np.ptp(others), 2)  # unlike the -1 of a sign
        return is_far or (value < 0 <= others[0] and (value < -1 or len(others) > FEW_VALUES))

    return [text for text, value in codes.items() if stands_apart(value)]


def _placeholders(problem: TableProblem) -> list[str]:
    found: dict[str, list[str]] = {}
    for name in (problem.target, *problem.sample.X.select_dtypes(float)):
        for value in _placeholders_in(problem.columns[name]):
            found.setdefault(value, []).append(name)
    return [
        f"{value} looks like a placeholder in {'the target ' * (names[0] == problem.target)}{listed(names)}. "
        f"If it stands for a gap, pass --missing {f'{names[0]}={value}' if len(names) == 1 else value!r}."
        for value, names in found.items()
    ]


def find_cautions(problem: TableProblem) -> list[str]:
    sample, cautions = problem.sample, _placeholders(problem)
    group = None
    if sample.groups is None:
        codes = np.arange(len(sample)) if sample.repeats is None else sample.repeats
        rows = np.sort(np.unique(codes, return_index=True)[1])[: 5 * CHECKED_ROWS]
        others = problem.columns.columns.drop([problem.target, *problem.source.roles.values()])
        group = _group_like(problem.columns[others].iloc[rows], sample.y[rows])
    if group:
        cautions.append(
            f"Column {group[0]!r} looks like a group: {group[1]}. If the model will meet new ones, these "
            f"results flatter it: pass --group {group[0]!r}."
        )
    if giveaways := _giveaways(sample):
        cautions.append(
            f"The target is given away by {listed(giveaways)}: one column predicts it almost perfectly. "
            f"If that is not known when you predict, pass --drop {giveaways[0]!r}."
        )
    dates = [name for name, column in problem.columns.items() if column.dtype.kind == "M"]
    if dates and sample.time is None:
        cautions.append(
            f"Folds are shuffled, so this is no test of forecasts. For one, pass --time {dates[0]!r}."
        )
    return cautions
