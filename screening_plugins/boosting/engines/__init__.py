"""Internal: the engine protocol, and the NumPy and C engines. An engine only grows and screens trees."""
