"""Internal: the flat tree, the forest, and the host-neutral form that exports start from."""
