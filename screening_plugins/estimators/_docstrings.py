"""The part of the docstrings that the estimators share."""

from typing import TypeVar

T = TypeVar("T")

_ARGUMENTS = """params : LearnedScreening, ScreeningParams or "off", optional
        The screening rule. The default chooses its trees and round count on held-out rows. With a
        fixed rule or "off", training runs for `n_estimators` rounds or until it is stopped early.
    n_estimators : int or "auto"
        The most rounds in the model. A warning says if the pilots asked for more.
    learning_rate, max_depth, min_samples_leaf, l2_regularization, max_bins : number or "auto"
        As in other boosters. "auto" is chosen from the table's size.
    subsample, colsample_bytree, colsample_bynode : float or "auto"
        The shares of rows and of columns that a tree, or a node, may use.
    tree_type : {"auto", "non_oblivious", "oblivious"}
        Oblivious trees use one split for a whole level, and can be exported to CatBoost.
    categorical_features : sequence of names, indices or Booleans, optional
        Columns to treat as categories, besides those of text or of a categorical type.
    features : "auto" or DerivedFeatures, optional
        Search for ratios, differences, parts of dates and the like. Trees with them race against trees
        without. Exports to a host then need `encoded=True`.
    conjunctions : ConjunctionFeatures, optional
        A copy is fitted first, and trees may split on its rules as well as on the columns.
    monotonic_cst : dict by column name or position, or a value for each column, optional
        1 if the prediction must never fall as the column rises, -1 if it must never rise, and otherwise 0.
    interaction_cst : {"pairwise", "no_interactions"} or sequence of groups of columns, optional
        A branch uses only columns of one group. The columns in no group form one more.
    early_stopping_rounds : int, optional
        Stop after so many rounds without a new least loss on `X_val`, or else on the last `eval_set`, and
        keep the best round.
    time_limit : float, optional
        Seconds, after which `fit` returns the best model so far. That model depends on the machine's speed.
    warm_start : bool, default=False
        Whether `fit` adds rounds to the fitted model. A number in `n_estimators` counts the earlier ones too.
    device : {"cpu", "cuda"}
        Where to train. A model trained on a GPU predicts without one.
    n_jobs : int, optional
        Threads; by default every core. The model is the same for any number.
    random_state : int, RandomState, Generator or None, default=0
    progress : bool, optional
        Whether to show a bar. By default a long fit shows one on a terminal.

    Attributes
    ----------
    n_rounds_ : int
        The rounds in the model.
    held_out_loss_ : float
        The loss on rows that the pilots never saw, in the units of `eval_losses_`. NaN if no pilot ran.
    held_out_score_ : float
        `scoring` on those rows, or else the negative of that loss. Higher is better.
    pilot_curve_ : ndarray
        The best pilot's held-out loss after each round.
    pilots_ : list of dict
        Each candidate's `shape`, `threshold`, `subsample` and `held_out_loss`, and its `rounds` and `weight`
        in the model.
    history_ : list of dict
        For each round: the splits `proposed` and `kept`, and the rule's `threshold`.
    eval_losses_ : ndarray of shape (rounds run, evaluation sets)
    features_ : DerivedFeatures or None
        Its `expressions_` are the columns that were added.
    conjunctions_ : ConjunctionFeatures or None
    feature_importances_ : ndarray of shape (n_features_in_,)
    n_features_in_, feature_names_in_
        As in scikit-learn."""


def documented(item: T) -> T:
    """Fill in {arguments} in a class's docstring."""
    item.__doc__ = (item.__doc__ or "").replace("{arguments}", _ARGUMENTS)
    return item
