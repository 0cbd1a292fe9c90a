"""Internal: losses, the flat tree, the screening rules and their diagnostics. Imports no host."""
