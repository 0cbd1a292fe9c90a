"""Each package at equal settings: a function that fits, and one from its result to the test probabilities."""

from functools import partial

from benchmarks.gpu._measure import N_ROUNDS, classifier

XGBOOST = {"device": "cuda", "objective": "binary:logistic", "eta": 0.1, "min_child_weight": 1e-3}
BONSAI = {
    "dispatch.grower_name": "cuda_depthwise",
    "dispatch.objective_name": "logloss",
    "booster.n_iters": N_ROUNDS,
    "booster.learning_rate": 0.1,
    "tree.lambda_l2": 1.0,
    "tree.min_data_in_leaf": 1,
    "tree.min_child_hess": 1e-3,
}
FALCATA = {
    "device_type": "cuda",
    "objective": "binary",
    "cuda_precision": "fp32",
    "learning_rate": 0.1,
    "lambda_l2": 1.0,
    "min_data_in_leaf": 1,
    "verbosity": -1,
}
CATBOOST = {
    "task_type": "GPU",
    "iterations": N_ROUNDS,
    "learning_rate": 0.1,
    "l2_leaf_reg": 1,
    "boosting_type": "Plain",
    "bootstrap_type": "No",
    "random_strength": 0,
    "leaf_estimation_iterations": 1,
    "score_function": "NewtonL2",
    "gpu_ram_part": 0.2,
    "verbose": False,
    "allow_writing_files": False,
}


def ours(problem, depth, **changes):
    model = classifier(categorical_features=problem.categorical, max_depth=depth, **changes)
    return partial(model.fit, problem.X, problem.y), lambda model: model.predict_proba(problem.X_test)


def xgboost_matrix(problem, rows=slice(None), **options):
    import xgboost

    if problem.categorical:
        kinds = ["c" if index in problem.categorical else "q" for index in range(problem.X.shape[1])]
        options["feature_types"] = kinds
    return xgboost.QuantileDMatrix(problem.X[rows], problem.y[rows], enable_categorical=True, **options)


def xgboost(problem, depth):
    import xgboost

    n_classes, settings = int(problem.y.max()) + 1, XGBOOST | {"max_depth": depth}
    if n_classes > 2:
        settings |= {"objective": "multi:softprob", "num_class": n_classes}
    return (
        lambda: xgboost.train(settings, xgboost_matrix(problem), N_ROUNDS),
        lambda booster: booster.inplace_predict(problem.X_test),
    )


def bonsai(problem, depth):
    """It has no categorical splits, and takes the codes as numbers."""
    import bonsai

    settings = BONSAI | {"tree.max_depth": depth, "tree.max_leaves": 2**depth}
    fit = partial(bonsai.train, settings, problem.X, problem.y)
    return fit, lambda model: model.predict_proba(problem.X_test.get())


def falcata(problem, depth, mode):
    import falcata

    settings, y = FALCATA | {"max_depth": depth, "num_leaves": 2**depth, "quant_mode": mode}, problem.y.get()

    def fit():
        rows = falcata.Dataset(problem.X, y, categorical_feature=list(problem.categorical), params=settings)
        return falcata.train(settings, rows, N_ROUNDS)

    return fit, lambda booster: booster.predict(problem.X_test.get())


def catboost(problem, depth):
    """CatBoost takes no device input, so its pool is quantised before the clock starts."""
    from catboost import CatBoostClassifier, Pool

    pool = Pool(problem.X.get(), problem.y.get())
    pool.quantize(border_count=254)
    fit = partial(CatBoostClassifier(depth=depth, **CATBOOST).fit, pool)
    return fit, lambda model: model.predict_proba(problem.X_test.get())


def py_boost(problem, depth):
    """One tree a round for all classes, grown on a sketch of their gradients. It takes no device input."""
    from py_boost import SketchBoost

    X, y = problem.X.get(), problem.y.get()

    def fit():
        model = SketchBoost("crossentropy", ntrees=N_ROUNDS, lr=0.1, max_depth=depth, min_data_in_leaf=1)
        model.fit(X, y)
        return model

    return fit, lambda model: model.predict(problem.X_test.get())
