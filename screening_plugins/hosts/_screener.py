"""One round of screening, whichever host grew its trees."""

import math
from dataclasses import replace

import numpy as np

from screening_plugins.hosts._forest import Decision, RoundTrees
from screening_plugins.hosts._rows import TrainingRows
from screening_plugins.hosts._settings import Access, HostSettings, binding_obstacles, choose_access, refuse
from screening_plugins.native import _hosts
from screening_plugins.screening import _rules
from screening_plugins.screening._params import LearnedScreening, ScreeningParams


class Screener:
    """A fixed rule, or the learned rule at one threshold, under a host's current settings.

    A run may take each step `stride` times over, as under a higher learning rate.
    """

    def __init__(
        self,
        params: ScreeningParams | LearnedScreening,
        settings: HostSettings,
        custom_objective: bool,
        n_candidates: int,
        threshold: float = 0.0,
        stride: float = 1,
    ) -> None:
        self.params, self._custom_objective = params, custom_objective
        self.access = choose_access(params, settings, custom_objective)
        if self.learns and self.access < Access.ROWS and (threshold == 0 or self.access == Access.NONE):
            self.access, threshold = Access.NONE, 0.0
        self._threshold, self.stride = threshold, stride
        self._n_candidates = n_candidates
        self.follow(settings)

    @property
    def learns(self) -> bool:
        return isinstance(self.params, LearnedScreening)

    def follow(self, settings: HostSettings, safe_step: float = math.inf) -> None:
        """Take up the settings of the rounds to come. `safe_step` is the loss's own limit on a step."""
        if choose_access(self.params, settings, self._custom_objective) < self.access:
            _, setting, reason, *_ = binding_obstacles(self.params, settings, self._custom_objective)[0]
            raise refuse(f"a change to {setting} during training", reason, "Set it from the start")
        self._learning_rate = settings.learning_rate
        if isinstance(self.params, ScreeningParams):
            self.rule = _rules.ScreeningRule.fixed(self.params)
        elif self.access == Access.ROWS:
            max_step = min(safe_step / self.stride, settings.max_delta_step * (settings.learning_rate or 1))
            self.rule = _rules.ScreeningRule.welch(
                self._threshold, self._n_candidates, l2=settings.plain_l2, max_step=max_step
            )
        else:
            # Shrinking towards a parent can carry a leaf past the host's limit.
            hard = settings.max_delta_step < math.inf
            self.rule = replace(
                _rules.ScreeningRule.welch(self._threshold, 1, hard=hard), kind=_rules.LITERAL
            )

    def screen_trees(self, forest: RoundTrees, hessian: np.ndarray) -> Decision:
        """A round under `Access.TREES`, which has only what the host recorded."""
        rule, sums = self.rule, np.zeros((len(hessian), _rules.N_SUMS))
        if not self.learns:
            sums[:, _rules.HESSIAN] = hessian
        elif (gains := forest.gain[forest.gain > 0]).size:
            # Most of a tree's splits gain about what the best split of noise would, which has a score of 1.
            noise = float(np.median(gains))
            rule = replace(rule, threshold=rule.threshold * noise, width=rule.width * noise)
        return self._decide(rule, forest, sums, learning_rate=1)

    def screen_rows(self, forest: RoundTrees, leaves: np.ndarray, rows: TrainingRows) -> Decision:
        """A round under `Access.ROWS`: sum the rows by leaf, decide, and add the result to the margins."""
        sums = rows.leaf_sums(forest, leaves)
        if not math.isfinite(sums.sum()):
            raise divergence()
        decision = self._decide(self.rule, forest, sums, self._learning_rate)
        rows.add(forest, leaves, decision.step * self.stride)
        return decision

    def _decide(
        self, rule: _rules.ScreeningRule, forest: RoundTrees, sums: np.ndarray, learning_rate: float
    ) -> Decision:
        directions = forest.directions if self.learns else None
        return Decision(
            *_hosts.screen(rule, forest.struct, sums, learning_rate, forest.penalties, directions)
        )


def divergence() -> ValueError:
    return ValueError(
        "The gradients, leaves or held-out loss are not finite. Check the labels, weights and objective, or "
        "lower the learning rate."
    )
