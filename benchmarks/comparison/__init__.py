"""The callbacks against early stopping in their own host, over many tables."""
