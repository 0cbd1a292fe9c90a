"""Cross-validates one contender."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold

from screening_plugins.screening._history import RoundRecord

from ._contenders import Entry
from ._hosts import Settings
from ._inspect import count_leaves, count_rounds, read_history, read_rules
from ._recipe import Recipe
from ._sample import Sample
from ._time_limit import OutOfTime, time_limit

Folds = list[tuple[np.ndarray, np.ndarray]]


@dataclass
class Result:
    """One contender's figures, a value a fold. The recipe, history and rules are the first fold's."""

    entry: Entry
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    rounds: list[int | None] = field(default_factory=list)
    leaves: list[int | None] = field(default_factory=list)
    recipe: Recipe | None = None
    history: list[RoundRecord] = field(default_factory=list)
    rules: list[dict[str, object]] = field(default_factory=list)
    warning: str | None = None
    failure: str | None = None
    skipped: bool = False

    @property
    def loss(self) -> float:
        return float(np.mean(self.losses))


def make_folds(sample: Sample, n_folds: int, seed: int) -> Folds:
    splitter = (StratifiedKFold if sample.n_classes else KFold)(n_folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # A class may be absent from a test fold.
        return list(splitter.split(sample.X, sample.y))


def _run_fold(result: Result, train: Sample, test: Sample, settings: Settings) -> None:
    start = time.perf_counter()
    recipe = result.entry.contender(train, settings)
    model = recipe.fit(train)
    result.seconds.append(time.perf_counter() - start)
    result.losses.append(test.loss(recipe.predict(model, test)))
    result.rounds.append(count_rounds(model))
    result.leaves.append(count_leaves(model))
    if result.recipe is None:
        result.recipe, result.history, result.rules = recipe, read_history(model), read_rules(model)


def cross_validate(
    entry: Entry,
    sample: Sample,
    folds: Folds,
    settings: Settings,
    seconds: float,
    advance: Callable[[], object],
) -> Result:
    """A contender is skipped if its first fold shows that all of them would take over `seconds`."""
    if seconds <= 0:
        return Result(entry, skipped=True)
    result = Result(entry)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            for train, test in folds:
                with time_limit(math.inf if result.losses else seconds / len(folds)):
                    _run_fold(result, sample.take(train), sample.take(test), settings)
                advance()
        except OutOfTime:
            return Result(entry, skipped=True)
        except Exception as error:  # Whatever one library raises, the others' results still stand.
            cause = str(error).strip().partition("\n")[0]
            return Result(entry, failure=f"{type(error).__name__}: {cause}")
    result.warning = next(
        (str(w.message) for w in caught if issubclass(w.category, ConvergenceWarning)), None
    )
    return result
