"""The rounds of one XGBoost booster.

XGBoost's running scores ignore any edit of a tree. So the host only grows trees, and the screened
ones and their margins are kept here.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xgboost

from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._rows import host_shaped
from screening_plugins.hosts._screener import Screener
from screening_plugins.xgboost._format import Rounds, SavedModel
from screening_plugins.xgboost._host import configure, copy_of, lend, load, on_all_workers, predict_margins
from screening_plugins.xgboost._settings import XGBoostSettings

Objective = Callable[..., tuple[Any, Any]]


class Start(NamedTuple):
    """What a run starts from. It leaves the booster as it is."""

    booster: xgboost.Booster
    settings: XGBoostSettings
    matrix: xgboost.DMatrix
    objective: Objective | None


class XGBoostRun:
    """The host's own rounds, as it would grow them without a callback. Subclasses screen them."""

    counts_splits = True

    def __init__(self, start: Start, screener: Screener) -> None:
        _, self._settings, self._matrix, self._objective = start
        self._screener, self._host = screener, copy_of(start.booster, start.settings.named_updater)
        self._n_grown = 0

    def grow(self) -> Round:
        host = self._host
        host.update(self._matrix, self._n_grown, self._objective)
        self._n_grown += 1
        saved = host[host.num_boosted_rounds() - 1].save_raw("json") if self.counts_splits else b""
        sizes = re.findall(rb'"num_deleted":"(\d+)","num_feature":"\d+","num_nodes":"(\d+)"', saved)
        n_splits = sum((int(n_nodes) - int(n_deleted)) // 2 for n_deleted, n_nodes in sizes)
        return Round(n_splits, n_splits)

    def booster(self) -> xgboost.Booster:
        """A plain booster of the rounds so far."""
        return self._host

    def margins(self, matrix: xgboost.DMatrix) -> np.ndarray:
        """The margins of the rounds so far, (n_rows, n_outputs)."""
        return predict_margins(self._host, matrix)

    @contextmanager
    def evaluator(self, matrix: xgboost.DMatrix) -> Iterator[xgboost.Booster]:
        """A booster that predicts as the model so far on this matrix."""
        yield self._host

    def follow(self, settings: XGBoostSettings, *arguments: Any) -> None:
        """Take up the settings that `set_param(*arguments)` has led to."""
        self._screener.follow(settings)
        self._settings = settings
        self._host.set_param(*arguments)


class ScreenedRun(XGBoostRun):
    _model: SavedModel  # from the first round on: only then has the host found its base score and categories

    def __init__(self, start: Start, screener: Screener) -> None:
        super().__init__(start, screener)
        self._evaluator = start.booster.copy()
        self._loaded_rounds: tuple[int, int] | None = None  # those in the evaluator
        self._rounds = Rounds(
            SavedModel(start.booster).rounds() if start.booster.num_boosted_rounds() else []
        )
        # For each matrix: its margins, and the number of rounds that they include.
        self._margins: dict[xgboost.DMatrix, tuple[np.ndarray, int]] = {}

    def follow(self, settings: XGBoostSettings, *arguments: Any) -> None:
        super().follow(settings, *arguments)
        self._loaded_rounds = None

    def booster(self) -> xgboost.Booster:
        model, settings = self._model.write(self._rounds.since(0)), self._settings
        return load(self._evaluator.copy(), model, settings.text, settings.named_updater)

    def margins(self, matrix: xgboost.DMatrix) -> np.ndarray:
        if matrix not in self._margins or self._margins[matrix][1] < len(self._rounds):
            with self.evaluator(matrix):
                pass
        return self._margins[matrix][0]

    @contextmanager
    def evaluator(self, matrix: xgboost.DMatrix) -> Iterator[xgboost.Booster]:
        """It walks only the trees that are new to the matrix."""
        margins, n_included = self._margins.get(matrix, (None, 0))
        if self._loaded_rounds != (wanted := (n_included, len(self._rounds))):
            load(
                self._evaluator, self._model.write(self._rounds.since(n_included)), self._settings.text, None
            )
            self._loaded_rounds = wanted
        with lend(matrix, base_margin=margins):
            self._margins[matrix] = predict_margins(self._evaluator, matrix), len(self._rounds)
            yield self._evaluator


def call_objective(objective: Objective, matrix: xgboost.DMatrix, margins: np.ndarray) -> tuple[Any, Any]:
    """Call a custom objective as the host would: on a float32 array of its own."""
    return objective(np.array(margins, np.float32, order="C"), matrix)


class XGBoostTreeRun(ScreenedRun):
    """The host keeps its objective and samplers, and until the first edit its trees too.

    So at a threshold of zero this is the plain host, down to its random draws.
    """

    _has_edited = False

    def grow(self) -> Round:
        host, matrix, objective, settings = self._host, self._matrix, self._objective, self._settings
        before = None
        if self._has_edited:
            before = self.margins(matrix)
            load(host, self._model.write([]), host.save_config(), settings.named_updater)
        if objective is not None and before is not None:
            # Called now, the objective finds the user's own base margin in the matrix.
            derivatives = call_objective(objective, matrix, host_shaped(before.T))
            objective = lambda margins, matrix: derivatives  # noqa: E731
        with lend(matrix, base_margin=before):
            host.update(matrix, self._n_grown, objective)
            after = predict_margins(host, matrix)

        # Saving takes time for each tree held, so a host that holds them all gives up a slice.
        newest = host if self._has_edited else host[len(self._rounds)]
        if not self._n_grown:
            self._model = SavedModel(host)
        self._n_grown += 1
        forest = self._model.last_round(newest, settings)
        if settings.refits_leaves and objective is None:
            forest.average_leaves(forest.hessian())
        decision = self._screener.screen_trees(forest, forest.hessian())
        self._rounds.append(forest, decision)
        if forest.is_unchanged_by(decision):
            self._margins[matrix] = after, len(self._rounds)
            return Round.of(forest, decision)
        if not self._has_edited:
            self._has_edited = True
            # From 3.4 this seeds by the rounds that the host holds, and it will now hold none.
            configure(host, settings.named_updater, seed_per_iteration=False)
        # Failing this, `margins` walks the screened trees.
        n_threads = settings.n_threads
        leaves = None if before is None else forest.find_leaves(before.T, after.T, n_threads)
        if on_all_workers(leaves is not None):
            assert before is not None and leaves is not None
            margins = np.array(before.T, float, order="C")
            forest.add_to(margins, leaves, decision.step, n_threads)
            self._margins[matrix] = np.array(margins.T, np.float32, order="C"), len(self._rounds)
        return Round.of(forest, decision)
