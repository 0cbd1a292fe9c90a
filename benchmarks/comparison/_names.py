"""What the docs call each contender."""

REFERENCE = "lightgbm/early/d6"
HOSTS = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}
WAYS = {
    "default": "defaults",
    "early/d6": "early stopping",
    "refit/d6": "early stopping + refit",
    "gain/d6": "tuned minimum gain",
}
PEERS = {
    **{f"{host}/{way}": f"{name} {text}" for host, name in HOSTS.items() for way, text in WAYS.items()},
    **{f"catboost/{way}": f"CatBoost {text}" for way, text in WAYS.items()},
    "lightgbm/tuned": "LightGBM tuned",
    "perpetual": "Perpetual",
    "ibu-boost": "ibu-boost",
}
OURS = {
    "trainer": "Screening trainer",
    **{f"{host}/screening/d6": f"{name} screening" for host, name in HOSTS.items()},
}
NAMES = PEERS | OURS
