"""Internal: the one place where models are chosen, from what pilots give their held-out rows."""
