"""One round of screening, whichever host grew its trees."""

import math
from dataclasses import replace

import numpy as np

from screening_plugins.hosts._engine import Access, Engine, Obstacle, Settings
from screening_plugins.hosts._forest import Decision, Forest
from screening_plugins.hosts._rows import TrainingRows
from screening_plugins.native import _hosts
from screening_plugins.screening import _rules
from screening_plugins.screening._params import LearnedScreening, ScreeningParams


def refuse(setting: str, reason: str, way_out: str) -> ValueError:
    return ValueError(f"ScreeningCallback cannot be used with {setting}: {reason}. {way_out}.")


def _obstacles(
    params: ScreeningParams | LearnedScreening, settings: Settings, custom_objective: bool
) -> list[Obstacle]:
    """Those that bind this rule, the worst first."""
    kind = "learned" if isinstance(params, LearnedScreening) else "fixed"
    return sorted(obstacle for obstacle in settings.obstacles(custom_objective) if obstacle.spares != kind)


def choose_access(
    params: ScreeningParams | LearnedScreening, settings: Settings, custom_objective: bool
) -> Access:
    """The learned rule takes what the settings leave. A fixed rule has its needs, and refuses less."""
    if isinstance(params, LearnedScreening):
        obstacles = _obstacles(params, settings, custom_objective)
        return obstacles[0].access if obstacles else Access.ROWS
    needed = Access.ROWS if params.standardize else Access.TREES
    for access, setting, reason, way_out, _ in _obstacles(params, settings, custom_objective):
        if access >= needed:
            continue
        literal = " or ScreeningParams(standardize=False)" if access == Access.TREES else ""
        raise ValueError(
            f"This screening rule cannot be used with {setting}: {reason}. {way_out}, or use the default "
            f"rule{literal}."
        )
    return needed


class Screener:
    """A fixed rule, or the learned rule at one threshold, under a host's current settings.

    Under `Access.ROWS`, a pilot may take each step `pace` times over, to cover the ground in fewer rounds.
    """

    def __init__(
        self,
        params: ScreeningParams | LearnedScreening,
        engine: Engine,
        threshold: float = 0.0,
        pace: int = 1,
    ) -> None:
        self.params, self._custom_objective = params, engine.custom_objective
        self.access = choose_access(params, engine.settings, engine.custom_objective)
        if self.learns and self.access < Access.ROWS and (threshold == 0 or self.access == Access.NONE):
            self.access, threshold = Access.NONE, 0.0
        self._threshold, self._pace = threshold, pace
        self._n_candidates = 1 + int(np.maximum(engine.data.bin_counts - 1, 0).sum()) if self.learns else 0
        self.follow(engine.settings)

    @property
    def learns(self) -> bool:
        return isinstance(self.params, LearnedScreening)

    def follow(self, settings: Settings, safe_step: float = math.inf) -> None:
        """Take up the settings of the rounds to come. `safe_step` is the loss's own limit on a step."""
        if choose_access(self.params, settings, self._custom_objective) < self.access:
            _, setting, reason, *_ = _obstacles(self.params, settings, self._custom_objective)[0]
            raise refuse(f"a change to {setting} during training", reason, "Set it from the start")
        self._learning_rate = settings.learning_rate
        if isinstance(self.params, ScreeningParams):
            self.rule = _rules.Rule.fixed(self.params)
        elif self.access == Access.ROWS:
            max_step = min(safe_step / self._pace, settings.max_delta_step * (settings.learning_rate or 1))
            self.rule = _rules.Rule.welch(
                self._threshold, self._n_candidates, l2=settings.plain_l2, max_step=max_step
            )
        else:
            # Shrinking towards a parent can carry a leaf past the host's limit.
            hard = settings.max_delta_step < math.inf
            self.rule = replace(_rules.Rule.welch(self._threshold, 1, hard=hard), kind=_rules.LITERAL)

    def screen_trees(self, forest: Forest, hessian: np.ndarray) -> Decision:
        """A round under `Access.TREES`, which has only what the host recorded."""
        rule, sums = self.rule, np.zeros((len(hessian), _rules.N_SUMS))
        if not self.learns:
            sums[:, _rules.HESSIAN] = hessian
        elif (gains := forest.gain[forest.gain > 0]).size:
            # Most of a tree's splits gain about what the best split of noise would, which has a score of 1.
            noise = float(np.median(gains))
            rule = replace(rule, threshold=rule.threshold * noise, width=rule.width * noise)
        return self._decide(rule, forest, sums, learning_rate=1)

    def screen_rows(self, forest: Forest, leaves: np.ndarray, rows: TrainingRows) -> Decision:
        """A round under `Access.ROWS`: sum the rows by leaf, decide, and add the result to the margins."""
        sums = rows.leaf_sums(forest, leaves)
        if not math.isfinite(sums.sum()):
            raise divergence()
        decision = self._decide(self.rule, forest, sums, self._learning_rate)
        rows.add(forest, leaves, decision.step * self._pace)
        return decision

    def _decide(self, rule: _rules.Rule, forest: Forest, sums: np.ndarray, learning_rate: float) -> Decision:
        directions = forest.directions if self.learns else None
        return Decision(
            *_hosts.screen(rule, forest.struct, sums, learning_rate, forest.penalties, directions)
        )


def divergence() -> ValueError:
    return ValueError(
        "The gradients, leaves or held-out loss are not finite. Check the labels, weights and objective, or "
        "lower the learning rate."
    )
