"""What the hosts' training loops know, but do not tell a callback."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any


def variables_of(module: str, *functions: str) -> Mapping[str, Any]:
    """Of the nearest of these functions among the callers. Empty if there is none."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (frame.f_globals.get("__name__") == module and frame.f_code.co_name in functions):
        frame = frame.f_back
    return frame.f_locals if frame else {}
