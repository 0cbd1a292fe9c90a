"""Dates and times of day, from text to seconds, inside an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from screening_plugins.features._graph import Graph, Tensor

_DAY, _MONTH = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])"
_CLOCK, _SECOND = "[0-9]{1,2}:[0-5][0-9]", r":[0-5][0-9](\.[0-9]+)?"
_TIME = f"([T ]{_CLOCK}({_SECOND}(Z|[-+][0-9]{{2}}:[0-9]{{2}})?)?)?"
_MARKS = "---//:::TZ+.."
_N_FIELDS = 8  # of a date, a time of day and a zone
_EPOCH = 719_468  # days from 1 March of the year 0 to 1970


def parsed_input(graph: Graph, name: str, kind: str, day_first: bool | None) -> Tensor:
    """A new input of text, as seconds. Text in any other form stops the run, which names the input."""
    example = {None: "", True: " or 31/01/2024", False: " or 01/31/2024"}[day_first]
    described = (
        "13:45 or 13:45:00" if kind == "duration" else f"2024-01-31{example}, and a time such as 13:45"
    )
    text = graph.input(name, object, f'text such as {described}; "" is missing')

    def matches(pattern: str) -> Tensor:
        return graph.node("RegexFullMatch", text, pattern=pattern)

    iso = f"[1-9][0-9]{{3}}[-/.]{_MONTH}[-/.]{_DAY}"
    local = "[-/.]".join([*[_DAY, _MONTH][:: 1 if day_first else -1], "([1-9][0-9])?[0-9]{2}"])
    date = iso if day_first is None else f"({iso}|{local})"
    is_read = matches(
        f"{_CLOCK}({_SECOND})?" if kind == "duration" else f"{date}{_TIME}|(19|20)[0-9]{{2}}-{_MONTH}"
    )
    is_missing = matches("[^1-9]*")  # as "" and "N/A" are
    others = graph.node("Where", is_missing, _text("NaN NaN NaN"), _text("unreadable"))
    fields = graph.node("Where", is_read, text, others)
    # Each of these marks ends one field. Those that the text lacks are found in what is appended.
    fields = graph.node("StringConcat", fields, _text(" 0" * _N_FIELDS + " " + _MARKS))
    for mark in _MARKS:
        head, tail = _split(fields, 2, delimiter=mark)
        cut = graph.node("StringConcat", graph.node("StringConcat", head, _text(" ")), tail)
        fields = graph.node("Where", matches(r"[0-9]+\..*"), cut, fields) if mark == "." else cut
    first, *later, _ = _split(fields, _N_FIELDS + 1)
    numbers: Any = [graph.cast(first, float)]
    graph.on_failure(f"Input {name} must be text such as {described}")
    numbers += [graph.cast(part, float) for part in later]
    if kind == "duration":
        return _seconds(*numbers[:3])
    first_days = np.where(numbers[2] == 0, 1, numbers[2])  # of 2024-01
    day, month = numbers[:2][:: 1 if day_first else -1]
    year = numbers[2] + np.where(numbers[2] < 69, 2000, 1900) * (numbers[2] < 100)
    days = np.where(numbers[0] > 31, _days(numbers[0], numbers[1], first_days), _days(year, month, day))
    zone = _seconds(numbers[6], numbers[7], 0) * (2 * graph.cast(matches(".*:.*-.*"), float) - 1)
    return 86_400 * days + zone + _seconds(*numbers[3:6])


def _split(text: Tensor, n_parts: int, **options: str) -> list[Tensor]:
    parts = text.graph.node("StringSplit", text, n_outputs=2, maxsplit=n_parts - 1, **options)
    parts = text.graph.node("Reshape", parts, [-1, n_parts])  # which they have not if there are no rows
    return [text.graph.node("Gather", parts, [at], axis=1) for at in range(n_parts)]


def _text(value: str) -> np.ndarray:
    return np.array(value, object)


def _seconds(hours: Any, minutes: Any, seconds: Any) -> Any:
    return 3600 * hours + 60 * minutes + seconds


def _days(year: Any, month: Any, day: Any) -> Any:
    """Since 1970. With years that begin in March, the leap day comes last."""
    year, month = year - (month < 3), (month + 9) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 1 - _EPOCH
