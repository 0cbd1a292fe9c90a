"""What the three boosted estimators share: fitting on checked rows, margins, diagnostics and saving."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from screening_plugins import tables
from screening_plugins._exporting import ExportMixin
from screening_plugins.common._files import PathLike, write_document
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._as_trees import rule_thresholds
from screening_plugins.engines import _c_predict
from screening_plugins.engines._protocol import MAX_COUNT, Dataset, TreeSettings
from screening_plugins.estimators import _describing
from screening_plugins.estimators._arguments import arguments_from_json, arguments_to_json
from screening_plugins.estimators._conjunctions import with_rule_columns
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._objectives import link_of
from screening_plugins.losses import Loss
from screening_plugins.screening import _history
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.tables._units import Units
from screening_plugins.training._boosting import boost
from screening_plugins.training._defaults import FIXED_ROUNDS, MOST_ROUNDS, default_menu, default_settings
from screening_plugins.training._devices import choose_engine
from screening_plugins.training._learned import LearnedFit
from screening_plugins.training._rows import check_size, counted_rows
from screening_plugins.trees._ensemble import Ensemble
from screening_plugins.trees._traits import Traits

_TREE_TYPES = ("auto", "oblivious", "non_oblivious")


def _is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _count(value: Any, name: str) -> int | None:
    if _is_auto(value):
        return None
    if not isinstance(value, Integral) or not 1 <= int(value) <= MAX_COUNT:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_COUNT}, got {value!r}.")
    return int(value)


class BoostedModel(ExportMixin, BaseEstimator):
    """A fit that fails or is interrupted changes nothing: all results are adopted at once, at its end."""

    _kind: ClassVar[str]
    # The constructor's arguments that go straight into `TreeSettings`, and their names there.
    _setting_names: ClassVar[dict[str, str]]

    _safe_steps: ClassVar[bool] = True

    n_estimators: int | str
    tree_type: str
    device: str
    n_jobs: int | None
    random_state: Any
    progress: bool | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain that screening let through. A conjunction's goes to its columns."""
        return _describing.importances(self._checked_fit())

    def kept_fraction(self) -> float:
        """The splits that screening kept, as a share of those that were grown."""
        return _history.kept_fraction(self._checked_fit().history)

    def accept_rates(self) -> list[float]:
        """For each round, the share of the root's candidate splits that have rho > 0."""
        return self._checked_fit().accept_rates.tolist()

    def mean_accept_rate(self) -> float:
        """The mean of `accept_rates()`: near 0 if screening rejects nearly all, near 1 if nearly nothing."""
        return float(self._checked_fit().accept_rates.mean())

    def node_diagnostics(self) -> dict[str, np.ndarray]:
        """Every node of every tree, as columns that a data frame accepts.

        Returns
        -------
        dict
            `round`, `output` and `node` name a node; `depth`, `is_leaf` and `left` place it (its right child
            is `left + 1`). A split sends `feature <= threshold` left (NaN for a categorical split), and has
            `missing_left`, its raw `gain` and its relevance `rho`. `count` and `hessian` sum the rows that
            the tree was grown on. `value` is what the node adds to the margin, or would as a leaf.
        """
        return _describing.node_table(self._checked_fit())

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, atomically. `screening_plugins.load` opens it."""
        content = self._checked_fit().to_json()
        loaded_as = next(base for base in type(self).__mro__ if "_kind" in vars(base))
        write_document(path, self._kind, content | {"arguments": arguments_to_json(self, loaded_as)})

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        model = cls(**arguments_from_json(content["arguments"]))
        model._adopt(Fitted.from_json(content))
        return model

    def _ensemble(self) -> Ensemble:
        return _describing.to_ensemble(self._checked_fit())

    def _checked_fit(self) -> Fitted:
        if "_fitted" not in vars(self):  # scikit-learn's check takes as long as predicting a row
            check_is_fitted(self)
        return self._fitted

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted = fitted
        tables.record_features(self, fitted.schema)
        self.history_, self.n_rounds_ = fitted.history, fitted.forest.n_rounds
        self.eval_losses_ = fitted.eval_losses
        self.held_out_loss_, self.pilot_curve_ = fitted.pilot.held_out_loss, fitted.pilot.curve
        self.pilots_ = list(fitted.pilot.records)

    def _given_settings(self) -> dict[str, Any]:
        """The fields of `TreeSettings` that are not left on "auto", checked."""
        if self.tree_type not in _TREE_TYPES:
            raise ValueError(f"tree_type must be one of {_TREE_TYPES}, not {self.tree_type!r}.")
        given = {name: getattr(self, argument) for argument, name in self._setting_names.items()}
        given = {name: value for name, value in given.items() if not _is_auto(value)}
        if self.tree_type != "auto":
            given["oblivious"] = self.tree_type == "oblivious"
        seed = self.random_state
        given["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        try:
            checked = TreeSettings(**given)
        except ValueError as error:
            field, fault = str(error).split(" ", 1)
            arguments = {name: argument for argument, name in self._setting_names.items()}
            raise ValueError(f"{(arguments | {'seed': 'random_state'}).get(field, field)} {fault}") from None
        return {name: getattr(checked, name) for name in given}

    def _train(
        self,
        train: Dataset,
        loss: Loss,
        given: dict[str, Any],
        screening: ScreeningParams | LearnedScreening | None,
        units: Units,
        *,
        evaluations: Sequence[Dataset] = (),
        early_stopping_rounds: int | None = None,
        classes: np.ndarray | None = None,
        conjunctions: ConjunctionFeatures | None = None,
    ) -> None:
        """`conjunctions` is already fitted; the tables do not yet hold its columns."""
        engine, table = choose_engine(self.device, self.n_jobs), train.table
        check_size(table.n_rows, loss)
        for dataset in (train, *evaluations):
            if dataset.table.device is not None and self.device == "cpu":
                raise ValueError("X is in GPU memory. Train with device='cuda', or copy X to the host.")
        patience = _count(early_stopping_rounds, "early_stopping_rounds")
        if patience and not evaluations:
            raise ValueError("early_stopping_rounds needs an evaluation set: pass eval_set=[(X, y)] to fit.")
        stops_itself = isinstance(screening, LearnedScreening) or patience is not None
        n_rounds = _count(self.n_estimators, "n_estimators") or (
            MOST_ROUNDS if stops_itself else FIXED_ROUNDS
        )

        train, units = counted_rows(train, units, merge=isinstance(screening, LearnedScreening))
        mean_weight = 1 if train.weights is None else float(train.weights.mean())
        size = len(train.y), table.n_columns, mean_weight * loss.hessian_unit(train.y)
        train, *evaluations = (
            dataset._replace(table=with_rule_columns(dataset.table, conjunctions))
            for dataset in (train, *evaluations)
        )
        if isinstance(screening, LearnedScreening):
            fit = LearnedFit(
                engine=engine,
                train=train,
                units=units,
                loss=loss,
                classes=isinstance(self, ClassifierMixin),
                menu=default_menu(given, *size),
                max_rounds=n_rounds,
                progress=self.progress,
            ).run(evaluations, patience)
        else:
            fit = boost(
                engine,
                train,
                loss,
                default_settings(given, *size, stops_itself=stops_itself),
                n_rounds,
                screening,
                evaluations=evaluations,
                early_stopping_rounds=patience,
                safe_steps=self._safe_steps,
                progress=self.progress,
            )
        rules = [] if conjunctions is None else conjunctions.rules_
        thresholds = [*_describing.numeric_thresholds(fit.forest, table.n_columns), *rule_thresholds(rules)]
        traits = Traits.observe(table, thresholds)
        records = fit.history, fit.accept_rates, fit.losses, fit.pilot
        self._adopt(Fitted(table.schema, traits, fit.forest, link_of(loss), classes, conjunctions, *records))
        if fit.cut_short:
            _history.warn_round_limit(n_rounds, "n_estimators")

    def _margins(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shaped (n_outputs, n_rows). Rows are predicted where they lie, whatever device the fit used."""
        fitted = self._checked_fit()
        table = tables.read_like(X, fitted.schema, type(self).__name__)
        offsets = tables.read_offsets(offset, table.n_rows, fitted.forest.n_outputs)
        if table.device is None:
            margins = _c_predict.predict(fitted.forest, fitted.features(table), self.n_jobs)
        else:
            margins = choose_engine("cuda", self.n_jobs).predict(fitted.forest, fitted.features(table))
        return margins if offsets is None else margins + offsets
