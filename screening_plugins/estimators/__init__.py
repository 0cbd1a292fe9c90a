"""Internal: the scikit-learn classes and their saved form."""
