"""One round of screening, whichever host grew its trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.core import _rules
from screening_plugins.core._history import RoundRecord, round_record
from screening_plugins.core._params import LearnedScreening, ScreeningParams
from screening_plugins.hosts._rows import TrainingRows
from screening_plugins.hosts._trees import GrownTree, add_trees
from screening_plugins.native import _core

LITERAL_RULE = "ScreeningCallback(ScreeningParams(standardize=False))"


class Decision(NamedTuple):
    keep: np.ndarray  # True at the splits that stay
    step: np.ndarray  # what each node adds to a margin after screening


def refuse(setting: str, reason: str, way_out: str) -> ValueError:
    return ValueError(f"ScreeningCallback cannot be used with {setting}: {reason}. {way_out}.")


def refuse_unless_literal(setting: str, reason: str, alternative: str) -> ValueError:
    return ValueError(
        f"This screening rule cannot be used with {setting}: {reason}. "
        f"{alternative}, or use {LITERAL_RULE}, which reads only the host's trees."
    )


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
        self._rule = _rules.Rule.start(params)

    @property
    def learns(self) -> bool:
        return isinstance(self.params, LearnedScreening)

    @property
    def reads_rows(self) -> bool:
        """Whether the rule needs gradients. If not, the host keeps its own objective and row sampler."""
        return self._rule.kind != _rules.LITERAL

    @property
    def finished(self) -> bool:
        return self._rule.finished

    @property
    def own_history(self) -> list[RoundRecord]:
        return [record for record in self.history if record["fold"] == self.fold]

    def describe_features(self, bin_counts: np.ndarray, monotone: bool, l2: float | None) -> None:
        """Tell the rule how the host grows its trees. Call it before the first round."""
        n_candidates = 1 + int(np.maximum(bin_counts - 1, 0).sum())
        self._rule = _rules.Rule.start(self.params, n_candidates, hard=monotone, l2=l2)

    def screen_trees(self, trees: Sequence[GrownTree]) -> list[Decision]:
        """A round of the literal rule, which needs only what the host recorded."""
        sums = [np.zeros((len(grown.tree), _rules.N_SUMS)) for grown in trees]
        for grown, node_sums in zip(trees, sums, strict=True):
            node_sums[:, _rules.HESSIAN] = grown.hessian
        return self._decide(trees, sums, learning_rate=1, share=1)

    def screen_rows(
        self,
        trees: Sequence[GrownTree],
        leaves: Sequence[np.ndarray],
        rows: TrainingRows,
        learning_rate: float,
    ) -> list[Decision]:
        """A round of a rule that reads rows: sum them by node, decide, and add the result to the margins."""
        local = [
            rows.leaf_sums(grown.output, at, len(grown.tree)) for grown, at in zip(trees, leaves, strict=True)
        ]
        # One exchange a round, whatever the number of trees.
        totals = rows.cluster.total(np.concatenate(local))
        if not np.isfinite(totals).all():
            raise ValueError(
                f"The gradients of round {self.round_index} are not finite. Check the labels, weights and "
                "objective, or lower the learning rate."
            )
        sums = np.split(totals, np.cumsum([len(part) for part in local[:-1]], dtype=int))
        for grown, node_sums in zip(trees, sums, strict=True):
            _core.sum_up(grown.tree, node_sums)
        decisions = self._decide(trees, sums, learning_rate, share=len(rows.margins) / len(trees))
        add_trees(rows.margins, trees, leaves, [decision.step for decision in decisions], rows.n_threads)
        return decisions

    def _decide(
        self, trees: Sequence[GrownTree], sums: Sequence[np.ndarray], learning_rate: float, share: float
    ) -> list[Decision]:
        """`share` is below 1 when several parallel trees divide an output's step among them."""
        decisions, evidence = [], np.zeros(_rules.EVIDENCE_SIZE)
        for grown, node_sums in zip(trees, sums, strict=True):
            value = grown.step / (learning_rate * share or 1)
            proposal = _rules.Proposal(grown.tree, grown.gain, value, node_sums)
            verdict = _rules.Verdict(*_core.screen(self._rule, proposal, learning_rate))
            # A node that the rule leaves alone keeps the host's very bits.
            step = np.where(verdict.output == value * learning_rate, grown.step, verdict.output * share)
            decisions.append(Decision(verdict.keep, step))
            evidence += verdict.evidence
        proposed = sum(len(grown.tree) // 2 for grown in trees)
        kept = sum(np.count_nonzero(decision.keep) for decision in decisions)
        threshold, width = self._rule.state[[_rules.THRESHOLD, _rules.WIDTH]]
        self.history.append(round_record(self.round_index, proposed, int(kept), threshold, width, self.fold))
        _core.step(self._rule, evidence)
        self.round_index += 1
        return decisions


def changes_nothing(trees: Sequence[GrownTree], decisions: Sequence[Decision]) -> bool:
    """Whether the host's own running scores are already the screened ones."""
    return all(
        np.array_equal(grown.step, decision.step) for grown, decision in zip(trees, decisions, strict=True)
    )
