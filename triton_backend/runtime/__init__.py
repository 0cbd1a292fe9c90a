"""The card, its memory and its launches: what every kernel uses."""
