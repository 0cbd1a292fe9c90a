"""Internal: the boosting loop, its backends, its estimators and their files."""
