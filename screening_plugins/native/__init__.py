"""Internal: the C sources and their Python wrappers. No other package touches ffi."""
