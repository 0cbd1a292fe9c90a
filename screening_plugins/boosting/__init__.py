"""Internal: the trainer's fit: the policy at work on an engine."""
