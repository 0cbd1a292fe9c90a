"""Internal: columns that are learned from the target."""
