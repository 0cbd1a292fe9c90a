"""One booster's screened fit, from the pilots to the last round."""

import json
from typing import Any

import numpy as np

from screening_plugins.data._units import Units
from screening_plugins.hosts._engine import Engine, Recipe, new_screener
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._plan import Plan
from screening_plugins.hosts._settings import HostSettings, refuse
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.selection._report import PilotReport, RoundRecord, round_record

HISTORY_KEY = "screening_history"


class ScreenedFit:
    """It fills in a history and a list of reports, which the folds of a cross-validation share."""

    def __init__(
        self,
        params: ScreeningParams | LearnedScreening,
        units: Units,
        history: list[RoundRecord],
        reports: list[PilotReport],
        fold: int,
        first_round: int,
        max_rounds: int | None,
    ) -> None:
        self.params, self._units, self._history, self._reports = params, units, history, reports
        self._fold, self.first_round, self._max_rounds = fold, first_round, max_rounds
        self.n_rounds, self.finished = 0, False
        self._plan: Plan | None = None
        # A schedule's rounds count by their learning rate, since the pilots ran at that of the first.
        self._progress, self._is_replaying = 0.0, False

    @property
    def is_cut_short(self) -> bool:
        return self._plan is not None and not self.finished

    def start(self, engine: Engine) -> Any:
        """HostRun the pilots, if the rule has any, and return the engine's run of the user's model."""
        if isinstance(self.params, ScreeningParams):
            self._screener, recipe = new_screener(self.params, engine), Recipe()
        else:
            self._check_units(engine)
            self._plan = Plan(engine, self._units, self._max_rounds)
            self._screener, recipe = self._plan.final_run()
            self._is_replaying = self._plan.replayed is not None
        self._run: Any = engine.start_run(self._screener, recipe)
        return self._run

    def grow(self, settings: HostSettings) -> None:
        """Add a round to the user's model."""
        plan, rule = self._plan, self._screener.rule
        grown = self._run.grow() if plan is None else self._follow(plan, settings)
        index = self.first_round + self.n_rounds
        self._history.append(
            round_record(index, grown.proposed, grown.kept, rule.threshold, rule.width, self._fold)
        )
        self.n_rounds += 1
        if plan and plan.has_pilots:
            self._reports[self._fold] = plan.report(self.n_rounds, self.finished)
        elif plan and not grown.proposed:
            self.finished = True

    def _follow(self, plan: Plan, settings: HostSettings) -> Round:
        first_rate = plan.settings.learning_rate
        self._progress += settings.learning_rate / first_rate if first_rate > 0 else 1
        plan.look_beyond(self._progress)
        self.finished = self._progress >= plan.n_rounds
        if self.finished and (widening := plan.widening) is not None:
            self._run.shift(widening)
        replayed: Any = plan.replayed if self._is_replaying else None
        if replayed and self.n_rounds < replayed.n_best and settings == plan.settings:
            return self._run.append(replayed.rounds[self.n_rounds])
        self.end_replay()
        return self._run.grow()

    def end_replay(self) -> None:
        """Bring the run's own margins up to the rounds that it took from a pilot."""
        if self._plan is not None and self._is_replaying:
            self._run.skip_to(self.n_rounds, self._plan.replayed_margins(self.n_rounds))
            self._is_replaying = False

    def encode(self) -> str:
        """One line of JSON lists, since LightGBM's format has no room for a colon. Field names go with it."""
        rule = [] if isinstance(self.params, LearnedScreening) else list(vars(self.params).items())
        history = [record for record in self._history if record["fold"] == self._fold]
        loss, curve, pilots, _ = self._reports[self._fold]
        content = [rule, *_as_table(history), [loss, curve.tolist(), *_as_table(pilots)]]
        return json.dumps(content, separators=(",", ":"))

    def _check_units(self, engine: Engine) -> None:
        n_rows = engine.data.labels.shape[1]
        for name, codes in ("groups", self._units.groups), ("time", self._units.periods):
            if codes is not None and engine.cluster.n_workers > 1:
                reason = "a worker cannot tell which of the rows it holds"
                raise refuse(f"{name} on Dask or Spark", reason, "Train on one machine, or leave it out")
            if codes is not None and len(codes) != n_rows:
                raise ValueError(
                    f"{name} must have a value for each of the {n_rows} training rows, but has {len(codes)}. "
                    "Grid search and cross-validation train on some of the rows, and do not tell a callback "
                    "which: loop over the splits, and make a ScreeningCallback for each."
                )


def decode(text: str) -> tuple[ScreeningParams | None, list[Any], PilotReport]:
    """What `ScreenedFit.encode` wrote. Release 0.1.0 wrote no report."""
    rule, fields, records, *reports = json.loads(text)
    report = PilotReport()
    for loss, curve, *pilots in reports:
        report = PilotReport(loss, np.array(curve, float), _as_records(*pilots))
    return ScreeningParams(**dict(rule)) if rule else None, _as_records(fields, records), report


def _as_table(records: Any) -> tuple[list[str], list[list[Any]]]:
    return list(records[0]) if records else [], [list(record.values()) for record in records]


def _as_records(fields: list[str], rows: list[list[Any]]) -> list[Any]:
    return [dict(zip(fields, row, strict=True)) for row in rows]
