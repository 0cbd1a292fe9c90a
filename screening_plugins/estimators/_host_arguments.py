"""An argument of XGBoost, LightGBM or CatBoost gets an error that names ours."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

_ADVICE = {
    "scale_pos_weight is_unbalance class_weights auto_class_weights": "Give the classifier class_weight",
    "monotone_constraints monotone_constraint": "Set monotonic_cst",
    "interaction_constraints": "Set interaction_cst",
    "cat_features categorical_feature categorical_column enable_categorical feature_types": (
        "Text and category columns need nothing; name others in categorical_features"
    ),
    "eval_metric metric custom_metric feval": "Set scoring, to a scorer or its name; a ranker has k",
    "objective loss_function": "Set loss",
    "quantile_alpha": "Set loss='quantile' and quantile",
    "alpha": "For a quantile, set loss='quantile' and quantile; the only penalty is l2_regularization",
    "tweedie_variance_power huber_slope": "Set loss_parameter",
    "num_leaves max_leaves depth": "Set max_depth",
    "iterations num_iterations num_boost_round num_round num_trees n_iter max_iter": "Set n_estimators",
    "eta shrinkage_rate": "Set learning_rate",
    "reg_lambda lambda lambda_l2 l2_leaf_reg": "Set l2_regularization",
    "reg_alpha lambda_l1": "The only penalty is l2_regularization",
    "min_child_samples min_data_in_leaf min_child_weight min_sum_hessian_in_leaf": "Set min_samples_leaf",
    "gamma min_split_loss min_split_gain min_gain_to_split": "Screening drops weak splits: see params",
    "max_bin border_count": "Set max_bins",
    "bagging_fraction bagging_freq subsample_freq": "Set subsample, which applies to every round",
    "feature_fraction": "Set colsample_bytree",
    "feature_fraction_bynode colsample_bylevel rsm": "Set colsample_bynode",
    "grow_policy boosting_type booster extra_trees": "Set tree_type, or leave the choice to the pilots",
    "tree_method task_type device_type gpu_id": "Set device, to 'cpu' or 'cuda'",
    "nthread num_threads thread_count": "Set n_jobs",
    "seed random_seed": "Set random_state",
    "verbose verbosity silent verbose_eval logging_level": "Set progress",
    "early_stopping_rounds early_stopping_round early_stopping od_wait use_best_model callbacks": (
        "A fit stops by itself; for your own rows, pass X_val and y_val to fit, and give "
        "early_stopping_rounds to the constructor"
    ),
    "eval_set eval_X eval_y eval_group eval_qid": "Pass X_val and y_val to fit",
    "eval_sample_weight sample_weight_eval_set": "Pass sample_weight_val to fit",
    "base_margin init_score baseline": "Pass offset to fit",
    "group qid group_id": "Pass groups to fit, with the query of each row",
    "eval_at ndcg_eval_at": "Give the ranker k",
    "xgb_model init_model": "Set warm_start=True, and fit again",
}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def _check(
    model: Any, method: str, given: Iterable[str], known: Collection[str], error: type[Exception]
) -> None:
    for name in given:
        if name in _BY_NAME and name not in known:
            raise error(f"{type(model).__name__}{method} takes no argument {name!r}. {_BY_NAME[name]}.")


def _checked(function: Callable[..., Any], method: str) -> Callable[..., Any]:
    known = set(signature(function).parameters)

    @wraps(function)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _check(self, method, keywords, known, TypeError)
        return function(self, *arguments, **keywords)

    return checked


def translating(estimator: T) -> T:
    """Its constructor, `set_params` and `fit` tell what to give in place of a host's argument."""
    cls: Any = estimator

    @wraps(cls.set_params)
    def set_params(self: Any, **params: Any) -> Any:
        _check(self, "", params, self.get_params(deep=False), ValueError)
        return super(cls, self).set_params(**params)

    cls.__init__, cls.fit, cls.set_params = _checked(cls.__init__, ""), _checked(cls.fit, ".fit"), set_params
    return estimator
