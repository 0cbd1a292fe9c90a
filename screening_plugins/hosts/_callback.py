"""The part of `ScreeningCallback` that users see, the same for both hosts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence, Sized
from typing import Any, ClassVar, Self

import numpy as np

from screening_plugins._extras import release
from screening_plugins.data._units import Units
from screening_plugins.hosts._fit import ScreenedFit, decode
from screening_plugins.hosts._settings import refuse
from screening_plugins.screening._params import LearnedScreening, ScreeningParams, check_screening
from screening_plugins.selection._report import (
    PilotRecord,
    PilotReport,
    RoundRecord,
    kept_fraction,
    warn_constant,
    warn_round_limit,
)
from screening_plugins.selection._scoring import check_scoring

PARAMETERS_AND_ATTRIBUTES = """
    Parameters
    ----------
    params : ScreeningParams, LearnedScreening or None, default=None
        The rule. None is ``LearnedScreening()``, which ends training by itself: ask for plenty of rounds.
    groups : array-like of shape (n_rows,), default=None
        An identifier for each training row, such as its customer. The pilots hold out whole groups.
    time : array-like of shape (n_rows,), default=None
        A date or number for each training row. The pilots hold out the latest rows.
    scoring : str, callable or None, default=None
        A scikit-learn scorer or its name, which decides the stop and the blend. None is the objective's loss.

    Attributes
    ----------
    history_ : list of dict
        The latest run's records, one for each round and fold, with the keys ``round``, ``fold``,
        ``proposed``, ``kept``, ``threshold``, ``s_w`` and ``s_r``. See also `from_model`.
    held_out_loss_ : float
        The loss on rows that the pilots never saw. NaN if no pilot ran.
    held_out_score_ : float
        `scoring` on those rows, or else the negative of that loss. Higher is better.
    pilot_curve_ : ndarray
        The best pilot's held-out loss after each of its rounds, which stand for up to five of the model's.
    pilots_ : list of dict
        Each candidate's ``shape``, ``threshold``, ``subsample`` and ``held_out_loss``, and its ``rounds`` and
        ``weight`` in the model.
    """


class BaseScreeningCallback(ABC):
    """Holds the rule and the latest run's history, and never a booster or features."""

    _MODEL_TYPES: ClassVar[tuple[type, ...]]
    _NEWEST_TESTED: ClassVar[tuple[int, int]]
    _passed_self_test: ClassVar[bool] = False
    _units = Units()
    _is_thrifty = True  # as in `HostPolicy`
    scoring: Any = None
    _reports: Sequence[PilotReport] = (PilotReport(),)  # one for each fold

    def __init__(
        self,
        params: ScreeningParams | LearnedScreening | None = None,
        *,
        groups: Any = None,
        time: Any = None,
        scoring: Any = None,
    ) -> None:
        super().__init__()
        is_fixed = isinstance(check_screening(params), ScreeningParams)
        self.params, self.scoring = params, scoring
        if scoring is not None:
            check_scoring(scoring)
            if is_fixed:
                raise refuse("scoring and a fixed rule", "that holds no rows out", "Leave out params")
        self.history_: list[RoundRecord] = []
        if (given := time if groups is None else groups) is not None:
            if is_fixed:
                raise refuse("groups or time and a fixed rule", "that holds no rows out", "Leave out params")
            self._units = Units.read(len(given) if isinstance(given, Sized) else 1, groups, time)
        self._check_host()

    def __repr__(self) -> str:
        shown = [] if self.params is None else [repr(self.params)]
        for name, codes in ("groups", self._units.groups), ("time", self._units.periods):
            shown += [] if codes is None else [f"{name}=<{len(codes)} values>"]
        shown += [] if self.scoring is None else [f"scoring={self.scoring!r}"]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(
            self.params, groups=self._units.groups, time=self._units.periods, scoring=self.scoring
        )

    @property
    def held_out_loss_(self) -> float:
        """Under the host's `cv`, the mean over its folds."""
        return math.fsum(report.held_out_loss for report in self._reports) / len(self._reports)

    @property
    def held_out_score_(self) -> float:
        """Under the host's `cv`, the mean over its folds."""
        return math.fsum(report.held_out_score for report in self._reports) / len(self._reports)

    @property
    def pilot_curve_(self) -> np.ndarray:
        """Under the host's `cv`, that of its first fold."""
        return self._reports[0].curve

    @property
    def pilots_(self) -> list[PilotRecord]:
        """Under the host's `cv`, those of its first fold."""
        return list(self._reports[0].records)

    def kept_fraction(self) -> float:
        """Return the kept splits over the proposed splits, across all rounds and folds of the latest run."""
        if not self.history_:
            raise ValueError(
                "This callback has screened no round. Grid search and Dask train with copies of it: "
                "use ScreeningCallback.from_model(model) on the fitted model."
            )
        return kept_fraction(self.history_)

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Recover the callback that trained a model, with its `history_` and its pilots' results.

        Parameters
        ----------
        model : Booster or fitted scikit-learn estimator of the host
            It may have been pickled, or saved and loaded.

        Returns
        -------
        ScreeningCallback
        """
        if not isinstance(model, cls._MODEL_TYPES):
            kind = f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
            raise TypeError(
                f"from_model takes a Booster or scikit-learn estimator of {cls._host()[0]}, not {kind}. "
                "If that wraps one, pass it: search.best_estimator_, say, or pipeline[-1]."
            )
        stored = cls._stored_history(model)
        if stored is None:
            raise ValueError(
                "This model holds no screening history: it was not trained with ScreeningCallback."
            )
        params, scoring, history, report = decode(stored)
        callback = cls(params)
        callback.scoring = scoring
        callback.history_, callback._reports = history, [report]
        return callback

    def _start(
        self, folds: Sequence[tuple[int, Units]], max_rounds: int, already_screened: bool
    ) -> list[ScreenedFit]:
        """Forget the last run, and make a fit for each fold: its rounds so far, and its rows' units."""
        if already_screened:
            raise refuse("a second ScreeningCallback", "a tree is screened once", "Pass only one")
        history, reports = list[RoundRecord](), [PilotReport()] * len(folds)
        self.history_, self._reports = history, reports
        params = check_screening(self.params)
        return [
            ScreenedFit(
                params, units, self.scoring, history, reports, fold, first_round, max_rounds, self._is_thrifty
            )
            for fold, (first_round, units) in enumerate(folds)
        ]

    @staticmethod
    def _warn_if_underfitted(fits: Sequence[ScreenedFit]) -> None:
        if all(fit.is_constant for fit in fits):
            warn_constant()
        if n_rounds := max((fit.n_rounds for fit in fits if fit.is_cut_short), default=0):
            warn_round_limit(n_rounds, "num_boost_round (n_estimators)")

    def _check_host(self) -> None:
        """The callbacks lean on undocumented behaviour, so a newer host must prove that it still has it."""
        name, version = self._host()
        if release(version) <= self._NEWEST_TESTED or self._passed_self_test:
            return
        try:
            self._self_test()
        except Exception as error:
            reason = str(error).partition("\n")[0]  # the hosts append their stack traces
            newest = ".".join(map(str, self._NEWEST_TESTED))
            raise RuntimeError(
                f"ScreeningCallback failed its self-test on {name} {version} ({reason}). Upgrade "
                f'screening-plugins, or install a tested version: pip install "{name}=={newest}.*"'
            ) from error
        type(self)._passed_self_test = True

    def _self_test(self) -> None:
        """Fixed rules must climb a step at the known rate and drop the noise. The learned one must stop."""
        generator = np.random.default_rng(0)
        X = generator.normal(size=(400, 4))
        X[:, 0] = np.sign(X[:, 0])
        y = 5 + X[:, 0] + generator.normal(scale=0.1, size=len(X))
        expected = y.mean() + (1 - 0.9**4) * (X[:, 0] - X[:, 0].mean())
        probe = object.__new__(type(self))
        for standardize in (False, True):
            probe.params = ScreeningParams(s_w=-1.0, s_r=0.0, standardize=standardize)
            predictions, log, n_splits = probe._fit_sample(X, y, 4)
            kept = sum(record["kept"] for record in probe.history_)
            if not 0 < kept == n_splits < sum(record["proposed"] for record in probe.history_):
                raise RuntimeError("the model does not hold the screened trees")
            error = np.sqrt(np.mean((predictions - y) ** 2))
            if not (np.isclose(error, log[-1], rtol=1e-4) and np.allclose(predictions, expected, atol=0.02)):
                raise RuntimeError("training did not follow the screened model")
        probe.params = None
        if not len(probe._fit_sample(X, y, 1000)[1]) == len(probe.history_) < 1000:
            raise RuntimeError("training did not stop")

    @staticmethod
    @abstractmethod
    def _host() -> tuple[str, str]:
        """The host's package name and installed version."""

    @staticmethod
    @abstractmethod
    def _stored_history(model: Any) -> str | None:
        """What `ScreenedFit.encode` left in a model."""

    @abstractmethod
    def _fit_sample(self, X: np.ndarray, y: np.ndarray, n_rounds: int) -> tuple[np.ndarray, list[Any], int]:
        """Train at rate 0.1. Return the predictions, each round's logged RMSE, and the split count."""
