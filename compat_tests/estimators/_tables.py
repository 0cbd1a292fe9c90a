"""Small generated tables."""

import numpy as np
import pandas as pd

# A few rounds on all rows and columns, with no rule to wait for.
QUICK = {"n_estimators": 8, "learning_rate": 0.3, "max_depth": 3, "min_samples_leaf": 5, "params": "off"}
QUICK |= {"subsample": 1.0, "colsample_bytree": 1.0, "colsample_bynode": 1.0, "l2_regularization": 1.0}
# The default rule, with pilots that end soon.
BRIEF = {"learning_rate": 0.4, "max_depth": 3, "tree_type": "non_oblivious"}


def plain(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + 0.3 * rng.normal(size=n_rows)


def mixed(n_rows=400, seed=0):
    """Missing values that go either way, and text and integer categories whose codes are not sorted."""
    rng = np.random.default_rng(seed)
    up, down = rng.normal(size=(2, n_rows)).astype(np.float32)
    city = rng.choice(np.array([*"hgfedcba", None]), n_rows)
    shop = rng.choice([30, 10, 200], n_rows)
    up[rng.random(n_rows) < 0.2] = down[rng.random(n_rows) < 0.2] = np.nan
    X = pd.DataFrame(
        {
            "up": up,
            "city": pd.Categorical(city, list("hgfedcba")),
            "down town": down,
            "shop": pd.Categorical(shop, [200, 30, 10]),
        }
    )
    y = (
        np.nan_to_num(up, nan=2)
        + np.nan_to_num(down, nan=-2) * (shop == 30)
        + 2 * X["city"].isin(list("ace"))
    )
    return X, (y + 3 * X["city"].isna() + 2 * np.isnan(down) * (up > 0)).to_numpy() + 0.3 * rng.normal(
        size=n_rows
    )


def labels(y, n_classes):
    return np.array(["low", "middle", "top"])[np.argsort(np.argsort(y)) * n_classes // len(y)]
