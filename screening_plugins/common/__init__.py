"""Internal: saved files, optional imports and hashed random draws."""
