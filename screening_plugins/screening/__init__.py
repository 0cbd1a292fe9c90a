"""Internal: the screening rules, and the policy that chooses a threshold and a round count."""
