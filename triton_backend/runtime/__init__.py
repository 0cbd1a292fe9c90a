"""The GPU, its memory and its launches: what every kernel uses."""
