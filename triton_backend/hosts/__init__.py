"""The rows of a screened XGBoost fit, kept on the GPU."""
