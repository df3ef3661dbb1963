"""Tests of the README and the docs. Every code example is either run or reported as a skip with its reason."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
import pytest

import options_page
from helpers import ROOT, SAMPLE, posix_only, write_file

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}  # in execution order
SKIP_REASONS = {
    "console": "console blocks install packages, or require a network, a GPU, MPI, spaCy or a large corpus",
    "sql": "requires a PostgreSQL server with pgvector",
}


class Example(NamedTuple):
    """A fenced code block that starts at `line_number` of `page`."""

    page: Path
    line_number: int
    language: str
    code: str

    @property
    def location(self):
        return f"{self.page.name}:{self.line_number}"

    @property
    def optional_modules(self):
        """The modules that `code` imports and that the test extra does not install."""
        return re.findall(r"(?:import|from) (torch|spacy|gensim)", self.code)

    @property
    def is_portable(self):
        """Whether the example runs wherever the test extra is installed."""
        return self.language in INTERPRETERS and not self.optional_modules


def parse_examples(page):
    """Return the code blocks of the Markdown file `page`, except `text` blocks, which contain data or output."""
    text = page.read_text("utf-8")
    return [
        Example(page, text.count("\n", 0, match.start()) + 1, *match.groups())
        for match in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        if match[1] != "text"
    ]


EXAMPLES = {page: parse_examples(page) for page in PAGES}


def write_input_files():
    """Write small versions of the input files that the examples read."""
    for name in ("corpus.txt", "more.txt", "early/novel.txt", "late/novel.txt"):
        write_file(name, SAMPLE.read_bytes())
    write_file("questions-words.txt", ": family\nking queen prince princess\n")
    write_file("pairs.tsv", "dog\tcat\t9\ndog\tred\t1\n")
    texts = SAMPLE.read_text("utf-8").splitlines()
    pandas.DataFrame({"label": [len(text) % 2 for text in texts], "review": texts}).to_csv("reviews.csv", index=False)
    rng, times = np.random.default_rng(0), pandas.date_range("2026-03-01", periods=3000, freq="min")
    events = pandas.DataFrame(
        {"user": rng.integers(300, size=3000), "item": rng.integers(60, 180, 3000), "time": times}
    )
    events[:2500].to_csv("events.csv", index=False)
    events[2500:].to_csv("today.csv", index=False)
    write_file("in-stock.txt", "".join(f"{item}\n" for item in range(60, 99)))
    write_file("baskets.csv", "whole milk,rye bread,butter\nwhole milk,yogurt\n" * 9)


def run_examples(examples):
    """Run the `sh` blocks of `examples` as one script and then the `python` blocks as another. Both must succeed."""
    write_input_files()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, interpreter in INTERPRETERS.items():
        script = "\n".join(example.code for example in examples if example.language == language)
        process = subprocess.run([*interpreter, script], capture_output=True, text=True, env=environment)
        assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(example.is_portable for example in EXAMPLES[page])],
    ids=lambda page: page.name,
)
@posix_only
def test_portable_examples_run(page):
    run_examples([example for example in EXAMPLES[page] if example.is_portable])


@pytest.mark.parametrize(
    "example",
    [example for page in PAGES for example in EXAMPLES[page] if not example.is_portable],
    ids=lambda example: example.location,
)
@posix_only
def test_example_with_requirements_runs(example):
    """Run `example` with the portable examples of its page, which define its inputs, or skip with the reason."""
    if example.language not in INTERPRETERS:
        pytest.skip(f"{example.location}: {SKIP_REASONS[example.language]}")
    if missing := [name for name in example.optional_modules if not find_spec(name)]:
        pytest.skip(f"{example.location}: requires {', '.join(missing)}, which the test extra does not install")
    run_examples([other for other in EXAMPLES[example.page] if other.is_portable or other is example])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_options_page_is_up_to_date():
    assert options_page.PAGE_PATH.read_text("utf-8") == options_page.render_page(), "Run scripts/options_page.py"
