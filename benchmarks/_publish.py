"""Keeps a benchmark's raw rows, and rewrites its table in the manual from them."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
Rows = Sequence[Mapping[str, object]]


def this_machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores"


def markdown_table(rows: Rows) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(column)) for column in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(name: str) -> str:
    """What stands between `<!-- NAME -->` and `<!-- /NAME -->` in the manual."""
    record = json.loads((RESULTS / f"{name}.json").read_bytes())
    return f"{markdown_table(record['table'])}\n\n`{record['command']}` on {record['hardware']}.\n"


def publish(name: str, table: Rows, command: str, *, raw: Rows = (), hardware: str | None = None) -> None:
    """Write results/NAME.json, and rewrite the table of that name in the README or docs/."""
    record = {"command": command, "hardware": hardware or this_machine(), "table": table, "raw": raw}
    (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    print(block(name))
    for page in pages():
        before, opening, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
        if opening:
            page.write_text(before + opening + block(name) + rest[rest.index(f"<!-- /{name} -->") :], "utf-8")
