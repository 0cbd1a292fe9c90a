"""The commands behind each figure in docs/."""
