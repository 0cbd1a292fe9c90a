"""Internal: a host-neutral form of every model, which each host's adapter writes in its own format."""
