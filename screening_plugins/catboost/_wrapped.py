"""CatBoost's estimators, inside `Screened`. Their trees cannot be screened, but pilots say when to stop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import catboost
import numpy as np
from scipy import special

from screening_plugins.catboost._pilot import NO_STEP, race
from screening_plugins.catboost._pool import MISSING_CATEGORY
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import draw_folds
from screening_plugins.hosts._wrapped import LIFTED_ROUNDS, WrappedHost, query_weights, unset_learning_rate
from screening_plugins.losses import Poisson, SquaredError, Stacked
from screening_plugins.selection._defaults import HOSTS
from screening_plugins.selection._report import PilotReport, warn_constant, warn_round_limit
from screening_plugins.selection._scoring import Scorer

_REFUSED = ("text_features", "embedding_features", "pairs", "graph", "init_model", "target_border")


class Wrapped(WrappedHost):
    OFFSET, QUERY, RANKER = "baseline", "group_id", catboost.CatBoostRanker
    PER_COLUMN = (
        "monotone_constraints",
        "feature_weights",
        "ignored_features",
        "first_feature_use_penalties",
    )

    def unfitted(self) -> Any:
        """`clone` fails on a list among the parameters, because `get_params` copies it."""
        return type(self.model)().set_params(**self.model.get_params())

    def categorical(self, settings: Mapping[str, Any], is_extended: bool) -> Any:
        return settings.get("cat_features")

    def _levels(self, codes: np.ndarray, categories: tuple[Any, ...]) -> tuple[np.ndarray, list[Any]]:
        """CatBoost hashes a category's text, and refuses a missing one."""
        texts, places = np.unique(
            np.array([*map(str, categories), MISSING_CATEGORY], object), return_inverse=True
        )
        return places[codes], texts.tolist()

    def fit(
        self, X: Any, y: np.ndarray, data: Dataset, queries: Any, scoring: Any, options: dict[str, Any]
    ) -> PilotReport:
        for name in self.given(options).keys() & _REFUSED:
            raise ValueError(f"Screened cannot take CatBoost's {name}. Leave it out, or fit CatBoost itself.")
        if len(y) == 1:
            raise ValueError("X has 1 sample, and CatBoost needs more.")
        params = self.model.get_params()
        catboost.core._process_synonyms(params)
        classes = self._classes(y, params)
        options, categorical = dict(options), sorted(data.table.schema.categories)
        options.pop("cat_features", None)
        params.pop("cat_features", None)
        by_row = {name: options.pop(name, None) for name in ("baseline", "subgroup_id", "group_weight")}
        if queries is None:
            by_row["weight"] = data.weights
        elif data.weights is not None:
            by_row["group_weight"] = query_weights(data.weights, queries)[queries]  # type: ignore[index]
        by_row = {
            name: one for name, one in (by_row | {"label": y, "group_id": queries}).items() if one is not None
        }

        def pool_of(rows: np.ndarray | slice) -> catboost.Pool:
            parts = {name: values[rows] for name, values in by_row.items()}
            return catboost.Pool(getattr(X, "iloc", X)[rows], cat_features=categorical, **parts)

        limit = params.setdefault("iterations", LIFTED_ROUNDS)
        # Two of CatBoost's defaults, which it would lower in a pilot's short first stages.
        params.setdefault("max_ctr_complexity", 4)
        if self.objective() == "poisson":  # it starts from 0, where a single Newton step overshoots
            params.setdefault("leaf_estimation_iterations", 10)
        is_rate_open = "learning_rate" not in params
        params.setdefault("learning_rate", unset_learning_rate(len(y), limit))
        units = data.units if queries is not None else data.units.with_repeats(data.table, data.y)
        seed, has_classes = params.get("random_seed", 0), classes is not None
        folds = draw_folds(units, data.y, data.weights, classes=has_classes, seed=seed, enough=HOSTS.enough)
        held_out = data.take(np.concatenate([np.zeros(0, int), *(fold.held_out for fold in folds)]))
        score = None if scoring is None else self._scorer(scoring, classes, held_out)
        trial, n_rounds = race(params | self._metrics(params, classes), pool_of, folds, score)

        if n_rounds > limit:
            warn_round_limit(limit, "iterations")
        params["iterations"] = min(n_rounds, limit)
        if folds:
            params["leaf_estimation_iterations"] = trial.pilots[0].n_leaf_steps
            if not trial.best_rounds:
                warn_constant()
                params["learning_rate"] = NO_STEP if is_rate_open else params["learning_rate"]
        self.model = type(self.model)().set_params(
            **params, **{"cat_features": categorical} if categorical else {}
        )
        self.model.fit(pool_of(slice(None)), **options)
        if not folds:
            return PilotReport()
        figure = -trial.loss
        if score is not None:
            figure = score(np.hstack([pilot.margins_after[trial.best_rounds] for pilot in trial.pilots]))
        return PilotReport.of([trial], [self.n_rounds()], [1.0], trial.loss, figure)

    def _classes(self, y: np.ndarray, params: dict[str, Any]) -> np.ndarray | None:
        """They are named, so that a fold which lacks one has the same outputs, in scikit-learn's order."""
        if not isinstance(self.model, catboost.CatBoostClassifier):
            return None
        classes = np.unique(y)
        if self.objective() == "crossentropy":  # its labels are probabilities to CatBoost
            return classes
        names = list(params.get("class_names", classes))
        if sorted(names) != classes.tolist():
            raise ValueError(f"class_names or class_weights lists {names}, but y holds {classes.tolist()}.")
        if "class_weights" in params:
            params["class_weights"] = [params["class_weights"][names.index(one)] for one in classes.tolist()]
        params["class_names"] = classes.tolist()
        return classes

    def _metrics(self, params: Mapping[str, Any], classes: np.ndarray | None) -> dict[str, Any]:
        """The pilots' loss, and what stops them: that loss, if CatBoost can compute it."""
        if self.is_ranker:
            return {"loss_function": params.get("loss_function", "YetiRank"), "eval_metric": "NDCG"}
        usual = "RMSE" if classes is None else "Logloss" if len(classes) == 2 else "MultiClass"
        loss = params.get("loss_function", usual)
        return {
            "loss_function": loss,
            "eval_metric": loss if isinstance(loss, str) else params.get("eval_metric", usual),
        }

    def _scorer(
        self, scoring: Any, classes: np.ndarray | None, rows: Dataset
    ) -> Callable[[np.ndarray], float]:
        objective = self.objective()
        link = Poisson() if objective.startswith(("poisson", "tweedie")) else SquaredError()

        def score(margins: np.ndarray) -> float:
            n_outputs = len(margins)
            stack = link if n_outputs == 1 else Stacked(stack=(link,) * n_outputs, shares=(1.0,) * n_outputs)
            margins = special.log_expit(margins) if objective == "multiclassonevsall" else margins
            return Scorer(scoring, stack, classes)(margins, rows.y, rows.weights)

        return score

    def n_rounds(self) -> int:
        return self.model.tree_count_

    def margins(self, X: Any, **options: Any) -> np.ndarray:
        return catboost.CatBoost.predict(self.model, X, "RawFormulaVal", **options)

    def contributions(self, X: Any) -> np.ndarray:
        pool = catboost.Pool(X, cat_features=self.model.get_cat_feature_indices())
        return self.model.get_feature_importance(pool, "ShapValues")
