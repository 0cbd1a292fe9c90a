"""One round of screening, whichever host grew its trees."""

from typing import Protocol

import numpy as np

from screening_plugins.callbacks._forest import Decision, Forest
from screening_plugins.callbacks._rows import TrainingRows
from screening_plugins.native import _hosts
from screening_plugins.screening import _rules
from screening_plugins.screening._history import RoundRecord, round_record
from screening_plugins.screening._params import LearnedScreening, ScreeningParams

LITERAL_RULE = "ScreeningCallback(ScreeningParams(standardize=False))"


def refuse(setting: str, reason: str, way_out: str) -> ValueError:
    return ValueError(f"ScreeningCallback cannot be used with {setting}: {reason}. {way_out}.")


def refuse_unless_literal(setting: str, reason: str, alternative: str) -> ValueError:
    return ValueError(
        f"This screening rule cannot be used with {setting}: {reason}. "
        f"{alternative}, or use {LITERAL_RULE}, which reads only the host's trees."
    )


class GrowerSettings(Protocol):
    @property
    def depth_and_leaves(self) -> tuple[int, int]:
        """The limits on a tree. One that is not positive is no limit."""

    @property
    def monotone(self) -> bool: ...

    @property
    def plain_l2(self) -> float | None:
        """The L2 penalty, if nothing else shapes a leaf's value."""


class Screener:
    """A rule at work on one booster. It appends to a history that the folds of a cross-validation share."""

    def __init__(
        self,
        params: ScreeningParams | LearnedScreening,
        history: list[RoundRecord],
        fold: int,
        first_round: int,
    ) -> None:
        self.params, self.history, self.fold = params, history, fold
        self.first_round = self.round_index = first_round
        self._rule = (
            _rules.Rule.fixed(params) if isinstance(params, ScreeningParams) else _rules.Rule.welch(0.4, 1)
        )

    @property
    def learns(self) -> bool:
        return isinstance(self.params, LearnedScreening)

    @property
    def reads_rows(self) -> bool:
        """Whether the rule needs gradients. If not, the host keeps its own objective and row sampler."""
        return self._rule.kind != _rules.LITERAL

    @property
    def finished(self) -> bool:
        return False

    @property
    def own_history(self) -> list[RoundRecord]:
        return [record for record in self.history if record["fold"] == self.fold]

    def describe_grower(self, bin_counts: np.ndarray, settings: GrowerSettings) -> None:
        """Tell the rule how the host grows its trees. Call it before the first round."""
        n_candidates = 1 + int(np.maximum(bin_counts - 1, 0).sum())
        if self.learns:
            self._rule = _rules.Rule.welch(0.4, n_candidates, hard=settings.monotone, l2=settings.plain_l2)

    def screen_trees(self, forest: Forest, hessian: np.ndarray) -> Decision:
        """A round of the literal rule, which needs only what the host recorded."""
        sums = np.zeros((len(hessian), _rules.N_SUMS))
        sums[:, _rules.HESSIAN] = hessian
        return self._decide(forest, sums, learning_rate=1)

    def screen_rows(
        self, forest: Forest, leaves: np.ndarray, rows: TrainingRows, learning_rate: float
    ) -> Decision:
        """A round of a rule that reads rows: sum them by leaf, decide, and add the result to the margins."""
        sums = rows.leaf_sums(forest, leaves)
        if not np.isfinite(sums).all():
            raise self.divergence()
        decision = self._decide(forest, sums, learning_rate)
        forest.add_to(rows.margins, leaves, decision, rows.n_threads)
        return decision

    def divergence(self) -> ValueError:
        return ValueError(
            f"The gradients or leaves of round {self.round_index} are not finite. Check the labels, weights "
            "and objective, or lower the learning rate."
        )

    def _decide(self, forest: Forest, sums: np.ndarray, learning_rate: float) -> Decision:
        threshold, width = self._rule.threshold, self._rule.width
        decision = Decision(*_hosts.screen(self._rule, forest.struct, sums, learning_rate))
        kept = int(np.count_nonzero(decision.keep))
        self.history.append(
            round_record(self.round_index, forest.n_splits, kept, threshold, width, self.fold)
        )
        self.round_index += 1
        return decision
