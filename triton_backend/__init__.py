"""The trainer's GPU backend. It is reached through `device="cuda"`, and nothing here is public."""

from triton_backend._engine import TritonEngine

__all__ = ["TritonEngine"]
