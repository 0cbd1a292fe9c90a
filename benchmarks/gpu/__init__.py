"""The GPU backend against the other boosters' GPU training, and against the GPU's memory bandwidth."""
