"""OpenFE or autofeat, at its defaults. They need older libraries, so this runs in an environment of its own.

    python _feature_peers.py TOOL CLASSES

It rewrites train.parquet and test.parquet, in the working directory, with the tool's columns added.
"""

import sys

import pandas as pd

OPENFE_COLUMNS = 10  # as in its examples


def openfe(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame, classes: bool) -> tuple:
    from openfe import OpenFE, transform

    task = "classification" if classes else "regression"
    found = OpenFE().fit(train, y.to_frame(), task=task, n_jobs=1, verbose=False)
    return transform(train, test, found[:OPENFE_COLUMNS], n_jobs=1)


def autofeat(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame, classes: bool) -> tuple:
    """It takes only numbers."""
    from autofeat import AutoFeatRegressor

    numbers = list(train.select_dtypes("number"))
    model = AutoFeatRegressor(n_jobs=1).fit(train[numbers], y.astype(float))
    return tuple(X.join(model.transform(X[numbers])[model.new_feat_cols_]) for X in (train, test))


if __name__ == "__main__":
    train, test = map(pd.read_parquet, names := ("train.parquet", "test.parquet"))
    y = train.pop("target")
    tool = {"OpenFE": openfe, "autofeat": autofeat}[sys.argv[1]]
    for name, X in zip(names, tool(train, y, test, sys.argv[2] != "0"), strict=True):
        X.to_parquet(name)
