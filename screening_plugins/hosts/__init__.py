"""Internal: what the XGBoost and LightGBM callbacks share. Imports no host."""
