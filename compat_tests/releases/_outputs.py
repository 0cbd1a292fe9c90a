"""What is recorded of a saved file, and asked of it again by every later release."""

import json

import numpy as np
import pandas as pd

from screening_plugins import ConjunctionFeatures, DerivedFeatures, load
from screening_plugins.conjunctions import Certificate, verify


def read_rows(folder):
    return pd.DataFrame(json.loads((folder / "rows.json").read_text(encoding="utf-8")))


def search_problem(rows):
    """Gates and residuals by exact operations alone, since a certificate is tied to their bits."""
    gates = np.column_stack([rows["size"] > 0, rows["member"], rows["city"] == "Oslo", rows["age"].isna()])
    return gates, rows["size"].to_numpy() * rows["member"].to_numpy()


def outputs(path, rows):
    saved = load(path)
    found = {"class": type(saved).__name__}
    if isinstance(saved, Certificate):
        hessians = None if saved.lam is None else np.ones(len(rows))
        verified = verify(saved, *search_problem(rows), hessians=hessians)
        return found | {
            "conjunction": list(saved.conjunction),
            "score": str(saved.score),
            "verified": verified,
        }
    X = rows if hasattr(saved, "feature_names_in_") else rows[["size", "age"]].to_numpy(float)
    found["attributes"] = [name for name in dir(saved) if name[0] != "_" == name[-1] and hasattr(saved, name)]
    if hasattr(saved, "rules_"):
        found["rules"] = list(map(str, saved.rules_))
    if isinstance(saved, ConjunctionFeatures):
        return found | {"columns": saved.transform(X).iloc[:, X.shape[1] :].astype(int).to_dict("list")}
    if isinstance(saved, DerivedFeatures):
        columns = saved.transform(X).iloc[:, X.shape[1] :].fillna(-1).to_dict("list")
        return found | {"expressions": saved.expressions_, "columns": columns}
    methods = [name for name in ("predict", "predict_proba") if hasattr(saved, name)]
    if hasattr(saved, "predict_interval") and saved._fitted.intervals:
        methods.append("predict_interval")
    if np.isfinite(getattr(saved, "held_out_loss_", np.nan)):
        found["held_out_loss"] = saved.held_out_loss_
    return found | {name: getattr(saved, name)(X).tolist() for name in methods}
