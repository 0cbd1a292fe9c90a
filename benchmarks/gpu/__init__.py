"""The GPU backend against the other boosters' GPU training, and against the card's memory bandwidth."""
