"""Writes api.md from the docstrings of the public names. Run it with `make docs`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = ["", ".xgboost", ".lightgbm", ".catboost", ".conjunctions", ".compare"]
# Methods that only a host or scikit-learn calls.
HOOKS = re.compile(r"(before|after)_(training|iteration)|calc_ders_.*|set_.*_request")
INTRODUCTION = """# API reference

Made from the docstrings by `make docs`. The estimators also have what they inherit from scikit-learn, such as
`get_params` and `score`. Names that are not listed here are private."""


def signature(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and p.name[0] != "_"]
    # Lines break only between arguments.
    text = re.sub(r"(?<!,) ", "\0", f"{name}{inspect.Signature(bare)}")
    lines = textwrap.fill(text, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "```text\n" + lines.replace("\0", " ") + "\n```"


def entries(section: str) -> str:
    """numpydoc's `name : type`, each with an indented description, as a list."""
    items = []
    for head, body in re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", section, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        # A return value may have a type in place of a name.
        term = re.sub(r"([*\w]+)", r"`\1`", names) if re.fullmatch(r"[*\w]+(, \w+)*", names) else names
        term += f" ({kind})" if kind else ""
        items.append(f"- {term}: {' '.join(body.split())}" if body.strip() else f"- {term}")
    return "\n".join(items)


def markdown(docstring: str) -> str:
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    blocks = [summary.strip()]
    for title, section in zip(parts[::2], parts[1::2], strict=True):
        if title == "Examples":
            section = f"```pycon\n{section.strip()}\n```"
        blocks += [f"**{title}**", section.strip() if title in ("Notes", "Examples") else entries(section)]
    return "\n\n".join(blocks)


def members(public_class: type) -> Iterator[tuple[str, Any]]:
    """The methods and properties that this package defines."""
    ours = [base for base in public_class.__mro__ if base.__module__.startswith("screening_plugins")]
    for name in sorted(
        {name for base in ours for name in vars(base)}, key=lambda name: (name != "fit", name)
    ):
        member = getattr(public_class, name, None)
        is_callable = inspect.isroutine(member) or isinstance(member, property)
        if is_callable and not name.startswith("_") and not HOOKS.fullmatch(name):
            yield name, member


def describe(name: str, value: Any) -> str:
    call = "" if isinstance(value, property) else signature(name, value)
    return "\n\n".join(filter(None, (call, markdown(inspect.getdoc(value) or ""))))


def describe_members(title: str, public_class: type, owners: dict[str, str]) -> Iterator[str]:
    """What an earlier class has word for word is a link to it."""
    own, links = [], []
    for name, member in members(public_class):
        text = describe(name, member)
        owner = owners.setdefault(name + text, title)
        if owner == title:
            own += filter(None, (f"#### {title}.{name}", text))
        else:
            links.append(f"[`{name}`](#{(owner + name).lower().replace('.', '')})")
    if links:
        yield f"**Also has** {', '.join(links)}."
    yield from own


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    homes: dict[Any, str] = {}
    owners: dict[str, str] = {}
    for suffix in MODULES:
        module = import_module(f"screening_plugins{suffix}")
        yield f"## {module.__name__}"
        for name in module.__all__:
            value, title = getattr(module, name), f"{suffix}.{name}".lstrip(".")
            if homes.setdefault(value, title) != title:
                continue
            yield f"### {title}"
            yield describe(name, value)
            if inspect.isclass(value):
                yield from describe_members(title, value, owners)


def render() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
