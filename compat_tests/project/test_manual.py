"""The README and every page of docs/: examples run, and links lead somewhere."""

import os
import re

import pytest

from benchmarks import _publish

PAGES = _publish.pages()
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
ON_GPU = os.environ.get("SCREENING_TEST_DEVICE") == "cuda"


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


@pages([page for page in PAGES if EXAMPLE.search(read(page))])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = read(page), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # With no GPU, its examples run on the CPU, whose trees the kernel tests hold it to.
        code = example[1] if ON_GPU else example[1].replace('"cuda"', '"cpu"')
        # Blank lines in front make a traceback point into the page.
        exec(compile("\n" * text.count("\n", 0, example.start(1)) + code, page, "exec"), namespace)


@pages(PAGES)
def test_links_lead_somewhere(page):
    dead = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(link)
    assert dead == []


def test_each_table_is_what_its_benchmark_wrote_and_stands_once():
    tables = re.findall(r"^<!-- (\S+) -->\n(.*?)<!-- /\1 -->", "".join(map(read, PAGES)), re.M | re.DOTALL)
    assert len(tables) == len(dict(tables)) > 0
    assert [name for name, text in tables if text and text != _publish.block(name)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read(PAGES[0])] == []
