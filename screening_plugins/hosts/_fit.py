"""One booster's screened fit, from the pilots to the last round."""

import json
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.data._units import Units
from screening_plugins.hosts._engine import HostEngine, Recipe, new_screener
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
        scoring: Any,
        history: list[RoundRecord],
        reports: list[PilotReport],
        fold: int,
        first_round: int,
        max_rounds: int,
        is_thrifty: bool,
    ) -> None:
        self.params, self._units, self._history, self._reports = params, units, history, reports
        self._fold, self.first_round, self._max_rounds = fold, first_round, max_rounds
        self._scoring, self.n_rounds, self.finished = scoring, 0, False
        self._is_thrifty = is_thrifty
        self._plan: Plan | None = None
        self._replayed: Sequence[Round] = ()

    @property
    def is_constant(self) -> bool:
        return self._plan is not None and self._plan.is_constant

    @property
    def is_cut_short(self) -> bool:
        return self._plan is not None and not self.finished

    def start(self, engine: HostEngine) -> Any:
        """HostRun the pilots, if the rule has any, and return the engine's run of the user's model."""
        if isinstance(self.params, ScreeningParams):
            self._recipes = [Recipe(new_screener(self.params, engine))]
        else:
            self._check_units(engine)
            self._plan = Plan(engine, self._units, self._scoring, self._max_rounds, self._is_thrifty)
            self._recipes, self._replayed = self._plan.recipes(), self._plan.replayed
            # A schedule's rounds count by their learning rate, since the pilots ran at that of the first.
            self._rounds, self._progress = [0] * len(self._recipes), [0.0] * len(self._recipes)
        self._run: Any = engine.start_run(self._recipes)
        return self._run

    def grow(self, settings: HostSettings) -> None:
        """Add a round to the user's model."""
        plan = self._plan
        member, grown = (0, self._run.grow()) if plan is None else self._follow(plan, settings)
        index, rule = self.first_round + self.n_rounds, self._recipes[member].screener.rule
        self._history.append(
            round_record(index, grown.proposed, grown.kept, rule.threshold, rule.width, self._fold)
        )
        self.n_rounds += 1
        if plan and plan.has_pilots:
            self._reports[self._fold] = plan.report(self._rounds)
        elif plan and not grown.proposed:
            self.finished = True

    def _follow(self, plan: Plan, settings: HostSettings) -> tuple[int, Round]:
        """The members take turns, so that the model is their mean at every stage."""
        first_rate, targets = plan.settings.learning_rate, [member.n_rounds for member in plan.members]
        member = min(range(len(targets)), key=lambda index: self._progress[index] / targets[index])
        self._rounds[member] += 1
        self._progress[member] += settings.learning_rate / first_rate if first_rate > 0 else 1
        self.finished = all(map(operator.ge, self._progress, targets))
        if self.finished and plan.offset is not None:
            self._run.shift(plan.offset)
        if self.n_rounds < len(self._replayed) and settings == plan.settings:
            return 0, self._run.append(self._replayed[self.n_rounds])
        self.end_replay()
        if len(targets) > 1:
            self._run.member = member
        return member, self._run.grow()

    def end_replay(self) -> None:
        """Bring the run's own margins up to the rounds that it took from a pilot."""
        if self._plan is not None and self._replayed:
            self._run.skip_to(self.n_rounds, self._plan.replayed_margins(self.n_rounds))
            self._replayed = ()

    def encode(self) -> str:
        """One line of JSON lists, since LightGBM's format has no room for a colon. Field names go with it."""
        rule = [] if isinstance(self.params, LearnedScreening) else list(vars(self.params).items())
        history = [record for record in self._history if record["fold"] == self._fold]
        loss, curve, pilots, score = self._reports[self._fold]
        name = self._scoring if isinstance(self._scoring, str) else None
        content = [rule, *_as_table(history), [loss, curve.tolist(), *_as_table(pilots), score, name]]
        return json.dumps(content, separators=(",", ":"))

    def _check_units(self, engine: HostEngine) -> None:
        n_rows = engine.data.labels.shape[1]
        for name, codes in ("groups", self._units.groups), ("time", self._units.periods):
            if codes is not None and engine.cluster.n_workers > 1:
                reason = "a worker cannot tell which of the rows it holds"
                raise refuse(f"{name} on Dask or Spark", reason, "Train on one machine, or leave it out")
            if codes is not None and len(codes) != n_rows:
                raise ValueError(
                    f"{name} must have a value for each of the {n_rows} training rows, but has {len(codes)}. "
                    "Grid search and cross-validation train on some of the rows, and do not tell a callback "
                    "which. Use screening_plugins.Screened(estimator), whose fit takes groups and time."
                )


def decode(text: str) -> tuple[ScreeningParams | None, str | None, list[Any], PilotReport]:
    """The rule, the scorer's name, the history and the report. 0.1.0 wrote no report, and 0.2.0 no score."""
    rule, fields, records, *reports = json.loads(text)
    report, name = PilotReport(), None
    for loss, curve, pilot_fields, pilots, *scored in reports:
        score, name = scored or (-loss, None)
        report = PilotReport(loss, np.array(curve, float), _as_records(pilot_fields, pilots), score)
    return ScreeningParams(**dict(rule)) if rule else None, name, _as_records(fields, records), report


def _as_table(records: Any) -> tuple[list[str], list[list[Any]]]:
    return list(records[0]) if records else [], [list(record.values()) for record in records]


def _as_records(fields: list[str], rows: list[list[Any]]) -> list[Any]:
    return [dict(zip(fields, row, strict=True)) for row in rows]
